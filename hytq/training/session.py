"""What the online and the offline loop share: the run's record, its reports, and its time."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from hytq.config.modes import Derived, StationaryQ
from hytq.config.plan import HytqPlan
from hytq.config.settings import Fitting, Robustness, Table
from hytq.files import Arrays
from hytq.notes import warning
from hytq.policies.memory import Window
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.training.board import Board
from hytq.transitions import Transitions
from hytq.values import default_fail_reward

Notify = Callable[..., None]  # (kind, **content), to whoever launched the run


class Session:
    """`run` is the one whose plan is being followed, and `learned` is saved with each checkpoint."""

    def __init__(self, folder: RunFolder, notify: Notify, started: float, asks: bool = False) -> None:
        """With `asks`, the launcher answers each report."""
        self.folder = folder
        self.checkpoint = folder.read_checkpoint()
        self.learned = self.checkpoint.learned
        self.run_as_begun = self.run = folder.read_run()
        if self.learned.separate_steps:
            self.separate_steps()
        self.window = Window(self.run.spaces, self.run.plan.history)
        folder.write_history(self.checkpoint.history)  # without any report that a crash left past the checkpoint
        self._notify = notify
        self._started = started
        self._asks = asks
        self._board = Board(folder.tensorboard)
        self._earlier = self.last.get("time/elapsed", 0.0)
        self._phases: dict[str, float] = {}
        self._said: set[str] = set()
        self._first_report = True
        self._stopped = False

    @property
    def last(self) -> dict[str, Any]:
        """The newest report, or nothing."""
        return next(reversed(self.checkpoint.history), {})

    def say(self, text: str) -> None:
        self._notify("note", text=text)

    def begin(self, doing: str, text: str) -> None:
        """Says `text`. In a later silence, the run says that it waits for `doing`."""
        self._notify("note", text=text, doing=doing)

    def say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.say(text)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._phases[f"time/{name}"] = self._phases.get(f"time/{name}", 0.0) + time.monotonic() - start

    def must_end(self) -> bool:
        """Whether time has run out, or a callback has said to stop."""
        return self._stopped or time.time() - self._started >= self.run.plan.time_budget

    def told_to_stop(self) -> bool:
        """Waits for the answer to the last report, so that a run stops after exactly that iteration."""
        while self._asks:
            with suppress(FileNotFoundError):
                iteration, stop = json.loads(self.folder.verdict.read_bytes())
                if iteration == self.checkpoint.iteration:
                    self._stopped = stop
                    return stop
            time.sleep(0.005)
        return False

    def learn(self, **values: Any) -> None:
        self.learned = replace(self.learned, **values)

    def separate_steps(self) -> None:
        """Turns to the plan for a simulator that depends on the step."""
        self.learn(separate_steps=True)
        self.run = self.run_as_begun.with_separate_steps()

    def fitting(self) -> Fitting | Table:
        """Returns the plan's function class, as it is found on this machine."""
        fitting = self.run.plan.fitting
        if isinstance(fitting, Table):
            return fitting
        return replace(fitting, model=self.folder.locate_model(fitting.model))

    def robustness(self, *data: Transitions) -> Robustness:
        """The run's first data fixes the fail reward, if the user has not."""
        plan = self.run.plan
        fail_reward = self.learned.fail_reward if plan.fail_reward is Derived.FROM_DATA else plan.fail_reward
        if fail_reward is None:
            fail_reward = default_fail_reward(min(float(rows.rewards.min(initial=0)) for rows in data))
            self.learn(fail_reward=fail_reward)
        return plan.robustness(fail_reward)

    def _learn_lam(self, lam: float) -> None:
        self.learn(lam=lam)
        plan = self.run.plan
        text = f"derived λ from the data: --lam {lam:g} (the fail state pays {self.robustness().fail_reward:g} a step)"
        if isinstance(plan, HytqPlan) and isinstance(plan.form, StationaryQ):
            self.say_once("lam", f"{text}; it follows the values, and --lam would fix it")
        else:
            self.say(text)

    def show(self, later: int, scalars: dict[str, float]) -> None:
        """In TensorBoard, `later` steps after the last report."""
        self._board.scalars(int(self.last["steps/simulator"]) + later, scalars)

    def conclude(self, metrics: dict[str, Any]) -> None:
        """Of the policy that is handed over, for TensorBoard's table of runs."""
        metrics |= {"seconds": self.last["time/elapsed"], "steps": self.last.get("steps/simulator")}
        step = int(self.last.get("steps/simulator", self.checkpoint.iteration))
        self._board.scalars(step, {f"final/{name}": value for name, value in metrics.items() if value is not None})

    def finish(self, iteration: int, state: Arrays, scalars: dict[str, float], detail: dict[str, float]) -> None:
        """Makes the iteration durable and reports it. `detail` goes to TensorBoard alone."""
        if (lam := scalars.get("lam/used")) and lam != self.learned.lam:
            self._learn_lam(lam)
        entry = {"iteration": iteration, **scalars, "time/elapsed": self._earlier + time.time() - self._started}
        self.checkpoint = Checkpoint(iteration, state, [*self.checkpoint.history, entry], self.learned)
        with self.phase("save"):
            self.folder.write_checkpoint(self.checkpoint)
        step = int(entry.get("steps/simulator", iteration))
        if self._first_report:
            self._board.config(self.run_as_begun.as_trained(self.learned).config, step)
        shown = {tag: value for tag, value in entry.items() if tag != "iteration"}
        self._board.scalars(step, shown | self._phases | detail)
        self._notify("progress", **entry)
        self._phases = {}
        self._first_report = False
        if (capped := scalars.get("tv/capped_share", 0)) > 0.5:
            text = f"λ = {lam or self.robustness().level:g} caps {capped:.0%} of the targets, which flattens Q"
            self.say_once("capped", warning(f"{text}; raise --lam, or choose another --divergence"))
