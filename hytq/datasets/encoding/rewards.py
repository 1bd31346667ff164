"""A log's rewards: its own, or those that the user's function computes."""

import numpy as np

from hytq import user_code
from hytq.datasets.messages import brief, counted
from hytq.datasets.rows import Rows
from hytq.errors import InputError, describe
from hytq.spaces import Spaces

_PROBES = 1000  # rows on which the function is tried with another next observation


def stored(rows: Rows) -> np.ndarray:
    """Returns the rewards as float32, unless that loses their differences."""
    rewards = rows["reward"].astype(np.float64)
    kept = rewards.astype(np.float32)
    spread = np.ptp(rewards)
    varies = spread > 1e-10 * np.abs(rewards).max()
    if varies and np.abs(kept - rewards).max() > spread / 100:
        problem = f"varies by {spread:.3g} around {rewards.mean():.3g}, too little for float32: subtract a constant"
        raise rows.error("reward", problem)
    return kept


def computed(rows: Rows, actions: np.ndarray, spaces: Spaces, reference: str) -> Rows:
    """Computes the rewards that are empty, or all if none is. The observations are frames already."""
    rewards = rows.fields.get("reward", np.full(len(rows), np.nan)).astype(np.float64)
    lacking = np.flatnonzero(np.isnan(rewards))
    if not len(lacking):
        rows.note(f"--reward replaces its own {rows.label('reward')}")
        lacking = np.arange(len(rows))
    taken = spaces.simulator_actions(actions)
    if spaces.action_bins and not rows.declared.action_names:  # the reward is that of the action as it was logged
        taken = rows["action"].astype(taken.dtype).reshape(taken.shape)

    def compute(indices: np.ndarray, successor: str = "next_observation") -> np.ndarray:
        before = spaces.observations(rows["observation"][indices])
        after = spaces.observations(rows[successor][indices])
        return _called(reference, len(indices), before, taken[indices], after)

    rewards[lacking] = compute(lacking)
    good = np.abs(rewards) <= np.finfo(np.float32).max
    if not good.all():
        row = good.argmin()
        raise InputError(
            f"{rows.source.name}, {rows.place(row)}: --reward {reference} gave {rewards[row]}; expected a number"
        )
    rows.note(f"{counted(len(lacking), 'reward')} computed by --reward")

    # A last row with no next observation was given its own. That matters only if the function reads it.
    followed = rows["followed"][lacking]
    probes = lacking[followed][:: len(lacking) // _PROBES + 1]
    if not followed.all() and len(probes) and not np.array_equal(compute(probes), compute(probes, "observation")):
        problem = (
            f"--reward reads the next observation, which {counted((~followed).sum(), 'last row')} of episodes lack"
        )
        if rows["terminated"][lacking[~followed]].any():  # a cut-off row is no transition, but these are
            raise InputError(
                f"{rows.source.name}: {problem}; log the observation at each termination, or that step's reward"
            )
        rows.note(f"{problem}: it was given their own")
    return rows.with_fields(reward=rewards)


def _called(reference: str, count: int, *batch: object) -> np.ndarray:
    function = user_code.load(reference)
    usage = "it is called as (observations, actions, next_observations), each with a row a step"
    try:
        with np.errstate(over="ignore"):
            result = np.asarray(function(*batch), np.float64)
    except (Exception, SystemExit) as error:
        raise InputError(f"--reward {reference} failed: {brief(describe(error), 300)}; {usage}") from error
    if result.shape not in ((count,), (count, 1)):
        raise InputError(f"--reward {reference} gave shape {result.shape}, not ({count},); {usage}")
    return result.reshape(count)
