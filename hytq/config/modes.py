"""The alternatives that a plan chooses between. Each is a type, which holds the settings that only it reads."""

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
    """The run trains a cautious policy beside a plain one, and searches for the most caution that costs little."""

    chooses_slip: bool


# Which form of HyTQ learns.


@dataclass(frozen=True)
class BackwardPass:
    """Each iteration fits a Q for each step, as in the paper."""


@dataclass(frozen=True)
class StationaryQ:
    """One Q serves every step, and each iteration backs it up some more."""

    backups: int


# How the actors collect.


@dataclass(frozen=True)
class InEpisodes:
    """Each iteration is one round, in which each slot plays one whole episode."""

    episodes: int
    horizon: int
    rounds = 1

    @property
    def slots(self) -> int:
        return self.episodes

    @property
    def iteration_steps(self) -> int:
        """The most steps that an iteration can take."""
        return self.episodes * self.horizon


@dataclass(frozen=True)
class InSlots:
    """Each slot has an episode under way. In a round they all take a few steps, and the learner then makes backups."""

    slots: int
    rounds: int  # of an iteration

    @property
    def segment_steps(self) -> int:
        """How many steps each slot takes between one policy and the next."""
        return max(25, 400 // self.slots)

    @property
    def round_steps(self) -> int:
        return self.slots * self.segment_steps

    @property
    def iteration_steps(self) -> int:
        return self.rounds * self.round_steps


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
    """A run that was given no size stops once validation has ceased to improve."""

    iterations: int = 8  # with no better validation
    most_progress: float = 4.0  # times its planned steps, after which it stops all the same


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
