"""RPQ (Algorithm 1 of Panaganti, Wierman and Mazumdar, 2024): the robust backup, repeated on a log."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hytq.config.settings import NO_CAUTION, Fitting, Guarding, Robustness, Table
from hytq.files import Arrays, nested, under
from hytq.learner import lam
from hytq.learner.building import function_class, improving
from hytq.learner.fitting.cache import Cache
from hytq.learner.guard import Guard, cloned, cloning_model, seen_pairs
from hytq.learner.stationary import ONE_SLOT, OneQ
from hytq.notes import warning
from hytq.policies.functions import Function, Standardiser
from hytq.spaces import Spaces
from hytq.transitions import Transitions
from hytq.values import LamEstimator, ValueRange, backups_to_converge


class Rpq:
    def __init__(
        self,
        spaces: Spaces,
        data: Transitions,
        fitting: Fitting | Table,
        robustness: Robustness,
        guarding: Guarding,
        seed: int,
    ) -> None:
        self._spaces = spaces
        self._fitting = fitting
        self._robustness = robustness
        self._guarding = guarding
        self._seed = seed
        self._exact = isinstance(fitting, Table)
        self._cache = Cache(data, None)
        self._pool = self._cache.whole()
        self._values = ValueRange(robustness.gamma, None, *self._cache.reward_range(), robustness.fail_reward)
        self._guard: Guard | None = None
        self.iterations_per_report = 100 if self._exact else 25

    def start(self, stored: Arrays) -> Arrays:
        """Fills in what `stored` lacks: all of it at first, and the guard and λ after --init."""
        spaces = self._spaces
        rng = np.random.default_rng([self._seed, 0, 0])
        state = dict(stored)
        inputs = under("inputs", state) or vars(Standardiser.fit(spaces, self._cache.observations()))
        self._functions = function_class(self._fitting, spaces, standardiser := Standardiser(**inputs))
        if self._guarding.guard:
            if not under("guard", state):
                own = seen_pairs(spaces, self._pool) if self._exact else cloned(spaces, standardiser, self._pool, rng)
                state |= nested("guard", own.arrays())
            function = Function.from_arrays("tabular" if self._exact else cloning_model(spaces), under("guard", state))
            self._guard = Guard(spaces, function, self._guarding.margin)
        self._backup = improving(self._functions, self._robustness, self._guard)
        if self._robustness.derives and "lam" not in state:
            state["lam"] = np.array(self._derived_lam())
        kept = {name: array for name, array in state.items() if name.startswith(("guard/", "mean/", "lam"))}
        return kept | self._backup.restored(state, rng) | nested("inputs", inputs)

    def _derived_lam(self) -> float:
        """From non-robust fitted Q-iteration on the log."""
        backup = improving(self._functions, replace(self._robustness, divergence="none"), self._guard)
        rng = np.random.default_rng([self._seed, 0, 2])
        fit = backup.zero(rng)
        for _ in range(backups_to_converge(self._values.gamma, 0.02)):
            step = backup(fit, self._pool, self._values, 0, NO_CAUTION, rng)
            fit = step.fit
        return lam.derived(self._values, [step], self._robustness.divergence)

    def iterate(self, state: Arrays, iterations: range) -> tuple[Arrays, dict[str, float]]:
        level = float(state.get("lam", self._robustness.level))
        fit = {name: array for name, array in state.items() if name.partition("/")[0] in self._backup.roles}
        q = OneQ(fit, under("mean", state), iterations.start, 1 if self._exact else math.inf)
        for iteration in iterations:
            rng = np.random.default_rng([self._seed, iteration, 1])
            step = q.back_up(self._backup, self._pool, self._values, level, rng)
        state = state | q.arrays()
        scalars = step.scalars | LamEstimator(self._values).add(step.margins, step.outcomes).scalars()
        columns, mask = self._cache.starts()
        if len(columns):
            scalars["value/robust"] = float(self.policy(state).value(columns, 0, mask).mean())
        return state, scalars | ({"lam/used": level} if "lam" in state else {})

    def policy(self, state: Arrays) -> Any:
        policy = self._backup.policy(
            self._spaces, self._values, self._backup.functions_of(under("mean", state), ONE_SLOT)
        )
        return replace(policy, guard=self._guard.function, guard_margin=self._guard.margin) if self._guard else policy

    def findings(self, state: Arrays) -> list[str]:
        log = self._cache.offline[:: max(1, len(self._cache.offline) // 20_000)]
        columns = log.observations
        mask = log.extras.get("mask")
        if self._guard and self._spaces.continuous:
            width = np.ptp(self._guard.bounds(columns), axis=0).mean() / 2
            return [f"the guard allows {width:.0%} of each action's range in the log's states"]
        if self._guard:
            return [
                f"the guard allows {self._guard.allowed(columns, mask).mean():.0%} of the actions in the log's states"
            ]
        if not self._exact:
            return []
        seen = seen_pairs(self._spaces, self._pool)(self._spaces, columns)
        blind = (seen[np.arange(len(log)), self.policy(state).choose(columns, 0, mask)] < 0).mean()
        text = f"in {blind:.1%} of the log's states the policy takes an action never logged there; see --guard"
        return [warning(text)] if blind else []
