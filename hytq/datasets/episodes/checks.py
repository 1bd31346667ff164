"""What a log's rows must hold. A bad row is refused, or with --skip-bad-rows passed over."""

from collections.abc import Iterator, Mapping

import numpy as np
from gymnasium.spaces import Box

from hytq.datasets.rows import (
    END_FLAGS,
    FLAGS,
    MASKS,
    OBSERVATIONS,
    SKIP_HINT,
    RawLog,
    by_row,
    check_size,
    each,
    leaves,
)
from hytq.errors import InputError
from hytq.spaces import Spaces, layout

_LARGEST = np.finfo(np.float32).max
MISSING_CODES = (-999, -999.25, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768, 9999, 9999.9, 99999, 999999)
_Fault = tuple[str, np.ndarray, np.ndarray, str]  # a field, which of its values are good, the values, what is expected


def shapes(rows: RawLog) -> None:
    for name, values in rows.fields.items():
        if isinstance(values, Mapping) and not (values and name.endswith("observation")):
            raise rows.error(name, "is a group of arrays; expected one array with a row a step")
        if any(array.ndim == 0 for array in leaves(values)):
            raise rows.error(name, "is a single value; expected an array with a row a step")
    if not (count := len(rows)):
        raise InputError(f"{rows.name} holds no steps")
    for name, values in rows.fields.items():
        for array in leaves(values):
            if len(array) != count:
                raise rows.error(
                    name, f"has {len(array):,} rows; expected {count:,}, as {rows.label(rows.counting)} has"
                )
            if not array.size:
                raise rows.error(name, f"has shape {array.shape}; expected at least one value a row")
        if name in ("episode", "step", "time", "reward", *FLAGS):
            if values.size != count:
                raise rows.error(name, f"has shape {values.shape}; expected one value a row")
            rows.fields[name] = values.reshape(count)
    check_size(rows.name, (count, sum(array.size for array in leaves(rows.fields["observation"])) // count))


def missing_codes(rows: RawLog, spaces: Spaces | None, skip_bad: bool) -> None:
    """Refuses, or empties, a table's readings such as −9999 that lie far from their column's others.

    A code that a bounded space of the simulator allows is a value like any other.
    """
    allowed = [] if spaces is None else layout.leaves(spaces.observation)
    boxes = [one for one in allowed if isinstance(one, Box) and np.abs([one.low, one.high]).max() < 1e30]
    codes = [code for code in MISSING_CODES if not any(box.low.min() <= code <= box.high.max() for box in boxes)]
    for name in [name for name in OBSERVATIONS if name in rows.fields and rows.components]:
        for array in leaves(rows.fields[name]):
            columns = array.reshape(len(array), -1)
            if array.dtype.kind != "f" or -999 < np.nanmin(array, initial=0) <= np.nanmax(array, initial=0) < 9999:
                continue
            coded = np.isin(columns, np.array(codes, array.dtype))
            for at in np.flatnonzero(coded.any(axis=0) & ~(coded | np.isnan(columns)).all(axis=0)):
                values, others = columns[coded[:, at], at], columns[~coded[:, at], at]
                low, high = np.nanmin(others), np.nanmax(others)
                coded[coded[:, at], at] = np.maximum(low - values, values - high) > 3 * (high - low)
                if coded[:, at].any() and not skip_bad:
                    row = int(coded[:, at].argmax())
                    problem = f"is {columns[row, at]:g}, a usual code for a missing reading, far from all its others"
                    raise rows.error(rows.component(name, at), problem + SKIP_HINT, row)
                array.reshape(len(array), -1)[coded[:, at], at] = np.nan


def keys(rows: RawLog, skip_bad: bool) -> None:
    """Checks the fields that give a row its place. A row with no place is dropped at once."""
    expected = {"episode": "an episode's name or number", "time": "a date or a number", "step": "a whole number from 0"}
    for name in [name for name in expected if name in rows.fields]:
        own = rows.fields[name]
        good = (own >= 0) & (own < 2**31) & (own == np.floor(own)) if name == "step" else np.isfinite(own)
        if not skip_bad:
            rows.require(name, good, own, expected[name] + SKIP_HINT)
        rows.skip(~good, name)
    if "step" in rows.fields:
        rows.fields["step"] = rows.fields["step"].astype(np.int32, copy=False)


def values(rows: RawLog, final: np.ndarray, skip_bad: bool, computes_rewards: bool) -> np.ndarray:
    """Marks the rows to skip, and makes flags and masks Boolean. A `final` row needs only its observation."""
    bad = np.zeros(len(rows), bool)
    if "next_observation" in rows.fields:
        _fill_last_successors(rows)
    for name, good, array, expected in _faults(rows, final, computes_rewards):
        if not skip_bad:
            rows.require(name, good, array, expected + SKIP_HINT)
        fresh, columns = ~by_row(good) & ~bad, good.reshape(len(good), -1).argmin(axis=1)
        for column in np.unique(columns[fresh]):
            rows.mark_skipped(np.flatnonzero(fresh & (columns == column)), rows.component(name, column))
        bad |= fresh
    for name in rows.fields.keys() & {*FLAGS, *MASKS}:
        rows.fields[name] = rows.fields[name] == 1
    return bad


def _faults(rows: RawLog, final: np.ndarray, computes_rewards: bool) -> Iterator[_Fault]:
    for name in (*FLAGS, *MASKS, *OBSERVATIONS, "action", "reward", "action_probability", "disturbance"):
        for array in leaves(rows.fields.get(name, {})):
            if name in (*FLAGS, *MASKS) and array.dtype != bool:
                good, expected = (array == 0) | (array == 1), "true or false, 1 or 0"
            elif array.dtype.kind == "f" and not -_LARGEST <= array.min() <= array.max() <= _LARGEST:
                good, expected = np.abs(array) <= _LARGEST, "a finite number within float32's range"
            else:
                continue
            if name == "next_action_mask" or (name == "reward" and computes_rewards):
                good[by_row(np.isnan(array))] = True
            elif name != "observation":
                good[final] |= np.isnan(array[final])
            yield name, good, array, "an action's name" if name == "action" and rows.action_names else expected


def _fill_last_successors(rows: RawLog) -> None:
    """An episode's last row may leave its whole next observation empty."""
    fields, parts = rows.fields, list(leaves(rows.fields["next_observation"]))
    if not all(part.dtype.kind == "f" and np.isnan(part.min()) for part in parts):
        return
    flags = [fields[name] == 1 for name in END_FLAGS if name in fields]
    last = np.any([*flags, np.arange(len(rows)) == len(rows) - 1 if rows.ends is None else rows.ends], axis=0)
    empty = last & np.all([by_row(np.isnan(part)) for part in parts], axis=0)
    if [part.shape for part in parts] == [part.shape for part in leaves(fields["observation"])]:
        fields["next_observation"] = each(np.copy, fields["next_observation"])
        for part, own in zip(leaves(fields["next_observation"]), leaves(fields["observation"]), strict=True):
            part[empty] = own[empty]
        fields["bootstraps"] = (fields.get("bootstraps", 1) == 1) & ~empty
