"""Transitions in the one form that logs, actors and learners share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hytq.files import Arrays


@dataclass(frozen=True)
class Transitions:
    """Rows of experience, with observations as columns and actions as indices (see `hytq.spaces`)."""

    observations: np.ndarray  # float32 [N, columns]
    actions: np.ndarray  # int32 [N]
    rewards: np.ndarray  # float32 [N]
    next_observations: np.ndarray  # float32 [N, columns]; a copy of the observation where there is no successor
    terminated: np.ndarray  # bool [N]
    truncated: np.ndarray  # bool [N]; never set together with `terminated`
    steps: np.ndarray  # int32 [N]; h, from 0
    bootstraps: np.ndarray  # bool [N]; False where a cut-off row has no successor, so that only h = H−1 can use it
    action_probabilities: np.ndarray | None = None  # float32 [N, actions], of the logging policy

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: np.ndarray | slice) -> "Transitions":
        return Transitions(**{name: array[rows] for name, array in self.arrays().items()})

    def arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def concatenate(cls, parts: Sequence["Transitions"]) -> "Transitions":
        """The parts end to end. Action probabilities are kept only if every part has them."""
        if len(parts) == 1:
            return parts[0]
        names = [name for name in parts[0].arrays() if all(getattr(part, name) is not None for part in parts)]
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    @staticmethod
    def row_type(num_columns: int) -> np.dtype:
        """One row as packed bytes, which is how rows cross the network."""
        observation = ("<f4", (num_columns,))
        numbers = {"actions": "<i4", "rewards": "<f4", "steps": "<i4"}
        flags = dict.fromkeys(("terminated", "truncated", "bootstraps"), "?")
        return np.dtype(
            list({"observations": observation, "next_observations": observation, **numbers, **flags}.items())
        )

    def to_records(self) -> np.ndarray:
        records = np.empty(len(self), self.row_type(self.observations.shape[1]))
        for name in records.dtype.names or ():
            records[name] = getattr(self, name)
        return records

    @classmethod
    def from_records(cls, records: np.ndarray) -> "Transitions":
        return cls(**{name: np.ascontiguousarray(records[name]) for name in records.dtype.names or ()})

    @classmethod
    def empty(cls, num_columns: int) -> "Transitions":
        return cls.from_records(np.empty(0, cls.row_type(num_columns)))
