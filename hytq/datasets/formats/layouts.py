"""Logs that are named arrays. D4RL's are a table as they stand, and other tools' are rearranged into one."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from gymnasium.spaces import Box

from hytq.datasets.messages import Source
from hytq.datasets.options import SUCCESS_NAMES
from hytq.datasets.rows import Declared, Nested, check_size, each, episode_numbers, flat, last_rows, leaves
from hytq.datasets.tables.table import Table, load_array
from hytq.errors import InputError

Arrays = dict[str, Nested]


def table_of(name: str, stored: Mapping[str, Nested]) -> Table:
    """Tells the tool that wrote the arrays by their names, and returns them as a table with a row a step."""
    arrays = dict(stored.items())
    if isinstance(infos := arrays.get("infos"), Mapping):
        arrays |= {f"infos.{name}": infos[name] for name in SUCCESS_NAMES if name in infos}
    keys = set(arrays)
    has_array_names = keys & {"observations", "obs", "actions", "acts", "num_episodes"}
    source = Source(name, kind="array" if has_array_names else "column")
    if keys >= {"num_episodes", "columns"}:
        arrays = _d3rlpy_2(source, arrays)
    elif "episode_terminals" in keys:
        arrays = _d3rlpy_1(source, arrays)
    elif keys >= {"indices", "obs", "acts"}:
        arrays = _imitation(source, arrays)
    elif "episode_starts" in keys:
        arrays = _stable_baselines(source, arrays)
    elif keys >= {"index", "obs", "next_obs", "action"} and _count(arrays["index"]) < _count(arrays["action"]):
        arrays = _neorl(source, arrays)
    elif keys >= {"next_observations", "actions", "dones"} and _has_simulator_axis(arrays):
        return _replay_buffer(source, arrays)
    return Table.of(source, arrays)


def end_to_end(name: str, episodes: Iterable[Arrays]) -> Arrays:
    """Loads and joins episodes, each of which has an array `actions`, and numbers them in the array `episode`."""
    loaded = []
    lengths = []
    size = 0
    for number, stored in enumerate(episodes):
        episode = load_array(name, f"episode {number}", stored)
        length = _count(episode["actions"])
        for key, values in episode.items():
            if any(len(array) != length for array in leaves(values)):
                raise InputError(
                    f"{name}: {key!r} of episode {number} should have a row for each of {length:,} actions"
                )
        if length:
            loaded.append(episode)
            lengths.append(length)
            size += max(sum(array.size for array in leaves(values)) for values in episode.values())
            check_size(name, (1, size))
    if not loaded:
        raise InputError(f"{name} holds no steps")
    return _joined(loaded) | {"episode": np.repeat(np.arange(len(lengths)), lengths)}


def _joined(parts: Sequence[Nested]) -> Nested:
    if isinstance(parts[0], Mapping):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)


def only_last(flag: Nested, length: int) -> np.ndarray:
    """Returns an episode's end flag as a column, in which only the last row may be set."""
    return (np.arange(length) == length - 1) & bool(flag)


def _count(column: Nested) -> int:
    return len(next(leaves(column)))


def _has_simulator_axis(arrays: Arrays) -> bool:
    return len(getattr(arrays["dones"], "shape", ())) == 2 and len(getattr(arrays["actions"], "shape", ())) > 2


def _take(source: Source, arrays: Arrays, key: str) -> np.ndarray:
    """Removes an array of the layout's own from the others, and returns it as a vector."""
    return load_array(source.name, key, arrays.pop(key)).ravel()


def _d3rlpy_1(source: Source, arrays: Arrays) -> Arrays:
    """`episode_terminals` ends every episode. Some files set `terminals` a row early, so the last of a run counts."""
    ends = _take(source, arrays, "episode_terminals") != 0
    if "terminals" in arrays:
        flags = _take(source, arrays, "terminals") != 0
        ends |= flags & ~np.append(flags[1:], False)
        arrays["terminals"] = flags & ends
        if (ends & ~flags).any():
            arrays["timeouts"] = ends & ~flags
    if arrays.pop("version", None) is None and "discrete_action" in arrays:
        # Before 1.0 a row held the reward for arriving in it, so an episode's last row is only its final observation.
        ends[-1] = True
        arrays["rewards"] = np.where(ends, np.nan, np.roll(_take(source, arrays, "rewards"), -1))
        arrays["actions"] = load_array(source.name, "actions", arrays["actions"]).astype(np.float32)
        arrays["actions"][ends] = np.nan
        source.note("it has no version, so its rewards are read one row late, as d3rlpy before 1.0 stored them")
    arrays.pop("discrete_action", None)
    return arrays | {"episode": episode_numbers(ends)}


def _d3rlpy_2(source: Source, arrays: Arrays) -> Arrays:
    """Episode i is `actions_i`, `rewards_i`, one `terminated_i`, and `observations_i` or parts `observations_i_j`."""

    def episode(number: int) -> Arrays:
        steps = {}
        for key in ("observations", "actions", "rewards"):
            parts: Arrays = {}
            while (part := f"{key}_{number}_{len(parts)}") in arrays:
                parts[str(len(parts))] = arrays[part]
            steps[key] = parts or arrays[f"{key}_{number}"]
        terminated = np.asarray(arrays[f"terminated_{number}"])
        length = _count(steps["actions"])
        return steps | {"terminated": only_last(terminated, length), "truncated": only_last(not terminated, length)}

    return end_to_end(source.name, map(episode, range(np.asarray(arrays["num_episodes"]))))


def _imitation(source: Source, arrays: Arrays) -> Arrays:
    """`indices` splits the steps, `obs` has one more row an episode, and `terminal` is one flag an episode."""
    lengths = np.diff([0, *_take(source, arrays, "indices").astype(int), _count(arrays["acts"])])
    terminal = _take(source, arrays, "terminal") != 0 if "terminal" in arrays else np.ones(len(lengths), bool)
    if (lengths <= 0).any() or len(terminal) != len(lengths) or _count(arrays["obs"]) != (lengths + 1).sum():
        raise source.error(
            "indices", "should split 'acts' into episodes, each with one 'terminal' and T+1 rows of 'obs'"
        )
    seen = load_array(source.name, "obs", arrays["obs"])
    final = last_rows(lengths + 1)
    ends = last_rows(lengths)
    return arrays | {
        "obs": each(lambda array: array[~final], seen),
        "next_obs": each(lambda array: array[~np.roll(final, 1)], seen),
        "episode": episode_numbers(ends),
        "done": ends & np.repeat(terminal, lengths),
    }


def _stable_baselines(source: Source, arrays: Arrays) -> Arrays:
    """`episode_starts` marks first rows, and `episode_returns` has an entry for each episode that finished."""
    ends = np.append(_take(source, arrays, "episode_starts")[1:] != 0, True)
    done = ends.copy()
    if "episode_returns" in arrays:
        done[-1] = len(_take(source, arrays, "episode_returns")) >= ends.sum()
    return {"done": done} | arrays | {"episode": episode_numbers(ends)}


def _neorl(source: Source, arrays: Arrays) -> Arrays:
    """`index` holds the row at which each episode starts. The published files leave out the first."""
    starts = _take(source, arrays, "index")
    count = _count(arrays["action"])
    if (np.diff([0, *starts, count]) < 0).any():
        raise source.error("index", f"should rise from 0 to at most {count:,}, the number of steps")
    return arrays | {"episode": starts.searchsorted(np.arange(count), "right")}


def _replay_buffer(source: Source, arrays: Arrays) -> Table:
    """Stable-Baselines3's arrays are [slots, simulators, …]. The slots are a ring, and those not yet filled are 0."""
    keys = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    buffer = {key: load_array(source.name, key, arrays.pop(key)) for key in keys if key in arrays}
    shape = buffer["dones"].shape
    if any(array.shape[:2] != shape for array in leaves(buffer)):
        raise source.error("dones", f"has shape {shape}; expected every array of a replay buffer to start with that")
    slots = np.arange(shape[0])
    if "pos" in arrays:
        slots = np.roll(slots, -int(np.asarray(arrays.pop("pos"))))
    filled = np.flatnonzero(np.any([flat(array).any(axis=1) for array in leaves(buffer)], axis=0))
    slots = slots[slots <= filled.max(initial=0)]
    buffer = each(lambda array: array[slots].swapaxes(0, 1).reshape(-1, *array.shape[2:]), buffer)
    ends = (buffer["dones"] != 0) | last_rows([len(slots)] * shape[1])
    declared = Declared()
    actions = buffer["actions"]
    if actions.dtype.kind == "f" and np.abs(actions).max() <= 1:
        declared = Declared(action=Box(-1, 1, actions.shape[1:]), scaled_actions=True)
    return Table.of(source, arrays | buffer | {"episode": episode_numbers(ends)}, declared)
