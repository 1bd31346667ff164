"""A log's observations as the frames of a space, and its declared spaces against the expected ones."""

import math
from collections.abc import Callable, Mapping
from operator import itemgetter

import numpy as np
from gymnasium import spaces as gym

from hytq.datasets.messages import brief, listed, shown_values
from hytq.datasets.options import OBSERVATIONS
from hytq.datasets.rows import Nested, Rows, each, flat
from hytq.datasets.tables.headers import field_of, plain
from hytq.errors import InputError
from hytq.spaces import Spaces, column_names, space_to_json
from hytq.spaces.layout import column_type, leaves, parts, width

_NUMBER = gym.Box(-np.inf, np.inf, (1,), np.float64)
_BLOCK_VALUES = 1 << 22


def named_parts(space: gym.Space | None) -> dict[str, gym.Space]:
    """Returns the parts of a Dict or a Tuple under the names that a log gives them, which are always text."""
    return {str(key): part for key, part in parts(space).items()}


def same(first: gym.Space, second: gym.Space) -> bool:
    """Says whether two spaces are equal but for a Box's bounds and the order of a Dict's keys."""
    ours = named_parts(first)
    theirs = named_parts(second)
    if ours and theirs:
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if isinstance(first, gym.Box) and isinstance(second, gym.Box):
        return first.shape == second.shape
    return space_to_json(first) == space_to_json(second)


def check_declared(rows: Rows, spaces: Spaces) -> None:
    for name in ("observation", "action"):
        declared = getattr(rows.declared, name)
        expected = getattr(spaces, name)
        if declared and not same(declared, expected):
            raise rows.error(name, f"is declared as {brief(declared)}; expected {brief(expected)}")


def in_order_of_keys(rows: Rows, space: gym.Space) -> Rows:
    """Puts a table's listed columns in the order of a Dict's keys, which Gymnasium sorts, by their names."""
    labels = rows.source.labels.get("observation", [])
    if not isinstance(space, gym.Dict) or len(labels) != width(space) or len(labels) == 1:
        return rows
    names = list(map(plain, labels))
    order = []
    for key in map(plain, column_names(space)):
        fitting = [names.index(key)] if key in names else [index for index, name in enumerate(names) if key in name]
        order += fitting if len(fitting) == 1 else [-1]
    if sorted(order) != list(range(len(names))):
        given = brief(", ".join(labels))
        keys = brief(", ".join(column_names(space)))
        if len(space.spaces) > 1 and any(field_of(name) != "observation" for name in labels):
            raise InputError(
                f"{rows.source.name}: {given} would be read as {keys}, by position; name each with "
                "--column observation.KEY=NAME"
            )
        rows.note(f"{given} are read as {keys}")
        return rows
    rows.source.labels["observation"] = [labels[index] for index in order]
    listed_fields = [name for name in OBSERVATIONS if getattr(rows[name], "shape", ())[1:] == (len(order),)]
    return rows.with_fields(**{name: rows[name][:, order] for name in listed_fields})


def frames(rows: Rows, name: str, spaces: Spaces) -> np.ndarray:
    """Returns observations as `Spaces.frames` keeps them, converted in blocks so that bytes are never all widened."""
    values = rows[name]
    size = _BLOCK_VALUES // spaces.num_columns + 1
    _check_shape(rows, name, values, spaces.observation)

    def convert(columns: np.ndarray) -> np.ndarray:
        spaces.check(columns)
        return spaces.frames(columns)

    result = spaces.frames(np.zeros((0, spaces.num_columns), spaces.dtype))
    if not isinstance(values, Mapping) and values.dtype == result.dtype and not spaces.sizes.any():
        return flat(values)
    result = np.empty((len(rows), *result.shape[1:]), result.dtype)
    expected = f"an observation in {brief(spaces.observation)}"
    for first in range(0, len(rows), size):
        block = slice(first, first + size)
        columns = _side_by_side(each(itemgetter(block), values), spaces.observation)
        result[block] = converted(rows, name, convert, columns, expected, first)
    return result


def _parts_or_numbers(space: gym.Space) -> dict[str, gym.Space]:
    """A log may give a plain vector in parts too, named 0, 1, …, with one number in each."""
    return named_parts(space) or dict.fromkeys(map(str, range(width(space))), _NUMBER)


def _check_shape(rows: Rows, name: str, values: Nested, space: gym.Space) -> None:
    if isinstance(values, Mapping):
        expected_parts = _parts_or_numbers(space)
        if values.keys() != expected_parts.keys():
            raise rows.error(name, f"has the parts {listed(values)}; expected {brief(space)}")
        for key, part in expected_parts.items():
            _check_shape(rows, name, values[key], part)
        return
    shape = values.shape[1:]
    columns = width(space)
    if shape not in (space.shape, (columns,)) and not math.prod(shape) == columns == 1:
        expected = f"{space.shape or (columns,)}, for {brief(space)}"
        raise rows.error(name, f"has shape {shape or (1,)} a row; expected {expected}")
    holds_doubles = any(column_type(leaf) == np.float64 for leaf in leaves(space))
    if name == "observation" and not holds_doubles and (lost := beyond_float32(values)):
        which = rows.label(rows.component(name, lost[0]))
        rows.source.warn(
            f"{which} is near {flat(values)[0, lost[0]]:.3g}, where the space's float32 rounds its "
            "changes away: give the simulator's Box dtype=np.float64, or subtract an offset in both"
        )


def beyond_float32(values: np.ndarray) -> list[int]:
    """Returns the columns, such as a clock's, in which float32 would lose whole units or a thousandth of the range."""
    if np.can_cast(values.dtype, np.float32):
        return []
    columns = flat(values)
    low = columns.min(axis=0).astype(np.float64)
    high = columns.max(axis=0).astype(np.float64)
    largest = np.maximum(-low, high)
    coarse = np.spacing(largest.astype(np.float32)) > np.minimum(1, (high - low) / 1000)
    suspects = np.flatnonzero(coarse & (high - low > 1e-12 * largest)).tolist()
    return [index for index in suspects if (columns[:, index].astype(np.float32) != columns[:, index]).any()]


def _side_by_side(values: Nested, space: gym.Space) -> np.ndarray:
    if isinstance(values, Mapping):
        return np.hstack([_side_by_side(values[key], part) for key, part in _parts_or_numbers(space).items()])
    return flat(values)


def converted(
    rows: Rows, name: str, convert: Callable, values: np.ndarray, expected: str, first: int = 0
) -> np.ndarray:
    """Converts the rows from `first` on. If they are refused, bisection finds the first row at fault."""
    try:
        return convert(values)
    except InputError:
        low = 0
        high = len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(values[low:middle])
            low = middle
        except InputError:
            high = middle
    raise rows.error(name, f"is {shown_values(values[low])}; expected {expected}", first + low)
