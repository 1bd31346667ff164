"""A log's observations as the frames of a space, and its declared spaces against the expected ones."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from gymnasium import spaces as gym

from hytq.datasets.rows import OBSERVATIONS, Nested, RawLog, brief, each, listed, shown_values
from hytq.datasets.tables.headers import field_of, plain
from hytq.errors import InputError
from hytq.spaces import Spaces, column_names, space_to_json
from hytq.spaces.layout import column_type, leaves

_NUMBER = gym.Box(-np.inf, np.inf, (1,), np.float64)
_BLOCK_VALUES = 1 << 22


def parts(space: gym.Space) -> dict[str, gym.Space]:
    if isinstance(space, gym.Dict):
        return {str(key): part for key, part in space.spaces.items()}
    return {str(index): part for index, part in enumerate(space.spaces)} if isinstance(space, gym.Tuple) else {}


def same(one: gym.Space, other: gym.Space) -> bool:
    """Whether two spaces are equal but for a Box's bounds and the order of a Dict's keys."""
    if (ours := parts(one)) and (theirs := parts(other)):
        return ours.keys() == theirs.keys() and all(same(ours[key], theirs[key]) for key in ours)
    if isinstance(one, gym.Box) and isinstance(other, gym.Box):
        return one.shape == other.shape
    return space_to_json(one) == space_to_json(other)


def check_declared(rows: RawLog, spaces: Spaces) -> None:
    pairs = {"observation": (rows.observation_space, spaces.observation), "action": (rows.action_space, spaces.action)}
    for name, (declared, expected) in pairs.items():
        if declared is not None and not same(declared, expected):
            raise rows.error(name, f"is declared as {brief(declared)}; expected {brief(expected)}")


def match_keys(rows: RawLog, space: gym.Space) -> None:
    """Puts a table's listed columns in the order of a Dict's keys, which Gymnasium sorts, by their names."""
    own = rows.components.get("observation", [])
    if not isinstance(space, gym.Dict) or len(own) != _width(space):
        return
    names, keys = [plain(name) for name in own], column_names(space)
    keys = [plain(key) for key in keys]
    fitting = [[at for at, name in enumerate(names) if (name == key if key in names else key in name)] for key in keys]
    if sorted(fitting) != [[at] for at in range(len(names))]:
        reading = f"{brief(', '.join(own))} would be read as {brief(', '.join(column_names(space)))}"
        if len(space.spaces) == 1 or all(field_of(name) == "observation" for name in own):
            return rows.note(reading.replace(" would be ", " are "))
        raise InputError(f"{rows.name}: {reading}, by position; name each with --column observation.KEY=NAME")
    order = [at for (at,) in fitting]
    for name in OBSERVATIONS:
        if not isinstance(values := rows.fields[name], Mapping) and values.shape[1:] == (len(order),):
            rows.fields[name] = values[:, order]
    rows.components["observation"] = [own[index] for index in order]


def frames(rows: RawLog, name: str, spaces: Spaces) -> np.ndarray:
    """An observation field as `Spaces.frames` keeps it, converted in blocks so that bytes are never all widened."""
    values, size = rows.fields[name], _BLOCK_VALUES // spaces.num_columns + 1
    _check_shape(rows, name, values, spaces.observation)

    def convert(columns: np.ndarray) -> np.ndarray:
        spaces.check(columns)
        return spaces.frames(columns)

    result = spaces.frames(np.zeros((0, spaces.num_columns), spaces.dtype))
    if not isinstance(values, Mapping) and values.dtype == result.dtype and not spaces.sizes.any():
        return values.reshape(len(rows), -1)
    result = np.empty((len(rows), *result.shape[1:]), result.dtype)
    for first in range(0, len(rows), size):
        columns = _flat(each(lambda array: array[first : first + size], values), spaces.observation)  # noqa: B023
        expected = f"an observation in {brief(spaces.observation)}"
        result[first : first + size] = converted(rows, name, convert, columns, expected, first)
    return result


def _width(space: gym.Space) -> int:
    return sum(map(_width, parts(space).values())) or math.prod(space.shape or ())


def _parts_or_numbers(space: gym.Space) -> dict[str, gym.Space]:
    """A vector may be given as a part a number."""
    return parts(space) or dict.fromkeys(map(str, range(_width(space))), _NUMBER)


def _check_shape(rows: RawLog, name: str, values: Nested, space: gym.Space) -> None:
    if isinstance(values, Mapping):
        if values.keys() != (own := _parts_or_numbers(space)).keys():
            raise rows.error(name, f"has the parts {listed(values)}; expected {brief(space)}")
        for key, part in own.items():
            _check_shape(rows, name, values[key], part)
        return
    shape, width = values.shape[1:], _width(space)
    if shape not in (space.shape, (width,)) and not math.prod(shape) == width == 1:
        expected = f"{space.shape or (width,)}, for {brief(space)}"
        raise rows.error(name, f"has shape {shape or (1,)} a row; expected {expected}")
    single = all(column_type(leaf) != np.float64 for leaf in leaves(space))
    if name == "observation" and single and (lost := beyond_float32(values)):
        column = rows.component(name, lost[0])
        which = f"value {lost[0]} of {rows.label(name)}" if column == name and width > 1 else rows.label(column)
        rows.warn(
            f"{which} is near {values.reshape(len(values), -1)[0, lost[0]]:.3g}, where the space's float32 rounds its "
            "changes away: give the simulator's Box dtype=np.float64, or subtract an offset in both"
        )


def beyond_float32(values: np.ndarray) -> list[int]:
    """The columns, such as a clock's, in which float32 would lose whole units or a thousandth of the range."""
    if np.can_cast(values.dtype, np.float32):
        return []
    columns = values.reshape(len(values), -1)
    low, high = columns.min(axis=0).astype(np.float64), columns.max(axis=0).astype(np.float64)
    largest = np.maximum(-low, high)
    coarse = np.spacing(largest.astype(np.float32)) > np.minimum(1, (high - low) / 1000)
    suspects = np.flatnonzero(coarse & (high - low > 1e-12 * largest)).tolist()
    return [index for index in suspects if (columns[:, index].astype(np.float32) != columns[:, index]).any()]


def _flat(values: Nested, space: gym.Space) -> np.ndarray:
    if isinstance(values, Mapping):
        return np.concatenate([_flat(values[key], part) for key, part in _parts_or_numbers(space).items()], axis=1)
    return values.reshape(len(values), -1)


def converted(
    rows: RawLog, name: str, convert: Callable, values: np.ndarray, expected: str, first: int = 0
) -> np.ndarray:
    """`convert(values)`, for the rows from `first` on. If it refuses them, bisection finds the first row at fault."""
    try:
        return convert(values)
    except InputError:
        low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(values[low:middle])
            low = middle
        except InputError:
            high = middle
    raise rows.error(name, f"is {shown_values(values[low])}; expected {expected}", first + low)
