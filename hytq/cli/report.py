"""`hytq report`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from hytq import files
from hytq.cli import tables
from hytq.cli.evaluate import SIMULATOR_FLAGS, Against, Corrected, EpisodeCount, Grid, Seed, Vary
from hytq.cli.options import Json, Overwrite, Settings, config_flags, print_json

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
    settings: Settings,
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


def print_report(result: files.Json, as_json: bool) -> None:
    tables.print_notes(result["notes"])
    if as_json:
        print_json(result)
    else:
        tables.print_comparison(result)
