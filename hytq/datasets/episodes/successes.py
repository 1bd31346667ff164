"""Which steps of a log are successes, however it marks them."""

import numpy as np

from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import Rows, episode_numbers


def give_rewards(rows: Rows, options: ReadOptions) -> bool:
    """Says whether the log is read as a sparse task, because it needs rewards and has only marks of success."""
    return "success" in rows and "reward" not in rows and options.requires("reward")


def by_step(rows: Rows, ends: np.ndarray, final: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Marks the steps after which the task is done. A mark for a whole episode goes to its last step.

    `ends` marks each episode's last row. A `final` row holds only an observation, and speaks of the step before.
    """
    marks = rows["success"]
    success = marks == 1
    given = ~np.isnan(marks)
    episodes = episode_numbers(ends)
    succeeded = np.bincount(episodes, success)[episodes] > 0
    last_steps = (ends & ~final) | np.roll(final, -1)
    inner = ~(last_steps | final | np.roll(ends, 1))
    by_episode = not success[inner].any() or (success == succeeded)[~final].all()

    # An empty cell is a failure if only successes are marked. Otherwise somebody may have forgotten it.
    known = np.bincount(episodes, given)[episodes] > 0 if by_episode else given | final
    if give_rewards(rows, options) and (marks == 0).any():
        rows.require("success", known | rows.skipped(), marks, "true or false, as in other rows")
    return succeeded & last_steps if by_episode else success | np.roll(success & final, -1)
