"""Policies, in NumPy alone.

`act`, `q_values`, `probabilities` and `for_episode` are public, and speak the simulator's observations and actions.
The rest works on stored columns and action indices.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.errors import InputError
from hytq.files import Arrays, nested, under
from hytq.policies.functions import Function
from hytq.spaces import Spaces


@dataclass(frozen=True, repr=False, eq=False)
class Policy(ABC):
    spaces: Spaces
    horizon: int | None  # None for a stationary policy

    @abstractmethod
    def distribution(self, columns: np.ndarray, h: int) -> np.ndarray:
        """The chance of each action, [B, actions]."""

    def choose(self, columns: np.ndarray, h: int) -> np.ndarray:
        """The index of the most likely action, [B]. Ties go to the lowest."""
        return self.distribution(columns, h).argmax(axis=1)

    def act(self, observations: Any, h: Any = None) -> np.ndarray:
        """The most likely action for each of a batch of observations, at step `h` (one number, or one a row)."""
        return self.spaces.actions[self._apply(self.choose, observations, h)]

    def for_episode(self, seed: int) -> "Policy":
        """The policy to follow for one episode: its `act` samples, if this policy is random."""
        return self

    def _apply(self, method: Callable[[np.ndarray, int], np.ndarray], observations: Any, h: Any) -> np.ndarray:
        columns = self.spaces.columns(observations)
        self.spaces.check(columns)
        if self.horizon is None:
            return method(columns, 0)
        steps = np.asarray(h)
        if steps.dtype.kind not in "iu" or (steps < 0).any() or (steps >= self.horizon).any():
            raise InputError(f"h must be a whole number from 0 to {self.horizon - 1}, not {h}")
        if steps.shape not in ((), (len(columns),)):
            raise InputError(f"h must be one number or one for each of the {len(columns)} observations")
        if steps.ndim == 0:
            return method(columns, int(steps))
        result = method(columns, 0)
        for step in np.unique(steps):
            result[steps == step] = method(columns[steps == step], int(step))
        return result

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.spaces.observation}, {self.spaces.action}, horizon={self.horizon})"


@dataclass(frozen=True, repr=False, eq=False)
class GreedyPolicy(Policy):
    """Takes the allowed action with the highest Q."""

    q: Function
    bounds: np.ndarray | None = None  # [steps, 2]: the lowest and highest value possible at each step
    guard: Function | None = None  # log-odds of the logging policy
    guard_margin: float = 0.0  # an action is allowed if its log-odds are within this of the highest
    tiebreak: Function | None = None  # a second value, which decides among tied actions
    tie_margin: float = 0.0  # actions whose Q is within this of the highest are tied

    def allowed(self, columns: np.ndarray) -> np.ndarray:
        if self.guard is None:
            return np.ones((len(columns), self.spaces.num_actions), bool)
        return near_best(self.guard(self.spaces, columns), self.guard_margin)

    def choose(self, columns: np.ndarray, h: int) -> np.ndarray:
        scores = self.q(self.spaces, columns, h)
        if self.guard is not None:
            scores = np.where(self.allowed(columns), scores, -np.inf)
        if self.tiebreak is not None:
            scores = np.where(near_best(scores, self.tie_margin), self.tiebreak(self.spaces, columns, h), -np.inf)
        return scores.argmax(axis=1)

    def distribution(self, columns: np.ndarray, h: int) -> np.ndarray:
        return (self.choose(columns, h)[:, None] == np.arange(self.spaces.num_actions)).astype(np.float64)

    def values(self, columns: np.ndarray, h: int) -> np.ndarray:
        """Q within its bounds. A row that leaves them is moved as a whole, so that its best action stays the best."""
        q = self.q(self.spaces, columns, h)
        if self.bounds is None:
            return q
        low, high = self.bounds[h]
        best = np.where(self.allowed(columns), q, -np.inf).max(axis=1, keepdims=True)
        return np.clip(q.astype(np.float64) - best + np.clip(best, low, high), low, high)

    def q_values(self, observations: Any, h: Any = None) -> np.ndarray:
        """The robust value of each action, [B, actions]."""
        return self._apply(self.values, observations, h)


@dataclass(frozen=True, repr=False, eq=False)
class StochasticPolicy(Policy):
    """PRO-RL's: a softmax over actions, the same at every step."""

    logits: Function  # a table may hold −inf
    rng: np.random.Generator | None = None  # set by `for_episode`

    def distribution(self, columns: np.ndarray, h: int) -> np.ndarray:
        logits = self.logits(self.spaces, columns).astype(np.float64)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def choose(self, columns: np.ndarray, h: int) -> np.ndarray:
        chances = self.distribution(columns, h)
        return chances.argmax(axis=1) if self.rng is None else sample(chances, self.rng.random(len(columns)))

    def probabilities(self, observations: Any) -> np.ndarray:
        """The chance of each action, [B, actions]."""
        return self._apply(self.distribution, observations, 0)

    def for_episode(self, seed: int) -> "StochasticPolicy":
        return StochasticPolicy(self.spaces, None, self.logits, np.random.default_rng(seed))


@dataclass(frozen=True, repr=False, eq=False)
class MixturePolicy(Policy):
    """The paper's output: one of the iterates, drawn uniformly for each episode."""

    members: tuple[GreedyPolicy, ...]

    def distribution(self, columns: np.ndarray, h: int) -> np.ndarray:
        return np.mean([member.distribution(columns, h) for member in self.members], axis=0)

    def q_values(self, observations: Any, h: Any = None) -> np.ndarray:
        """The mean of the members' values, [B, actions]."""
        return np.mean([member.q_values(observations, h) for member in self.members], axis=0)

    def for_episode(self, seed: int) -> GreedyPolicy:
        return self.members[np.random.default_rng(seed).integers(len(self.members))]


def near_best(scores: np.ndarray, margin: float) -> np.ndarray:
    return scores >= scores.max(axis=1, keepdims=True) - margin


def sample(chances: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """An index from each row of `chances`, given a uniform number in [0, 1) a row."""
    totals = chances.cumsum(axis=1)
    return (totals <= uniforms[:, None] * totals[:, -1:]).sum(axis=1)


def pack(policy: Policy) -> tuple[dict[str, Any], Arrays]:
    """The policy as JSON and arrays."""
    metadata: dict[str, Any] = {"spaces": policy.spaces.to_json(), "horizon": policy.horizon}
    arrays: Arrays = {}
    if isinstance(policy, MixturePolicy):
        packed = [pack(member) for member in policy.members]
        for index, (_, member_arrays) in enumerate(packed):
            arrays |= nested(str(index), member_arrays)
        return metadata | {"kind": "mixture", "members": [member for member, _ in packed]}, arrays
    functions = {role: value for role, value in vars(policy).items() if isinstance(value, Function)}
    metadata["models"] = {role: function.model for role, function in functions.items()}
    for role, function in functions.items():
        arrays |= nested(role, function.arrays())
    if not isinstance(policy, GreedyPolicy):
        return metadata | {"kind": "stochastic"}, arrays
    if policy.bounds is not None:
        arrays["bounds"] = policy.bounds
    return metadata | {"kind": "greedy", "guard_margin": policy.guard_margin, "tie_margin": policy.tie_margin}, arrays


def unpack(metadata: dict[str, Any], arrays: Arrays, locate: Callable[[str], str]) -> Policy:
    """The inverse of `pack`. `locate` turns each stored model name into the one to use on this machine."""
    spaces, horizon = Spaces.from_json(metadata["spaces"]), metadata["horizon"]
    if metadata["kind"] == "mixture":
        members: Any = [unpack(one, under(str(index), arrays), locate) for index, one in enumerate(metadata["members"])]
        return MixturePolicy(spaces, horizon, tuple(members))
    parts: dict[str, Any] = {
        role: Function.from_arrays(locate(model), under(role, arrays)) for role, model in metadata["models"].items()
    }
    if metadata["kind"] == "stochastic":
        return StochasticPolicy(spaces, horizon, **parts)
    margins = {name: metadata[name] for name in ("guard_margin", "tie_margin")}
    return GreedyPolicy(spaces, horizon, bounds=arrays.get("bounds"), **parts, **margins)
