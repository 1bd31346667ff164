"""HyTQ (Algorithm 2 of Panaganti, Wierman and Mazumdar, 2024): from all the data so far, the next policy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hytq.config.settings import DERIVE, Passes, Robustness
from hytq.files import Arrays, nested, under
from hytq.learner.backup import Backup, Fit, Fitted
from hytq.learner.building import improving
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.stationary import ONE_SLOT, averaged
from hytq.policies.functions import Standardiser
from hytq.policies.policy import Policy
from hytq.spaces import Spaces
from hytq.values import CAPPED_SHARE, LamEstimator, ValueRange

# A low λ makes TV's cap flatten Q over all safe actions, and a network then chooses among them by its own error. A
# second value breaks those ties. It discounts, and supposes that later actions may slip, so it keeps a slope.
TIE_SHARE = 0.01  # of λ: values closer than this are tied
TIE_GAMMA = 0.99
TIE_SLIP = 0.4

BLOCK_SHARE = 0.15  # of the steps left: how many neighbouring steps' networks are averaged
UNBLOCKED = 32  # steps next to the horizon, where Q changes too quickly with h for that


def backward(
    backup: Backup, cache: Cache, values: ValueRange, level: float, rng: np.random.Generator, like: Fit | None = None
) -> Iterator[tuple[int, Fitted]]:
    """The pass as printed: each step's fit, from h = H−1 down to 0. A step with no data has Q = 0."""
    fit = backup.zero(rng, like)  # Q_H = 0
    for h in reversed(range(len(values.bounds()))):
        if (pool := cache.pool(h)) is None:
            fit = backup.zero(rng, fit)
            step = Fitted(
                fit, {role: x.numpy() for role, x in backup.vectors(fit).items()}, {}, np.zeros(0), np.zeros(1)
            )
        else:
            step = backup(fit, pool, values, h, level, rng)  # dual ERM, then robust least squares
        fit = step.fit
        yield h, step


@dataclass
class Solved:
    """What an iteration's backups give."""

    estimator: LamEstimator
    level: float
    fit: Fit = field(default_factory=dict)
    functions: dict[str, Any] = field(default_factory=dict)
    series: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))  # by tag, then by backup

    def add(self, number: int, step: Fitted) -> None:
        self.fit = step.fit
        for tag, value in step.scalars.items():
            self.series[tag][number] = value


@dataclass(frozen=True)
class Improvement:
    policy: Policy
    state: Arrays
    scalars: dict[str, float]
    by_step: dict[str, dict[int, float]]


class Hytq:
    """`averages` says whether the function class gains from a mean of neighbouring fits."""

    def __init__(
        self, spaces: Spaces, functions: FunctionClass, robustness: Robustness, passes: Passes, averages: bool
    ) -> None:
        self._spaces, self._robustness, self._passes, self._averages = spaces, robustness, passes, averages
        self._backup = improving(functions, robustness)
        self._nominal = improving(functions, replace(robustness, divergence="none"))
        forgiving = Robustness("none", DERIVE, min(robustness.gamma, TIE_GAMMA), slip=TIE_SLIP)
        self._forgiving = improving(functions, forgiving)
        self._derives = robustness.level == DERIVE and robustness.divergence != "none"

    def zero_policy(self) -> Policy:
        """π_0, which is greedy for Q = 0."""
        zero = self._backup.functions_of(self._backup.vectors(self._backup.zero(np.random.default_rng(0))), ONE_SLOT)
        return self._backup.policy(self._spaces, self._values(0, 0), zero)

    def improve(self, cache: Cache, last: Arrays, iteration: int) -> Improvement:
        """π_{iteration+1}. `last` carries the networks, and a derived λ, from one iteration to the next."""
        values, rng = self._values(*cache.reward_range()), np.random.default_rng([self._passes.seed, iteration, 1])
        # One Q is refitted a little at a time, so its inputs' scales can follow the data as the policy goes further.
        fixed = {} if self._passes.backups else under("inputs", last)
        inputs = fixed or vars(Standardiser.fit(self._spaces, cache.observations()))
        self._backup.functions.standardise(Standardiser(**inputs))
        solve = self._onward if self._passes.backups else self._backward
        solved = solve(self._backup, cache, values, self._level(cache, values, last), under("robust", last), rng)
        state, policy = (
            nested("robust", solved.fit) | nested("inputs", inputs),
            self._backup.policy(self._spaces, values, solved.functions),
        )
        scalars = {tag: float(np.mean([*series.values()])) for tag, series in solved.series.items()}
        scalars |= solved.estimator.scalars()
        if self._passes.tie_break and max(solved.series.get("tv/capped_share", {}).values(), default=0) > 0.5:
            discounted = replace(values, gamma=self._forgiving.robustness.gamma)
            second = solve(self._forgiving, cache, discounted, DERIVE, under("tiebreak", last), rng)
            state, scalars["tv/tie_margin"] = state | nested("tiebreak", second.fit), TIE_SHARE * solved.level
            policy = replace(policy, tiebreak=second.functions["q"], tie_margin=scalars["tv/tie_margin"])
        if self._derives:
            outgrown = solved.estimator.lam(self._robustness.divergence) > 2 * solved.level
            outgrown |= scalars.get("tv/capped_share", 0) > 2 * CAPPED_SHARE
            state, scalars["lam/used"] = state | {"lam": np.array([solved.level, outgrown])}, solved.level
        columns, mask = cache.starts()
        scalars["value/robust"] = float(policy.value(columns, 0, mask).mean())
        arrays = {name: np.asarray(value) for name, value in state.items()}
        return Improvement(policy, arrays, scalars, {} if self._passes.backups else solved.series)

    def _level(self, cache: Cache, values: ValueRange, state: Arrays) -> float:
        """A derived λ comes from one non-robust pass. With no log, it does so again if the values outgrow it."""
        if not self._derives:
            return self._robustness.level
        if "lam" in state and (self._passes.backups or len(cache.offline) or not state["lam"][1]):
            return float(state["lam"][0])
        if self._passes.backups:
            return LamEstimator(values).add(np.array([-values.fail(0)]), np.zeros(1)).lam(self._robustness.divergence)
        rng = np.random.default_rng([self._passes.seed, 0, 2])
        nominal = self._backward(self._nominal, cache, values, DERIVE, {}, rng)
        return nominal.estimator.lam(self._robustness.divergence)

    def _backward(
        self, backup: Backup, cache: Cache, values: ValueRange, level: float, like: Fit, rng: np.random.Generator
    ) -> Solved:
        solved, slots, means = Solved(LamEstimator(values), level), self._slots, {}
        sizes = np.bincount(slots).tolist()
        for h, step in backward(backup, cache, values, level, rng, like):
            solved.add(h, step)
            solved.estimator.add(step.margins, step.outcomes)
            for role, vector in step.vectors.items():
                if role not in means:
                    means[role] = np.zeros((len(sizes), len(vector)), vector.dtype)
                means[role][slots[h]] += vector / sizes[slots[h]]
        solved.functions = backup.functions_of(means, slots)
        return solved

    def _onward(
        self, backup: Backup, cache: Cache, values: ValueRange, level: float, last: Fit, rng: np.random.Generator
    ) -> Solved:
        """More backups of the last iteration's Q. A derived λ follows the values from each backup to the next."""
        solved = Solved(LamEstimator(values), level, backup.restored(last, rng))
        mean, earlier, count = under("running", last), int(last.get("backups", 0)), self._passes.backups
        for number in range(count):
            step = backup(solved.fit, cache.whole(), values, 0, solved.level, rng)
            solved.add(number, step)
            solved.estimator = LamEstimator(values).add(step.margins, step.outcomes)
            if self._derives:
                solved.level = solved.estimator.lam(self._robustness.divergence, figures=7)
            mean = averaged(mean, step.vectors, earlier + number, count) if self._averages else step.vectors
        solved.functions = backup.functions_of(mean, ONE_SLOT)
        if self._averages:
            solved.fit = solved.fit | nested("running", mean) | {"backups": earlier + count}
        return solved

    def _values(self, lowest: float, highest: float) -> ValueRange:
        return ValueRange(
            self._robustness.gamma, self._passes.fitted_horizon, lowest, highest, self._robustness.fail_reward
        )

    @cached_property
    def _slots(self) -> np.ndarray:
        """Which stored function serves each step.

        Where steps share data, neighbours far from the horizon fit nearly the same function, each with its own
        noise. Their mean is steadier than any one of them, and far smaller to store.
        """
        blocks, sizes = self._averages and self._passes.share_steps, [0]
        while (left := self._passes.horizon - sum(sizes)) > 0:
            sizes.append(int(BLOCK_SHARE * left) if blocks and left > UNBLOCKED else 1)
        return np.repeat(np.arange(len(sizes) - 1), sizes[1:])
