"""Logs that are named arrays, in a dict, an `.npz` or an HDF5 file: the layouts of D4RL, d3rlpy, imitation and others.

An array may be anything with a `shape` that NumPy can load, so that unused ones are never read.
"""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from hytq.datasets.episodes.ordering import ranks
from hytq.datasets.rows import (
    FIELDS,
    Nested,
    RawLog,
    ReadOptions,
    check_size,
    joined,
    last_rows,
    leaves,
    listed,
    with_successors,
)
from hytq.datasets.tables import cells, headers, times
from hytq.errors import InputError

MAX_CELL_BYTES = 1024  # of an array of text, in which NumPy gives a character four
_LAYOUT_KEYS = ("episode_terminals", "discrete_action", "version", "indices", "episode_starts", "episode_returns")


def keys_of(arrays: Mapping[str, Any], options: ReadOptions) -> dict[str, str]:
    """The array that holds each field, for the fields that have one."""
    names = {field: (options.columns.get(field, field), field, *FIELDS[field]) for field in options.fields}
    return {field: key for field in names for key in reversed(names[field]) if key in arrays}


def has_layout(arrays: Mapping[str, Any]) -> bool:
    """Whether they are laid out as one of the tools does it, and so are no table."""
    return any(key in arrays for key in ("num_episodes", "episode_terminals", "indices", "episode_starts"))


def read(name: str, arrays: Mapping[str, Any], options: ReadOptions) -> RawLog:
    if "num_episodes" in arrays and "columns" in arrays:
        return _d3rlpy_2(name, arrays)
    if "time" in arrays and (options.step_seconds or (options.several and not options.needs_rewards)):
        options = replace(options, columns={"time": "time", **options.columns})
    rows = RawLog(name, {}, keys_of(arrays, options))
    for field in options.fields:
        if field not in rows.labels and (options.requires(field) or field in options.columns):
            wanted, found = options.columns.get(field) or FIELDS[field][0], listed(map(str, arrays)) or "nothing"
            advice = "; --reward file.py:callable computes rewards" if field == "reward" else ""
            raise InputError(f"{name} has no {wanted!r} array; it holds {found}{advice}")
    for field, key in rows.labels.items():
        rows.fields[field] = _field(rows, field, arrays[key], options)
    rows.steps_are_h = rows.labels.get("step") == "steps"  # as the native log defines that key
    unused = [str(key) for key in arrays if key not in (*rows.labels.values(), *_LAYOUT_KEYS)]
    headers.report_unused(rows, "arrays", dict.fromkeys(unused, ""), options)
    if "episode_terminals" in arrays:
        _d3rlpy_1(rows, arrays)
    elif "indices" in arrays and "acts" in arrays:
        _imitation(rows, arrays)
    elif "episode_starts" in arrays:
        _stable_baselines(rows, arrays)
    return rows


def _field(rows: RawLog, field: str, values: Any, options: ReadOptions) -> Nested:
    if field == "time":
        check_size(f"{rows.name}: {rows.label(field)}", np.shape(values))
        return times.seconds(rows, pa.array(np.ravel(values), from_pandas=True), options.skip_bad_rows)
    array = load(rows.name, rows.labels[field], values, field in ("episode", "action"))
    if isinstance(array, Mapping) or array.dtype.kind not in "US":
        return array
    if field == "episode":
        names, codes = np.unique(array, return_inverse=True)
        return ranks([str(name) for name in names])[codes]
    column = pa.array(array.ravel()).cast(pa.string())
    if array.size != len(np.atleast_1d(array)) or not cells.are_names(column, options.action_names):
        raise rows.error(field, "holds text; expected numbers, or one name a step")
    rows.action_names, codes = cells.coded(pa.chunked_array([cells.names(column, options.action_names)]))
    return codes


def load(name: str, key: str, values: Any, text: bool = False) -> Nested:
    """An array of numbers (or of `text`), or a dict of such arrays for the parts of a Dict or Tuple."""
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    first = values[0] if isinstance(values, list) and values else None
    if isinstance(values, tuple) and "obs" in key:
        values = dict(enumerate(values))
    elif isinstance(first, Mapping):
        values = {part: [one.get(part) for one in values] for part in first}
    elif isinstance(first, tuple) and not all(map(np.isscalar, first)):
        values = dict(enumerate(map(list, itertools.zip_longest(*values))))
    if isinstance(values, Mapping):
        parts = {str(part).removeprefix("_index_"): one for part, one in values.items()}
        return {part: load(name, f"{key}/{part}", one) for part, one in parts.items()}
    check_size(f"{name}: {key!r}", getattr(values, "shape", None) or ())
    kind = getattr(values, "dtype", None)
    if isinstance(kind, np.dtype) and kind.itemsize > MAX_CELL_BYTES:
        raise InputError(f"{name}: {key!r} has cells of {kind.itemsize:,} bytes; the limit is {MAX_CELL_BYTES:,}")
    try:
        array = np.asarray(values)
        if array.dtype == object:
            array = np.array(array.tolist())
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{name}: the rows of {key!r} differ in length; expected one shape for all") from error
    if array.dtype.kind not in ("biufUS" if text else "biuf"):
        raise InputError(f"{name}: {key!r} holds text or missing values; expected numbers")
    return array


def _steps(rows: RawLog) -> int:
    return next((len(array) for array in leaves(rows.fields["action"]) if array.ndim), 0)


def _marks(rows: RawLog, arrays: Mapping[str, Any], key: str) -> np.ndarray:
    marks = load(rows.name, key, arrays[key]).ravel() != 0
    if len(marks) != _steps(rows):
        raise rows.error(key, f"has {len(marks):,} rows; expected {rows.fields['reward'].size:,}, one for each action")
    return marks


def _d3rlpy_1(rows: RawLog, arrays: Mapping[str, Any]) -> None:
    """`episode_terminals` ends every episode. Some files set `terminals` a row early, so the last of a run counts."""
    rows.ends = _marks(rows, arrays, "episode_terminals")
    if "terminated" in rows.fields:
        flags = _marks(rows, arrays, rows.labels["terminated"])
        rows.ends |= flags & ~np.append(flags[1:], False)
        rows.fields["terminated"] = flags & rows.ends
        if early := int((flags & ~rows.ends).sum()):
            rows.note(f"{rows.label('terminated')} is ignored on {early:,} rows that do not end an episode")
        if (rows.ends & ~flags).any():
            rows.fields["truncated"] = rows.ends & ~flags
    if "discrete_action" in arrays and "version" not in arrays:
        _rewards_one_row_late(rows, np.append(rows.ends[:-1], True))


def _rewards_one_row_late(rows: RawLog, last: np.ndarray) -> None:
    """Before 1.0 a row held the reward for arriving in it, so an episode's last row is only its final observation."""
    rows.fields["reward"] = np.roll(rows.fields["reward"], -1, axis=0)
    for name in ("action", "reward"):
        rows.fields[name] = rows.fields[name].astype(np.result_type(rows.fields[name], np.float32))
        rows.fields[name][last] = np.nan
    rows.ends = last
    rows.note("it has no version, so its rewards are read one row late, as d3rlpy before 1.0 stored them")


def _d3rlpy_2(name: str, arrays: Mapping[str, Any]) -> RawLog:
    """Episode i is `actions_i`, `rewards_i`, one `terminated_i`, and `observations_i` or parts `observations_i_j`."""
    episodes: dict[str, list[Nested]] = {"observation": [], "action": [], "reward": []}
    terminated, lengths, total, size = [], [], 0, 0
    for index in range(int(np.asarray(arrays["num_episodes"]))):
        for field, found in episodes.items():
            key = f"{field}s_{index}"
            parts: dict[int, Any] = {}
            while (part := f"{key}_{len(parts)}") in arrays:
                parts[len(parts)] = arrays[part]
            found.append(load(name, key, parts or arrays[key]))
        lengths.append(len(episodes["reward"][-1]))
        for field, found in episodes.items():
            if not lengths[-1] or any(len(array) != lengths[-1] for array in leaves(found[-1])):
                raise InputError(f"{name}: '{field}s_{index}' should have a row for each of {lengths[-1]:,} rewards")
        terminated.append(bool(np.asarray(arrays[f"terminated_{index}"])))
        total, size = total + lengths[-1], size + sum(array.size for array in leaves(episodes["observation"][-1]))
        check_size(name, (total, size // total))
    if not lengths:
        raise InputError(f"{name} holds no episodes")
    ends = last_rows(lengths)
    fields = {field: joined(found) for field, found in episodes.items()}
    fields["terminated"] = ends & np.repeat(terminated, lengths)
    if not all(terminated):
        fields["truncated"] = ends & ~fields["terminated"]
    return RawLog(name, fields, {field: f"{field}s" for field in episodes}, ends=ends)


def _imitation(rows: RawLog, arrays: Mapping[str, Any]) -> None:
    """`indices` splits the steps, `obs` has one more row an episode, and `terminal` is one flag an episode."""
    steps = _steps(rows)
    lengths = np.diff([0, *load(rows.name, "indices", arrays["indices"]).ravel().astype(np.int64), steps])
    if (lengths <= 0).any():
        raise rows.error("indices", f"should rise from above 0 to below {steps:,}, the number of steps")
    for array in leaves(rows.fields["observation"]):
        if array.shape[:1] != (expected := steps + len(lengths),):
            raise rows.error("observation", f"has shape {array.shape}; expected {expected:,} rows, T+1 an episode")
    terminal = rows.fields.pop("terminated", np.ones(len(lengths))).ravel() != 0
    if len(terminal) != len(lengths):
        raise rows.error("terminated", f"has {len(terminal):,} flags; expected {len(lengths):,}, one an episode")
    rows.ends = last_rows(lengths)
    rows.fields |= with_successors("observation", rows.fields["observation"], lengths)
    rows.fields["done"] = rows.ends & np.repeat(terminal, lengths)
    rows.labels |= {"done": "terminal", "next_observation": rows.labels["observation"]}


def _stable_baselines(rows: RawLog, arrays: Mapping[str, Any]) -> None:
    """`episode_starts` marks first rows, and `episode_returns` has an entry for each episode that finished."""
    rows.ends = np.roll(_marks(rows, arrays, "episode_starts"), -1)
    rows.ends[-1:] = True
    if not {"terminated", "done"} & rows.fields.keys():
        rows.fields["done"], rows.labels["done"] = rows.ends.copy(), "episode_starts"
        if "episode_returns" in arrays and np.asarray(arrays["episode_returns"]).size < rows.ends.sum():
            rows.fields["done"][-1] = False
