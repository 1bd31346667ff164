"""RPQ (Algorithm 1 of Panaganti, Wierman and Mazumdar, 2024): the robust backup, repeated on a log."""

from dataclasses import replace

import numpy as np

from hytq.config.request import Config
from hytq.errors import InputError
from hytq.files import Arrays, nested, under
from hytq.learner.backup import Backup, Fit, Report, make_function_class
from hytq.learner.divergences import make_divergence
from hytq.learner.fitting.cache import Cache
from hytq.learner.guard import fit_guard, guard_margin
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import GreedyPolicy, near_best
from hytq.spaces import Spaces
from hytq.transitions import Transitions
from hytq.values import ValueRange, backups_to_converge, default_lam

AVERAGED_SHARE = 0.2  # of the backups so far: about how many a network's policy is the mean of


class Rpq:
    """`config` has its fail reward fixed. Its λ may be missing, if only `derived_lam` is called."""

    def __init__(self, config: Config, spaces: Spaces, data: Transitions) -> None:
        self._config, self._spaces, self._cache = config, spaces, Cache(data, None, True, None)
        if (pool := self._cache.pool(0)) is None:
            raise InputError("no row of the log has a successor")
        self._pool, self._standardiser = pool, Standardiser.fit(spaces, data.observations)
        self._functions = make_function_class(config, spaces, self._standardiser)
        self._values = ValueRange(config.gamma or 0.0, None, *self._cache.reward_range(), config.fail_reward or 0.0)
        self._backups: dict[str, Backup] = {}
        self._guard: Function | None = None
        self._exact = config.model == "tabular"
        self.iterations_per_report = 100 if self._exact else 25

    def start(self) -> Arrays:
        rng = np.random.default_rng([self._config.seed, 0, 0])
        fit = self._backup("none").zero(rng)
        state = {**fit.arrays(), "mean": self._functions.vector(fit.q)}
        if self._config.guard:
            state |= nested(
                "guard", fit_guard(self._config, self._spaces, self._standardiser, self._pool, rng).arrays()
            )
        return state

    def iterate(self, state: Arrays, iteration: int) -> tuple[Arrays, dict[str, float]]:
        config = self._config
        state, report = self._advance(self._backup(config.chosen_divergence), state, iteration)
        scalars = {"loss/dual": report.dual_loss, "loss/q": report.q_loss}
        if config.divergence == "tv":
            scalars["tv/capped_share"] = report.capped_share(config.lam or 0.0)
        if len(starts := self._cache.starts()[0]):
            policy = self.policy(state)
            taken = policy.values(starts, 0)[np.arange(len(starts)), policy.choose(starts, 0)]
            scalars["value/robust"] = float(taken.mean())
        return state, scalars

    def _advance(self, backup: Backup, state: Arrays, iteration: int) -> tuple[Arrays, Report]:
        guard, margin = self._guard_of(state), guard_margin(self._config)
        allowed = None if guard is None else lambda columns, h: near_best(guard(self._spaces, columns), margin)
        rng = np.random.default_rng([self._config.seed, iteration, 1])
        fit, report = backup(Fit.from_arrays(state), self._pool, self._values, 0, rng, allowed)
        weight = 1.0 if self._exact else min(1.0, 2 / (AVERAGED_SHARE * iteration + 1))
        mean = (1 - weight) * state["mean"] + weight * self._functions.vector(fit.q)
        return {**state, **fit.arrays(), "mean": mean}, report

    def derived_lam(self) -> float:
        """λ from non-robust fitted Q-iteration on the log."""
        state = self.start()
        for iteration in range(backups_to_converge(self._values.gamma, 0.02)):
            state, report = self._advance(self._backup("none"), state, iteration)
        return default_lam(self._config.chosen_divergence, report.margins, float(np.ptp(report.outcomes)))

    def policy(self, state: Arrays) -> GreedyPolicy:
        q = self._functions.function(state["mean"][None], np.zeros(1, np.int64))
        policy = GreedyPolicy(self._spaces, None, q, np.array([[self._values.low(0), self._values.high(0)]]))
        return replace(policy, guard=self._guard_of(state), guard_margin=guard_margin(self._config))

    def findings(self, state: Arrays) -> list[str]:
        log = self._cache.offline[:: max(1, len(self._cache.offline) // 20_000)]
        policy = self.policy(state)
        if self._config.guard:
            return [
                f"the guard allows {policy.allowed(log.observations).mean():.0%} of the actions in the log's states"
            ]
        if not self._exact:
            return []
        seen = np.zeros((self._spaces.num_states or 0, self._spaces.num_actions), bool)
        seen[self._spaces.states(self._cache.offline.observations), self._cache.offline.actions] = True
        blind = 1 - seen[self._spaces.states(log.observations), policy.choose(log.observations, 0)].mean()
        warning = (
            f"warning: in {blind:.1%} of the log's states the policy takes an action never logged there; see --guard"
        )
        return [warning] if blind else []

    def _backup(self, name: str) -> Backup:
        if name not in self._backups:
            config, divergence = self._config, make_divergence(name, self._config.level)
            options: dict = {"closed_form": config.dual == "closed-form", "slip": config.slip}
            self._backups[name] = Backup(self._functions, divergence, self._values.gamma, **options)
        return self._backups[name]

    def _guard_of(self, state: Arrays) -> Function | None:
        if self._guard is None and self._config.guard:
            self._guard = Function.from_arrays("tabular" if self._exact else "mlp", under("guard", state))
        return self._guard
