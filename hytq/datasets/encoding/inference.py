"""The spaces of logs that come with no simulator."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium import spaces as gym

from hytq.config.request import Config
from hytq.datasets.encoding.observations import beyond_float32, same
from hytq.datasets.messages import brief
from hytq.datasets.options import BY_ACTION, OBSERVATIONS
from hytq.datasets.rows import Nested, Rows, flat
from hytq.errors import InputError
from hytq.notes import warning
from hytq.spaces import Spaces
from hytq.spaces.translation import MAX_ACTIONS

MAX_INFERRED_STATES = 10_000


def choose_spaces(logs: Sequence[Rows], config: Config, named: int) -> tuple[Spaces, list[str], list[str]]:
    """Returns the spaces, notes for the user, and which of "observation" and "action" were inferred.

    A space is the one that a log declares, or else that of a flag, or else it is inferred from the values. `named` is
    the number of the actions' names, or 0.
    """
    declared = [rows.declared for rows in logs]
    observation = next((log.observation for log in declared if log.observation), None)
    action = next((log.action for log in declared if log.action), None)
    bins = config.action_bins or next((log.action_bins for log in declared if log.action_bins), None)
    notes: list[str] = []
    inferred = []
    for flag, size, space in (("states", config.num_states, observation), ("actions", config.num_actions, action)):
        if size and space and not same(space, gym.Discrete(size)):
            notes.append(warning(f"--num-{flag} {size} is ignored: the log declares {brief(space)}"))
    if observation is None and config.num_states:
        observation = gym.Discrete(config.num_states)
    if action is None and (config.num_actions or named):
        action = gym.Discrete(config.num_actions or named)
    if observation is None:
        observation = _observation_space([rows[name] for rows in logs for name in OBSERVATIONS])
        inferred.append("observation")
        notes.append(f"observations are inferred to be {brief(observation)}; --env or --num-states sets them")
    if action is None or (isinstance(action, gym.Box) and not action.is_bounded()):
        action = _action_space(logs, bins, action is not None)
        inferred.append("action")
        notes.append(f"actions are inferred to be {brief(action)}; --env or --num-actions sets them")
    try:
        return Spaces(observation, action, bins), notes, inferred
    except InputError as error:
        raise InputError(f"{logs[0].source.name}: {error}") from error


def _whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool((array == np.floor(array)).all())


def _observation_space(samples: Sequence[Nested]) -> gym.Space:
    """Returns the space of the first sample, wide enough for the values of all that share its structure."""
    first = samples[0]
    if isinstance(first, Mapping):
        alike = [sample for sample in samples if isinstance(sample, Mapping) and sample.keys() == first.keys()]
        parts = {key: _observation_space([sample[key] for sample in alike]) for key in sorted(first)}
        numbered = [str(index) for index in range(len(parts))]
        return gym.Tuple([parts[key] for key in numbered]) if parts.keys() == set(numbered) else gym.Dict(parts)
    arrays = [sample for sample in samples if not isinstance(sample, Mapping)]
    is_scalar = first.ndim == 1 or (first.shape[1:] == (1,) and first.dtype.kind != "f")
    if is_scalar and all(map(_whole, arrays)):
        low = min(0, *(int(array.min()) for array in arrays))
        high = max(int(array.max()) for array in arrays)
        if high - low < MAX_INFERRED_STATES:
            return gym.Discrete(high - low + 1, start=low)
    shape = first.shape[1:] or (1,)
    kind = np.result_type(*{array.dtype for array in arrays})
    if kind in (np.uint8, bool):
        return gym.Box(0, 255 if kind == np.uint8 else 1, shape, kind.type)
    return gym.Box(-np.inf, np.inf, shape, _precision(arrays))


def _precision(arrays: Sequence[np.ndarray]) -> type[np.floating]:
    return np.float64 if any(map(beyond_float32, arrays)) else np.float32


def _check_fractions(rows: Rows, actions: np.ndarray) -> None:
    """Refuses a few fractions among whole numbers, which may be typing mistakes in discrete actions."""
    whole = (actions % 1 == 0).all(axis=1)
    problem = f"most are whole numbers, but not at {rows.place(whole.argmin())}"
    if whole.mean() > 0.95:
        raise rows.error("action", f"may be discrete or continuous: {problem}; mend that, or give --env")
    if whole.mean() > 0.5:
        rows.note(f"{rows.label('action')} is read as continuous: {problem}")


def _action_space(logs: Sequence[Rows], bins: int | None, continuous: bool) -> gym.Space:
    arrays = [flat(rows["action"]) for rows in logs]
    for rows, array in zip(logs, arrays, strict=True):
        if array.shape[1] != arrays[0].shape[1]:
            raise rows.error(
                "action", f"has {array.shape[1]} values; expected {arrays[0].shape[1]}, as {logs[0].source.name}"
            )
        if not (bins or continuous or _whole(array)):
            _check_fractions(rows, array)
            continuous = True
    low = np.min([array.min(axis=0) for array in arrays], axis=0).astype(np.float64)
    high = np.max([array.max(axis=0) for array in arrays], axis=0).astype(np.float64)
    starts = np.minimum(low, 0)
    sizes = high - starts + 1
    if bins:
        return gym.Box(low.astype(np.float32), high.astype(np.float32))
    if not continuous and np.log(sizes).sum() > np.log(MAX_ACTIONS + 0.5):
        continuous = True
        logs[0].source.note(f"its actions are whole numbers, but span over {MAX_ACTIONS:,} values: read as continuous")
    if continuous:
        kind = _precision(arrays)
        shape = logs[0]["action"].shape[1:] or (1,)
        return gym.Box(low.astype(kind).reshape(shape), high.astype(kind).reshape(shape), dtype=kind)
    if len(sizes) > 1:
        return gym.MultiDiscrete(sizes.astype(np.int64), start=starts.astype(np.int64))
    widths = [rows[name][0].size for rows in logs for name in rows.among(BY_ACTION)]
    if widths and low[0] > 0 and sizes[0] == widths[0] + 1:  # actions 1 to n, with n probabilities
        return gym.Discrete(widths[0], start=1)
    return gym.Discrete(max([int(sizes[0]), *widths]), start=int(starts[0]))
