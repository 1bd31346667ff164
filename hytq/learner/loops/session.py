"""What the online and the offline loop share: the run's record, its reports, and its time."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from hytq.config import settings
from hytq.files import Arrays
from hytq.learner.loops.board import Board
from hytq.policies.memory import Window
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.transitions import Transitions
from hytq.values import default_fail_reward

Notify = Callable[..., None]  # (kind, **content), to whoever launched the run


class Session:
    def __init__(self, folder: RunFolder, notify: Notify, started: float, asks: bool = False) -> None:
        """With `asks`, the launcher answers each report."""
        self.folder, self._notify, self._started = folder, notify, started
        self.run, self.checkpoint = folder.read_run(), folder.read_checkpoint()
        self.window, self._asks = Window(self.run.spaces, self.run.config.history), asks
        folder.write_history(self.checkpoint.history)  # without any report that a crash left past the checkpoint
        self._board = Board(folder.tensorboard)
        self._earlier = self.checkpoint.history[-1]["time/elapsed"] if self.checkpoint.history else 0.0
        self._phases: dict[str, float] = {}
        self._said: set[str] = set()
        self._first_report, self._stopped = True, False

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
        budget = self.run.config.time_budget
        return self._stopped or (budget is not None and time.time() - self._started >= budget)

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

    def fitting(self) -> settings.Fitting | settings.Table:
        return settings.fitting(self.run.config, self.folder.locate_model(str(self.run.config.model)))

    def robustness(self, *data: Transitions) -> settings.Robustness:
        """Fixes f for the whole run from its first data, if the user has not, and saves it."""
        if self.run.config.fail_reward is None:
            self.update(fail_reward=default_fail_reward(min(float(one.rewards.min(initial=0)) for one in data)))
        return settings.robustness(self.run.config, "lam" in self.run.derived)

    def update(self, **changes: Any) -> None:
        self.run = replace(self.run, config=self.run.config.updated(**changes))
        self.folder.write_run(self.run)

    def _tell_lam(self) -> None:
        config = self.run.config
        found = f"--lam {config.lam:g} (the fail state pays {config.fail_reward:g} a step)"
        if config.backups:
            self.say_once("lam", f"derived λ from the data: {found}; it follows the values, and --lam would fix it")
        else:
            self.say(f"derived λ from the data: {found}")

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
        if (lam := scalars.get("lam/used", self.run.config.lam)) != self.run.config.lam:
            self.update(lam=lam)
            self._tell_lam()
        entry = {"iteration": iteration, **scalars, "time/elapsed": self._earlier + time.time() - self._started}
        self.checkpoint = Checkpoint(iteration, state, [*self.checkpoint.history, entry])
        with self.phase("save"):
            self.folder.write_checkpoint(self.checkpoint)
        step = int(entry.get("steps/simulator", iteration))
        if self._first_report:
            self._board.config(self.run.config, step)
        shown = {tag: value for tag, value in entry.items() if tag != "iteration"}
        self._board.scalars(step, shown | self._phases | detail)
        self._notify("progress", **entry)
        self._phases, self._first_report = {}, False
        if (capped := scalars.get("tv/capped_share", 0)) > 0.5:
            self.say_once(
                "capped",
                f"warning: λ = {self.run.config.lam:g} caps {capped:.0%} of the targets, which flattens Q; "
                "raise --lam, or choose another --divergence",
            )
