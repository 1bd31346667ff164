"""The test of a policy's limits at their worst points, and what stands in the way of one that is not met."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from hytq.config.limits import CONFIDENCE, upper_bound
from hytq.control import worst_case
from hytq.control.rig import Rig
from hytq.control.worst_case import WorstCase
from hytq.evaluation.wording import label
from hytq.files import Json
from hytq.policies.policy import Policy
from hytq.policies.scripted import OpenLoop
from hytq.runs.run import Run
from hytq.scenarios import Scenarios
from hytq.spaces import Spaces

ROOM = 0.02  # of a limit's margin: an episode that peaks closer than this crowds the limit
# A test's episodes, times the risk. With three candidates, the smaller number lets one episode break a limit.
CHEAP_EPISODES = 15
DEAR_EPISODES = 6.1


@dataclass(frozen=True)
class LimitTest:
    text: str
    broken: float  # the share of the episodes
    upper: float  # the bound on that share
    episodes: int
    point: dict[str, float]
    perturbed: bool  # whether those episodes were
    met: bool
    plants: int  # among which the point is the worst
    spacing: float  # of the values tried across each range, as a share of it


class LimitTester:
    def __init__(self, run: Run, rig: Rig, rng: np.random.Generator) -> None:
        self.effort = 512 if rig.takes_arrays else 64  # of the search for the worst points
        self._calibration = run.calibration
        self._rig = rig
        self._rng = rng
        self._limits = run.hytq.limits
        self._risk = run.hytq.risk
        self._episodes = math.ceil((CHEAP_EPISODES if rig.takes_arrays else DEAR_EPISODES) / self._risk)
        self._worst: dict[Policy, WorstCase] = {}

    def worst(self, policy: Policy) -> WorstCase:
        """Finds each limit's worst point, once for each policy."""
        if policy not in self._worst:
            self._worst[policy] = self._rig.worst_case(policy, self.effort, math.ceil(self._episodes / 2), self._rng)
        return self._worst[policy]

    def crowding(self, peaks: np.ndarray) -> float:
        """Returns the share of [points, episodes, limits] that crowd a limit, or 0 if a test would surely pass."""
        share = float((peaks > -ROOM * self._rig.margins).any(axis=2).mean(axis=1).max())
        return share if share > self._risk / 4 else 0.0

    def test(self, policy: Policy, candidates: int) -> dict[str, LimitTest]:
        """Tests each worst point with the perturbations and without. A limit is met only if it passes every trial.

        Each of the `candidates` has an equal part of the chance of a wrong pass, so the bound holds for the choice. A
        limit that is ever broken is judged by the episodes that break any limit, since the risk is of those.
        """
        if not self._limits:
            return {}
        worst = self.worst(policy)
        episodes = self._episodes
        confidence = 1 - (1 - CONFIDENCE) / candidates
        scenarios = worst_case.repeated(worst.points, episodes, self._rng)
        if self._rig.perturbations:
            scenarios = scenarios.then(self._rig.perturbed(scenarios))
        trials = scenarios.take(slice(None, None, episodes))  # the first episode of each
        broken = self._broken(policy, scenarios).reshape(len(trials), episodes, -1)
        breaking_any = broken.any(axis=2).sum(axis=1)

        tests = {}
        for column, name in enumerate(self._limits.ends):
            counts = broken[:, :, column].sum(axis=1)
            at_its_point = (trials.points == worst.points[column]).all(axis=1)
            hardest = np.lexsort([at_its_point, counts])[-1]  # another limit's point may prove worse
            tests[name] = LimitTest(
                text=self._limits.text(name),
                broken=float(counts[hardest] / episodes),
                upper=upper_bound(counts[hardest], episodes, confidence),
                episodes=episodes,
                point=self._rig.ranges.settings(trials.points[hardest]),
                perturbed=bool(trials.errors.perturbed[hardest]),
                met=upper_bound(breaking_any[counts > 0].max(initial=0), episodes, confidence) <= self._risk,
                plants=worst.plants,
                spacing=worst.spacing,
            )
        return tests

    def verdict(self, policy: Policy, tests: Mapping[str, LimitTest]) -> tuple[Json, list[str]]:
        """Returns the tests as the outcome holds them, and in sentences. A model that misses its log proves nothing."""
        misfit = self._calibration.misfit if self._calibration else []
        lines = []
        for column, test in enumerate(tests.values()):
            result = "met" if test.met else "NOT met"
            if misfit:
                result = f"NOT proven, since the model does not follow the log on {', '.join(misfit)}. On that model"
            lines.append(f"the limit {test.text} is {result}: {self._evidence(test)}")
            if not test.met:
                lines.append(f"what stands in the way: {'; '.join(self._obstacles(policy, column, test))}")
        if tests and self._rig.ranges.names:
            worst = self.worst(policy)
            lines.append(
                f"each worst point is the worst of {worst.plants:,} plants tried, with each range scanned in steps of "
                f"{worst.spacing:.1%}; a trouble that is narrower than that can be missed"
            )
        return {name: asdict(replace(test, met=test.met and not misfit)) for name, test in tests.items()}, lines

    def _evidence(self, test: LimitTest) -> str:
        kind = "fresh perturbed episodes" if test.perturbed else "fresh episodes"
        where = f" at the worst point, {label(test.point, 4)}" if test.point else ""
        return (
            f"{round(test.broken * test.episodes):,} of {test.episodes:,} {kind} broke it{where}, "
            f"so at most {test.upper:.2%} would, with 95% confidence (--risk {self._risk:g})"
        )

    def _obstacles(self, policy: Policy, column: int, test: LimitTest) -> Iterator[str]:
        """Sets the policy beside constant actions, and beside itself with no perturbation and on the middle plant."""
        if test.upper <= self._risk:
            yield "alone it is within the risk, but the episodes that break any limit are not"
            return
        count = min(self._episodes, 4 * self.effort)
        exact = worst_case.repeated(np.array([[*test.point.values()]]), count, self._rng)
        scenarios = self._rig.perturbed(exact) if test.perturbed else exact
        trials = self._rig.runner.play(policy, scenarios)
        broken = trials.peaks[:, column] > 0
        if broken.mean() <= self._risk:
            yield "it is broken too seldom to rule out the risk, and too often to prove it: a higher --risk would pass"
            return

        def share_instead(others: Scenarios, advice: str) -> str:
            share = self._broken(policy, others)[:, column].mean()
            helps = f", so {advice} would help" if share < broken.mean() / 2 else ""
            return f"{share:.1%} of episodes break it{helps}"

        step = np.median(trials.steps_kept[broken, column]) + 1
        yield f"an episode that breaks it first does so at about step {step:.0f}"
        if policy.spaces.continuous:
            yield self._under_constants(policy.spaces, scenarios.take(broken), column)
        if test.perturbed:
            yield f"with no perturbation {share_instead(exact, 'a lower --perturb')}"
        if test.point:
            middle = self._rig.ranges.points(np.full((count, len(test.point)), 0.5))
            yield f"in the middle of the ranges {share_instead(replace(scenarios, points=middle), 'narrower ranges')}"
        parameters = self._calibration.summary["parameters"] if self._calibration else {}
        if vague := [name for name, fitted in parameters.items() if not fitted["identified"]]:
            yield f"the log says little of {', '.join(vague)}, so the worst point may be far from the real plant"

    def _under_constants(self, spaces: Spaces, scenarios: Scenarios, column: int) -> str:
        levels = {"lowest": -1.0, "middle": 0.0, "highest": 1.0}
        actions = spaces.from_unit(np.outer([*levels.values()], np.ones(spaces.action_size)))
        broken = self._broken(OpenLoop(spaces, None, actions[:, None]), scenarios.for_members(len(levels)))
        kept = 1 - broken[:, column].reshape(len(levels), -1).mean(axis=1)
        if kept.max() < 0.5:
            return (
                "most such episodes break it with the actions held at their lowest, middle or highest too, "
                "so look at the starts, the disturbances and the actuators' range"
            )
        return (
            f"actions held at their {[*levels][kept.argmax()]} keep it in {kept.max():.0%} of such episodes, "
            "but no controller was found that does so and keeps to its task"
        )

    def _broken(self, policy: Policy, scenarios: Scenarios) -> np.ndarray:
        """Returns whether each episode breaks each limit, [episodes, limits]."""
        return self._rig.runner.play(policy, scenarios).peaks > 0
