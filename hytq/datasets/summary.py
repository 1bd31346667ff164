"""What `hytq data inspect` tells of a log."""

from dataclasses import dataclass

import numpy as np

from hytq.datasets.logs import Log


@dataclass(frozen=True)
class Summary:
    transitions: int  # rows with a next observation, or that need none
    terminated: int
    truncated: int
    returns: np.ndarray  # undiscounted, an entry an episode
    lengths: np.ndarray
    action_counts: np.ndarray  # by action index; empty if the actions are continuous
    steps: np.ndarray  # each h that has rows
    step_counts: np.ndarray

    @classmethod
    def of(cls, log: Log) -> "Summary":
        rows = log.transitions
        spaces = log.spaces
        lengths = np.diff(np.flatnonzero(rows.terminated | rows.truncated), prepend=-1)
        returns = np.add.reduceat(rows.rewards, np.cumsum(lengths) - lengths, dtype=np.float64)
        steps, counts = np.unique(rows.steps, return_counts=True)
        endings = int(rows.terminated.sum()), int(rows.truncated.sum())
        actions = np.zeros(0) if spaces.continuous else np.bincount(rows.actions, minlength=spaces.num_actions)
        return cls(int(rows.bootstraps.sum()), *endings, returns, lengths, actions, steps, counts)

    def to_json(self) -> dict[str, int | float]:
        return {
            "episodes": len(self.returns),
            "transitions": self.transitions,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "mean_return": float(self.returns.mean()),
        }
