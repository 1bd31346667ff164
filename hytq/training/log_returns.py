"""What the episodes of a log earn, which is the mark for a policy that learns from it."""

from dataclasses import dataclass

import numpy as np

from hytq.transitions import Transitions

MOST_UNSEEN = (
    0.05  # the share of episodes that may reach steps which the log lacks, for its return to count as measured
)


@dataclass(frozen=True)
class LogReturns:
    by_step: np.ndarray  # [steps]: the mean return up to and including each step
    measured: float | None  # the mean return of a whole episode, unless the log shows too little of one
    steps_to_reward: int  # before the mean reward first changes

    @classmethod
    def of(cls, log: Transitions, horizon: int) -> "LogReturns":
        """Episodes may be cut off or begin late, so each step counts alone, as in the Kaplan–Meier estimator.

        A step that the log lacks has the log's overall reward and rate of termination.
        """
        within = log.steps < horizon
        steps = log.steps[within]
        counts = np.bincount(steps, minlength=horizon)

        def mean_by_step(values: np.ndarray) -> np.ndarray:
            means = np.bincount(steps, values[within], horizon) / np.maximum(counts, 1)
            return np.where(counts > 0, means, values.sum(dtype=float) / max(1, len(values)))

        rewards = mean_by_step(log.rewards)
        alive = np.cumprod(np.append(1, 1 - mean_by_step(log.terminated)[:-1]))
        by_step = np.cumsum(alive * rewards)
        # Rows that were sampled one by one need not be any policy's episodes, so their rewards do not add up to one's.
        follows_a_row = np.diff(log.places, prepend=-2) == 1
        has_episodes = 2 * follows_a_row.sum() >= np.count_nonzero(log.steps)
        is_measured = has_episodes and alive[counts == 0].max(initial=0) <= MOST_UNSEEN
        steps_to_reward = int(np.argmax(~np.isclose(rewards, rewards[0], rtol=1e-6, atol=0)))
        return cls(by_step, float(by_step[-1]) if is_measured else None, steps_to_reward)
