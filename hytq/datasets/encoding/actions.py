"""A log's actions as they are stored, with the logging policy's probabilities and the masks of allowed actions."""

import numpy as np
from gymnasium import spaces as gym

from hytq.datasets.encoding.observations import converted
from hytq.datasets.rows import MASKS, RawLog, brief, by_row, counted, shown_values
from hytq.errors import InputError
from hytq.files import Arrays
from hytq.spaces import Spaces

_ROUNDING = 0.01  # the share of its range by which a continuous action may pass a bound


def stored(rows: RawLog, spaces: Spaces) -> np.ndarray:
    if rows.action_names:
        return rows.fields["action"].astype(np.int32)
    values, space = rows.fields["action"].reshape(len(rows), -1), spaces.action
    if values.shape[1] != spaces.action_size:
        expected = f"{spaces.action_size}, for {brief(space)}"
        raise rows.error("action", f"has {values.shape[1]} values a row; expected {expected}")
    if isinstance(space, gym.Box) and spaces.continuous:
        values = _within_bounds(rows, values, space)
    result = converted(rows, "action", spaces.stored_actions, values, f"an action in {brief(space)}")
    if spaces.action_bins:
        binned = spaces.actions.reshape(spaces.num_actions, -1)[result]
        if moved := int((~np.isclose(binned, values, atol=1e-6)).any(axis=1).sum()):
            rows.note(f"{moved:,} of the actions moved to the nearest of {spaces.action_bins} bins")
    return result


def _within_bounds(rows: RawLog, values: np.ndarray, space: gym.Box) -> np.ndarray:
    """Clips what was rounded; and anything in a log that declares these bounds, as Minari records actions unclipped."""
    low, high = space.low.ravel().astype(np.float64), space.high.ravel().astype(np.float64)
    declared = rows.action_space
    if isinstance(declared, gym.Box) and declared.is_bounded():
        if not (own := np.allclose(declared.low, space.low) and np.allclose(declared.high, space.high)):
            rows.warn(f"its actions are declared as {brief(declared)}, and are read unscaled in {brief(space)}")
    else:
        own = False
    clipped = np.clip(values, low, high)
    excess = np.abs(values - clipped)
    rounded = excess <= 1e-6 * np.abs(clipped)  # as float32 does to a bound
    allowed = rounded | own | (excess <= _ROUNDING * (high - low))
    rows.require("action", allowed, values, f"an action in {brief(space)}")
    if (moved := ~by_row(rounded)).any():
        where = rows.place(int(moved.argmax()))
        rows.warn(
            f"clipped {counted(moved.sum(), 'action')} to the bounds, by up to {excess.max():.3g}, first at {where}"
        )
    return clipped


def probabilities(rows: RawLog, actions: np.ndarray, spaces: Spaces) -> np.ndarray | None:
    """The logging policy's probability of each action, if the log has them."""
    name, count = "action_probability", spaces.num_actions
    if name not in rows.fields:
        return None
    distribution = rows.fields[name] = rows.fields[name].reshape(len(rows), -1)
    if rows.action_bins not in (None, spaces.action_bins):
        rows.note(f"its action probabilities are dropped: they are for --action-bins {rows.action_bins}")
        return None
    if spaces.continuous or distribution.shape[1] == 1 < count:
        reason = "the actions are continuous" if spaces.continuous else "it has one value a row, not one an action"
        rows.warn(f"{rows.label(name)} is ignored: {reason}")
        return None
    if distribution.shape[1] != count:
        raise rows.error(name, f"has {distribution.shape[1]} values a row; expected {count}, one for each action")
    # Tables round: a third written as 0.33 is still a third.
    sums_to_one = np.abs(distribution.sum(axis=1) - 1) <= min(0.005 * count + 1e-6, 0.1)
    rows.require(name, sums_to_one & (distribution.min(axis=1) >= 0), distribution, "probabilities that sum to 1")
    if never := int((distribution[np.arange(len(rows)), actions] == 0).sum()):
        rows.warn(f"{rows.label(name)} gives the logged action no probability in {never:,} of the rows")
    return distribution.astype(np.float32, copy=False)


class MissingMasks(InputError):
    pass


def masks(rows: RawLog, actions: np.ndarray, spaces: Spaces) -> Arrays:
    """The extras `mask` and `next_mask`. A row that does not know what it may do next no longer bootstraps."""
    if not spaces.masked:
        return {}
    if spaces.observes_masks:
        rows.fields["action_mask"] = spaces.observed_masks(rows.fields["observation"]) > 0
        rows.fields["next_action_mask"] = spaces.observed_masks(rows.fields["next_observation"]) > 0
    if "action_mask" not in rows.fields:
        raise MissingMasks(
            f"{rows.name} has no 'action_mask_0', 'action_mask_1', …, so its rows would be valued by actions that may "
            "be forbidden: log the masks, or give --no-action-mask"
        )
    own, following = (_mask(rows, name, spaces) for name in MASKS)
    if (forbidden := ~own[np.arange(len(rows)), actions]).any():
        row = int(forbidden.argmax())
        taken = repr(rows.action_names[actions[row]]) if rows.action_names else shown_values(rows.fields["action"][row])
        raise rows.error(
            "action",
            f"is {taken}, which the row's mask forbids, as in {counted(forbidden.sum(), 'row')} in all; expected 1 for "
            "each action that was allowed before the step, and 0 for the others",
            row,
        )
    unknown = ~following.any(axis=1)
    following[unknown] = True
    if (lost := unknown & rows.fields["bootstraps"] & ~rows.fields["terminated"]).any():
        rows.fields["bootstraps"] = rows.fields["bootstraps"] & ~lost
        rows.note(f"{counted(lost.sum(), 'row')} with no mask for the next step can serve the horizon's last step only")
    return {"mask": own, "next_mask": following}


def _mask(rows: RawLog, name: str, spaces: Spaces) -> np.ndarray:
    values = rows.fields[name].reshape(len(rows), -1)
    try:
        return values if spaces.action_size == 1 and values.shape[1] == spaces.num_actions else spaces.mask(values)
    except InputError:
        expected = f"{spaces.num_actions}, one for each action"
        raise rows.error(name, f"has {values.shape[1]} values a row; expected {expected}") from None
