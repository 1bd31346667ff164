"""A log's rewards: its own, or those that the user's function computes."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from hytq import user_code
from hytq.datasets.rows import RawLog, brief, counted
from hytq.errors import InputError, describe
from hytq.spaces import Spaces

_PROBES = 1000  # rows on which the function is tried with another next observation


def stored(rows: RawLog) -> np.ndarray:
    """The rewards as float32, unless that loses their differences."""
    own = rows.fields["reward"].astype(np.float64)
    kept = own.astype(np.float32)
    if np.abs(kept - own).max() > np.ptp(own) / 100 > 1e-12 * np.abs(own).max():
        raise rows.error(
            "reward",
            f"varies by {np.ptp(own):.3g} around {own.mean():.3g}, which float32 cannot hold: subtract a constant",
        )
    return kept


def fill(rows: RawLog, actions: np.ndarray, spaces: Spaces, reference: str) -> None:
    """Computes the rewards that are empty, or all if none is. The observations are frames already."""
    rewards = rows.fields.get("reward", np.full(len(rows), np.nan)).astype(np.float64)
    if not len(lacking := np.flatnonzero(np.isnan(rewards))):
        rows.note(f"--reward replaces its own {rows.label('reward')}")
        lacking = np.arange(len(rows))
    # With bins, the reward is still that of the action as it was logged.
    taken = rows.fields["action"] if spaces.action_bins and not rows.action_names else spaces.simulator_actions(actions)
    taken = taken.astype(spaces.action.dtype).reshape(len(rows), *(spaces.action.shape or ()))

    def compute(at: np.ndarray, successor: str = "next_observation") -> np.ndarray:
        frames = [rows.fields[name][at] for name in ("observation", successor)]
        now, then = (spaces.observations(structured_to_unstructured(x) if x.dtype.names else x) for x in frames)
        return _called(reference, len(at), now, taken[at], then)

    rewards[lacking] = compute(lacking)
    if not (good := np.abs(rewards) <= np.finfo(np.float32).max).all():
        row = int(good.argmin())
        raise InputError(f"{rows.name}, {rows.place(row)}: --reward {reference} gave {rewards[row]}; expected a number")
    rows.fields["reward"] = rewards
    rows.note(f"{counted(len(lacking), 'reward')} computed by --reward")
    followed = rows.fields["followed"][lacking]
    probes = lacking[followed][:: len(lacking) // _PROBES + 1]
    if not followed.all() and not (len(probes) and np.array_equal(compute(probes), compute(probes, "observation"))):
        rows.warn(
            f"--reward reads the next observation, which {counted((~followed).sum(), 'last row')} of episodes lack: "
            "it was given their own observation instead"
        )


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
