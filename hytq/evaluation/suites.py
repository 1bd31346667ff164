"""Which shifts a stress test tries: those of `--vary`, or a simulator's default suite."""

import itertools
import json
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hytq.config.reading import parse_value
from hytq.errors import InputError

MAX_POINTS = 1000
_SPAN = re.compile(r"\s*([-+.\deE]+)\s*:\s*([-+.\deE]+)\s*(?::\s*([-+.\deE]+)\s*)?")  # LOW:HIGH:N
Axes = dict[str, list[Any]]  # the values of each name


class Suite(NamedTuple):
    axes: Axes
    episodes: int = 100


_NOISE: Axes = {"noise": [0.1, 0.2, 0.3]}
_LAKE = Suite(_NOISE | {"breakdown": [0.01, 0.03]})
_SUITES = {
    "CartPole": Suite({"noise": [0.2, 0.3, 0.4, 0.5], "force_mag": [2, 4, 20, 40], "length": [0.1, 0.25, 1, 2]}),
    "Acrobot": Suite(_NOISE | {"LINK_MASS_2": [0.5, 1.5, 2], "LINK_LENGTH_1": [0.5, 1.5, 2]}),
    "MountainCar": Suite(_NOISE | {"force": [0.0008, 0.0009, 0.0012], "gravity": [0.002, 0.0028, 0.003]}),
    "Pendulum": Suite(_NOISE | {"m": [0.5, 1.25, 1.5], "l": [0.5, 1.25, 1.5]}),
    "LunarLander": Suite(_NOISE | {"gravity": [-11.9, -8.0, -6.0], "action_delay": [1, 2, 4]}),
    "CliffWalking": Suite({"noise": [0.005, 0.1, 0.2, 0.3]}),
    "FrozenLake": _LAKE,
    "FrozenLake8x8": _LAKE,
    "hytq/PutOption": Suite({"p_up": [0.4, 0.6, 0.7, 0.8]}, episodes=20_000),
    "hytq/CombinationLock": Suite({"noise": [0.001, 0.003, 0.01], "observation_noise": [0.5, 1, 2]}),
}


def default_suite(env: object) -> Suite:
    """The suite of a registered simulator. Any other gets action noise, which suits them all."""
    name = re.sub(r"-v\d+$", "", env.rpartition(":")[2]) if isinstance(env, str) else ""
    return _SUITES.get(name, Suite(_NOISE))


def parse_axes(vary: Any) -> Axes:
    """From values by name, or from NAME=V1,V2 texts. A LOW:HIGH:N stays text, for `spanned`."""
    if isinstance(vary, Mapping):
        pairs = list(vary.items())
    else:
        pairs = [str(text).partition("=")[::2] for text in ([vary] if isinstance(vary, str) else vary)]
    axes: Axes = {}
    for name, given in pairs:
        if not str(name).strip() or not (values := _values(name, given)):
            raise InputError(
                f"--vary takes NAME=V1,V2,... or NAME=LOW:HIGH:N, and {name!r} lacks its name or its values"
            )
        axis = axes.setdefault(str(name).strip(), [])
        for value in values:
            if value not in axis:
                axis.append(value)
    return axes


def _values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str) and any(map(_SPAN.fullmatch, texts := given.split(","))):
        given = [text.strip() if ":" in text else parse_value(text) for text in texts]  # TOML would read a time
    elif isinstance(given, str):
        whole = parse_value(f"[{given}]")  # a list if it is TOML, whose values may hold commas
        given = whole if isinstance(whole, list) else [parse_value(text.strip()) for text in given.split(",")]
    try:
        values = list(given) if isinstance(given, Iterable) else [given]
        return json.loads(json.dumps(values, allow_nan=False, default=_plain))
    except (TypeError, ValueError) as error:
        raise InputError(f"--vary {name} takes finite numbers, text or lists of them, not {given!r}") from error


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(type(value))
    return value.tolist()


def spanned(name: str, values: list[Any], whole: bool) -> list[Any]:
    """The values, with N even steps in place of each LOW:HIGH:N. Whole ends of a `whole` setting give whole steps."""
    found: list[Any] = []
    for value in values:
        steps = [value]
        if isinstance(value, str) and (match := _SPAN.fullmatch(value)):
            low, high, count = (parse_value(text) for text in match.groups("10"))
            if not all(isinstance(end, int | float) and abs(end) <= sys.float_info.max for end in (low, high)):
                raise InputError(f"--vary {name}={value} should have finite numbers for LOW and HIGH")
            if low > high or not isinstance(count, int) or not 2 <= count <= MAX_POINTS:
                raise InputError(
                    f"--vary {name}={value} should be LOW:HIGH:N, low end first, and N 2 to {MAX_POINTS:,}"
                )
            between = [low * (1 - share) + high * share for share in np.linspace(0, 1, count)[1:-1].tolist()]
            if whole and isinstance(low, int) and isinstance(high, int):
                steps = [low, *map(round, between), high]
            else:  # rounded, so that 0.30000000000000004 is 0.3
                steps = [float(low), *(min(max(float(f"{x:.14g}"), low), high) for x in between), float(high)]
        for step in steps:
            found += [] if step in found else [step]
    return found


def points(axes: Axes, grid: bool) -> list[dict[str, Any]]:
    """The settings of each point: one change at a time, or every combination."""
    if grid and axes:
        found = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    else:
        found = ({name: value} for name, values in axes.items() for value in values)
    if len(result := list(itertools.islice(found, MAX_POINTS + 1))) > MAX_POINTS:
        raise InputError(f"--vary makes more than {MAX_POINTS:,} points")
    return result


def named(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A point's `name` and `value` in JSON. On a grid they hold every name, and a list of the values."""
    values = list(settings.values())
    value = values[0] if len(values) == 1 else values or None
    return {"name": ",".join(settings) or "nominal", "value": value, "settings": settings}
