"""What a robust value promises about the return under a shifted model P."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import rel_entr

from hytq.evaluation.wording import figure
from hytq.exact.model import Model
from hytq.exact.solver import solve

_NAMES = {"tv": "TV", "kl": "KL", "chi2": "χ²"}
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Guarantee:
    divergence: str
    level: float
    gamma: float
    fail_reward: float
    block: int = 1  # the steps of an n-step backup, over which nature is priced as a whole

    def to_json(self, value: float, basis: str, exact: bool = False) -> dict[str, Any]:
        """`basis` says where the robust value came from."""
        return {"robust_value": value, "exact": exact, "statement": f"{self._statement(value)} {basis}"}

    def _statement(self, value: float) -> str:
        start = f"Under a shifted model P, the expected {'discounted ' if self.gamma < 1 else ''}return is at least"
        if self.block > 1:
            start = f"Here a step stands for {self.block} in a row, and P for the distribution of all they do. {start}"
        if self.divergence == "cvar":
            ratio = figure(1 / self.level)
            return f"{start} {figure(value)}, if no outcome is more than {ratio} times as likely as under P°."
        if self.divergence == "tv-ball":
            claim = f"{start} {figure(value)}, if TV(P, P°) ≤ {self.level:g} at every state and action."
        else:
            discount = f"{self.gamma**self.block:g}^(t+1)·" if self.gamma < 1 else ""
            claim = f"{start} {figure(value)} − {self.level:g}·E_P[Σ_t {discount}{_NAMES[self.divergence]}(P, P°)]."
        if self.divergence in ("kl", "chi2"):
            return f"{claim} It promises nothing once P has an outcome that P° cannot produce."
        return (
            f"{claim} It covers only shifts that leave each expected reward r(s,a) unchanged, and supposes that no "
            f"state is worse than failing, which pays {self.fail_reward:g} a step."
        )

    def robust_value(self, nominal: Model, horizon: int | None, policy: np.ndarray) -> float:
        return solve(nominal, horizon, self.gamma, self.divergence, self.level, self.fail_reward, policy).value

    def floor(self, nominal: Model, shifted: Model, horizon: int | None, policy: np.ndarray) -> float | None:
        """The least return that is promised under `shifted`, or None if the policy meets a broken condition there."""

        def total(costs: np.ndarray) -> float:
            """E_P[Σ_t γ^t·cost(s, a)]"""
            model = replace(shifted, rewards=np.broadcast_to(costs[..., None], shifted.probabilities.shape))
            return solve(model, horizon, self.gamma, policy=policy).value

        distance = self._distance(nominal, shifted)
        limit = {"cvar": 1 / self.level, "tv-ball": self.level}.get(self.divergence)
        broken = np.isinf(distance) if limit is None else distance > limit + _ROUNDING
        if self.divergence in ("tv", "tv-ball"):
            before, after = ((model.probabilities * model.rewards).sum(axis=-1) for model in (nominal, shifted))
            broken |= ~np.isclose(before, after, rtol=_ROUNDING, atol=_ROUNDING)
            broken |= self.fail_reward > min(0, before.min()) + _ROUNDING
        if total(broken.astype(float)) > 0 or not np.allclose(nominal.start, shifted.start):
            return None
        price = 0.0 if limit is not None else self.level * self.gamma * total(np.where(broken, 0, distance))
        return self.robust_value(nominal, horizon, policy) - price

    def _distance(self, nominal: Model, shifted: Model) -> np.ndarray:
        """D(P, P°) of each state and action; for `cvar`, the largest ratio P/P°."""
        pairs, p0, p = _aligned(nominal, shifted, with_rewards=self.divergence not in ("tv", "tv-ball"))
        result = np.zeros(nominal.probabilities.shape[:2])
        with np.errstate(divide="ignore"):
            if self.divergence == "cvar":
                np.maximum.at(result, pairs, p / p0)
            else:
                terms = {"kl": rel_entr(p, p0), "chi2": (p - p0) ** 2 / p0}.get(self.divergence, np.abs(p - p0) / 2)
                np.add.at(result, pairs, terms)
        return result


def _aligned(nominal: Model, shifted: Model, with_rewards: bool) -> tuple[tuple, np.ndarray, np.ndarray]:
    """For each outcome that either model can produce: its state and action, and its probability in each model."""
    keys, probabilities = [], []
    for model in (nominal, shifted):
        possible = model.probabilities > 0
        after = np.where(model.terminated, -1, model.successors)[possible]
        keys.append(np.column_stack([*possible.nonzero()[:2], after, model.rewards[possible] * with_rewards + 0.0]))
        probabilities.append(model.probabilities[possible])
    outcomes, places = np.unique(np.concatenate(keys), axis=0, return_inverse=True)
    p0, p = (
        np.bincount(*part, len(outcomes)) for part in zip(np.split(places, [len(keys[0])]), probabilities, strict=True)
    )
    return tuple(outcomes[:, :2].astype(int).T), p0, p
