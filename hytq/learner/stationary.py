"""One Q for every step: the backup, repeated on its own result. RPQ does so on a log, and HyTQ between collections."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.files import Arrays, nested, under
from hytq.learner.backup import Backup, Fit, Fitted
from hytq.learner.fitting.cache import Pool
from hytq.values import ValueRange

ONE_SLOT = np.zeros(1, np.int64)
AVERAGED_SHARE = 0.2  # of the backups so far: about how many a network's policy is the mean of


@dataclass
class OneQ:
    """Each fit of a network has its own noise, so its policy is a running mean, of at most about `memory` of them."""

    fit: Fit
    mean: Arrays  # of each role's vector
    backups: int  # so far
    memory: float = math.inf  # 1 for a class that is not averaged

    @classmethod
    def stored(cls, fit: Fit, state: Arrays, memory: float) -> "OneQ":
        return cls(fit, under("mean", state), int(state.get("backups", 0)), memory)

    def arrays(self) -> Arrays:
        state = self.fit | nested("mean", self.mean) | {"backups": self.backups}
        return {name: np.asarray(value) for name, value in state.items()}

    def back_up(self, backup: Backup, pool: Pool, values: ValueRange, level: float, rng: np.random.Generator) -> Fitted:
        step = backup(self.fit, pool, values, 0, level, rng)
        weight = min(1.0, max(2 / (AVERAGED_SHARE * self.backups + 1), 1 / self.memory))
        self.mean = {role: (1 - weight) * self.mean.get(role, new) + weight * new for role, new in step.vectors.items()}
        self.fit, self.backups = step.fit, self.backups + 1
        return step

    def functions(self, backup: Backup) -> dict[str, Any]:
        return backup.functions_of(self.mean, ONE_SLOT)
