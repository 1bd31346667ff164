"""HyTQ's backward pass (Algorithm 2 of Panaganti, Wierman and Mazumdar, 2024). Arrays in, arrays out."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hytq.config import Config
from hytq.files import Arrays, nested, under
from hytq.functions import Function, Standardiser
from hytq.learner.backup import Backup, Fit, Report, make_function_class
from hytq.learner.cache import Cache
from hytq.learner.divergences import make_divergence
from hytq.policy import GreedyPolicy
from hytq.spaces import Spaces
from hytq.values import ValueRange, default_lam

X = lambda k, d: float(os.environ.get(k, d))
TIE_SHARE = X("TIE", 0.01)  # of λ: fitted TV values closer than this are tied
TIE_GAMMA = X("TIEG", 0.99)  # the second value discounts, so that it has a slope where the first is flat
BLOCK_SHARE = X("BLOCK", 0.25)  # of the steps left: how many neighbouring steps' networks are averaged


def backward(
    backup: Backup, cache: Cache, values: ValueRange, rng: np.random.Generator, like: Fit | None = None
) -> Iterator[tuple[int, Fit, Report | None]]:
    """Yields each step's fit, from h = H−1 down to 0. A step with no data has Q = 0 and no report."""
    fit = backup.zero(rng, like)  # Q_H = 0
    for h in reversed(range(values.horizon or 0)):
        if (pool := cache.pool(h)) is None:
            fit, report = backup.zero(rng, fit), None
        else:
            fit, report = backup(fit, pool, values, h, rng)
        yield h, fit, report


@dataclass(frozen=True)
class Improvement:
    policy: GreedyPolicy
    state: Arrays
    scalars: dict[str, float]
    by_step: dict[str, dict[int, float]]


class Hytq:
    """`config` has its fail reward fixed. Its λ may be missing, if only `derived_lam` is called."""

    def __init__(self, config: Config, spaces: Spaces, standardiser: Standardiser) -> None:
        self._config, self._spaces = config, spaces
        self._functions = make_function_class(config, spaces, standardiser)
        self._gamma = config.gamma or 1.0
        self._backups: dict[str, Backup] = {}

    def _values(self, cache: Cache) -> ValueRange:
        return ValueRange(self._gamma, self._config.horizon, *cache.reward_range(), self._config.fail_reward or 0.0)

    def zero_policy(self) -> GreedyPolicy:
        """π_0, which is greedy for Q = 0."""
        zero = self._functions.vector(self._functions.zero(np.random.default_rng(0)))
        return GreedyPolicy(
            self._spaces, self._config.horizon, self._functions.function(zero[None], np.zeros(1, np.int64))
        )

    def derived_lam(self, cache: Cache) -> float:
        """λ from one non-robust pass over the data."""
        backup, rng = Backup(self._functions, None, self._gamma), np.random.default_rng([self._config.seed, 0, 2])
        margins, outcomes = [np.zeros(0)], np.zeros(1)
        for _, _, report in backward(backup, cache, self._values(cache), rng):
            if report is not None:
                margins.append(rng.choice(report.margins, 1024))
                outcomes = (
                    report.outcomes if self._config.share_steps else np.r_[outcomes, rng.choice(report.outcomes, 1024)]
                )
        return default_lam(self._config.chosen_divergence, np.concatenate(margins), outcomes)

    def improve(self, cache: Cache, state: Arrays, iteration: int) -> Improvement:
        """π_{iteration+1}, from all the data so far. `state` carries the networks' features between iterations."""
        config, values = self._config, self._values(cache)
        rng = np.random.default_rng([config.seed, iteration, 1])
        if not self._backups:
            divergence = make_divergence(config.chosen_divergence, config.level)
            self._backups["q"] = Backup(self._functions, divergence, self._gamma, closed_form=config.dual != "fitted")
            self._backups["tiebreak"] = Backup(self._functions, None, min(self._gamma, TIE_GAMMA), slip=X("X_SLIP", 0.4))

        q, state_after, by_step = self._pass("q", cache, values, state, rng)
        bounds = np.array([(values.low(h), values.high(h)) for h in range(len(q.slots))])
        policy = GreedyPolicy(self._spaces, config.horizon, q, bounds)
        if config.model != "tabular" and max(by_step.get("tv/capped_share", {}).values(), default=0) > 0.5:
            discounted = replace(values, gamma=min(self._gamma, TIE_GAMMA))
            tiebreak, tiebreak_state, _ = self._pass("tiebreak", cache, discounted, state, rng)
            policy = replace(policy, tiebreak=tiebreak, tie_margin=TIE_SHARE * (config.lam or 0.0))
            state_after |= tiebreak_state
        scalars = {tag: float(np.mean(list(series.values()))) for tag, series in by_step.items()}
        scalars["value/robust"] = float(policy.values(cache.starts(), 0).max(axis=1).mean())
        return Improvement(policy, state | state_after, scalars, by_step)

    def _pass(
        self, role: str, cache: Cache, values: ValueRange, state: Arrays, rng: np.random.Generator
    ) -> tuple[Function, Arrays, dict[str, dict[int, float]]]:
        config, slots = self._config, self._slots()
        kept = Fit.from_arrays(under(role, state))
        sums: dict[int, np.ndarray] = {}
        by_step: dict[str, dict[int, float]] = {}
        for h, fit, report in backward(
            self._backups[role], cache, values, rng, kept if kept.q and X("CARRY", 1) else None
        ):
            sums[slots[h]] = sums.get(slots[h], 0) + self._functions.vector(fit.q) / int((slots == slots[h]).sum())
            if report is not None:
                by_step.setdefault("loss/dual", {})[h] = report.dual_loss
                by_step.setdefault("loss/q", {})[h] = report.q_loss
                if config.chosen_divergence == "tv":
                    by_step.setdefault("tv/capped_share", {})[h] = report.capped_share(config.lam or 0.0)
        vectors = np.stack([sums[slot] for slot in range(len(sums))])
        if config.model == "tabular":
            return self._functions.function(vectors, slots), {}, by_step
        return self._functions.function(vectors, slots), nested(role, fit.arrays()), by_step

    def _slots(self) -> np.ndarray:
        """Which stored function serves each step.

        Where steps share data, neighbours far from the horizon fit nearly the same function, each with its own
        noise. Their mean is steadier than any one of them, and far smaller to store.
        """
        horizon = self._config.horizon or 0
        if self._config.model in ("tabular", "latent") or not self._config.share_steps:
            return np.arange(horizon)
        sizes: list[int] = []
        while (left := horizon - sum(sizes)) > 0:
            sizes.append(max(1, int(BLOCK_SHARE * left)) if left > 32 else 1)
        return np.repeat(np.arange(len(sizes)), sizes)
