"""The test of a policy's limits at their worst points, and what stands in the way of one that is not met."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from hytq.config.limits import CONFIDENCE, upper_bound
from hytq.config.ranges import Ranges
from hytq.control import worst_case
from hytq.control.worst_case import WorstCase
from hytq.evaluation.wording import label
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy
from hytq.runs.run import Run
from hytq.scenarios import Scenarios, Trials
from hytq.spaces import Spaces

Play = Callable[..., Trials]

ROOM = 0.02  # of a limit's margin: an episode that peaks closer than this crowds the limit
# These two are by whether the model steps many copies at about the cost of one.
EFFORT = {True: 512, False: 64}  # of the search for the worst points
EPISODES = {
    True: 15,
    False: 6.1,
}  # of a test, times the risk. With three candidates, 6.1 lets one episode break a limit


@dataclass(frozen=True)
class LimitTest:
    text: str
    broken: float  # the share of the episodes
    upper: float  # the bound on that share
    episodes: int
    point: dict[str, float]
    met: bool
    plants: int  # among which the point is the worst
    spacing: float  # of the values tried across each range, as a share of it


class LimitTester:
    def __init__(self, run: Run, play: Play, rng: np.random.Generator) -> None:
        self.ranges = Ranges(run.hytq.uncertain)
        self.effort = EFFORT[run.takes_arrays]
        self._run = run
        self._play = play
        self._rng = rng
        self._limits = run.hytq.limits
        self._risk = run.hytq.risk
        self._episodes = math.ceil(EPISODES[run.takes_arrays] / self._risk)
        self._worst: dict[Policy, WorstCase] = {}

    def worst(self, policy: Policy) -> WorstCase:
        """Finds each limit's worst point, once for each policy."""

        def peaks_of(scenarios: Scenarios) -> np.ndarray:
            return self._play(policy, scenarios).peaks

        if policy not in self._worst:
            count = len(self._limits.ends)
            episodes = math.ceil(self._episodes / 2)
            self._worst[policy] = worst_case.find(peaks_of, self.ranges, count, self.effort, episodes, self._rng)
        return self._worst[policy]

    def crowding(self, peaks: np.ndarray) -> float:
        """The share of episodes, [points, episodes, limits], that crowd a limit; or 0 if a test would surely pass."""
        share = float((peaks > -ROOM * np.array(self._run.margins)).any(axis=2).mean(axis=1).max())
        return share if share > self._risk / 4 else 0.0

    def test(self, policy: Policy, candidates: int) -> dict[str, LimitTest]:
        """Each of the `candidates` has an equal part of the chance of a wrong pass, so the bound holds for the choice.

        A limit that is ever broken is judged by the episodes that break any limit, since the risk is of those.
        """
        if not self._limits:
            return {}
        worst = self.worst(policy)
        confidence = 1 - (1 - CONFIDENCE) / candidates
        scenarios = worst_case.repeated(worst.points, self._episodes, self._rng)
        broken = self._play(policy, scenarios).peaks.reshape(-1, self._episodes, len(worst.points)) > 0
        counts = broken.sum(axis=1)
        points = scenarios.points[:: self._episodes]
        tests = {}
        for column, name in enumerate(self._limits.ends):
            searched = (points == worst.points[column]).all(axis=1)
            at = np.lexsort([searched, counts[:, column]])[-1]  # another limit's point may prove worse
            together = broken.any(axis=2).sum(axis=1)[counts[:, column] > 0].max(initial=0)
            tests[name] = LimitTest(
                text=self._limits.text(name),
                broken=float(counts[at, column] / self._episodes),
                upper=upper_bound(counts[at, column], self._episodes, confidence),
                episodes=self._episodes,
                point=self.ranges.settings(points[at]),
                met=upper_bound(together, self._episodes, confidence) <= self._risk,
                plants=worst.plants,
                spacing=worst.spacing,
            )
        return tests

    def verdict(self, policy: Policy, tests: Mapping[str, LimitTest]) -> tuple[dict[str, Any], list[str]]:
        """Returns the tests as the outcome holds them, and in sentences. A model that misses its log proves nothing."""
        misfit = self._run.calibration.misfit if self._run.calibration else []
        lines = []
        for column, test in enumerate(tests.values()):
            result = "met" if test.met else "NOT met"
            if misfit:
                result = f"NOT proven, since the model does not follow the log on {', '.join(misfit)}. On that model"
            lines.append(f"the limit {test.text} is {result}: {self._evidence(test)}")
            if not test.met:
                lines.append(f"what stands in the way: {'; '.join(self._obstacles(policy, column, test))}")
        lines += [
            f"each worst point is the worst of {test.plants:,} plants tried, with each range scanned in steps of "
            f"{test.spacing:.1%}; a trouble that is narrower than that can be missed"
            for test in [*tests.values()][:1]
            if test.point
        ]
        return {name: asdict(replace(test, met=test.met and not misfit)) for name, test in tests.items()}, lines

    def _evidence(self, test: LimitTest) -> str:
        where = f" at the worst point, {label(test.point, 4)}" if test.point else ""
        return (
            f"{round(test.broken * test.episodes):,} of {test.episodes:,} fresh episodes broke it{where}, "
            f"so at most {test.upper:.2%} would, with 95% confidence (--risk {self._risk:g})"
        )

    def _obstacles(self, policy: Policy, column: int, test: LimitTest) -> Iterator[str]:
        """Sets the policy beside constant actions at the worst point, and beside itself on the middle plant."""
        if test.upper <= self._risk:
            yield "alone it is within the risk, but the episodes that break any limit are not"
            return
        count = min(self._episodes, 4 * self.effort)
        scenarios = worst_case.repeated(np.array([[*test.point.values()]]), count, self._rng)
        trials = self._play(policy, scenarios)
        broken = trials.peaks[:, column] > 0
        if broken.mean() <= self._risk:
            yield "it is broken too seldom to rule out the risk, and too often to prove it: a higher --risk would pass"
            return
        step = np.median(trials.steps_kept[broken, column]) + 1
        yield f"an episode that breaks it first does so at about step {step:.0f}"
        if policy.spaces.continuous:
            yield self._under_constants(policy.spaces, scenarios.take(broken), column)
        if test.point:
            middle = self.ranges.points(np.full((count, len(test.point)), 0.5))
            share = (self._play(policy, Scenarios(middle, scenarios.seeds)).peaks[:, column] > 0).mean()
            advice = ", so narrower ranges would help" if share < broken.mean() / 2 else ""
            yield f"in the middle of the ranges {share:.1%} of episodes break it{advice}"
        if vague := self._vague_parameters():
            yield f"the log says little of {', '.join(vague)}, so the worst point may be far from the real plant"

    def _vague_parameters(self) -> list[str]:
        parameters = self._run.calibration.summary["parameters"] if self._run.calibration else {}
        return [name for name, fitted in parameters.items() if not fitted["identified"]]

    def _under_constants(self, spaces: Spaces, scenarios: Scenarios, column: int) -> str:
        levels = {"lowest": -10.0, "middle": 0.0, "highest": 10.0}  # before a tanh
        kept = {
            name: (self._play(_constant(spaces, level), scenarios).peaks[:, column] <= 0).mean()
            for name, level in levels.items()
        }
        name = max(kept, key=kept.__getitem__)
        if kept[name] < 0.5:
            return (
                "most such episodes break it with the actions held at their lowest, middle or highest too, "
                "so look at the starts, the disturbances and the actuators' range"
            )
        return (
            f"actions held at their {name} keep it in {kept[name]:.0%} of such episodes, "
            "but no controller was found that does so and keeps to its task"
        )


def _constant(spaces: Spaces, level: float) -> Policy:
    """The policy whose every action is the tanh of `level`, stretched to its bounds."""
    weights = {
        "w": np.zeros((spaces.num_inputs, 1)),
        "b": np.zeros(1),
        "head": np.zeros((spaces.num_inputs + 1, spaces.action_size)),
        "bias": np.full(spaces.action_size, level),
    }
    return ActorPolicy(spaces, None, Function.stationary("shortcut", weights, Standardiser.identity(spaces)))
