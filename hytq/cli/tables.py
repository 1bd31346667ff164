"""The results of `eval`, `report` and `sweep`, as a terminal shows them."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from rich.table import Table

from hytq.cli.options import stderr, stdout
from hytq.config.limits import Limits
from hytq.evaluation.wording import figure, label, margin_in_words, standing
from hytq.files import Json
from hytq.notes import WarningNote

_MOST_POINTS = 25  # of more than these, only the worst few are shown
_WORST_POINTS = 5
_MOST_INDICATORS = 24

Cell = str | float | None


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        stderr.print(note if isinstance(note, WarningNote) else f"note: {note}")


def print_estimates(result: Json) -> None:
    stdout.print(f"Estimates by fitted Q-evaluation on {result['transitions']:,} rows, γ = {result['gamma']:g}")
    stdout.print(f"estimated nominal value  {figure(result['nominal_value'])}")
    if result["guarantee"]:
        stdout.print(f"estimated robust value   {figure(result['robust_value'])}  ({result['setting']})")
        stdout.print(f"\n{result['guarantee']['statement']}")
    else:
        stdout.print("For a robust value too, give --divergence and its level.")


def print_stress_test(name: str, result: Json) -> None:
    _print_points(result)
    for rival in result["against"]:
        _print_rival(name, result, rival)
    everyone = {name: result} | {rival["name"]: rival for rival in result["against"]}
    _print_margins(everyone)
    _print_limits(everyone, result["limit_ends"])
    _print_load_steps(everyone)
    _print_indicators(everyone)
    if result["guarantee"]:
        stdout.print(f"\n{result['guarantee']['statement']}")


def print_comparison(result: Json) -> None:
    scored = [policy for policy in result["policies"] if "nominal" in policy]
    print_table(
        {
            "policy": policy["name"],
            "seeds": len(policy["runs"]) or None,
            "nominal": policy["nominal"],
            "average under shift": policy["average"],
            "worst point": policy["worst"],
            "nominal success": _percent(policy["nominal_point"]["success"]),
        }
        for policy in scored
    )
    stdout.print()
    for line in result["verdict"]:
        stdout.print(line)
    for policy in scored:
        if policy["name"] == result["recommended"]:
            first, *others = policy["runs"]
            stdout.print(f"Its runs are in {Path(first).parent}" if others else f"Its run is {first}")
    stdout.print(f"The report is {result['report']}, and its figures are in {result['table']}")


def _points(result: Json) -> list[Json]:
    return [result["nominal_point"], *result["points"]]


def _shown(points: Sequence[Json], measure: str, value_of: Callable[[Json], float]) -> list[int]:
    """Returns the indices of the nominal point and the others, or of many only those with the lowest measure."""
    shifted = list(range(1, len(points)))
    if len(shifted) > _MOST_POINTS:
        stdout.print(f"The {_WORST_POINTS} points of {len(shifted)} with the lowest {measure}; --json has them all.")
        shifted = sorted(shifted, key=lambda index: value_of(points[index]))[:_WORST_POINTS]
    return [0, *shifted]


def _print_points(result: Json) -> None:
    points = _points(result)
    shown = [points[index] for index in _shown(points, "mean", lambda point: point["mean"])]
    print_table(
        {
            "simulator": label(point["settings"], 4),
            "mean return": point["mean"],
            "95% interval": _interval(point, point["exact"]),
            "worst tenth": point["worst_tenth"],
            "success": _percent(point["success"]),
            "guaranteed": point.get("guaranteed"),
            "guard trips": point.get("guard_trips"),
        }
        for point in shown
    )
    how = ", found by search and scored on fresh episodes" if result["searched"] else ""
    stdout.print(
        f"\nnominal {figure(result['nominal'])}, average under shift {figure(result['average'])}, "
        f"worst {figure(result['worst'])} ({label(result['worst_point'], 4)}){how}"
    )


def _print_rival(name: str, result: Json, rival: Json) -> None:
    ours = _points(result)
    theirs = _points(rival)
    print_table(
        {
            "simulator": label(ours[index]["settings"], 4),
            "mean return": ours[index]["mean"],
            f" {rival['name']}": theirs[index]["mean"],  # the space keeps it apart from the other columns' names
            "difference": theirs[index]["difference"]["mean"],
            "95% interval": _interval(theirs[index]["difference"], theirs[index]["exact"]),
            "success": _percent(ours[index]["success"]),
            "its success": _percent(theirs[index]["success"]),
        }
        for index in _shown(theirs, "difference", lambda point: point["difference"]["mean"])
    )
    stdout.print(f"\n{standing(name, rival)}")


def _print_margins(results: dict[str, Json]) -> None:
    rows: list[dict[str, Cell]] = []
    for margins in zip(*(result["margins"] for result in results.values()), strict=True):
        for policy, margin in zip(results, margins, strict=True):
            rows.append({"error": None, "policy": policy if len(results) > 1 else None, **margin_in_words(margin)})
    if rows:
        print_table(rows)
        stdout.print(
            f"\nAt its margin a policy loses a tenth of its return. With {margin['episodes']} episodes a trial, "
            "it is 95% sure to lose less where it holds, and more where it fails. A percentage is of each action's "
            "half range, or of each reading's spread under random actions."
        )


def _print_limits(results: dict[str, Json], ends: Json) -> None:
    """Shows each limit at the point where it is broken most, with the furthest value at any point."""
    rows = []
    for policy, result in results.items():
        points = _points(result)
        for name in ends:
            figures = [point["limits"][name] for point in points]
            excess = Limits({name: ends[name]}).past(np.array([at_point["worst"] for at_point in figures]))
            most = max(range(len(points)), key=lambda index: (figures[index]["broken"], excess[index]))
            rows.append(
                {
                    "limit": name,
                    "policy": policy,
                    "episodes broken": f"{figures[most]['broken']:.1%}",
                    "95% bound": f"{figures[most]['upper']:.1%}",
                    "steps over": figures[most]["steps"],
                    "worst": figures[excess.argmax()]["worst"],
                    "where": label(points[most]["settings"], 4),
                }
            )
    print_table(rows)


def _print_load_steps(results: dict[str, Json]) -> None:
    print_table(
        {
            "load step": response["load"],
            "signal": response["signal"],
            "policy": policy,
            "peak error": "runs away" if response["peak"] is None else response["peak"],
            "seconds to recover": "not recovered" if response["recovery_time"] is None else response["recovery_time"],
            "offset": response["offset"],
        }
        for responses in zip(*(result["load_steps"] for result in results.values()), strict=True)
        for policy, response in zip(results, responses, strict=True)
    )


def _print_indicators(results: dict[str, Json]) -> None:
    kpis = {policy: result["nominal_point"]["kpis"] for policy, result in results.items()}
    names = [name for name in next(iter(kpis.values())) if not name.startswith("action_")]
    print_table(
        {"on the nominal simulator": name} | {policy: kpis[policy].get(name) for policy in kpis}
        for name in names[:_MOST_INDICATORS]
    )


def _interval(estimate: Json, exact: bool) -> str:
    return "exact" if exact else f"{figure(estimate['low'])} to {figure(estimate['high'])}"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.3g}%"


def print_table(records: Iterable[dict[str, Cell]]) -> None:
    """Prints a row for each record, after an empty line. A column that has no value is left out."""
    rows = list(records)
    if not rows:
        return
    columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name, justify="right" if table.columns else "left", overflow="fold")
    for row in rows:
        table.add_row(*(_text(row[name]) for name in columns))
    stdout.print()
    stdout.print(table)


def _text(cell: Cell) -> str:
    if cell is None:
        return "-"
    return cell if isinstance(cell, str) else figure(cell)
