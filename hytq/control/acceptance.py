"""Choosing what to hand over, by tests on fresh episodes: against the limits, and against the controller.

Every test is of a whole policy, with its controller and its guard, and the one that is chosen is handed over as it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath

import numpy as np

from hytq.config.modes import UsersController
from hytq.control import worst_case
from hytq.control.limit_tests import LimitTest, LimitTester
from hytq.control.rig import Rig
from hytq.evaluation import scoring
from hytq.evaluation.statistics import Estimate
from hytq.files import Json
from hytq.policies import sensors
from hytq.policies.guarded import Guarded
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.runs.run import Run
from hytq.runs.selection import CONTROLLER
from hytq.scenarios import Scenarios
from hytq.training.nature import nature_of
from hytq.training.session import Candidates, Session

TEST_STEPS = 40_000  # of a comparison
TEST_EPISODES = (20, 400)  # the fewest and the most
SHARES = (0.85, 0.7, 0.5, 0.3, 0.15)  # of its authority, to which a policy is held back to keep the limits
_STREAM = 12  # of random numbers


def accept(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Tests the candidates beside the controller, and writes the one that is handed over, with the outcome."""
    run = session.run
    if run.hytq.improves:
        candidates = candidates | {CONTROLLER: session.base}
    session.advance("testing the candidates on fresh episodes", 0, 1)
    policy, outcome = Acceptance(run, Rig.of(session, runner)).choose(candidates)
    outcome["perturbations"] = session.perturbations.in_words(session.task.channels) if session.perturbations else None
    session.folder.write_policy(policy)
    session.folder.write_outcome(outcome | {"iteration": session.checkpoint.iteration, "cut_short": session.cut_short})
    name = outcome["handed_over"]
    session.final["return"] = outcome["returns"][name]
    return {name: policy}


@dataclass(frozen=True)
class _Gain:
    """How much more than the controller a policy earns in an episode."""

    estimate: Estimate
    controller: float  # the controller's own return

    def to_json(self) -> Json:
        return self.estimate.to_json() | {"controller": self.controller}

    def in_words(self, rival: str) -> str:
        return f"{self.estimate.mean:+.3g} ± {self.estimate.half_width:.2g} against {rival}'s {self.controller:.4g}"


@dataclass
class _Choice:
    name: str
    gain: _Gain | None = None  # of the best policy, in perturbed episodes
    exact_gain: _Gain | None = None  # of the same, with no perturbation; None if the run has none

    @property
    def is_clear_win(self) -> bool:
        """Whether it gains beyond doubt under the perturbations, and does not lose beyond doubt without them."""
        loses = self.exact_gain and self.exact_gain.estimate.high < 0
        return bool(self.gain and self.gain.estimate.low > 0 and not loses)


class Acceptance:
    def __init__(self, run: Run, rig: Rig) -> None:
        self._plan = plan = run.hytq
        self._rig = rig
        self._rng = np.random.default_rng([plan.seed, _STREAM])
        self._limits = LimitTester(run, rig, self._rng)
        self._nature = nature_of(plan, {})
        self._points = self._nature.validation_points(int(np.clip(TEST_STEPS // plan.horizon, *TEST_EPISODES)))
        self._rival = "the PID"
        if isinstance(plan.controller, UsersController):
            self._rival = PurePath(plan.controller.improve).name
        self._remarks: dict[str, list[str]] = {}  # on each candidate, for the verdict

    def choose(self, given: Candidates) -> tuple[Policy, Json]:
        """Returns the policy to hand over, and the outcome as the run folder holds it."""
        candidates = {name: self._prepared(name, policy) for name, policy in given.items()}
        scenarios = self._rig.perturbed(Scenarios.at(self._points, self._rng))
        scores = {
            name: self._nature.tail_return(self._points, self._rig.runner.play(policy, scenarios).returns)
            for name, policy in candidates.items()
        }

        @cache
        def limit_tests(name: str) -> dict[str, LimitTest]:
            return self._limits.test(candidates[name], candidates=len(candidates))

        def risk(name: str) -> float:
            """Returns the bound on the share of episodes that break a limit, or 0 if every limit is met."""
            return max((test.upper for test in limit_tests(name).values() if not test.met), default=0)

        choice = self._choice(candidates, sorted(scores, key=lambda name: (-scores[name], name != CONTROLLER)), risk)
        policy = candidates[choice.name]
        limits, on_limits = self._limits.verdict(policy, limit_tests(choice.name))
        return policy, {
            "handed_over": choice.name,
            "returns": scores,
            "gain": choice.gain and choice.gain.to_json(),
            "exact_gain": choice.exact_gain and choice.exact_gain.to_json(),
            "limits": limits,
            "verdict": [*self._comparison(scores, choice), *self._remarks.get(choice.name, ()), *on_limits],
        }

    def _choice(self, candidates: Candidates, ranked: list[str], risk: Callable[[str], float]) -> _Choice:
        """Takes the best that keeps the limits. It replaces the controller only by a clear win, or by being safer."""
        best = next((name for name in ranked if not risk(name)), None) or min(ranked, key=risk)
        choice = _Choice(best)
        if best == CONTROLLER or CONTROLLER not in candidates:
            return choice
        scenarios = Scenarios.at(self._points, self._rng)
        choice.gain = self._gain(candidates[best], candidates[CONTROLLER], self._rig.perturbed(scenarios))
        if self._rig.perturbations:
            choice.exact_gain = self._gain(candidates[best], candidates[CONTROLLER], scenarios)
        if not choice.is_clear_win and risk(CONTROLLER) <= risk(best):
            choice.name = CONTROLLER
        return choice

    def _prepared(self, name: str, policy: Policy) -> Policy:
        """Returns the policy as it would be handed over.

        A search ends at the very edge of its limits, so the policy may have to depart less from its controller.
        """
        whole = self._guarded(policy)
        regulator = policy.regulator
        departs = regulator and regulator.members and regulator.has_controller
        if not (self._plan.limits and regulator and departs and policy.spaces.continuous):
            return whole
        for share in SHARES:
            worst = self._limits.worst(whole)
            crowded = self._limits.crowding(worst.peaks)
            if not crowded:
                break
            weaker = self._guarded(regulator.held_back(share))
            peaks = self._rig.runner.play(weaker, self._rig.perturbed(worst.scenarios)).peaks
            if self._limits.crowding(peaks.reshape(worst.peaks.shape)) < crowded / 2:
                whole = weaker
                self._remarks[name] = [f"to keep the limits, {name} departs {share:.0%} as far from {self._rival}"]
        return whole

    def _guarded(self, policy: Policy) -> Policy:
        """A plant's policy gets a guard, to which the readings of the policy's own episodes are familiar."""
        if not policy.regulator or policy.regulator.sensors is None:
            return policy
        ranges = self._rig.ranges
        points = ranges.points(worst_case.survey(len(ranges.names), self._limits.effort, self._rng))
        scenarios = self._rig.perturbed(Scenarios.at(points, self._rng))
        readings = np.concatenate(self._rig.runner.play(policy, scenarios, Options(extremes=True)).extremes)
        table = sensors.completed(policy.regulator.sensors, sensors.extremes(readings))
        return Guarded.around(policy, table, recovery=self._plan.horizon)

    def _gain(self, policy: Policy, controller: Policy, scenarios: Scenarios) -> _Gain:
        theirs = scoring.score(self._rig.runner, controller, scenarios)
        return _Gain(scoring.score(self._rig.runner, policy, scenarios).over(theirs), theirs.mean)

    def _comparison(self, scores: dict[str, float], choice: _Choice) -> list[str]:
        if len(scores) == 1:
            return []
        kind = "perturbed episodes" if self._rig.perturbations else "episodes"
        earned = ", ".join(f"{name.replace(CONTROLLER, self._rival)} earns {x:.4g}" for name, x in scores.items())
        return [f"on {len(self._points)} {kind}, {earned}", self._handing_over(choice)]

    def _handing_over(self, choice: _Choice) -> str:
        rival = self._rival
        if choice.gain is None and choice.name != CONTROLLER:
            return f"handing over {choice.name}"
        if choice.gain is None:
            within = " within the limits" if self._plan.limits else ""
            return f"nothing beat {rival}{within}, so its own behaviour is handed over"
        test = f"{choice.gain.in_words(rival)}, on {len(self._points)} fresh paired episodes"
        if choice.exact_gain:
            test += f" with the perturbations, and {choice.exact_gain.in_words(rival)} without them"
        if choice.name == CONTROLLER:
            return f"the best policy earns {test}. That is no clear win, so {rival}'s own behaviour is handed over"
        if choice.is_clear_win:
            return f"handing over {choice.name}, which earns {test}"
        return f"handing over {choice.name}, which earns {test}; {rival} does not keep the limits"
