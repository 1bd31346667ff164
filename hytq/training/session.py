"""The record that all stages of a run share: its folder, its notes to the user, TensorBoard, and its time."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property
from typing import cast

import gymnasium

from hytq.config.plan import HytqPlan
from hytq.perturbations import Perturbations
from hytq.policies.policy import Policy
from hytq.policies.regulator import Regulator
from hytq.rollout.task import Task
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator
from hytq.training.board import Board

Notify = Callable[..., None]  # takes the kind of an event and its content, for whoever launched the run
Candidates = dict[str, Policy]  # the policies that the run could hand over, by name, each with its controller
Scalars = Mapping[str, float]  # by TensorBoard tag

STEPS = "steps/simulator"
ELAPSED = "time/elapsed"


def _ignore(kind: str, **content: object) -> None:
    """Stands in for the launcher of a session that has none."""


class Session:
    """One launch of a run. `started` is when the user started it. With `asks`, a callback answers each report.

    `factory` makes the simulator, if that was given as a Python object.
    """

    def __init__(
        self,
        folder: RunFolder,
        notify: Notify = _ignore,
        started: float | None = None,
        asks: bool = False,
        factory: Callable[..., gymnasium.Env] | None = None,
    ) -> None:
        self.folder = folder
        self.run = folder.read_run()
        self.checkpoint = folder.read_checkpoint()
        self.perturbations = Perturbations()  # under which a controller is searched on and tested
        self.cut_short = False  # whether a stage has ended early, so that a resumed run has more to do
        self.final: dict[str, float | None] = {}  # figures of the policy that is handed over, for TensorBoard
        folder.write_history(self.checkpoint.history)  # without any report that a crash left past the checkpoint
        self._notify = notify
        self._started = started or time.time()
        self._asks = asks
        self._factory = factory
        self._earlier_seconds = self.last.get(ELAPSED, 0.0)
        self._phases: dict[str, float] = {}
        self._said: set[str] = set()
        self._stopped = False
        self._saver = ThreadPoolExecutor(1)
        self._saved: Future[None] = self._saver.submit(lambda: None)

    @property
    def last(self) -> dict[str, float]:
        """The report of the newest iteration, which is empty before the first."""
        return next(reversed(self.checkpoint.history), {})

    @property
    def base(self) -> Regulator:
        """What the policy sits on, for the stages of a run that has a plant file or a controller."""
        return cast(Regulator, self.run.base)

    @cached_property
    def task(self) -> Task:
        """What the run's episodes are played on."""
        run = self.run
        simulator = corrected(Simulator.of(run.config, self._factory), run.calibration)
        if isinstance(run.plan, HytqPlan):
            return Task.of(run, simulator)
        return Task(simulator, run.spaces, simulator.describe().horizon(run.config.horizon))

    def say(self, text: str) -> None:
        wait([self._saved])  # so that it follows the report of the last iteration
        self._notify("note", text=text)

    def say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.say(text)

    def advance(self, doing: str, done: int, total: int, summary: str = "") -> None:
        """Shows how far a stage has come. `doing` names the stage, as in "tuning the PID"."""
        self._notify("stage", doing=doing, done=done, total=total, summary=summary)

    def announce_policy(self) -> None:
        """Tells the launcher that the policy in the folder is the final one."""
        self._notify("handed over")

    @property
    def elapsed(self) -> float:
        """The seconds that the run has taken, over all its launches."""
        return self._earlier_seconds + time.time() - self._started

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Adds the time of the block to `time/NAME` in the next iteration's scalars."""
        start = time.monotonic()
        yield
        tag = f"time/{name}"
        self._phases[tag] = self._phases.get(tag, 0.0) + time.monotonic() - start

    @contextmanager
    def saving(self) -> Iterator[None]:
        """The phase in which a stage writes to the folder, which is after the last checkpoint."""
        with self.phase("save"):
            self.wait_until_saved()
            yield

    def wait_until_saved(self) -> None:
        """Raises what went wrong in saving the last checkpoint."""
        self._saved.result()

    def must_end(self) -> bool:
        """Returns whether time has run out, or a callback has said to stop."""
        return self._stopped or time.time() - self._started >= self.run.plan.time_budget

    def finish(self, checkpoint: Checkpoint, detail: Scalars, iterates: set[int | str]) -> None:
        """Makes an iteration durable and then reports it, on a thread of its own while the caller goes on.

        `detail` goes to TensorBoard alone. `iterates` are the stored policies that the run still needs.
        """
        self.wait_until_saved()
        self.checkpoint = checkpoint
        scalars = {tag: value for tag, value in self.last.items() if tag != "iteration"} | self._phases
        self._phases = {}

        def save() -> None:
            self.folder.write_checkpoint(checkpoint)
            self.folder.keep_iterates(iterates)
            self.show({**scalars, **detail})
            self._report("progress", self.last)

        self._saved = self._saver.submit(save)
        if self._asks:
            self.wait_until_saved()

    def report(self, scalars: Scalars, later: int) -> None:
        """Gives TensorBoard and the callback the scalars of a stage, `later` steps after the last iteration."""
        self.show(scalars, later)
        where = {"iteration": self.checkpoint.iteration, STEPS: self._step + later, ELAPSED: self.elapsed}
        self._report("report", {**self.last, **scalars, **where})

    def _report(self, kind: str, report: Scalars) -> None:
        """Waits for the callback's answer, so that a run stops at exactly this report."""
        answer = self.folder.verdict
        answer.unlink(missing_ok=True)
        self._notify(kind, **report)
        if self._asks:
            while not answer.exists():
                time.sleep(0.005)
            self._stopped |= answer.read_bytes() == b"stop"

    def told_to_stop(self) -> bool:
        return self._stopped

    def show(self, scalars: Scalars, later: int = 0) -> None:
        """Writes scalars to TensorBoard, `later` steps after the last iteration."""
        self._board.scalars(self._step + later, scalars)

    @cached_property
    def _board(self) -> Board:
        """It opens with the first scalars, by when the config can show what the learner has derived."""
        board = Board(self.folder.tensorboard)
        board.config(self.run.as_trained(self.checkpoint.learned).config, self._step)
        return board

    def conclude(self) -> None:
        """Writes the final figures, which TensorBoard's table of runs shows."""
        figures = self.final | {"seconds": self.elapsed, "steps": self.last.get(STEPS)}
        self.show({f"final/{name}": value for name, value in figures.items() if value is not None})

    @property
    def _step(self) -> int:
        return int(self.last.get(STEPS, self.checkpoint.iteration))
