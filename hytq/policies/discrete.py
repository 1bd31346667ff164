"""The policies for discrete actions: one that is greedy in Q, and PRO-RL's, which samples."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from hytq.policies.arrays import NUMPY, Array, ArrayModule, Mask, softmax
from hytq.policies.functions import Function
from hytq.policies.policy import Context, Observations, Policy, Step
from hytq.spaces import sample


@dataclass(frozen=True, repr=False, eq=False)
class GreedyPolicy(Policy):
    """Takes the allowed action with the highest Q."""

    q: Function
    bounds: np.ndarray | None = None  # [steps, 2]: the lowest and highest value possible at each step
    guard: Function | None = None  # log-odds of the logging policy
    guard_margin: float = 0.0  # an action is allowed if its log-odds are within this of the highest
    tiebreak: Function | None = None  # a second value, which decides among tied actions
    tie_margin: float = 0.0  # actions whose Q is within this of the highest are tied

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        xp = context.xp
        scores = within(self.allowed(columns, mask, xp), self.q(self.spaces, columns, context.h, xp), xp)
        if self.tiebreak is not None:
            tied = near_best(scores, self.tie_margin, xp)
            scores = within(tied, self.tiebreak(self.spaces, columns, context.h, xp), xp)
        if context.among_ties is not None:
            return Step(sample(near_best(scores, 0), context.among_ties), memory)
        return Step(xp.argmax(scores, axis=1), memory)

    @property
    def breaks_ties(self) -> bool:
        return self.tiebreak is not None

    def allowed(self, columns: Array, mask: Mask = None, xp: ArrayModule = NUMPY) -> Mask:
        """Returns the mask, narrowed by the guard."""
        if self.guard is None:
            return mask
        return guarded(self.guard(self.spaces, columns, 0, xp), self.guard_margin, mask, xp)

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

    def value_of(self, columns: np.ndarray, h: int, actions: np.ndarray) -> np.ndarray:
        """Returns the robust value of each row's stored action, [B]."""
        return self.values(columns, h)[np.arange(len(columns)), actions]

    def q_values(self, observations: Observations, h: ArrayLike | None = None) -> np.ndarray:
        """The robust value of each action, [B, actions]."""
        return self._apply(self.values, observations, h, None)

    def ranked(self) -> Policy:
        if self.tiebreak or "table" not in self.q.weights:
            return self
        table = self.q.weights["table"]
        ranks = sum((table > table[..., [action]]).astype(np.float32) for action in range(table.shape[-1]))
        return replace(self, q=replace(self.q, weights={"table": np.asarray(ranks)}))


@dataclass(frozen=True, repr=False, eq=False)
class StochasticPolicy(Policy):
    """PRO-RL's: a softmax over actions, the same at every step."""

    logits: Function  # a table may hold −inf
    rng: np.random.Generator | None = None  # set by `drawn`, and then it stands in for `Context.per_step`
    samples = True

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        probabilities = self.distribution(columns, 0, mask, context.xp)
        uniforms = self.rng.random(len(columns)) if self.rng else context.per_step
        action = context.xp.argmax(probabilities, axis=1) if uniforms is None else sample(probabilities, uniforms)
        return Step(action, memory, probabilities=probabilities)

    def distribution(self, columns: Array, h: int, mask: Mask = None, xp: ArrayModule = NUMPY) -> Array:
        # The floor makes the allowed actions equally likely where the table gives none of them a probability.
        logits = xp.maximum(self.logits(self.spaces, columns, 0, xp).astype(np.float64), -1e300)
        return softmax(within(mask, logits, xp), xp)

    def probabilities(self, observations: Observations, mask: ArrayLike | None = None) -> np.ndarray:
        """The probability of each action, [B, actions]."""
        return self._apply(self.distribution, observations, 0, self.checked_mask(observations, mask))

    def drawn(self, seed: int) -> Policy:
        return replace(self, rng=np.random.default_rng(seed))


def within(mask: Mask, scores: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns the scores, with −∞ for each forbidden action."""
    return scores if mask is None else xp.where(mask, scores, -np.inf)


def guarded(log_odds: Array, margin: float, mask: Mask, xp: ArrayModule = NUMPY) -> Array:
    """The actions that the mask allows, less those that the logging policy took far less often than the likeliest."""
    return near_best(within(mask, log_odds, xp), margin, xp)


def near_best(scores: Array, margin: float, xp: ArrayModule = NUMPY) -> Array:
    return scores >= xp.max(scores, axis=1, keepdims=True) - margin
