"""Which spaces a log belongs to, and its values as the columns and action indices of those spaces."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gymnasium import spaces as gym

from hytq.config.request import Config
from hytq.datasets.headers import plain
from hytq.datasets.rows import Nested, RawLog
from hytq.errors import InputError
from hytq.spaces import Spaces, column_names, space_to_json

MAX_INFERRED_STATES = 10_000
_OBSERVATIONS = ("observation", "next_observation")
_NUMBER = gym.Box(-np.inf, np.inf, (1,))


def choose_spaces(logs: Sequence[RawLog], config: Config) -> tuple[Spaces, list[str], list[str]]:
    """The spaces that the logs declare, else the flags', else inferred ones; notes; and which were inferred."""
    observation = next((rows.observation_space for rows in logs if rows.observation_space is not None), None)
    action = next((rows.action_space for rows in logs if rows.action_space is not None), None)
    bins = config.action_bins or next((rows.action_bins for rows in logs if rows.action_bins), None)
    notes, inferred = [], []
    for flag, size, space in (("states", config.num_states, observation), ("actions", config.num_actions, action)):
        if size and space is not None and not _same(space, gym.Discrete(size)):
            notes.append(f"warning: --num-{flag} {size} is ignored: the log declares {space}")
    if observation is None and config.num_states:
        observation = gym.Discrete(config.num_states)
    if action is None and config.num_actions:
        action = gym.Discrete(config.num_actions)
    if observation is None:
        observation = _observation_space([rows.fields[name] for rows in logs for name in _OBSERVATIONS])
        inferred.append("observation")
        notes.append(f"observations are inferred to be {observation}; --env or --num-states sets them")
    if action is None:
        action = _action_space(logs, bins)
        inferred.append("action")
        notes.append(f"actions are inferred to be {action}; --env or --num-actions sets them")
    try:
        return Spaces(observation, action, bins), notes, inferred
    except InputError as error:
        raise InputError(f"{logs[0].name}: {error}") from error


def _whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool((array == np.floor(array)).all())


def _observation_space(samples: Sequence[Nested]) -> gym.Space:
    """The space of the first sample, wide enough for the values of all that share its structure."""
    first = samples[0]
    if isinstance(first, Mapping):
        alike = [one for one in samples if isinstance(one, Mapping) and one.keys() == first.keys()]
        parts = {key: _observation_space([one[key] for one in alike]) for key in sorted(first)}
        numbered = [str(index) for index in range(len(parts))]
        return gym.Tuple([parts[key] for key in numbered]) if parts.keys() == {*numbered} else gym.Dict(parts)
    arrays = [one for one in samples if not isinstance(one, Mapping)]
    if (first.ndim == 1 or (first.shape[1:] == (1,) and first.dtype.kind != "f")) and all(map(_whole, arrays)):
        low, high = min(0, *(int(one.min()) for one in arrays)), max(int(one.max()) for one in arrays)
        if high - low < MAX_INFERRED_STATES:
            return gym.Discrete(high - low + 1, start=low)
    return gym.Box(-np.inf, np.inf, first.shape[1:] or (1,), np.float32)


def _action_space(logs: Sequence[RawLog], bins: int | None) -> gym.Space:
    arrays = [rows.fields["action"].reshape(len(rows), -1) for rows in logs]
    for rows, array in zip(logs, arrays, strict=True):
        if array.shape[1] != arrays[0].shape[1]:
            raise rows.error("action", f"has {array.shape[1]} values; expected {arrays[0].shape[1]}, as {logs[0].name}")
        if bins is None and not _whole(array):
            rows.require("action", array % 1 == 0, array, "a whole number, or --action-bins N for continuous actions")
    low = np.min([array.min(axis=0) for array in arrays], axis=0).astype(np.float64)
    high = np.max([array.max(axis=0) for array in arrays], axis=0).astype(np.float64)
    if bins is not None:
        return gym.Box(low.astype(np.float32), high.astype(np.float32))
    starts = np.minimum(low, 0).clip(-(2**31)).astype(np.int64)
    sizes = high.clip(max=2**31).astype(np.int64) - starts + 1
    if len(sizes) > 1:
        return gym.MultiDiscrete(sizes, start=starts)
    chances = [rows.fields["action_probability"][0].size for rows in logs if "action_probability" in rows.fields]
    if chances and low[0] > 0 and sizes[0] == chances[0] + 1:  # actions 1 to n, with n probabilities
        return gym.Discrete(chances[0], start=1)
    return gym.Discrete(max([int(sizes[0]), *chances]), start=int(starts[0]))


def _parts(space: gym.Space) -> dict[str, gym.Space]:
    if isinstance(space, gym.Dict):
        return {str(key): part for key, part in space.spaces.items()}
    return {str(index): part for index, part in enumerate(space.spaces)} if isinstance(space, gym.Tuple) else {}


def _same(one: gym.Space, other: gym.Space) -> bool:
    """Whether two spaces are equal but for a Box's bounds and the order of a Dict's keys."""
    if (ours := _parts(one)) and (theirs := _parts(other)):
        return ours.keys() == theirs.keys() and all(_same(ours[key], theirs[key]) for key in ours)
    if isinstance(one, gym.Box) and isinstance(other, gym.Box):
        return one.shape == other.shape
    return space_to_json(one) == space_to_json(other)


def check_declared(rows: RawLog, spaces: Spaces) -> None:
    pairs = {"observation": (rows.observation_space, spaces.observation), "action": (rows.action_space, spaces.action)}
    for name, (declared, expected) in pairs.items():
        if declared is not None and not _same(declared, expected):
            raise rows.error(name, f"is declared as {declared}; expected {expected}")


def match_keys(rows: RawLog, space: gym.Space) -> None:
    """Puts a table's listed columns in the order of a Dict's keys, which Gymnasium sorts, or says how they are read."""
    own = rows.components.get("observation", [])
    if not isinstance(space, gym.Dict) or len(own) != _width(space):
        return
    names, keys = [plain(name) for name in own], column_names(space)
    if sorted(names) != sorted(map(plain, keys)):
        rows.note(f"{', '.join(own)} are read as {', '.join(keys)}; --column observation.KEY=NAME goes by name")
        return
    order = [names.index(plain(key)) for key in keys]
    for name in _OBSERVATIONS:
        if not isinstance(values := rows.fields[name], Mapping) and values.shape[1:] == (len(order),):
            rows.fields[name] = values[:, order]


def columns(rows: RawLog, name: str, spaces: Spaces) -> np.ndarray:
    """An observation field as float32 columns. It is not copied if it has that form already."""
    result = _flat(rows, name, rows.fields[name], spaces.observation)
    if spaces.sizes.any():
        _convert(rows, name, spaces.check, result, f"an observation in {spaces.observation}")
    return spaces.frames(result)


def _width(space: gym.Space) -> int:
    return sum(map(_width, _parts(space).values())) or math.prod(space.shape or ())


def _flat(rows: RawLog, name: str, values: Nested, space: gym.Space) -> np.ndarray:
    if isinstance(values, Mapping):
        parts = _parts(space) or dict.fromkeys(map(str, range(_width(space))), _NUMBER)  # a vector, a part a number
        if values.keys() != parts.keys():
            raise rows.error(name, f"has the parts {', '.join(values)}; expected {space}")
        return np.concatenate([_flat(rows, name, values[key], part) for key, part in parts.items()], axis=1)
    shape, width = values.shape[1:], _width(space)
    if shape not in (space.shape, (width,)) and not math.prod(shape) == width == 1:
        raise rows.error(name, f"has shape {shape or (1,)} a row; expected {space.shape or (width,)}, for {space}")
    return np.ascontiguousarray(values).reshape(len(values), width)


def actions(rows: RawLog, spaces: Spaces) -> np.ndarray:
    """The index of each action. Also checks the logging policy's probabilities against them."""
    values = rows.fields["action"].reshape(len(rows), -1)
    if values.shape[1] != (width := _width(spaces.action)):
        raise rows.error("action", f"has {values.shape[1]} values a row; expected {width}, for {spaces.action}")
    indices = _convert(rows, "action", spaces.stored_actions, values, f"an action in {spaces.action}")
    if spaces.action_bins:
        binned = spaces.actions.reshape(spaces.num_actions, -1)[indices]
        if moved := int((~np.isclose(binned, values, atol=1e-6)).any(axis=1).sum()):
            rows.note(f"{moved:,} of the actions moved to the nearest of {spaces.action_bins} bins")
    if "action_probability" in rows.fields and rows.action_bins not in (None, spaces.action_bins):
        del rows.fields["action_probability"]
        rows.note(f"its action probabilities are dropped: they are for --action-bins {rows.action_bins}")
    if "action_probability" in rows.fields:
        _check_probabilities(rows, indices, spaces.num_actions)
    return indices


def _check_probabilities(rows: RawLog, indices: np.ndarray, count: int) -> None:
    name = "action_probability"
    chances = rows.fields[name] = rows.fields[name].reshape(len(rows), -1)
    if chances.shape[1] == 1 < count:
        del rows.fields[name]
        rows.warn(f"{rows.label(name)} is ignored: it has one value a row, and one for each action is needed")
        return
    if chances.shape[1] != count:
        raise rows.error(name, f"has {chances.shape[1]} values a row; expected {count}, one for each action")
    # Tables round: a third written as 0.33 is still a third.
    sums_to_one = np.abs(chances.sum(axis=1) - 1) <= min(0.005 * count + 1e-6, 0.1)
    rows.require(name, sums_to_one & (chances.min(axis=1) >= 0), chances, "chances that sum to 1")
    if never := int((chances[np.arange(len(rows)), indices] == 0).sum()):
        rows.warn(f"{rows.label(name)} gives the logged action no chance in {never:,} of the rows")


def _convert(rows: RawLog, name: str, convert: Callable, values: np.ndarray, expected: str) -> np.ndarray:
    """`convert(values)`. If it refuses them, bisection finds the first row at fault."""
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
    shown = " ".join(f"{value:g}" for value in values[low, :12].astype(np.float64))
    raise rows.error(name, f"is {shown}; expected {expected}", low)
