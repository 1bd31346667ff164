"""What a user sees of a run: notes, a progress bar with the return and the time left, and no more."""

import time

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from hytq.launch.job import Event
from hytq.notes import WarningNote

_SHOWN = {
    "return/training": "return {:.4g}",
    "success/training": "success {:.0%}",
    "return/validation": "validation {:.4g}",
    "value/robust": "robust value {:.4g}",
}
_SILENCE = 30.0  # seconds after which output with no live bar says what is going on


class Display:
    """Listens to a run's events. Where there is no terminal it prints a line at most every two seconds."""

    def __init__(self, quiet: bool = False) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)
        self._live = self._console.is_terminal or self._console.is_jupyter
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
        times = (TimeElapsedColumn(), TimeRemainingColumn())
        self._bar = Progress(
            *columns,
            *times,
            console=self._console,
            disable=quiet or not self._live,
            refresh_per_second=2,
            speed_estimate_period=3600,
            redirect_stdout=False,
        )
        self._printed = time.monotonic()
        self._doing = ""
        self._last = np.zeros(2)

    def begin(self, iterations: int, share_done: float) -> None:
        self._task = self._bar.add_task("starting", completed=round(100 * share_done), total=100)
        self._doing = "starting the nodes"
        self._next = iterations + 1
        if not self._bar.disable:
            self._bar.start()

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text, style="yellow" if isinstance(text, WarningNote) else None)
        self._printed = time.monotonic()

    def __call__(self, event: Event) -> None:
        if event["kind"] == "note":
            self.say(WarningNote(event["text"]) if event.get("warning") else event["text"])
        elif event["kind"] == "stage":
            self._stage(event["doing"], event["done"], event["total"], event["summary"])
        elif event["kind"] == "started":
            self._doing = f"in iteration {self._next}"
            self._bar.update(self._task, description="training")
        elif event["kind"] == "progress":
            self._progress(event)
        elif self._doing and not self._live and time.monotonic() - self._printed > _SILENCE:
            self.say(f"still {self._doing}")

    def _stage(self, doing: str, done: int, total: int, summary: str) -> None:
        begins = doing != self._doing
        if begins:
            self._bar.reset(self._task)
        self._doing = doing
        self._bar.update(self._task, completed=done, total=total, description=", ".join(filter(None, [doing, summary])))
        if not self._live and (begins or done == total or time.monotonic() - self._printed > 2):
            self.say(", ".join(filter(None, [f"{doing} {done}/{total}" if done else doing, summary])))

    def _progress(self, event: Event) -> None:
        # HyTQ's estimate of its value is printed at the end, once it has been checked against the simulator.
        shown = event.keys() - ({"value/robust"} if "steps/simulator" in event else set())
        summary = ", ".join(text.format(event[tag]) for tag, text in _SHOWN.items() if tag in shown)
        if "steps/simulator" in event:
            now = np.array([event["steps/simulator"], event["time/elapsed"]])
            steps, seconds = now - self._last
            self._last = now
            summary += f", actors {event['actors/alive']}, {steps / max(seconds, 1e-3):,.0f} steps a second"
        done = event["time/share_done"]
        self._bar.update(self._task, completed=100 * done, total=100, description=summary or "training")
        self._doing = f"in iteration {event['iteration'] + 1}"
        if not self._live and (time.monotonic() - self._printed > 2 or done == 1):
            left = self._bar.tasks[0].time_remaining
            parts = [f"iteration {event['iteration']}, {done:.0%} done", summary, f"{left:.0f} s left" if left else ""]
            self.say(", ".join(filter(None, parts)))
