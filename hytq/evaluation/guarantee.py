"""What a robust value promises about the return under a shifted model P."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import rel_entr

from hytq.evaluation.wording import figure
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.files import Json

_NAMES = {"tv": "TV", "kl": "KL", "chi2": "χ²"}
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Guarantee:
    divergence: str
    level: float
    gamma: float
    fail_reward: float
    block: int = 1  # the steps of an n-step backup, over which nature is priced as a whole

    def to_json(self, value: float, basis: str, exact: bool = False) -> Json:
        """Returns the value and what it promises. `basis` says where the value came from."""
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
            name = _NAMES.get(self.divergence, "D")
            claim = f"{start} {figure(value)} − {self.level:g}·E_P[Σ_t {discount}{name}(P, P°)]."
        if self.divergence not in ("tv", "tv-ball"):
            return f"{claim} It promises nothing once P has an outcome that P° cannot produce."
        return (
            f"{claim} It covers only shifts that leave each expected reward r(s,a) unchanged, and supposes that no "
            f"state is worse than failing, which pays {self.fail_reward:g} a step."
        )

    def robust_value(self, nominal: Model, horizon: int | None, policy: np.ndarray) -> float:
        return solve(nominal, horizon, self.gamma, self.divergence, self.level, self.fail_reward, policy).value

    def floor(self, nominal: Model, shifted: Model, horizon: int | None, policy: np.ndarray) -> float | None:
        """Returns the least return that is promised under `shifted`, or None if a condition is broken on the way."""

        def total(costs: np.ndarray) -> float:
            """Returns E_P[Σ_t γ^t·cost(s, a)]."""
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
        """Returns D(P, P°) of each state and action, or for `cvar` the largest ratio P/P°."""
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
    """Returns the state and action of each outcome that either model can produce, and its probability in each."""
    keys = []
    probabilities = []
    for model in (nominal, shifted):
        possible = model.probabilities > 0
        states, actions, _ = possible.nonzero()
        successors = np.where(model.terminated, -1, model.successors)[possible]
        rewards = model.rewards[possible] + 0.0 if with_rewards else np.zeros(len(states))  # the sum turns −0 into 0
        keys.append(np.column_stack([states, actions, successors, rewards]))
        probabilities.append(model.probabilities[possible])
    outcomes, places = np.unique(np.concatenate(keys), axis=0, return_inverse=True)
    p0 = np.bincount(places[: len(keys[0])], probabilities[0], len(outcomes))
    p = np.bincount(places[len(keys[0]) :], probabilities[1], len(outcomes))
    return tuple(outcomes[:, :2].astype(int).T), p0, p
