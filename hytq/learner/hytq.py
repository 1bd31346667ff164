"""HyTQ's backward pass (Algorithm 2 of Panaganti, Wierman and Mazumdar, 2024). Arrays in, arrays out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hytq.config.request import Config
from hytq.files import Arrays, nested, under
from hytq.learner.backup import Backup, Fit, Report, make_function_class
from hytq.learner.divergences import make_divergence
from hytq.learner.fitting.cache import Cache
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import GreedyPolicy
from hytq.spaces import Spaces
from hytq.values import ValueRange, default_lam

# TV's cap makes all safe actions equal, and a network then chooses among them by its own error. A second value breaks
# those ties. It discounts, and supposes that later actions may slip, so it has a slope where the first is flat.
TIE_SHARE = 0.01  # of λ: values closer than this are tied
TIE_GAMMA = 0.99
TIE_SLIP = 0.4

BLOCK_SHARE = 0.15  # of the steps left: how many neighbouring steps' networks are averaged
UNBLOCKED = 32  # steps next to the horizon, where Q changes too quickly with h for that

ByStep = dict[str, dict[int, float]]


def backward(
    backup: Backup,
    cache: Cache,
    values: ValueRange,
    rng: np.random.Generator,
    like: Fit | None = None,
    next_actions: Callable[[np.ndarray, int], np.ndarray] | None = None,
) -> Iterator[tuple[int, Fit, Report | None]]:
    """Yields each step's fit, from h = H−1 down to 0. A step with no data has Q = 0 and no report."""
    fit = backup.zero(rng, like)  # Q_H = 0
    for h in reversed(range(values.horizon or 0)):
        if (pool := cache.pool(h)) is None:
            fit, report = backup.zero(rng, fit), None
        else:
            fit, report = backup(fit, pool, values, h, rng, next_actions)  # dual ERM, then robust least squares
        yield h, fit, report


@dataclass(frozen=True)
class Improvement:
    policy: GreedyPolicy
    state: Arrays
    scalars: dict[str, float]
    by_step: ByStep


class Hytq:
    """`improve` needs a config whose fail reward and λ are fixed."""

    def __init__(self, config: Config, spaces: Spaces, standardiser: Standardiser) -> None:
        self._config, self._spaces = config, spaces
        self._functions = make_function_class(config, spaces, standardiser)
        self._gamma, self._horizon = config.gamma or 1.0, config.horizon or 0

    def zero_policy(self) -> GreedyPolicy:
        """π_0, which is greedy for Q = 0."""
        zero = self._functions.vector(self._functions.zero(np.random.default_rng(0)))
        return GreedyPolicy(self._spaces, self._horizon, self._functions.function(zero[None], np.zeros(1, np.int64)))

    def derived_lam(self, cache: Cache) -> float:
        """λ from one non-robust pass over the data."""
        backup, rng = Backup(self._functions, None, self._gamma), np.random.default_rng([self._config.seed, 0, 2])
        margins, spread = [np.zeros(0)], 0.0
        for _, _, report in backward(backup, cache, self._values(cache), rng):
            if report is not None:
                margins.append(rng.choice(report.margins, 1024))
                spread = max(spread, float(np.ptp(report.outcomes)))
        return default_lam(self._config.chosen_divergence, np.concatenate(margins), spread)

    def improve(self, cache: Cache, state: Arrays, iteration: int) -> Improvement:
        """π_{iteration+1}, from all the data so far. `state` carries the networks' features between iterations."""
        config, values = self._config, self._values(cache)
        rng = np.random.default_rng([config.seed, iteration, 1])
        q, kept, by_step = self._pass(self._robust, cache, values, under("robust", state), rng)
        state = state | nested("robust", kept)
        bounds = np.array([(values.low(h), values.high(h)) for h in range(self._horizon)])
        policy = GreedyPolicy(self._spaces, self._horizon, q, bounds)
        if config.model != "tabular" and max(by_step.get("tv/capped_share", {}).values(), default=0) > 0.5:
            discounted = replace(values, gamma=min(self._gamma, TIE_GAMMA))
            tiebreak, kept, _ = self._pass(self._forgiving, cache, discounted, under("tiebreak", state), rng)
            state = state | nested("tiebreak", kept)
            policy = replace(policy, tiebreak=tiebreak, tie_margin=TIE_SHARE * (config.lam or 0.0))
        scalars = {tag: float(np.mean(list(series.values()))) for tag, series in by_step.items()}
        scalars["value/robust"] = float(policy.values(cache.starts()[0], 0).max(axis=1).mean())
        return Improvement(policy, state, scalars, by_step)

    def _pass(
        self, backup: Backup, cache: Cache, values: ValueRange, state: Arrays, rng: np.random.Generator
    ) -> tuple[Function, Arrays, ByStep]:
        config, slots = self._config, self._slots
        sizes = np.bincount(slots).tolist()
        means: list = [0] * len(sizes)
        by_step: ByStep = defaultdict(dict)
        for h, fit, report in backward(backup, cache, values, rng, Fit.from_arrays(state) if state else None):
            means[slots[h]] += self._functions.vector(fit.q) / sizes[slots[h]]
            if report is not None:
                by_step["loss/dual"][h], by_step["loss/q"][h] = report.dual_loss, report.q_loss
                if config.chosen_divergence == "tv":
                    by_step["tv/capped_share"][h] = report.capped_share(config.lam or 0.0)
        kept = {} if config.model == "tabular" else fit.arrays()
        return self._functions.function(np.stack(means), slots), kept, by_step

    def _values(self, cache: Cache) -> ValueRange:
        return ValueRange(self._gamma, self._horizon, *cache.reward_range(), self._config.fail_reward or 0.0)

    @cached_property
    def _robust(self) -> Backup:
        divergence = make_divergence(self._config.chosen_divergence, self._config.level)
        return Backup(self._functions, divergence, self._gamma, closed_form=self._config.dual == "closed-form")

    @cached_property
    def _forgiving(self) -> Backup:
        return Backup(self._functions, None, min(self._gamma, TIE_GAMMA), slip=TIE_SLIP)

    @cached_property
    def _slots(self) -> np.ndarray:
        """Which stored function serves each step.

        Where steps share data, neighbours far from the horizon fit nearly the same function, each with its own
        noise. Their mean is steadier than any one of them, and far smaller to store.
        """
        if self._config.model in ("tabular", "latent") or not self._config.share_steps:
            return np.arange(self._horizon)
        sizes: list[int] = []
        while (left := self._horizon - sum(sizes)) > 0:
            sizes.append(int(BLOCK_SHARE * left) if left > UNBLOCKED else 1)
        return np.repeat(np.arange(len(sizes)), sizes)
