"""HyTQ's backward pass (Algorithm 2 of Panaganti, Wierman and Mazumdar, 2024): from all the data, the next policy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq.config.settings import DERIVE, Passes, Robustness
from hytq.files import Arrays, nested, under
from hytq.learner.backup import Backup, Fit, Fitted
from hytq.learner.building import improving
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.policies.functions import Standardiser
from hytq.policies.policy import Policy
from hytq.spaces import Spaces
from hytq.values import CAPPED_SHARE, LamEstimator, ValueRange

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
            vectors = {role: x.numpy() for role, x in backup.vectors(fit).items()}
            step = Fitted(fit, vectors, {}, np.zeros(0), np.zeros(1))
        else:
            step = backup(fit, pool, values, h, level, rng)  # dual ERM, then robust least squares
        fit = step.fit
        yield h, step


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
        self._spaces, self._robustness, self._seed, self._horizon = spaces, robustness, passes.seed, passes.horizon
        self._backup, self._slots = improving(functions, robustness), _slots(passes, averages)

    def improve(self, cache: Cache, last: Arrays, iteration: int, level: float | None = None) -> Improvement:
        """π_{iteration+1}. `last` carries the networks' features, and a derived λ, from one iteration to the next."""
        own, backup, rng = self._robustness, self._backup, np.random.default_rng([self._seed, iteration, 1])
        values = ValueRange(own.gamma, self._horizon, *cache.reward_range(), own.fail_reward)
        inputs = under("inputs", last) or vars(Standardiser.fit(self._spaces, cache.observations()))
        backup.functions.standardise(Standardiser(**inputs))
        level = self._derived_lam(cache, values, last) if own.derives else level or own.level

        sizes, estimator = np.bincount(self._slots), LamEstimator(values)
        means: Arrays = {}
        by_step: dict[str, dict[int, float]] = defaultdict(dict)
        for h, step in backward(backup, cache, values, level, rng, under("robust", last)):
            estimator.add(step.margins, step.outcomes)
            for tag, value in step.scalars.items():
                by_step[tag][h] = value
            for role, vector in step.vectors.items():
                if role not in means:
                    means[role] = np.zeros((len(sizes), len(vector)), vector.dtype)
                means[role][self._slots[h]] += vector / int(sizes[self._slots[h]])
        policy = backup.policy(self._spaces, values, backup.functions_of(means, self._slots))

        state = {name: np.asarray(x) for name, x in nested("robust", step.fit).items()} | nested("inputs", inputs)
        scalars = {tag: float(np.mean([*series.values()])) for tag, series in by_step.items()} | estimator.scalars()
        if own.derives:
            outgrown = estimator.lam(own.divergence) > 2 * level or scalars.get("tv/capped_share", 0) > 2 * CAPPED_SHARE
            state["lam"], scalars["lam/used"] = np.array([level, outgrown]), level
        return Improvement(policy, state, scalars | start_value(policy, cache), by_step)

    def _derived_lam(self, cache: Cache, values: ValueRange, state: Arrays) -> float:
        """From one pass that is not robust. With no log, it is derived again if the values outgrow it."""
        if "lam" in state and (len(cache.offline) or not state["lam"][1]):
            return float(state["lam"][0])
        nominal = improving(self._backup.functions, replace(self._robustness, divergence="none"))
        estimator = LamEstimator(values)
        for _, step in backward(nominal, cache, values, DERIVE, np.random.default_rng([self._seed, 0, 2])):
            estimator.add(step.margins, step.outcomes)
        return estimator.lam(self._robustness.divergence)


def zero_policy(spaces: Spaces, functions: FunctionClass, horizon: int | None) -> Policy:
    """π_0, which is greedy for Q = 0."""
    backup = improving(functions, Robustness("none", 0, 1 / 2))
    zero = backup.functions_of(backup.vectors(backup.zero(np.random.default_rng(0))), np.zeros(1, np.int64))
    return backup.policy(spaces, ValueRange(1 / 2, horizon, 0, 0, 0), zero)


def start_value(policy: Any, cache: Cache) -> dict[str, float]:
    columns, mask = cache.starts()
    return {"value/robust": float(policy.value(columns, 0, mask).mean())} if len(columns) else {}


def _slots(passes: Passes, averages: bool) -> np.ndarray:
    """Which stored function serves each step.

    Where steps share data, neighbours far from the horizon fit nearly the same function, each with its own noise.
    Their mean is steadier than any one of them, and far smaller to store.
    """
    blocks, sizes = averages and passes.share_steps, [0]
    while (left := passes.horizon - sum(sizes)) > 0:
        sizes.append(int(BLOCK_SHARE * left) if blocks and left > UNBLOCKED else 1)
    return np.repeat(np.arange(len(sizes) - 1), sizes[1:])
