"""HyTQ with one Q for every step: a few more backups of the same Q, each time that rows come."""

from collections import defaultdict

import numpy as np

from hytq.config.models import Traits
from hytq.config.settings import Robustness
from hytq.files import Arrays, nested, under
from hytq.learner import lam
from hytq.learner.building import improving
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.improvement import Improvement, start_value
from hytq.learner.stationary import ONE_SLOT, OneQ
from hytq.policies.functions import Standardiser
from hytq.policies.policy import Policy
from hytq.spaces import Spaces
from hytq.values import LamEstimator, ValueRange

MEMORY = 40  # backups, of which the policy is a running mean
LAST_PACE = 0.1  # the share of the learning rate that is left after --anneal-steps
GROWTH = 1.1  # of the rows, after which the inputs are standardised anew


class Continuing:
    """An iteration is `begin`, any number of `fit`, and `end`."""

    def __init__(self, spaces: Spaces, functions: FunctionClass, robustness: Robustness, traits: Traits) -> None:
        self._spaces, self._robustness, self._traits = spaces, robustness, traits
        self._backup = improving(functions, robustness)

    def begin(self, cache: Cache, last: Arrays, rng: np.random.Generator, level: float | None = None) -> None:
        self._cache, self._rng, self._scalars = cache, rng, defaultdict[str, list[float]](list)
        stored, backup = under("robust", last), self._backup
        fit = backup.continuing(stored, rng) if self._traits.descends else backup.restored(stored, rng)
        self._q = OneQ.stored(fit, stored, MEMORY if self._traits.averages else 1)
        self._inputs, self._standardised = under("inputs", last), int(last.get("standardised", 0))
        self._level = (self._robustness.derives and lam.kept(last)) or level or self._robustness.level
        if self._inputs:
            backup.functions.standardise(Standardiser(**self._inputs))

    def fit(self, backups: int, annealed: float) -> None:
        """`annealed` is the share of --anneal-steps that has passed. A derived λ follows the values."""
        cache, own, q = self._cache, self._robustness, self._q
        if (rows := len(cache.offline) + len(cache.online)) > GROWTH * self._standardised:
            self._inputs, self._standardised = vars(Standardiser.fit(self._spaces, cache.observations())), rows
            self._backup.functions.standardise(Standardiser(**self._inputs))
        self._values = values = ValueRange(own.gamma, None, *cache.reward_range(), own.fail_reward)
        if own.derives and np.isinf(self._level):
            self._level = lam.first(values, own.divergence)
        pace = np.float32(1 - (1 - LAST_PACE) * min(1, annealed))
        q.fit |= {name: pace for name in q.fit if name.endswith("/pace")}
        for _ in range(backups):
            self._step = step = q.back_up(self._backup, cache.whole(), values, self._level, self._rng)
            if own.derives:
                self._level = lam.derived(values, [step], own.divergence, figures=7)
            for tag, value in step.scalars.items():
                self._scalars[tag].append(value)

    def behaviour(self) -> Policy | None:
        """From the newest fit, if there has been one."""
        if not self._q.backups:
            return None
        functions = self._backup.functions_of(self._backup.vectors(self._q.fit), ONE_SLOT)
        return self._backup.behaviour(self._spaces, ValueRange(1 / 2, None, 0, 0, 0), functions)

    def end(self) -> Improvement:
        policy = self._backup.policy(self._spaces, self._values, self._q.functions(self._backup))
        state = nested("robust", self._q.arrays()) | nested("inputs", self._inputs)
        state["standardised"] = np.array(self._standardised)
        scalars = {tag: float(np.mean(values)) for tag, values in self._scalars.items()}
        scalars |= LamEstimator(self._values).add(self._step.margins, self._step.outcomes).scalars()
        if self._robustness.derives:
            state |= lam.stored(self._level, self._robustness.divergence, scalars)
            scalars["lam/used"] = self._level
        return Improvement(policy, state, scalars | start_value(policy, self._cache), {})
