"""A log's actions as they are stored, with the logging policy's probabilities and the masks of allowed actions."""

from dataclasses import replace

import numpy as np
from gymnasium import spaces as gym

from hytq.datasets.encoding.observations import converted
from hytq.datasets.messages import brief, counted, shown_values
from hytq.datasets.options import MASKS
from hytq.datasets.rows import Declared, Rows, flat
from hytq.errors import InputError
from hytq.files import Arrays
from hytq.spaces import Spaces

_ROUNDING = 0.01  # the share of its range by which a continuous action may pass a bound


def unscaled(rows: Rows, space: gym.Space) -> Rows:
    """Brings actions that the file's layout holds between −1 and 1 to the simulator's bounds."""
    if not rows.declared.scaled_actions or not isinstance(space, gym.Box):
        return rows
    rows.note(f"its actions are stored between -1 and 1, and are read as actions in {brief(space)}")
    actions = space.low + (rows["action"] + 1) / 2 * (space.high - space.low)
    return replace(rows.with_fields(action=actions), declared=Declared(action=space))


def stored(rows: Rows, spaces: Spaces) -> np.ndarray:
    """Returns the actions as `Spaces.stored_actions` does, and refuses the first that is outside the space."""
    if rows.declared.action_names:
        return rows["action"].astype(np.int32)
    values = flat(rows["action"])
    space = spaces.action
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


def _within_bounds(rows: Rows, values: np.ndarray, space: gym.Box) -> np.ndarray:
    """Clips what was rounded; and anything in a log that declares these bounds, as Minari records actions unclipped."""
    declared = rows.declared.action
    same_bounds = isinstance(declared, gym.Box) and np.allclose([declared.low, declared.high], [space.low, space.high])
    unit_bounds = isinstance(declared, gym.Box) and (np.abs([declared.low, declared.high]) == 1).all()
    if unit_bounds and not same_bounds:
        raise rows.error(
            "action",
            f"is declared as {brief(declared)}, and may be scaled; the simulator takes {brief(space)}: give it the "
            "log's bounds, as with Gymnasium's RescaleAction",
        )
    clipped = np.clip(values, space.low.ravel(), space.high.ravel(), dtype=np.float64)
    excess = np.abs(values - clipped)
    rounded = excess <= 1e-6 * np.abs(clipped)  # as float32 does to a bound
    allowed = rounded | same_bounds | (excess <= _ROUNDING * (space.high - space.low).ravel())
    rows.require("action", allowed, values, f"an action in {brief(space)}")
    moved = ~rounded.all(axis=1)
    if moved.any():
        where = rows.place(moved.argmax())
        rows.source.warn(
            f"clipped {counted(moved.sum(), 'action')} to the bounds, by up to {excess.max():.3g}, first at {where}"
        )
    return clipped


def probabilities(rows: Rows, actions: np.ndarray, spaces: Spaces) -> np.ndarray | None:
    """Returns the logging policy's probability of each action, if the log has them."""
    name = "action_probability"
    count = spaces.num_actions
    if name not in rows:
        return None
    distribution = flat(rows[name])
    if rows.declared.action_bins not in (None, spaces.action_bins):
        rows.note(f"its action probabilities are dropped: they are for --action-bins {rows.declared.action_bins}")
        return None
    if spaces.continuous or (distribution.shape[1] == 1 and count > 1):
        reason = "the actions are continuous" if spaces.continuous else "it has one value a row, not one an action"
        rows.note(f"{rows.label(name)} is ignored: {reason}")
        return None
    if distribution.shape[1] != count:
        raise rows.error(name, f"has {distribution.shape[1]} values a row; expected {count}, one for each action")
    # Tables round: a third written as 0.33 is still a third.
    sums_to_one = np.abs(distribution.sum(axis=1) - 1) <= min(0.005 * count + 1e-6, 0.1)
    rows.require(name, sums_to_one & (distribution.min(axis=1) >= 0), distribution, "probabilities that sum to 1")
    never = distribution[np.arange(len(rows)), actions] == 0
    if never.mean() > 0.1:  # a few may be small probabilities that were rounded
        problem = f"gives the logged action no probability, as in {never.sum():,} rows: are they in order?"
        raise rows.error(name, problem, never.argmax())
    return distribution.astype(np.float32, copy=False)


class MissingMasks(InputError):
    """The simulator forbids some actions, and the log does not say which were allowed."""


def masks(rows: Rows, actions: np.ndarray, spaces: Spaces) -> tuple[Arrays, np.ndarray]:
    """Returns the extras `mask` and `next_mask`, and `bootstraps` less the rows whose next mask is unknown."""
    bootstraps = rows["bootstraps"]
    if not spaces.masked:
        return {}, bootstraps
    if spaces.observes_masks:
        rows = rows.with_fields(
            action_mask=spaces.observed_masks(rows["observation"]) > 0,
            next_action_mask=spaces.observed_masks(rows["next_observation"]) > 0,
        )
    if "action_mask" not in rows:
        raise MissingMasks(
            f"{rows.source.name} has no 'action_mask_0', 'action_mask_1', …, so its rows would be valued by actions "
            "that may be forbidden: log the masks, or give --no-action-mask"
        )
    allowed, following = (_mask(rows, name, spaces) for name in MASKS)
    forbidden = ~allowed[np.arange(len(rows)), actions]
    if forbidden.any():
        row = forbidden.argmax()
        names = rows.declared.action_names
        taken = repr(names[actions[row]]) if names else shown_values(rows["action"][row])
        raise rows.error(
            "action",
            f"is {taken}, which the row's mask forbids, as in {counted(forbidden.sum(), 'row')} in all; expected 1 for "
            "each action that was allowed before the step, and 0 for the others",
            row,
        )
    unknown = ~following.any(axis=1)
    lost = unknown & bootstraps & ~rows["terminated"]
    if lost.any():
        rows.note(f"{counted(lost.sum(), 'row')} with no mask for the next step can serve the horizon's last step only")
    return {"mask": allowed, "next_mask": following | unknown[:, None]}, bootstraps & ~lost


def _mask(rows: Rows, name: str, spaces: Spaces) -> np.ndarray:
    values = flat(rows[name])
    try:
        return values if spaces.action_size == 1 and values.shape[1] == spaces.num_actions else spaces.mask(values)
    except InputError:
        expected = f"{spaces.num_actions}, one for each action"
        raise rows.error(name, f"has {values.shape[1]} values a row; expected {expected}") from None
