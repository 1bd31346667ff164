"""RPQ (Algorithm 1 of Panaganti, Wierman and Mazumdar, 2024): the stationary learner on a log, behind a guard."""

from dataclasses import replace

import numpy as np

from hytq.config.settings import NO_CAUTION, Fitting, Guarding, LearnerSettings, Robustness, Table
from hytq.files import Arrays, nested, under
from hytq.learner.base import Metrics
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.cloning import Guard, cloned, counted, is_deterministic, stored_clone
from hytq.learner.factory import make_learner
from hytq.learner.state import LearnerState
from hytq.learner.target_policies import ValuedPolicy
from hytq.notes import warning
from hytq.policies.functions import Function
from hytq.spaces import Spaces
from hytq.transitions import Transitions
from hytq.values import backups_to_converge


class Rpq:
    """`stored` is what `arrays` gave. What it lacks is made: all of it at first, and after --init the guard and λ."""

    def __init__(
        self,
        spaces: Spaces,
        log: Transitions,
        fitting: Fitting | Table,
        robustness: Robustness,
        guarding: Guarding,
        seed: int,
        stored: Arrays,
    ) -> None:
        self._spaces = spaces
        self._buffer = ReplayBuffer(log)
        self._seed = seed
        self._exact = isinstance(fitting, Table)
        self.iterations_per_report = 100 if self._exact else 25
        self._guard = self._made_guard(stored, guarding.margin) if guarding.guard else None
        state = LearnerState.from_arrays(stored)
        self._learner = make_learner(spaces, LearnerSettings(fitting, None, offline=True), state, self._guard)
        self._robustness = replace(robustness, derives=False)
        if robustness.derives:
            lam = state.lam or self._derived_lam()
            self._learner.state = replace(self._learner.state, lam=lam)
            self._robustness = replace(self._robustness, level=lam)

    def _made_guard(self, stored: Arrays, margin: float) -> Guard:
        """A log that shows one action in each state cannot tell a better one, so only that one is allowed."""
        clone = self._logging_policy(stored)
        if is_deterministic(self._spaces, clone, self._buffer.spread_of_observations()):
            margin = 0.0
        return Guard(self._spaces, clone, margin)

    def _logging_policy(self, stored: Arrays) -> Function:
        if arrays := under("guard", stored):
            return stored_clone(self._spaces, arrays)
        self._buffer.require_rows()
        if self._exact:
            return counted(self._spaces, self._buffer, alike=True)
        return cloned(self._spaces, self._buffer, np.random.default_rng([self._seed, 0, 0]))

    def _derived_lam(self) -> float:
        """Returns the λ that suits the values of plain fitted Q-iteration on the log."""
        plain = replace(self._robustness, level=NO_CAUTION)
        backups = backups_to_converge(plain.gamma, 0.02)
        rng = np.random.default_rng([self._seed, 0, 2])
        metrics = self._learner.fork(LearnerState()).update(self._buffer, backups, plain, 0, rng)
        return metrics.tv_lam if plain.divergence == "tv" else metrics.kl_lam

    def iterate(self, iterations: range) -> Metrics:
        """Makes one backup for each iteration, and returns the last one's metrics."""
        for iteration in iterations:
            rng = np.random.default_rng([self._seed, iteration, 1])
            metrics = self._learner.update(self._buffer, 1, self._robustness, 0, rng)
        return replace(metrics, derived_lam=self._learner.state.lam)

    def start_value(self) -> float | None:
        return self._learner.start_value(self._buffer)

    def arrays(self) -> Arrays:
        guard = self._guard.function.arrays() if self._guard else {}
        return self._learner.state.to_arrays() | nested("guard", guard)

    def policy(self) -> ValuedPolicy:
        return self._learner.policy()

    def findings(self) -> list[str]:
        log = self._buffer.log[:: max(1, len(self._buffer.log) // 20_000)]
        observations = log.observations
        mask = log.extras.get("mask")
        if self._guard and self._spaces.continuous and not self._guard.margin:
            return ["the guard allows one action in each state, so the policy is a clone of the log's"]
        if self._guard and self._spaces.continuous:
            width = np.ptp(self._guard.bounds(observations), axis=0).mean() / 2
            return [f"the guard allows {width:.0%} of each action's range in the log's states"]
        if self._guard:
            share = self._guard.allowed(observations, mask).mean()
            return [f"the guard allows {share:.0%} of the actions in the log's states"]
        if not self._exact:
            return []
        logged = Guard(self._spaces, counted(self._spaces, self._buffer, alike=True), 0)
        unlogged = 1 - logged.admits(observations, self.policy().choose(observations, 0, mask)).mean()
        text = f"in {unlogged:.1%} of the log's states the policy takes an action never logged there; see --guard"
        return [warning(text)] if unlogged else []
