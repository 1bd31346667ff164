"""Policies, in NumPy alone.

`act`, `q_values`, `probabilities` and `for_episode` are public, and speak the simulator's observations and actions.
The rest works on columns and stored actions. `choose` takes an array module, so the same lines make the ONNX graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq.errors import InputError
from hytq.policies.functions import Function
from hytq.spaces import Spaces, sample

Mask = Any  # None, or bool [B, actions] with an allowed action in each row


@dataclass(frozen=True, repr=False, eq=False)
class Policy(ABC):
    spaces: Spaces
    horizon: int | None  # None for a stationary policy

    @abstractmethod
    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        """The most likely action of each row. Ties go to the lowest."""

    def distribution(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        """The probability of each discrete action, [B, actions]."""
        return (self.choose(columns, h, mask)[:, None] == np.arange(self.spaces.num_actions)).astype(np.float64)

    def act(self, observations: Any, h: Any = None, mask: Any = None) -> np.ndarray:
        """The most likely action for each of a batch of observations, at step `h` (one number, or one a row).

        `mask` holds 0 or 1 for each observation and action, and an action with 0 is never returned. By default it is
        the observations' own part `action_mask`, if they have one and the policy was trained to keep to it.
        """
        stored = self._apply(self.choose, observations, h, *self._mask(observations, mask))
        return self.spaces.in_parts(self.spaces.simulator_actions(stored))

    def for_episode(self, seed: int) -> "Policy":
        """The policy to follow for one episode: its `act` samples, if this policy is random."""
        return self

    def _given_or_observed(self, observations: Any, mask: Any) -> Any:
        """An episode's last observation may allow nothing. It is then taken to allow everything."""
        if mask is not None or not (self.spaces.masked and self.spaces.observes_masks):
            return mask
        observed = self.spaces.observed_masks(self.spaces.columns(observations))
        return np.where(observed.any(axis=1, keepdims=True), observed, 1)

    def _mask(self, observations: Any, mask: Any) -> list[np.ndarray]:
        mask = self._given_or_observed(observations, mask)
        if mask is None:
            return []
        if self.spaces.continuous:
            raise InputError("a mask is for discrete actions")
        if not (allowed := self.spaces.mask(mask)).any(axis=1).all():
            raise InputError("a mask allows no action")
        return [allowed]

    def _apply(self, method: Callable[..., np.ndarray], observations: Any, h: Any, *beside: np.ndarray) -> np.ndarray:
        """`method(columns, h, *beside)`, for each step that the rows are at."""
        columns = self.spaces.columns(observations)
        self.spaces.check(columns)
        if any(len(array) != len(columns) for array in beside):
            raise InputError(f"a mask or actions must have a row for each of the {len(columns)} observations")
        if self.horizon is None:
            return method(columns, 0, *beside)
        steps = np.asarray(h)
        if steps.dtype.kind not in "iu" or (steps < 0).any() or (steps >= self.horizon).any():
            raise InputError(f"h must be a whole number from 0 to {self.horizon - 1}, not {h}")
        if steps.shape not in ((), (len(columns),)):
            raise InputError(f"h must be one number or one for each of the {len(columns)} observations")
        if steps.ndim == 0:
            return method(columns, int(steps), *beside)
        result = method(columns, 0, *beside)
        for step in np.unique(steps):
            rows = steps == step
            result[rows] = method(columns[rows], int(step), *(array[rows] for array in beside))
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

    def allowed(self, columns: Any, mask: Mask = None, xp: Any = np) -> Mask:
        """The mask, narrowed by the guard."""
        if self.guard is None:
            return mask
        return guarded(self.guard(self.spaces, columns, 0, xp), self.guard_margin, mask, xp)

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        scores = within(self.allowed(columns, mask, xp), self.q(self.spaces, columns, h, xp), xp)
        if self.tiebreak is not None:
            scores = within(near_best(scores, self.tie_margin, xp), self.tiebreak(self.spaces, columns, h, xp), xp)
        return xp.argmax(scores, axis=1)

    def values(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        """Q within its bounds. A row that leaves them is moved as a whole, so that its best action stays the best."""
        q = self.q(self.spaces, columns, h)
        if self.bounds is None:
            return q
        low, high = self.bounds[h]
        best = within(self.allowed(columns, mask), q).max(axis=1, keepdims=True)
        return np.clip(q.astype(np.float64) - best + np.clip(best, low, high), low, high)

    def value(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        """The robust value of the action that the policy takes, [B]."""
        return self.values(columns, h, mask)[np.arange(len(columns)), self.choose(columns, h, mask)]

    def q_values(self, observations: Any, h: Any = None) -> np.ndarray:
        """The robust value of each action, [B, actions]."""
        return self._apply(self.values, observations, h)


@dataclass(frozen=True, repr=False, eq=False)
class StochasticPolicy(Policy):
    """PRO-RL's: a softmax over actions, the same at every step."""

    logits: Function  # a table may hold −inf
    rng: np.random.Generator | None = None  # set by `for_episode`

    def distribution(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        # The floor makes the allowed actions equally likely where the table gives none of them a probability.
        logits = within(mask, xp.maximum(self.logits(self.spaces, columns, 0, xp).astype(np.float64), -1e300), xp)
        odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
        return odds / xp.sum(odds, axis=1, keepdims=True)

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        probabilities = self.distribution(columns, h, mask, xp)
        return (
            xp.argmax(probabilities, axis=1)
            if self.rng is None
            else sample(probabilities, self.rng.random(len(columns)))
        )

    def probabilities(self, observations: Any, mask: Any = None) -> np.ndarray:
        """The probability of each action, [B, actions]."""
        return self._apply(self.distribution, observations, 0, *self._mask(observations, mask))

    def for_episode(self, seed: int) -> "StochasticPolicy":
        return replace(self, rng=np.random.default_rng(seed))


@dataclass(frozen=True, repr=False, eq=False)
class MixturePolicy(Policy):
    """The paper's output: one of the iterates, drawn uniformly for each episode."""

    members: tuple[Any, ...]

    def distribution(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        chosen = [xp.reshape(member.choose(columns, h, mask, xp), (-1, 1)) for member in self.members]
        return sum((one == np.arange(self.spaces.num_actions)).astype(np.float64) for one in chosen) / len(chosen)

    def choose(self, columns: Any, h: Any, mask: Mask = None, xp: Any = np) -> Any:
        """The members' most common action, or their mean if actions are continuous."""
        if not self.spaces.continuous:
            return xp.argmax(self.distribution(columns, h, mask, xp), axis=1)
        return self.spaces.from_unit(
            sum(member.unit(columns, h, xp) for member in self.members) / len(self.members), xp
        )

    def q_values(self, observations: Any, *arguments: Any, **named: Any) -> np.ndarray:
        """The mean of the members' values."""
        return np.mean([member.q_values(observations, *arguments, **named) for member in self.members], axis=0)

    def for_episode(self, seed: int) -> Policy:
        return self.members[np.random.default_rng(seed).integers(len(self.members))]


def within(mask: Mask, scores: Any, xp: Any = np) -> Any:
    """The scores, with −∞ for each forbidden action."""
    return scores if mask is None else xp.where(mask, scores, -np.inf)


def guarded(log_odds: Any, margin: float, mask: Mask, xp: Any = np) -> Mask:
    """The actions that the mask allows, less those that the logging policy took far less often than the likeliest."""
    return near_best(within(mask, log_odds, xp), margin, xp)


def near_best(scores: Any, margin: float, xp: Any = np) -> Any:
    return scores >= xp.max(scores, axis=1, keepdims=True) - margin
