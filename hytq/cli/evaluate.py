"""`hytq eval`, and the flags of a stress test, which `report` and `sweep` share."""

import contextlib
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from hytq.cli.options import Json, config_flags, print_json, stderr, stdout
from hytq.evaluation.suites import figure, label

app = typer.Typer()


def _option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Stress test", show_default=False)


Vary = Annotated[
    list[str] | None,
    _option(
        "--vary",
        metavar="NAME=V1,V2,...",
        help="An argument or attribute of the simulator, or a fault: noise, observation_noise, action_delay, "
        "breakdown. Repeatable. Default: the simulator's suite.",
    ),
]
Grid = Annotated[bool, _option("--grid", help="Try every combination, rather than one change at a time.")]
Episodes = Annotated[int | None, _option(help="Episodes a point. Default: 100, or the suite's.")]
Seed = Annotated[int | None, _option(help="Chooses the episodes, which are the same for every policy. Default: 0.")]
SIMULATOR_FLAGS = ["env", "env_args", "noise", "horizon", "fail_reward"]


@app.command("eval")
@config_flags([*SIMULATOR_FLAGS, "columns", "time_limit", "divergence", "lam", "alpha", "rho"])
def evaluate(
    settings: dict[str, Any],
    run_dir: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    vary: Vary = None,
    grid: Grid = False,
    episodes: Episodes = None,
    seed: Seed = None,
    data: Annotated[
        list[str] | None,
        typer.Option(help="Estimate the policy's value from this log, with no simulator.", rich_help_panel="Log"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a policy's return as the simulator shifts.

    The nominal simulator is the run's, with no noise unless --noise is given.
    """
    from hytq.api import evaluating

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        result = evaluating.evaluate(
            run_dir, vary=vary or None, grid=grid, data=data or None, episodes=episodes, seed=seed, **settings
        )
    for note in result["notes"]:
        stderr.print(note if note.startswith("warning:") else f"note: {note}")
    if as_json:
        print_json(result)
        return
    if data:
        _print_estimates(result)
    else:
        _print_points(result)
    if result["guarantee"]:
        stdout.print(f"\n{result['guarantee']['statement']}")


def _print_estimates(result: dict[str, Any]) -> None:
    stdout.print(f"Estimates by fitted Q-evaluation on {result['transitions']:,} rows, γ = {result['gamma']:g}")
    stdout.print(f"estimated nominal value  {figure(result['nominal_value'])}")
    if result["guarantee"]:
        stdout.print(f"estimated robust value   {figure(result['robust_value'])}  ({result['setting']})")
    else:
        stdout.print("For a robust value too, give --divergence and its level.")


def _print_points(result: dict[str, Any]) -> None:
    points = [result["nominal_point"], *result["points"]]
    promised = ["guaranteed"] if any(point.get("guaranteed") is not None for point in points) else []
    rows = [
        [
            label(point["settings"]),
            point["mean"],
            "exact" if point["exact"] else f"{figure(point['low'])} to {figure(point['high'])}",
            *(point.get(name) for name in ("worst_tenth", *promised)),
        ]
        for point in points
    ]
    print_table(["simulator", "mean return", "95% interval", "worst tenth", *promised], rows)
    worst = f"{figure(result['worst'])} ({label(result['worst_point'])})"
    stdout.print(
        f"\nnominal {figure(result['nominal'])}, average under shift {figure(result['average'])}, worst {worst}"
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*("-" if cell is None else cell if isinstance(cell, str) else figure(cell) for cell in row))
    stdout.print(table)
