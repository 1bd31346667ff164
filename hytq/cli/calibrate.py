"""`hytq calibrate`."""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from hytq.cli.options import ConfigFile, Json, Overwrite, config_flags, print_json, stderr, stdout
from hytq.config.calibrating import SETTINGS

app = typer.Typer()

_SHOWN = 20  # the most columns that the table lists


@app.command()
@config_flags(SETTINGS)
def calibrate(
    settings: dict[str, Any],
    out: Annotated[
        Path | None, typer.Option(help="A folder for the picture and for a config that train reads.")
    ] = None,
    config: ConfigFile = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare a simulator with a log of the real system, and fit its uncertain parameters."""
    from hytq.api import calibrating

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        summary = calibrating.calibrate(out=out, config=config, overwrite=overwrite, **settings)
    for note in summary["notes"]:
        stderr.print(note)
    if as_json:
        print_json(summary)
        return
    print_summary(summary)
    if out is None:
        stdout.print("\n--out DIR draws logged against simulated trajectories, and writes a config for `hytq train`.")
        return
    train = f"hytq train --config {shlex.quote(str(out / calibrating.CONFIG))} --out RUN"
    stdout.print(f"\nThe trajectories are in {out / calibrating.PICTURE}. To train: {train}")


def print_summary(summary: dict[str, Any]) -> None:
    from hytq.calibration.verdict import shown

    stages = {"before": "as given"} | ({"fitted": "parameters fitted"} if summary["parameters"] else {})
    stages |= ({"after": "and corrected"} if summary["corrected"] else {}) | {"noise": "noise alone"}
    stdout.print(f"The gap in a step, as a share of its spread, on {summary['held_out_rows']:,} held-out rows:")
    gaps, columns = Table("", *stages.values()), summary["gap"]["columns"]
    furthest = sorted(columns, key=lambda name: -columns[name]["before"])[:_SHOWN]
    for name in (name for name in columns if name in furthest):
        gaps.add_row(name, *(f"{columns[name][stage]:.1%}" for stage in stages))
    if more := len(columns) - len(furthest):
        gaps.caption = f"{more:,} closer ones are in --json"
    stdout.print(gaps)
    parameters = Table("", "simulator", "fitted", "95% interval", "told by the log")
    for name, one in summary["parameters"].items():
        value, low, high = (shown(one[key], one["low"], one["high"]) for key in ("value", "low", "high"))
        nominal = "" if one["nominal"] is None else f"{one['nominal']:g}"
        parameters.add_row(name, nominal, value, f"{low} to {high}", "yes" if one["identified"] else "no")
    if parameters.rows:
        stdout.print(parameters)
    for sentence in summary["verdict"]:
        stdout.print(sentence)
