"""`hytq report`, and how a comparison of policies is printed."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from hytq.cli.evaluate import (
    SIMULATOR_FLAGS,
    Against,
    Corrected,
    EpisodeCount,
    Grid,
    Seed,
    Vary,
    print_notes,
    print_table,
)
from hytq.cli.options import Json, Overwrite, config_flags, print_json, stdout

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
    folders: Annotated[
        list[str], typer.Argument(metavar="DIR...", help="Runs, sweeps, file.py:callable or FILE.onnx.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="An .html file, or a folder. Default: DIR, or with several the current folder."),
    ] = None,
    against: Against = None,
    vary: Vary = None,
    grid: Grid = False,
    episodes: EpisodeCount = None,
    seed: Seed = None,
    corrected: Corrected = None,
    max_loss: MaxLoss = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare policies under shift in one HTML page, with its plots and a CSV beside it."""
    from hytq.api import reporting

    settings |= {
        "episodes": episodes,
        "seed": seed,
        "corrected": corrected,
        "max_loss": max_loss,
        "overwrite": overwrite,
    }
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        result = reporting.report(folders, out=out, against=against, vary=vary or None, grid=grid, **settings)
    print_report(result, as_json)


def print_report(result: dict[str, Any], as_json: bool) -> None:
    print_notes(result["notes"])
    if as_json:
        print_json(result)
        return
    if scored := [one for one in result["policies"] if "nominal" in one]:
        rows = [[one["name"], len(one["runs"]) or None, one["nominal"], one["average"], one["worst"]] for one in scored]
        print_table(["policy", "seeds", "nominal", "average under shift", "worst point"], rows)
        stdout.print()
    for line in result["verdict"]:
        stdout.print(line)
    for first, *others in (one["runs"] for one in scored if one["name"] == result["recommended"]):
        stdout.print(f"Its runs are in {Path(first).parent}" if others else f"Its run is {first}")
    stdout.print(f"The report is {result['report']}, and its figures are in {result['table']}")
