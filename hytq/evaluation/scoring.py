"""A policy's score on some episodes. Acceptance, a run's closing lines, `eval` and the report all use it."""

from dataclasses import dataclass, field

import numpy as np

from hytq.errors import RunError
from hytq.evaluation.statistics import Estimate, mean_of, paired, share_of
from hytq.files import Arrays
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import PLAIN, Options
from hytq.scenarios import Scenarios, Trials

LARGEST_RETURN = 1e100  # an interval takes its square


@dataclass(frozen=True, eq=False)
class Score:
    """Returns are undiscounted. The fields after `guard_trips` are filled in by a stress test."""

    returns: np.ndarray  # [episodes]
    success: float | None = None  # the share of episodes that succeeded, if the simulator says
    guard_trips: float | None = None  # the share of episodes in which the guard stepped in, if there is one
    exact_mean: float | None = None  # where the model is known
    clipped: bool = False  # whether a controller's actions were held to their bounds
    limits: dict[str, dict[str, float]] = field(default_factory=dict)
    kpis: dict[str, float] = field(default_factory=dict)
    path: Arrays = field(default_factory=dict)  # the first episode's signals

    def __post_init__(self) -> None:
        if not np.abs(np.append(self.returns, self.mean)).max() <= LARGEST_RETURN:
            raise RunError(f"a return is NaN or past {LARGEST_RETURN:g}, too large to work with")

    @classmethod
    def of(cls, trials: Trials) -> "Score":
        return cls(trials.returns, share_of(trials.success), share_of(trials.tripped))

    @property
    def is_exact(self) -> bool:
        return self.exact_mean is not None

    @property
    def mean(self) -> float:
        return float(self.returns.mean()) if self.exact_mean is None else self.exact_mean

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.mean, 0.0) if self.is_exact else mean_of(self.returns)

    def over(self, other: "Score") -> Estimate:
        """Returns how much more this policy earns than another, which has played the same scenarios."""
        return paired(self.returns, other.returns)


def score(runner: Runner, policy: Policy, scenarios: Scenarios, options: Options = PLAIN) -> Score:
    return Score.of(runner.play(policy, scenarios, options))
