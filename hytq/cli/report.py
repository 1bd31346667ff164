"""`hytq report`, and how a comparison of policies is printed."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hytq.cli.evaluate import SIMULATOR_FLAGS, Episodes, Grid, Seed, Vary, print_table
from hytq.cli.options import Json, config_flags, print_json, stderr, stdout

if TYPE_CHECKING:
    from hytq.evaluation.comparison import Progress
    from hytq.reports.page import Report

app = typer.Typer()

MaxLoss = Annotated[
    str | None,
    typer.Option(
        metavar="X|X%",
        help="The most nominal return that a recommended setting may lose against the baseline. Default: any.",
        rich_help_panel="Stress test",
    ),
]


@app.command()
@config_flags(SIMULATOR_FLAGS)
def report(
    settings: dict[str, Any],
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders, or a sweep's.")],
    out: Annotated[
        Path | None,
        typer.Option(help="An .html file, or a folder. Default: DIR, or with several the current folder."),
    ] = None,
    vary: Vary = None,
    grid: Grid = False,
    episodes: Episodes = None,
    seed: Seed = None,
    max_loss: MaxLoss = None,
    as_json: Json = False,
) -> None:
    """Compare policies under shift in one HTML page, with its plots and a CSV beside it."""
    from hytq.api import reporting

    page = reporting.page_path(folders, out)
    with showing_progress() as progress:
        test = settings | {"episodes": episodes, "seed": seed}
        result = reporting.build(folders, test, progress, vary or None, grid, max_loss)
    result.write(page)
    print_report(result, page, as_json)


@contextlib.contextmanager
def showing_progress() -> Iterator["Progress"]:
    """A bar on a terminal, and a line a step elsewhere. Whatever a simulator prints goes to standard error."""
    from rich import progress as rich

    columns = (rich.TextColumn("{task.description}"), rich.BarColumn(), rich.MofNCompleteColumn())
    bars = rich.Progress(*columns, rich.TimeElapsedColumn(), console=stderr, disable=not stderr.is_terminal)
    tasks: dict[str, rich.TaskID] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done)
        if done and not stderr.is_terminal:
            stderr.print(f"{stage}: {done} of {total}")

    with contextlib.redirect_stdout(sys.stderr), bars:
        yield show


def print_report(result: "Report", page: Path, as_json: bool) -> None:
    summary = result.to_json()
    for note in summary["notes"]:
        stderr.print(f"note: {note}")
    if as_json:
        print_json(summary | {"report": str(page)})
        return
    if result.test is not None:
        rows = [
            [one["name"], len(one["runs"]), one["nominal"], one["average"], one["worst"]] for one in summary["policies"]
        ]
        print_table(["policy", "seeds", "nominal", "average under shift", "worst point"], rows)
        stdout.print()
    for line in summary["verdict"]:
        stdout.print(line)
    if result.verdict and result.verdict.choice:
        first, *others = (run.folder.path for run in result.verdict.choice.runs)
        stdout.print(f"Its runs are in {first.parent}" if others else f"Its run is {first}")
    stdout.print(f"The report is {page}")
