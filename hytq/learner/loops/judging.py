"""Choosing what to hand over, by tests on fresh episodes: against the controller, and against the limits."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hytq import files
from hytq.config.limits import Limits, upper_bound
from hytq.config.ranges import Ranges
from hytq.learner.fitting.cache import Cache
from hytq.learner.loops.collecting import Collector
from hytq.learner.loops.drawing import Nominal
from hytq.learner.loops.searching import searched
from hytq.learner.loops.session import Session
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.guarded import Guarded, neutral, seen_ranges
from hytq.policies.policy import GreedyPolicy, Policy
from hytq.runs.selection import CONTROLLER, LEARNER, SEARCH, chosen

TEST_STEPS, FEWEST, MOST = 40_000, 20, 400  # of a comparison; and its episodes
CORNERS = 32
SHARES, ROOM = (1, 0.85, 0.7, 0.5, 0.3, 0.15), 0.02  # of the search's departures; and of a limit's margin


class Judge:
    def __init__(self, session: Session, collector: Collector, drawing: Nominal, cache: Cache) -> None:
        self._session, self._collector, self._drawing, self._cache = session, collector, drawing, cache
        self._run, self._config = session.run, session.run.config
        self._limits, self._trials = Limits(self._config.limit), itertools.count(2)
        self._episodes = int(np.clip(TEST_STEPS // (self._config.horizon or 1), FEWEST, MOST))
        self._tested = math.ceil(4.75 / self._config.risk)  # episodes, so that one broken one does not fail a limit
        self._rival = "the PID" if self._config.improve == "pid" else str(self._config.improve).rpartition("/")[2]

    def run(self) -> float:
        """Writes the policy and the outcome, and returns the policy's mean return."""
        config, folder, base = self._config, self._session.folder, self._run.base
        learned = folder.read_policy(chosen(config.select, self._session.checkpoint.history)["iteration"])
        candidates = {} if config.only_searches else {LEARNER: learned}
        cut_short = False
        if config.search_steps:
            worst = self._worst_points(self._no_departure())
            found, cut_short = searched(self._session, self._collector, self._drawing, self._cache, worst)
            candidates[SEARCH] = self._backed_off(found)
        if config.improve not in (None, "none"):
            candidates[CONTROLLER] = self._no_departure()
        points = self._drawing.points(0, self._episodes, True)
        returns = {name: self._collector.fresh(policy, points, 0).returns for name, policy in candidates.items()}
        scores = {name: self._drawing.score(one) for name, one in returns.items()}
        ranked, tests = sorted(scores, key=lambda name: (-scores[name], name != CONTROLLER)), dict[str, Any]()
        for name in ranked:  # the best that keeps its limits
            tests[name] = self._limit_test(candidates[name])
            if _met(tests[name]):
                break
        best = next((name for name in tests if _met(tests[name])), CONTROLLER if CONTROLLER in scores else ranked[0])
        verdict = [f"on {self._episodes} episodes, " + ", ".join(f"{name} earns {x:.4g}" for name, x in scores.items())]
        verdict, gain = [line.replace(CONTROLLER, self._rival) for line in verdict] * (len(scores) > 1), None
        if CONTROLLER in scores and best != CONTROLLER:
            tests[CONTROLLER] = tests.get(CONTROLLER) or self._limit_test(candidates[CONTROLLER])
            gain = self._paired(candidates[best], candidates[CONTROLLER], points)
            best = best if gain["low"] > 0 or not _met(tests[CONTROLLER]) else CONTROLLER
        verdict += [self._handing(best, gain)] * (len(scores) > 1) + [
            self._of_limit(one) for one in tests[best].values()
        ]
        policy: Policy = base.over(None if best == CONTROLLER else candidates[best]) if base else candidates[best]
        if base and base.actuators is not None:
            seen = (rows.observations for rows in (self._cache.offline, self._cache.online))
            policy = Guarded(
                base.spaces,
                policy.horizon,
                (policy,),
                seen_ranges(base.spaces, seen),
                base.fallback if base.fallback is not None else neutral(base),
            )
        folder.write_policy(policy)
        outcome = {
            "iteration": self._session.checkpoint.iteration,
            "handed_over": best,
            "returns": scores,
            "gain": gain,
            "cut_short": cut_short,
        }
        files.write_json(folder.path / "outcome.json", "outcome", outcome | {"limits": tests[best], "verdict": verdict})
        return scores[best]

    def _backed_off(self, policy: ActorPolicy) -> ActorPolicy:
        """A search ends at the very edge of its limits. This departs less, if that leaves the room to pass the test."""
        if not self._limits or self._config.improve in (None, "none"):
            return policy
        points, weights = np.repeat(self._worst_points(policy), self._tested, axis=0), policy.actor.weights
        for share in SHARES:
            less = weights | {name: weights[name] * np.float32(share) for name in ("head", "bias")}
            candidate = replace(policy, actor=replace(policy.actor, weights=less))
            near = self._peaks(candidate, points) > -ROOM * np.array(self._run.margins)
            if near.any(axis=1).mean() <= self._config.risk / 4:
                break
        if share < 1:
            self._session.say(f"to keep the limits, the search's policy departs {share:.0%} as far")
        return candidate

    def _no_departure(self) -> Policy:
        spaces = self._run.spaces
        outputs, inputs = spaces.num_actions or spaces.action_size, spaces.num_inputs
        weights = {
            "w": np.zeros((inputs, 1)),
            "b": np.zeros(1),
            "head": np.zeros((inputs + 1, outputs)),
            "bias": np.zeros(outputs),
        }
        zero = Function.stationary("shortcut", weights, Standardiser.identity(spaces))
        return (ActorPolicy if spaces.continuous else GreedyPolicy)(spaces, None, zero)

    def _paired(self, policy: Policy, controller: Policy, points: np.ndarray) -> dict[str, float]:
        """The mean gain, with its 95% interval."""
        from scipy.special import stdtrit

        ours, theirs = (self._collector.fresh(one, points, 1).returns for one in (policy, controller))
        mean, spread = float(np.mean(ours - theirs)), float(np.std(ours - theirs, ddof=1)) / math.sqrt(len(ours))
        half = float(stdtrit(len(ours) - 1, 0.975)) * spread + 1e-6 * abs(float(theirs.mean()))
        return {"mean": mean, "low": mean - half, "high": mean + half, "controller": float(theirs.mean())}

    def _peaks(self, policy: Policy, points: np.ndarray) -> np.ndarray:
        result = self._collector.fresh(policy, points, next(self._trials))
        return np.array([one for found in result.findings for one in found["peaks"]])

    def _worst_points(self, policy: Policy) -> np.ndarray:
        """Of each limit, among the family's corners and its middle."""
        ranges = Ranges(self._config.uncertain)
        size, worst, rng = len(ranges.names), np.zeros(len(self._config.limit), int), np.random.default_rng(0)
        corners = [*itertools.product((0, 1), repeat=size)] if 2**size <= CORNERS else rng.random((CORNERS, size)) < 0.5
        points = ranges.points(np.vstack([np.full(size, 0.5), corners]))
        if size and self._limits:
            each = max(4, 2 * self._episodes // len(points))
            peaks = self._peaks(policy, np.repeat(points, each, axis=0)).reshape(len(points), each, -1)
            worst = np.sort(peaks, axis=1)[:, -2:].mean(axis=1).argmax(axis=0)
        return points[worst]

    def _limit_test(self, policy: Policy) -> dict[str, dict[str, Any]]:
        """Each limit's worst point gets episodes of its own."""
        config, ranges, found, count = self._config, Ranges(self._config.uncertain), {}, self._tested
        points = self._worst_points(policy)
        worst = [int((points == one).all(axis=1).argmax()) for one in points]
        broken = {at: self._peaks(policy, np.repeat(points[[at]], count, axis=0)) > 0 for at in sorted({*worst})}
        for column, (name, at) in enumerate(zip(config.limit, worst, strict=True)):
            own, whichever = int(broken[at][:, column].sum()), int(broken[at].any(axis=1).sum())
            found[name] = {
                "text": self._limits.text(name),
                "broken": own / count,
                "upper": upper_bound(own, count),
                "episodes": count,
            }
            met = upper_bound(whichever if own else 0, count) <= config.risk
            found[name] |= {"point": ranges.settings(points[at]), "met": met}
        return found

    def _handing(self, best: str, gain: dict[str, float] | None) -> str:
        if gain is None:
            beaten = f"nothing beat {self._rival}" + " within the limits" * bool(self._limits)
            return f"handing over {best}" if best != CONTROLLER else f"{beaten}, so its own behaviour is handed over"
        test = (
            f"{gain['mean']:+.3g} ± {gain['high'] - gain['mean']:.2g} against {self._rival}'s {gain['controller']:.4g}"
        )
        test += f", on {self._episodes} fresh paired episodes"
        if best == CONTROLLER:
            return (
                f"the best policy earns {test}. That is no clear win, so {self._rival}'s own behaviour is handed over"
            )
        return f"handing over {best}, which earns {test}" + f"; {self._rival} does not keep the limits" * (
            gain["low"] <= 0
        )

    def _of_limit(self, test: dict[str, Any]) -> str:
        where = ", ".join(f"{name}={value:.4g}" for name, value in test["point"].items())
        seen = f"{round(test['broken'] * test['episodes'])} of {test['episodes']} fresh episodes broke it"
        bound = f"so at most {test['upper']:.2%} would, with 95% confidence (--risk {self._config.risk:g})"
        seen += f" at the worst point, {where}" * bool(where)
        return f"the limit {test['text']} is {'met' if test['met'] else 'NOT met'}: {seen}, {bound}"


def _met(tests: dict[str, dict[str, Any]]) -> bool:
    return all(one["met"] for one in tests.values())
