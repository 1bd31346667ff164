"""The record that all stages of a run share: its folder, its notes to the user, TensorBoard, and its time."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import gymnasium

from hytq.policies.policy import Policy
from hytq.rollout.task import Task
from hytq.runs.folder import Checkpoint, RunFolder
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
    """One launch of a run. `started` is when the user started it. With `asks`, a callback answers each report."""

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
        self.cut_short = False  # whether a stage has ended early, so that a resumed run has more to do
        self.final: dict[str, float | None] = {}  # figures of the policy that is handed over, for TensorBoard
        folder.write_history(self.checkpoint.history)  # without any report that a crash left past the checkpoint
        self._notify = notify
        self._started = started or time.time()
        self._asks = asks
        self._factory = factory
        self._board = Board(folder.tensorboard)
        self._earlier_seconds = self.last.get(ELAPSED, 0.0)
        self._phases: dict[str, float] = {}
        self._said: set[str] = set()
        self._has_shown_config = False
        self._stopped = False

    @property
    def last(self) -> dict[str, float]:
        """The report of the newest iteration, which is empty before the first."""
        return next(reversed(self.checkpoint.history), {})

    @cached_property
    def task(self) -> Task:
        """What the run's episodes are played on."""
        return Task.of(self.run, Simulator.of(self.run.config, self._factory))

    def say(self, text: str) -> None:
        self._notify("note", text=text)

    def say_once(self, topic: str, text: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            self.say(text)

    def advance(self, doing: str, done: int, total: int, summary: str = "") -> None:
        """Shows how far a stage has come. `doing` names the stage, as in "tuning the PID"."""
        self._notify("stage", doing=doing, done=done, total=total, summary=summary)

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

    def must_end(self) -> bool:
        """Returns whether time has run out, or a callback has said to stop."""
        return self._stopped or time.time() - self._started >= self.run.plan.time_budget

    def finish(self, checkpoint: Checkpoint, detail: Scalars) -> None:
        """Makes an iteration durable, and reports the last entry of its history. `detail` goes to TensorBoard alone."""
        self.checkpoint = checkpoint
        with self.phase("save"):
            self.folder.write_checkpoint(checkpoint)
        scalars = {tag: value for tag, value in self.last.items() if tag != "iteration"}
        self.show({**scalars, **self._phases, **detail})
        self._phases = {}
        self._report("progress", self.last)

    def report(self, scalars: Scalars, later: int) -> None:
        """Gives the callback the scalars of a stage that has taken `later` steps since the last iteration."""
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
        if not self._has_shown_config:
            self._has_shown_config = True
            self._board.config(self.run.as_trained(self.checkpoint.learned).config, self._step)
        self._board.scalars(self._step + later, scalars)

    def conclude(self) -> None:
        """Writes the final figures, which TensorBoard's table of runs shows."""
        figures = self.final | {"seconds": self.elapsed, "steps": self.last.get(STEPS)}
        self.show({f"final/{name}": value for name, value in figures.items() if value is not None})

    @property
    def _step(self) -> int:
        return int(self.last.get(STEPS, self.checkpoint.iteration))
