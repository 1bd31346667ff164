"""`hytq calibrate`."""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from hytq.cli.options import ConfigFile, Json, Overwrite, Settings, config_flags, print_json, stderr, stdout
from hytq.config.calibrating import SETTINGS

app = typer.Typer()

_SHOWN = 20  # the most columns that the table lists


@app.command()
@config_flags(SETTINGS)
def calibrate(
    settings: Settings,
    out: Annotated[
        Path | None, typer.Option(help="A folder for the picture and for a config that train reads.")
    ] = None,
    config: ConfigFile = None,
    test: Annotated[list[str] | None, typer.Option(help="Measure the errors on this other log. Repeatable.")] = None,
    run: Annotated[
        Path | None,
        typer.Option(help="Check that the plant is still one that this run was trained for; if not, exit with 1."),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare a simulator with a log of the real system, and fit its uncertain parameters."""
    from hytq.api import calibrating

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        summary = calibrating.calibrate(
            out=out, config=config, test=test or None, run=run, overwrite=overwrite, **settings
        )
    for note in summary["notes"]:
        stderr.print(note)
    if as_json:
        print_json(summary)
    else:
        print_summary(summary)
        if run is not None:
            stdout.print("\n" + "\n".join(summary["drift"]["verdict"]))
        elif out is None:
            stdout.print("\n--out DIR draws the log against both simulators, and writes a config for `hytq train`.")
        else:
            train = f"hytq train --config {shlex.quote(str(out / calibrating.CONFIG))} --out RUN"
            stdout.print(f"\nThe picture is {out / calibrating.PICTURE}. To train: {train}")
    if run is not None and summary["drift"]["drifted"]:
        raise typer.Exit(1)


def print_summary(summary: dict) -> None:
    steps = summary.get("free_steps")
    replay = f"a free run of {steps} steps" if steps else "a free run"
    rows = summary["held_out_rows"]
    stdout.print(f"The root mean square error of {replay}, in the log's units, on {rows:,} held-out rows:")
    stdout.print(_errors_table(summary))
    if summary["parameters"]:
        stdout.print(_parameters_table(summary["parameters"]))
    for sentence in summary["verdict"]:
        stdout.print(sentence)


def _errors_table(summary: dict) -> Table:
    """The table has a row for each reading, or for those on which the simulator was furthest from the log."""
    headings = {"before": "as given", "fitted": "parameters fitted", "after": "and corrected", "noise": "noise alone"}
    if not summary["parameters"]:
        del headings["fitted"]
    if not summary["corrected"]:
        del headings["after"]
    errors = summary["error"]
    furthest = sorted(errors, key=lambda name: -summary["gap"]["columns"][name]["before"])[:_SHOWN]
    table = Table("", *headings.values())
    for name in errors:
        if name in furthest:
            table.add_row(name, *(f"{errors[name][stage]:.3g}" for stage in headings))
    if len(errors) > _SHOWN:
        table.caption = f"{len(errors) - _SHOWN:,} closer ones are in --json"
    return table


def _parameters_table(parameters: dict) -> Table:
    from hytq.calibration.verdict import shown

    table = Table("", "simulator", "fitted", "95% interval", "told by the log")
    for name, fit in parameters.items():
        value, low, high = (shown(fit[key], fit["low"], fit["high"]) for key in ("value", "low", "high"))
        nominal = "" if fit["nominal"] is None else f"{fit['nominal']:g}"
        table.add_row(name, nominal, value, f"{low} to {high}", "yes" if fit["identified"] else "no")
    return table
