"""The alternatives that a plan chooses between. Each is a type, which holds the settings that only it reads."""

import math
from dataclasses import dataclass
from enum import Enum


class Derived(Enum):
    """Stands in a plan for a number that the run will take from its data."""

    FROM_DATA = "from the data"


# How cautious the backup is.


@dataclass(frozen=True)
class NotRobust:
    """The backup is the plain one."""


@dataclass(frozen=True)
class GivenLevel:
    divergence: str
    dual: str
    level: float  # λ, α or ρ


@dataclass(frozen=True)
class DerivedLam:
    divergence: str
    dual: str


@dataclass(frozen=True)
class PricedCaution:
    """The run searches for the most caution that costs little in validation."""

    chooses_slip: bool


# Which form of HyTQ learns.


@dataclass(frozen=True)
class BackwardPass:
    """Each iteration fits a Q for each step, as in the paper."""


@dataclass(frozen=True)
class StationaryQ:
    """One Q serves every step, and each iteration backs it up some more."""

    backups: int
    anneal_steps: int


# How the actors collect.


@dataclass(frozen=True)
class InEpisodes:
    """Each iteration collects whole episodes."""

    episodes: int
    ticket_episodes: int
    horizon: int

    @property
    def iteration_steps(self) -> int:
        return self.episodes * self.horizon

    @property
    def tickets(self) -> int:
        return math.ceil(self.episodes / self.ticket_episodes)


@dataclass(frozen=True)
class InLanes:
    """Several episodes are under way, and advance in rounds. A stationary Q is backed up after each round."""

    lanes: int
    iteration_steps: int
    backups: int
    anneal_steps: int

    @property
    def tickets(self) -> int:
        return self.lanes

    @property
    def segment_steps(self) -> int:
        return segment_steps(self.lanes)

    @property
    def round_steps(self) -> int:
        return self.lanes * self.segment_steps


def segment_steps(lanes: int) -> int:
    """Returns how many steps each lane takes between one policy and the next."""
    return max(25, 400 // lanes)


# How many steps of the simulator the learner may take.


@dataclass(frozen=True)
class NoBudget:
    """The learner goes on until another rule stops it."""


@dataclass(frozen=True)
class StepBudget:
    step_budget: int


@dataclass(frozen=True)
class SearchOnly:
    """The learner takes no step, and leaves the policy to the search."""


# What stops the learner early.


@dataclass(frozen=True)
class TargetReturn:
    target_return: float


@dataclass(frozen=True)
class Patience:
    patience: int  # iterations with no better validation
    least_steps: float  # before which no iteration counts


# What the policy improves on.


@dataclass(frozen=True)
class NoController:
    """The policy acts alone."""


@dataclass(frozen=True)
class BuiltInPid:
    authority: float


@dataclass(frozen=True)
class UsersController:
    improve: str  # file.py:name or FILE.onnx
    authority: float


# Whether a search on the return follows the learner.


@dataclass(frozen=True)
class NoSearch:
    """The learner's policy goes straight to the last tests."""


@dataclass(frozen=True)
class ReturnSearch:
    search_steps: int
