"""A stress test: the same episodes on the nominal simulator and on shifted ones, for any number of policies."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hytq.errors import InputError, RunError, describe
from hytq.evaluation import known, suites
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.policies.policy import Policy
from hytq.simulators.batches import Batch, open_batch
from hytq.simulators.make import Simulator
from hytq.simulators.perturb import Dials, Faulty, Shifted
from hytq.simulators.rollout import following, rollout

CONFIDENCE = 0.95
MODEL_EPISODES = 4096  # the fewest drawn from a known model, for the worst tenth
# Training's seeds have at most 64 bits. A higher bit puts evaluation on random streams that no training can use.
_EVALUATION = 1 << 160


@dataclass(frozen=True)
class Point:
    settings: dict[str, Any]  # empty for the nominal simulator
    simulator: Shifted
    model: Model | None


@dataclass(frozen=True)
class Score:
    """A policy's undiscounted return at one point."""

    mean: float
    exact: bool
    returns: np.ndarray  # of the sampled episodes

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return 0.0 if self.exact else float(self.returns.std(ddof=1)) / math.sqrt(len(self.returns))

    def to_json(self) -> dict[str, Any]:
        reach = float(stdtrit(len(self.returns) - 1, (1 + CONFIDENCE) / 2)) * self.error
        interval = {"mean": self.mean, "low": self.mean - reach, "high": self.mean + reach}
        return interval | {"worst_tenth": worst_tenth(self.returns), "exact": self.exact}


def worst_tenth(returns: np.ndarray) -> float:
    """The mean of the lowest tenth."""
    return float(np.sort(returns)[: math.ceil(len(returns) / 10)].mean())


class StressTest:
    """Making one checks every shift, so that a wrong name or value is refused before any work."""

    def __init__(
        self,
        simulator: Simulator,
        horizon: int | None,
        *,
        vary: Any = None,
        grid: bool = False,
        episodes: int | None = None,
        seed: int = 0,
    ) -> None:
        suite, description = suites.default_suite(simulator.env), simulator.describe()
        self.axes = suite.axes if vary is None else suites.parse_axes(vary)
        self.simulator, self.spaces, self.horizon = simulator, description.spaces, description.horizon(horizon)
        self.episodes, self.seed = suite.episodes if episodes is None else episodes, seed
        if self.episodes < 2:
            raise InputError("a confidence interval needs at least 2 episodes")
        dials = Dials(simulator)
        self.nominal_values = {name: dials.nominal(name) for name in self.axes}
        shifts = [(settings, dials.turned(settings)) for settings in [{}, *suites.points(self.axes, grid)]]
        self.points = [Point(*shift, known.known_model(shift[1], self.horizon)) for shift in shifts]  # nominal first

    def check(self, policy: Policy) -> None:
        if not policy.spaces.fits(self.spaces):
            raise InputError(
                f"the policy is for {policy.spaces.observation} and {policy.spaces.action}, "
                f"but {self.simulator.name} has {self.spaces.observation} and {self.spaces.action}; "
                "a policy trained with this --env would fit"
            )
        if policy.horizon is not None and policy.horizon < self.horizon:
            raise InputError(f"the policy has {policy.horizon} steps, fewer than the horizon of {self.horizon}")

    def run(self, policy: Policy, fail_reward: float) -> list[Score]:
        """A score a point. `fail_reward` is what a breakdown pays for each step left."""
        self.check(policy)
        scores = []
        for point in self.points:
            try:
                scores.append(self._score(policy, point, fail_reward))
            except Exception as error:
                raise RunError(f"the evaluation failed at {suites.label(point.settings)}: {describe(error)}") from error
        return scores

    def _score(self, policy: Policy, point: Point, fail_reward: float) -> Score:
        batch: Batch
        if point.model is None:
            batch, noise = open_batch(point.simulator, self.spaces, self.horizon), point.simulator.noise
            episodes = self.episodes
        else:
            batch, noise, episodes = known.ModelBatch(point.model, self.spaces), 0, max(self.episodes, MODEL_EPISODES)
        with closing(Faulty(batch, point.simulator, self.horizon, fail_reward)) as faulty:
            returns = rollout(
                faulty,
                following(policy),
                episodes=episodes,
                horizon=self.horizon,
                seed=_EVALUATION + self.seed,
                noise=noise,
                record=False,
            ).returns
        if point.model is None:
            return Score(float(returns.mean()), False, returns)
        model = known.with_fail_state(point.model, point.simulator.breakdown, fail_reward)
        means = [solve(model, self.horizon, 1.0, policy=table).value for table in known.tables(policy, self.horizon)]
        return Score(float(np.mean(means)), True, returns)

    def summary(self, scores: list[Score]) -> dict[str, Any]:
        """The scores as `eval --json` prints them. With no shifts, `worst` and `average` are the nominal return."""
        rows = [
            suites.named(point.settings) | score.to_json() for point, score in zip(self.points, scores, strict=True)
        ]
        shifted = rows[1:] or rows
        worst = min(shifted, key=lambda row: row["mean"])
        return {
            "points": rows[1:],
            "nominal": rows[0]["mean"],
            "worst": worst["mean"],
            "average": float(np.mean([row["mean"] for row in shifted])),
            "worst_point": worst["settings"],
            "nominal_point": rows[0],
            "episodes": self.episodes,
            "horizon": self.horizon,
            "notes": self._flat(scores),
        }

    def _flat(self, scores: list[Score]) -> list[str]:
        """A name can exist and still go unread, as `wind_power` does without `enable_wind`."""
        notes = []
        for name, values in self.axes.items():
            same = [
                np.array_equal(score.returns, scores[0].returns) and score.mean == scores[0].mean
                for point, score in zip(self.points, scores, strict=True)
                if name in point.settings
            ]
            if all(same) and not all(np.array_equal(value, self.nominal_values[name]) for value in values):
                notes.append(
                    f"{name} changed no episode's return: the policy is unaffected, or the simulator ignores it"
                )
        return notes
