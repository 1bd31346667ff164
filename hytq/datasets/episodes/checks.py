"""What a log's rows must hold. A bad row is refused, or with --skip-bad-rows passed over."""

import numpy as np
from gymnasium.spaces import Box

from hytq.datasets.messages import SKIP_HINT
from hytq.datasets.options import FLAGS, MASKS, OBSERVATIONS, ReadOptions
from hytq.datasets.rows import Rows, flat, leaves
from hytq.spaces import Spaces, layout

MISSING_CODES = (-999, -999.25, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768, 9999, 9999.9, 99999, 999999)
_LARGEST = np.finfo(np.float32).max
_KEYS = {"episode": "an episode's name or number", "time": "a date or a number", "step": "a whole number from 0"}


def with_keys(rows: Rows, skip_bad: bool) -> Rows:
    """Checks the fields that give a row its place. A row with no place is dropped at once."""
    for name in rows.among(_KEYS):
        values = rows[name]
        good = np.isfinite(values)
        if name == "step":
            good &= (values >= 0) & (values < 2**31) & (values == np.floor(values))
        if not skip_bad:
            rows.require(name, good | rows.skipped(), values, _KEYS[name] + SKIP_HINT)
        rows.source.skip(rows.places[~good], rows.label(name))
        rows = rows.without(~good)
    return rows.with_fields(step=rows["step"].astype(np.int32)) if "step" in rows else rows


def missing_codes(spaces: Spaces | None) -> list[float]:
    """Returns the codes for a missing reading. One that a bounded space allows is a value like any other."""
    allowed = layout.leaves(spaces.observation) if spaces else []
    boxes = [space for space in allowed if isinstance(space, Box) and np.abs([space.low, space.high]).max() < 1e30]
    return [code for code in MISSING_CODES if not any(box.low.min() <= code <= box.high.max() for box in boxes)]


def bad_rows(rows: Rows, final: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Marks the rows to skip. A `final` row needs only its observation."""
    bad = rows.skipped()
    for name in (*FLAGS, *MASKS, *OBSERVATIONS, "action", "reward", "action_probability", "disturbance"):
        for values in map(flat, leaves(rows.fields.get(name, {}))):
            is_flag = name in (*FLAGS, *MASKS)
            if not is_flag and -_LARGEST <= values.min() <= values.max() <= _LARGEST:
                continue
            good = (values == 0) | (values == 1) if is_flag else np.abs(values) <= _LARGEST
            good[bad] = True
            may_be_empty = name == "next_action_mask" or (name == "reward" and options.computes_rewards)
            if may_be_empty:
                good[np.isnan(values).all(axis=1)] = True
            elif name != "observation":
                good[final] |= np.isnan(values[final])
            if not options.skip_bad_rows:
                rows.require(name, good, values, _expected(rows, name) + SKIP_HINT)
            for index in np.flatnonzero(~good.all(axis=0)):
                rows.source.skip(rows.places[~good[:, index]], rows.label(rows.component(name, index)))
            bad |= ~good.all(axis=1)
    return bad


def _expected(rows: Rows, name: str) -> str:
    if name in (*FLAGS, *MASKS):
        return "true or false, 1 or 0"
    if name == "action" and rows.declared.action_names:
        return "an action's name"
    return "a finite number within float32's range"
