"""Rewards that a log lacks, computed by the user's function."""

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from hytq import user_code
from hytq.datasets.rows import RawLog, brief, counted
from hytq.errors import InputError, describe
from hytq.spaces import Spaces

_PROBES = 1000  # rows on which the function is tried with another next observation


def fill(rows: RawLog, actions: np.ndarray, spaces: Spaces, reference: str) -> None:
    """Computes each reward that is absent or empty. The observations are frames already."""
    rewards = rows.fields.get("reward", np.full(len(rows), np.nan)).astype(np.float32)
    if not len(lacking := np.flatnonzero(np.isnan(rewards))):
        rows.warn(f"--reward is not applied, since it has its own {rows.label('reward')}: rename that to replace it")
        return
    # With bins, the reward is still that of the action as it was logged.
    taken = rows.fields["action"] if spaces.action_bins and not rows.action_names else spaces.simulator_actions(actions)
    taken = taken.astype(spaces.action.dtype).reshape(len(rows), *(spaces.action.shape or ()))

    def compute(at: np.ndarray, successor: str = "next_observation") -> np.ndarray:
        frames = [rows.fields[name][at] for name in ("observation", successor)]
        now, then = (spaces.observations(structured_to_unstructured(x) if x.dtype.names else x) for x in frames)
        return _called(reference, len(at), now, taken[at], then)

    rewards[lacking] = compute(lacking)
    if not (good := np.isfinite(rewards)).all():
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
            result = np.asarray(function(*batch), np.float32)
    except (Exception, SystemExit) as error:
        raise InputError(f"--reward {reference} failed: {brief(describe(error), 300)}; {usage}") from error
    if result.shape not in ((count,), (count, 1)):
        raise InputError(f"--reward {reference} gave shape {result.shape}, not ({count},); {usage}")
    return result.reshape(count)
