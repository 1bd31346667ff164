"""`hytq eval`, and the flags of a stress test, which `report` and `sweep` share."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import numpy as np
import typer
from rich.table import Table

from hytq.cli.options import Json, config_flags, print_json, stderr, stdout
from hytq.config.limits import Limits
from hytq.evaluation.wording import figure, label
from hytq.notes import WarningNote

app = typer.Typer()

# How many of each a table shows.
_MOST_POINTS = 25
_WORST = 5
_MOST_INDICATORS = 24


def _option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Stress test", show_default=False)


Vary = Annotated[
    list[str] | None,
    _option(
        "--vary",
        metavar="NAME=VALUES",
        help="V1,V2,... or LOW:HIGH:N of an argument or attribute of the simulator, or of a fault: noise, "
        "observation_noise, action_delay, breakdown. Repeatable. Default: the run's family, or the simulator's suite.",
    ),
]
Grid = Annotated[bool, _option("--grid", help="Try every combination, rather than one change at a time.")]
EpisodeCount = Annotated[
    int | None, _option(help="Episodes a point. Default: 100, or the suite's; 10 over a family of several parameters.")
]
Seed = Annotated[int | None, _option(help="Chooses the episodes, which are the same for every policy. Default: 0.")]
Against = Annotated[
    list[str] | None,
    _option(
        metavar="POLICY",
        help="A run folder, pid, file.py:callable or FILE.onnx to compare with, on the same episodes. Repeatable.",
    ),
]
Corrected = Annotated[
    bool | None,
    _option(
        "--corrected/--no-corrected",
        help="For a run trained with --real: score on the simulator as the log corrected it. "
        "Default: unless --env names another simulator.",
    ),
]
SIMULATOR_FLAGS = ["env", "env_args", "env_python", "noise", "horizon", "fail_reward", "copies", "limit"]


@app.command("eval")
@config_flags(
    [*SIMULATOR_FLAGS, "columns", "time_limit", "reward", "skip_bad_rows", "divergence", "lam", "alpha", "rho"]
)
def evaluate(
    settings: dict[str, Any],
    run_dir: Annotated[str, typer.Argument(metavar="POLICY", help="A run folder, pid, file.py:callable or FILE.onnx.")],
    against: Against = None,
    vary: Vary = None,
    grid: Grid = False,
    episodes: EpisodeCount = None,
    seed: Seed = None,
    corrected: Corrected = None,
    data: Annotated[
        list[str] | None,
        typer.Option(help="Estimate the policy's value from this log, with no simulator.", rich_help_panel="Log"),
    ] = None,
    plot: Annotated[
        str | None, _option(metavar="FILE.png", help="Draw one episode over time, nominal and at the worst point.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a policy's return as the simulator shifts.

    The nominal simulator is the run's, with no noise unless --noise is given.
    """
    from hytq.api import evaluating

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        settings |= {"episodes": episodes, "seed": seed, "corrected": corrected}
        result = evaluating.evaluate(
            run_dir, against=against, vary=vary or None, grid=grid, data=data or None, plot=plot, **settings
        )
    print_notes(result["notes"])
    if as_json:
        print_json(result)
        return
    if data:
        _print_estimates(result)
    else:
        _print_points(result)
        for rival in result["against"]:
            _print_rival(run_dir, result, rival)
        everyone = {run_dir: result} | {rival["name"]: rival for rival in result["against"]}
        _print_limits(everyone, Limits(result["limit_ends"]))
        _print_load_steps(everyone)
        _print_indicators(everyone)
    if result["guarantee"]:
        stdout.print(f"\n{result['guarantee']['statement']}")


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        stderr.print(note if isinstance(note, WarningNote) else f"note: {note}")


def _print_estimates(result: dict[str, Any]) -> None:
    stdout.print(f"Estimates by fitted Q-evaluation on {result['transitions']:,} rows, γ = {result['gamma']:g}")
    stdout.print(f"estimated nominal value  {figure(result['nominal_value'])}")
    if result["guarantee"]:
        stdout.print(f"estimated robust value   {figure(result['robust_value'])}  ({result['setting']})")
    else:
        stdout.print("For a robust value too, give --divergence and its level.")


def _shown(result: dict[str, Any], by: str) -> list[dict[str, Any]]:
    """The nominal point and the others, or of many only those where the mean or the difference is lowest."""
    if len(points := result["points"]) > _MOST_POINTS:
        stdout.print(f"The {_WORST} points of {len(points)} with the lowest {by}; --json has them all.")
        points = sorted(points, key=lambda one: (one if by == "mean" else one[by])["mean"])[:_WORST]
    return [result["nominal_point"], *points]


def _print_points(result: dict[str, Any]) -> None:
    points = _shown(result, "mean")
    promised = [name for name in ("guaranteed", "guard_trips") if any(one.get(name) is not None for one in points)]
    rows = [
        [
            label(point["settings"], 4),
            point["mean"],
            _interval(point, point["exact"]),
            *(point.get(name) for name in ("worst_tenth", *promised)),
        ]
        for point in points
    ]
    print_table(
        ["simulator", "mean return", "95% interval", "worst tenth", *(x.replace("_", " ") for x in promised)], rows
    )
    how = ", found by search and scored on fresh episodes" if result["searched"] else ""
    worst = f"{figure(result['worst'])} ({label(result['worst_point'], 4)}){how}"
    stdout.print(
        f"\nnominal {figure(result['nominal'])}, average under shift {figure(result['average'])}, worst {worst}"
    )


def _print_rival(name: str, result: dict[str, Any], rival: dict[str, Any]) -> None:
    from hytq.evaluation.verdict import standing

    theirs = _shown(rival, "difference")
    every = [result["nominal_point"], *result["points"]]
    ours = [next(one for one in every if one["settings"] == their["settings"]) for their in theirs]
    rows = [
        [label(our["settings"], 4), our["mean"], their["mean"], gap["mean"], _interval(gap, their["exact"])]
        for our, their in zip(ours, theirs, strict=True)
        for gap in [their["difference"]]
    ]
    stdout.print()
    print_table(["simulator", "mean return", rival["name"], "difference", "95% interval"], rows)
    stdout.print(f"\n{standing(name, rival)}")


def _print_limits(results: dict[str, dict[str, Any]], limits: Limits) -> None:
    """Each limit at the point where it is broken most, with the furthest value at any point."""
    rows = []
    for (who, result), (name, ends) in itertools.product(results.items(), limits.ends.items()):
        points = [result["nominal_point"], *result["points"]]
        values = np.array([point["limits"][name]["worst"] for point in points])
        excess = Limits({name: ends}).past(values)
        broken = np.array([point["limits"][name]["broken"] for point in points])
        point = points[np.lexsort([excess, broken])[-1]]
        figures = point["limits"][name]
        shares = f"{figures['broken']:.1%}", f"{figures['upper']:.1%}"
        rows.append([name, who, *shares, figures["steps"], values[excess.argmax()], label(point["settings"], 4)])
    if rows:
        stdout.print()
        print_table(["limit", "policy", "episodes broken", "95% bound", "steps over", "worst", "where"], rows)


def _print_load_steps(results: dict[str, dict[str, Any]]) -> None:
    rows = [
        [row["load"], row["signal"], who, row["peak"], row["recovery_time"], row["offset"]]
        for who, result in results.items()
        for row in result["load_steps"]
    ]
    if rows:
        stdout.print()
        header = ["load step", "signal", "policy", "peak error", "seconds to recover", "offset"]
        print_table(header, sorted(rows, key=lambda row: row[:2]))


def _print_indicators(results: dict[str, dict[str, Any]]) -> None:
    kpis = [result["nominal_point"]["kpis"] for result in results.values()]
    if names := [name for name in kpis[0] if not name.startswith("action_")][:_MOST_INDICATORS]:
        stdout.print()
        print_table(
            ["on the nominal simulator", *results], [[name, *(one.get(name) for one in kpis)] for name in names]
        )


def _interval(mean: dict[str, Any], exact: bool) -> str:
    return "exact" if exact else f"{figure(mean['low'])} to {figure(mean['high'])}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_cell, row))
    stdout.print(table)


def _cell(value: str | float | None) -> str:
    if value is None:
        return "-"
    return value if isinstance(value, str) else figure(value)
