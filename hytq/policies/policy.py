"""What every policy is.

`step` is the one way in which a policy acts. It works on columns and stored actions, and takes an array module, so the
same lines run in NumPy and make the ONNX graph and the C. `act`, `q_values`, `probabilities` and `for_episode` are
public, and speak the simulator's observations and actions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hytq.errors import InputError
from hytq.policies.arrays import NOTHING, NUMPY, Array, ArrayModule, Mask, Rows, rows_of
from hytq.policies.functions import Function
from hytq.policies.moment import Proposer, moment
from hytq.spaces import Spaces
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
        return any(part.breaks_ties for part in self.core.components if part is not self)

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


def check_rows(columns: Array, beside: Array | None) -> None:
    if beside is not None and len(beside) != len(columns):
        raise InputError(f"a mask or actions must have a row for each of the {len(columns)} observations")


def one_hot(actions: Array, spaces: Spaces, xp: ArrayModule = NUMPY) -> Array:
    return (xp.reshape(actions, (-1, 1)) == np.arange(spaces.num_actions)).astype(np.float64)
