"""The values of `--vary`, and the points that they make."""

import itertools
import json
import numbers
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hytq.config.reading import parse_value
from hytq.errors import InputError

MAX_POINTS = 1000
_NUMBER = r"\s*([-+.\deE]+%?)\s*"
_SPAN = re.compile(f"{_NUMBER}:{_NUMBER}(?::{_NUMBER})?")  # LOW:HIGH:N

Value = Any  # of a simulator's setting: a number, a text, a boolean or a list
Settings = dict[str, Value]
Axes = dict[str, list[Value]]  # the values to try, by the setting's name
Vary = Mapping[str, Value] | Iterable[str] | str  # as a user gives them


def parse_axes(vary: Vary) -> Axes:
    """Takes values by name, or texts of the form NAME=V1,V2. A LOW:HIGH:N stays a text, for `expand_spans`."""
    if isinstance(vary, str):
        vary = [vary]
    pairs = vary.items() if isinstance(vary, Mapping) else [str(text).partition("=")[::2] for text in vary]
    axes: Axes = {}
    for written, given in pairs:
        name = str(written).strip()
        values = _parse_values(name, given)
        if not (name and values):
            raise InputError(
                f"--vary takes NAME=V1,V2,... or NAME=LOW:HIGH:N, and {written!r} lacks its name or its values"
            )
        axes[name] = _distinct(axes.get(name, []) + values)
    return axes


def _parse_values(name: str, given: Value) -> list[Value]:
    if isinstance(given, str):
        texts = [text.strip() for text in given.split(",")]
        if any(map(is_span, texts)):  # TOML would read 10:20:11 as a time of day
            given = [text if ":" in text else parse_value(text) for text in texts]
        elif not isinstance(given := parse_value(f"[{given}]"), list):  # in TOML, a value may hold commas
            given = [parse_value(text) for text in texts]
    try:
        values = list(given) if isinstance(given, Iterable) else [given]
        return json.loads(json.dumps(values, allow_nan=False, default=lambda array: array.tolist()))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"--vary {name} takes finite numbers, text or lists of them, not {given!r}") from error


def expand_spans(name: str, values: list[Value], whole: bool) -> list[Value]:
    """Returns the values with N even steps in place of each LOW:HIGH:N. A `whole` setting may take whole steps."""
    expanded = []
    for value in values:
        expanded += _steps(name, value, whole) if is_span(value) else [value]
    return _distinct(expanded)


def _steps(name: str, span: str, whole: bool) -> list[Value]:
    if span.count("%") == 2:
        return [f"{step:g}%" for step in _steps(name, span.replace("%", ""), whole=False)]
    low, high, count, *_ = (parse_value(text.strip()) for text in f"{span}:10".split(":"))
    if not all(isinstance(end, int | float) and abs(end) <= sys.float_info.max for end in (low, high)):
        raise InputError(f"--vary {name}={span} should have two finite numbers, or two percentages, as its ends")
    if low > high or not isinstance(count, int) or not 2 <= count <= MAX_POINTS:
        raise InputError(f"--vary {name}={span} should be LOW:HIGH:N, low end first, and N 2 to {MAX_POINTS:,}")
    steps = [low * (1 - share) + high * share for share in np.linspace(0, 1, count).tolist()]
    if whole and isinstance(low, int) and isinstance(high, int):
        return [round(step) for step in steps]
    between = [float(f"{step:.14g}") for step in steps[1:-1]]  # so that 0.30000000000000004 is 0.3
    return np.clip([low, *between, high], float(low), float(high)).tolist()


def is_span(value: Value) -> bool:
    return isinstance(value, str) and bool(_SPAN.fullmatch(value))


def _distinct(values: list[Value]) -> list[Value]:
    return [value for index, value in enumerate(values) if value not in values[:index]]


def combinations(axes: Axes, grid: bool) -> list[Settings]:
    """Returns the settings of each point: one change at a time, or on a grid every combination."""
    if grid and axes:
        points = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    else:
        points = ({name: value} for name, values in axes.items() for value in values)
    first = list(itertools.islice(points, MAX_POINTS + 1))
    if len(first) > MAX_POINTS:
        raise InputError(f"--vary makes more than {MAX_POINTS:,} points")
    return first


def are_numbers(values: Iterable[Value]) -> bool:
    return all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
