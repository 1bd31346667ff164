"""How far a sweep or a report has come, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

from hytq.evaluation.comparison import Progress


@contextmanager
def showing_progress(shown: bool) -> Iterator[Progress]:
    """Yields a function that shows a bar on a terminal, and prints a line for each step elsewhere."""
    console = Console(markup=False, highlight=False, stderr=True, quiet=not shown)
    columns = (rich.TextColumn("{task.description}"), rich.BarColumn(), rich.MofNCompleteColumn())
    bars = rich.Progress(
        *columns, rich.TimeElapsedColumn(), console=console, disable=not (shown and console.is_terminal)
    )
    tasks: dict[str, rich.TaskID] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done)
        if done and not console.is_terminal:
            console.print(f"{stage}: {done} of {total}")

    with bars:
        yield show
