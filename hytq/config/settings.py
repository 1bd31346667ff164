"""The small parts of a plan that the algorithms are given."""

import math
from dataclasses import dataclass

NO_CAUTION = math.inf  # as λ grows, the robust backup becomes the plain one


@dataclass(frozen=True)
class Robustness:
    """What one backup computes."""

    divergence: str
    level: float  # λ, α or ρ
    gamma: float
    fail_reward: float = 0.0
    slip: float = 0.0
    dual: str = "fitted"
    doubt: float = 0.25
    derives: bool = False  # whether λ is to come from the data, in place of `level`


@dataclass(frozen=True)
class Table:
    shrink: bool


@dataclass(frozen=True)
class Fitting:
    model: str
    width: int
    fit_steps: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class LearnerSettings:
    """What stays fixed for as long as a learner lives."""

    fitting: Fitting | Table
    horizon: int | None  # of the backward pass, or None for one Q that serves every step
    share_steps: bool = True  # whether a backward pass fits each step on the rows of all steps
    family_size: int = 0  # how many parameters the family has
    offline: bool = False  # whether no new rows will come, so that each backup is a long fit with no target network
    terminates: bool = False  # whether some of the rows so far end in a termination

    @property
    def model(self) -> str:
        return "tabular" if isinstance(self.fitting, Table) else self.fitting.model


@dataclass(frozen=True)
class Guarding:
    guard: bool
    guard_threshold: float

    @property
    def margin(self) -> float:
        """In log-odds."""
        return -math.log(self.guard_threshold)
