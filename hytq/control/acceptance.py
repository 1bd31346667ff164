"""Choosing what to hand over, by tests on fresh episodes: against the limits, and against the controller.

Every test is of a whole policy, with its controller and its guard, and the one that is chosen is handed over as it is.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hytq.control import worst_case
from hytq.control.limit_tests import LimitTest, LimitTester, Play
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
FEWEST = 20  # of its episodes
MOST = 400
SHARES = (0.85, 0.7, 0.5, 0.3, 0.15)  # of its authority, to which a policy is held back to keep the limits
_STREAM = 12  # of random numbers


def accept(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Tests the candidates and the controller, and writes the one that is handed over, with the outcome."""
    run = session.run
    if run.base and run.base.has_controller:
        candidates = candidates | {CONTROLLER: run.base}
    session.advance("testing the candidates on fresh episodes", 0, 1)
    nature = nature_of(run.hytq, {})
    points = nature.validation_points(comparison_episodes(run.hytq.horizon))
    accepted = Acceptance(run, runner.play, points, partial(nature.tail_return, points)).choose(candidates)
    outcome = accepted.outcome | {"iteration": session.checkpoint.iteration, "cut_short": session.cut_short}
    session.folder.write_policy(accepted.policy)
    session.folder.write_outcome(outcome)
    name = accepted.outcome["handed_over"]
    session.final["return"] = accepted.outcome["returns"][name]
    return {name: accepted.policy}


def comparison_episodes(horizon: int) -> int:
    return int(np.clip(TEST_STEPS // horizon, FEWEST, MOST))


@dataclass(frozen=True)
class Gain:
    """Of a policy over the controller, in an episode, with its 95% interval."""

    mean: float
    low: float
    high: float
    controller: float  # the controller's own return


@dataclass(frozen=True)
class Accepted:
    policy: Policy
    outcome: dict[str, Any]  # as `docs/reference/run-folder.md` specifies it


class Acceptance:
    """`points` are the family's points for a comparison, and `score` sums up the returns at them."""

    def __init__(self, run: Run, play: Play, points: np.ndarray, score: Callable[[np.ndarray], float]) -> None:
        self._run = run
        self._play = play
        self._points = points
        self._score = score
        self._rng = np.random.default_rng([run.plan.seed, _STREAM])
        self._limits = LimitTester(run, play, self._rng)
        self._rival = "the PID" if run.config.improve == "pid" else str(run.config.improve).rpartition("/")[2]
        self._remarks: dict[str, list[str]] = {}  # on each candidate, for the verdict

    def choose(self, given: Mapping[str, Policy]) -> Accepted:
        """Takes the candidates by name, with no guard. The controller is among them if the run improves on one."""
        candidates = {name: self._prepared(name, policy) for name, policy in given.items()}
        scenarios = Scenarios.at(self._points, self._rng)
        scores = {name: self._score(self._play(policy, scenarios).returns) for name, policy in candidates.items()}
        ranked = sorted(scores, key=lambda name: (-scores[name], name != CONTROLLER))
        tests: dict[str, dict[str, LimitTest]] = {}

        def risk(name: str) -> float:
            """The share of episodes that break a limit, or 0 if every limit is met. Each candidate is tested once."""
            if name not in tests:
                tests[name] = self._limits.test(candidates[name], candidates=len(candidates))
            return max((test.upper for test in tests[name].values() if not test.met), default=0)

        best = next((name for name in ranked if not risk(name)), None) or min(ranked, key=risk)
        gain = None
        if CONTROLLER in candidates and best != CONTROLLER:
            gain = self._gain(candidates[best], candidates[CONTROLLER])
            if gain.low <= 0 and risk(CONTROLLER) <= risk(best):
                best = CONTROLLER
        policy = candidates[best]
        limits, of_limits = self._limits.verdict(policy, tests[best])
        verdict = [*self._comparison(scores, best, gain), *self._remarks.get(best, ()), *of_limits]
        outcome = {"handed_over": best, "returns": scores, "gain": gain and asdict(gain)}
        return Accepted(policy, outcome | {"limits": limits, "verdict": verdict})

    def _prepared(self, name: str, policy: Policy) -> Policy:
        """Returns the policy as it would be handed over.

        A search ends at the very edge of its limits, so the policy may have to depart less from its controller.
        """
        whole = self._guarded(policy)
        regulator = policy.regulator
        departs = regulator and regulator.members and regulator.has_controller
        if not (self._run.hytq.limits and regulator and departs and policy.spaces.continuous):
            return whole
        worst = self._limits.worst(whole)
        crowded = self._limits.crowding(worst.peaks)
        for share in SHARES:
            if not crowded:
                break
            weaker = self._guarded(regulator.held_back(share))
            peaks = self._play(weaker, worst.scenarios).peaks.reshape(worst.peaks.shape)
            if self._limits.crowding(peaks) < crowded / 2:
                whole = weaker
                worst = self._limits.worst(whole)
                crowded = self._limits.crowding(worst.peaks)
                self._remarks[name] = [f"to keep the limits, {name} departs {share:.0%} as far from {self._rival}"]
        return whole

    def _guarded(self, policy: Policy) -> Policy:
        """A plant's policy gets a guard, to which the readings of the policy's own episodes are familiar."""
        if not policy.regulator or (table := policy.regulator.sensors) is None:
            return policy
        ranges = self._limits.ranges
        places = worst_case.survey(len(ranges.names), self._limits.effort, self._rng)
        trials = self._play(policy, Scenarios.at(ranges.points(places), self._rng), Options(extremes=True))
        seen = sensors.extremes(np.concatenate(trials.extremes))
        return Guarded.around(policy, sensors.completed(table, seen), recovery=self._run.hytq.horizon)

    def _gain(self, policy: Policy, controller: Policy) -> Gain:
        scenarios = Scenarios.at(self._points, self._rng)
        theirs = self._play(controller, scenarios).returns
        gains = self._play(policy, scenarios).returns - theirs
        error = gains.std(ddof=1) / math.sqrt(len(gains))
        half_width = stdtrit(len(gains) - 1, 0.975) * error + 1e-6 * abs(theirs.mean())
        return Gain(*map(float, (gains.mean(), gains.mean() - half_width, gains.mean() + half_width, theirs.mean())))

    def _comparison(self, scores: Mapping[str, float], best: str, gain: Gain | None) -> list[str]:
        if len(scores) == 1:
            return []
        earned = ", ".join(f"{name.replace(CONTROLLER, self._rival)} earns {x:.4g}" for name, x in scores.items())
        return [f"on {len(self._points)} episodes, {earned}", self._handing_over(best, gain)]

    def _handing_over(self, best: str, gain: Gain | None) -> str:
        rival = self._rival
        if gain is None and best != CONTROLLER:
            return f"handing over {best}"
        if gain is None:
            within = " within the limits" if self._run.hytq.limits else ""
            return f"nothing beat {rival}{within}, so its own behaviour is handed over"
        test = (
            f"{gain.mean:+.3g} ± {gain.high - gain.mean:.2g} against {rival}'s {gain.controller:.4g}, "
            f"on {len(self._points)} fresh paired episodes"
        )
        if best == CONTROLLER:
            return f"the best policy earns {test}. That is no clear win, so {rival}'s own behaviour is handed over"
        if gain.low <= 0:
            return f"handing over {best}, which earns {test}; {rival} does not keep the limits"
        return f"handing over {best}, which earns {test}"
