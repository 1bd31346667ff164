"""What every policy is, and the policies for discrete actions.

`step` is the one way in which a policy acts. It works on columns and stored actions, and takes an array module, so the
same lines run in NumPy and make the ONNX graph and the C. `act`, `q_values`, `probabilities` and `for_episode` are
public, and speak the simulator's observations and actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hytq.errors import InputError
from hytq.policies.arrays import NOTHING, NUMPY, Array, ArrayModule, Mask, Rows, rows_of, softmax
from hytq.policies.functions import Function
from hytq.policies.moment import Proposer, moment
from hytq.spaces import Spaces, sample
from hytq.transitions import Transitions

if TYPE_CHECKING:
    from hytq.policies.guarded import Guarded
    from hytq.policies.regulator import Regulator
    from hytq.policies.wrapper import Episode

Observations: TypeAlias = Any  # a batch as users give it: an array, or a dict or a tuple of such batches


class Context(NamedTuple):
    """What a step is given beside the observation. With no random numbers, a policy takes its most likely action."""

    h: int  # 0 for a stationary policy
    xp: ArrayModule = NUMPY
    per_episode: Array | None = None  # [B]: a uniform number that is fixed for the episode, and draws from a mixture
    per_step: Array | None = None  # [B]: a new uniform number, which draws PRO-RL's action
    normal: Array | None = None  # [B, action_size]: standard normal noise, which draws a soft actor's action
    among_ties: Array | None = None  # [B]: a uniform number, which draws among a greedy policy's best actions
    proposal: Array | None = None  # the stored actions of the user's controller, if one lies underneath
    share: Array | None = None  # [B, 1]: how much of its authority the guard leaves to a regulator's policy
    late: Array | int | None = None  # 1 past the horizon, where the guard gives its fallback


class Step(NamedTuple):
    action: Array  # stored
    memory: Array  # for the next step
    status: Array | None = None  # [B, 1], from a guard
    probabilities: Array | None = None  # [B, actions], from PRO-RL


@dataclass(frozen=True, repr=False, eq=False)
class Policy(ABC):
    spaces: Spaces
    horizon: int | None  # None for a stationary policy

    @abstractmethod
    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        """Acts once in each of B episodes. `memory` is [B, memory_size], and zeros at an episode's start."""

    @property
    def memory_size(self) -> int:
        return 0

    def blank_memory(self, episodes: int) -> np.ndarray:
        return np.zeros((episodes, self.memory_size), np.float32)

    def track(self, memory: Array, columns: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns the memory after a step in which something else chose the action."""
        return memory

    def amended(self, memory: Array, action: Array, xp: ArrayModule = NUMPY) -> Array:
        """Returns the memory of a step, given that its action was then changed, as exploration changes it."""
        return memory

    def proposer(self) -> Proposer:
        """Returns what gives `Context.proposal` for some episodes."""
        return lambda now: None

    def for_members(self, members: np.ndarray) -> "Policy":
        """If it is a population, returns the policy whose row i is played by member `members[i]`."""
        return self

    # What other layers ask of a policy, in place of its class.

    @property
    def samples(self) -> bool:
        """Whether it draws by `Context.per_step` or `Context.per_episode`."""
        return False

    @property
    def remembers(self) -> bool:
        """Whether it can act only as part of an episode."""
        return self.memory_size > 0

    @property
    def tabulates(self) -> bool:
        """Whether each component's probabilities follow from the observation and the step alone."""
        return not self.spaces.continuous

    @property
    def components(self) -> tuple["Policy", ...]:
        """The policies of which each episode follows one. Only a mixture has others than itself."""
        return (self,)

    @property
    def core(self) -> "Policy":
        """The policy inside all wrappers."""
        return self

    @property
    def regulator(self) -> "Regulator | None":
        """The wrapper that sets it on a plant or a controller, if it has one."""
        return None

    @property
    def safeguard(self) -> "Guarded | None":
        """The wrapper that checks its readings, if it has one."""
        return None

    @property
    def functions(self) -> list[Function]:
        """Its tables and networks, and its members'. The first is one that it acts by."""
        return [value for part in self.core.components for value in vars(part).values() if isinstance(value, Function)]

    @property
    def breaks_ties(self) -> bool:
        """Whether a second value decides among its best actions."""
        return any(isinstance(part, GreedyPolicy) and part.tiebreak for part in self.core.components)

    def ranked(self) -> "Policy":
        """Returns a policy that acts alike, with a table's values replaced by their ranks, which take a byte each."""
        return self

    def without_history(self, rows: Transitions) -> tuple["Policy", Transitions]:
        """Returns a policy that needs no past steps, and the rows as that policy sees them."""
        return self, rows

    def shown(self, memory: Array, columns: Array) -> tuple["Policy", Array]:
        """Returns the policy that has the values and probabilities at this step, and the columns that it is shown."""
        return self, columns

    def drawn(self, seed: int) -> "Policy":
        """Returns the policy with its random choices for one episode fixed by the seed."""
        return self

    # Acting outside an episode.

    def choose(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        """Returns the most likely stored action of each row, for a policy with no memory. Ties go to the lowest."""
        context = Context(h, proposal=self.proposer()(moment(columns, h, mask)))
        return self.step(NOTHING, columns, mask, context).action

    def distribution(self, columns: np.ndarray, h: int, mask: Mask = None) -> np.ndarray:
        """Returns the probability of each discrete action, [B, actions]."""
        return one_hot(self.choose(columns, h, mask), self.spaces)

    def act(self, observations: Observations, h: ArrayLike | None = None, mask: ArrayLike | None = None) -> np.ndarray:
        """The most likely action for each of a batch of observations, at step `h` (one number, or one a row).

        `mask` holds 0 or 1 for each observation and action, and an action with 0 is never returned. By default it is
        the observations' own part `action_mask`, if they have one and the policy was trained to keep to it.
        """
        self._refuse_memory()
        stored = self._apply(self.choose, observations, h, self.checked_mask(observations, mask))
        return self.spaces.in_parts(self.spaces.simulator_actions(stored))

    def for_episode(self, seed: int) -> "Policy | Episode":
        """The policy to follow for one episode: its `act` samples, if this policy is random."""
        return self.drawn(seed)

    def _refuse_memory(self) -> None:
        if self.remembers:
            raise InputError(
                "this policy remembers its past steps: "
                "call policy.for_episode(seed) as each episode starts, and act on what that returns"
            )

    def checked_mask(self, observations: Observations, mask: ArrayLike | None) -> Mask:
        """Returns a user's mask, or else the observed one. A last observation that allows nothing allows everything."""
        if mask is None and self.spaces.masked and self.spaces.observes_masks:
            observed = self.spaces.observed_masks(self.spaces.columns(observations))
            mask = np.where(observed.any(axis=1, keepdims=True), observed, 1)
        if mask is None:
            return None
        if self.spaces.continuous:
            raise InputError("a mask is for discrete actions")
        allowed = self.spaces.mask(mask)
        if not allowed.any(axis=1).all():
            raise InputError("a mask allows no action")
        return allowed

    def _apply(
        self, method: Callable[..., Array], observations: Observations, h: ArrayLike | None, beside: Array | None
    ) -> np.ndarray:
        """Returns `method(columns, h, beside)` for a user's observations."""
        columns = self.spaces.columns(observations)
        self.spaces.check(columns)
        check_rows(columns, beside)
        (result,) = self.by_step(lambda h, rows: [method(columns[rows], h, rows_of(beside, rows))], h, len(columns))
        return result

    def by_step(
        self, function: Callable[[int, Rows], Sequence[Array]], h: ArrayLike | None, count: int
    ) -> Sequence[Array]:
        """Calls `function(h, rows)` for each step that some of `count` rows are at, and joins its arrays by row."""
        if self.horizon is None:
            return function(0, slice(None))
        steps = np.asarray(h)
        if steps.dtype.kind not in "iu" or (steps < 0).any() or (steps >= self.horizon).any():
            raise InputError(f"h must be a whole number from 0 to {self.horizon - 1}, not {h!s}")
        if steps.shape not in ((), (count,)):
            raise InputError(f"h must be one number or one for each of the {count} observations")
        if steps.size <= 1:  # one step for all, or no rows
            return function(int(steps.sum()), slice(None))
        results = [function(int(step), steps == step) for step in np.unique(steps)]
        places = np.argsort(np.argsort(steps, kind="stable"))
        return [np.concatenate(parts)[places] for parts in zip(*results, strict=True)]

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

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        xp = context.xp
        scores = within(self.allowed(columns, mask, xp), self.q(self.spaces, columns, context.h, xp), xp)
        if self.tiebreak is not None:
            tied = near_best(scores, self.tie_margin, xp)
            scores = within(tied, self.tiebreak(self.spaces, columns, context.h, xp), xp)
        if context.among_ties is not None:
            return Step(sample(near_best(scores, 0), context.among_ties), memory)
        return Step(xp.argmax(scores, axis=1), memory)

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


@dataclass(frozen=True, repr=False, eq=False)
class Composite(Policy):
    """A policy that is made of others."""

    members: tuple[Policy, ...]

    @property
    def samples(self) -> bool:
        return len(self.components) > 1 or any(member.samples for member in self.members)

    def for_members(self, members: np.ndarray) -> Policy:
        parts = tuple(part.for_members(members) for part in self.members)
        return self if parts == self.members else replace(self, members=parts)

    def ranked(self) -> Policy:
        return replace(self, members=tuple(member.ranked() for member in self.members))


@dataclass(frozen=True, repr=False, eq=False)
class MixturePolicy(Composite):
    """The paper's output: one of the iterates, drawn uniformly for each episode."""

    members: tuple[Any, ...]  # greedy policies, or actors

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        """With no number to draw by, it takes the members' most common action, or their mean if that is continuous."""
        xp = context.xp
        if context.per_episode is not None:
            drawn, places = np.unique((context.per_episode * len(self.members)).astype(int), return_inverse=True)
            actions = np.stack([self.members[index].step(memory, columns, mask, context).action for index in drawn])
            return Step(actions[places, np.arange(len(places))], memory)
        if self.spaces.continuous:
            units = sum(member.unit(columns, context.h, xp) for member in self.members)
            return Step(self.spaces.from_unit(units / len(self.members), xp), memory)
        return Step(xp.argmax(self.distribution(columns, context.h, mask, xp), axis=1), memory)

    def distribution(self, columns: Array, h: int, mask: Mask = None, xp: ArrayModule = NUMPY) -> Array:
        steps = [member.step(NOTHING, columns, mask, Context(h, xp)) for member in self.members]
        first, *others = (one_hot(step.action, self.spaces, xp) for step in steps)
        return sum(others, first) / len(steps)

    def q_values(self, observations: Observations, *arguments: Any, **named: Any) -> np.ndarray:
        """The mean of the members' values."""
        return np.mean([member.q_values(observations, *arguments, **named) for member in self.members], axis=0)

    @property
    def components(self) -> tuple[Policy, ...]:
        return self.members

    def drawn(self, seed: int) -> Policy:
        return self.members[np.random.default_rng(seed).integers(len(self.members))]


def check_rows(columns: Array, beside: Array | None) -> None:
    if beside is not None and len(beside) != len(columns):
        raise InputError(f"a mask or actions must have a row for each of the {len(columns)} observations")


def one_hot(actions: Array, spaces: Spaces, xp: ArrayModule = NUMPY) -> Array:
    return (xp.reshape(actions, (-1, 1)) == np.arange(spaces.num_actions)).astype(np.float64)


def within(mask: Mask, scores: Array, xp: ArrayModule = NUMPY) -> Array:
    """Returns the scores, with −∞ for each forbidden action."""
    return scores if mask is None else xp.where(mask, scores, -np.inf)


def guarded(log_odds: Array, margin: float, mask: Mask, xp: ArrayModule = NUMPY) -> Array:
    """The actions that the mask allows, less those that the logging policy took far less often than the likeliest."""
    return near_best(within(mask, log_odds, xp), margin, xp)


def near_best(scores: Array, margin: float, xp: ArrayModule = NUMPY) -> Array:
    return scores >= xp.max(scores, axis=1, keepdims=True) - margin
