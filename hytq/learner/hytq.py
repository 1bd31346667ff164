"""HyTQ's backward pass (Algorithm 2 of Panaganti, Wierman and Mazumdar, 2024): from all the data, the next policy."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hytq.config.models import traits
from hytq.config.plan import HytqPlan
from hytq.config.settings import NO_CAUTION, Robustness
from hytq.files import Arrays, nested, under
from hytq.learner import lam
from hytq.learner.backup import Backup, Fit, Fitted
from hytq.learner.building import improving
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.improvement import Improvement, start_value
from hytq.learner.slots import Slots
from hytq.learner.stationary import ONE_SLOT
from hytq.policies.functions import Standardiser
from hytq.spaces import Spaces
from hytq.values import LamEstimator, ValueRange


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


class Hytq:
    def __init__(self, spaces: Spaces, functions: FunctionClass, robustness: Robustness, plan: HytqPlan) -> None:
        self._spaces = spaces
        self._robustness = robustness
        self._seed = plan.seed
        self._horizon = plan.horizon
        self._backup = improving(functions, robustness)
        self._blocks = traits(plan.model).averages and plan.share_steps

    def improve(self, cache: Cache, last: Arrays, iteration: int, level: float | None = None) -> Improvement:
        """π_{iteration+1}. `last` carries the networks' features, and a derived λ, from one iteration to the next."""
        robustness = self._robustness
        backup = self._backup
        rng = np.random.default_rng([self._seed, iteration, 1])
        values = ValueRange(robustness.gamma, self._horizon, *cache.reward_range(), robustness.fail_reward)
        inputs = under("inputs", last) or vars(Standardiser.fit(self._spaces, cache.observations()))
        backup.functions.standardise(Standardiser(**inputs))
        level = level or robustness.level
        if robustness.derives:
            level = lam.kept(last, bool(len(cache.offline))) or self._nominal_lam(cache, values)

        slots = Slots(self._horizon, self._blocks)
        estimator = LamEstimator(values)
        by_step: dict[str, dict[int, float]] = defaultdict(dict)
        for h, step in backward(backup, cache, values, level, rng, under("robust", last)):
            slots.add(h, step.vectors)
            estimator.add(step.margins, step.outcomes)
            for tag, value in step.scalars.items():
                by_step[tag][h] = value
        policy = backup.policy(self._spaces, values, backup.functions_of(slots.means, slots.of_step))  # greedy

        state = {name: np.asarray(x) for name, x in nested("robust", step.fit).items()} | nested("inputs", inputs)
        scalars = {tag: float(np.mean([*series.values()])) for tag, series in by_step.items()} | estimator.scalars()
        if robustness.derives:
            state |= lam.stored(level, robustness.divergence, scalars)
            scalars["lam/used"] = level
        first = backup.policy(self._spaces, values, backup.functions_of(step.vectors, ONE_SLOT))  # not its block's mean
        return Improvement(policy, state, scalars | start_value(first, cache), by_step)

    def _nominal_lam(self, cache: Cache, values: ValueRange) -> float:
        nominal = improving(self._backup.functions, replace(self._robustness, divergence="none"))
        steps = backward(nominal, cache, values, NO_CAUTION, np.random.default_rng([self._seed, 0, 2]))
        return lam.derived(values, (step for _, step in steps), self._robustness.divergence)
