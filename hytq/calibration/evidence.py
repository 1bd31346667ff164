"""A log as calibration reads it: single steps in segments, and what a simulator predicts for them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hytq.runs.correction import situations
from hytq.spaces import Spaces
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Evidence:
    """Rows in order. A segment is an episode or a piece of one: what is held out, and resampled, as a whole.

    A row's *outcomes* are the changes of its observation, one-hot where that is discrete, and last its reward.
    """

    spaces: Spaces
    columns: np.ndarray  # [N, columns]
    actions: np.ndarray  # [N, lags, *action shape], the simulator's own: the row's, then those of the steps before
    successors: np.ndarray  # [N, columns]
    rewards: np.ndarray  # [N]
    segments: np.ndarray  # [N], ascending
    has_rewards: bool = True

    @classmethod
    def of(cls, rows: Transitions, spaces: Spaces, lags: int = 1, has_rewards: bool = True) -> "Evidence":
        """Every row, with an episode a segment. Before an episode's start, its first action counts as held."""
        firsts = np.r_[True, (rows.terminated | rows.truncated)[:-1]]
        episodes = np.cumsum(firsts) - 1
        earlier = np.maximum(np.arange(len(rows))[:, None] - np.arange(lags), np.flatnonzero(firsts)[episodes, None])
        actions = spaces.simulator_actions(rows.actions)[earlier]
        columns, successors = rows.observations.astype(np.float64), rows.next_observations.astype(np.float64)
        return cls(spaces, columns, actions, successors, rows.rewards.astype(np.float64), episodes, has_rewards)

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, rows: np.ndarray | slice) -> "Evidence":
        names = ("columns", "actions", "successors", "rewards", "segments")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @cached_property
    def firsts(self) -> np.ndarray:
        """The row at which each segment starts."""
        return np.flatnonzero(np.diff(self.segments, prepend=-1))

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.firsts, append=len(self))

    @property
    def _places(self) -> np.ndarray:
        return np.arange(len(self)) - np.repeat(self.firsts, self.lengths)

    def grouped(self, least: int) -> "Evidence":
        """In `least` segments or more. Where there are fewer, they are cut into equal pieces, twice as many."""
        if len(self.firsts) >= least:
            return self
        lengths, longest = np.repeat(self.lengths, self.lengths), max(len(self) // (2 * least), 1)
        pieces = self._places * -(-lengths // longest) // lengths
        return replace(self, segments=np.cumsum((self._places == 0) | (np.diff(pieces, prepend=0) != 0)) - 1)

    def thinned(self, most: int) -> "Evidence":
        """At most `most` rows: a window of each of many segments, from all over the log."""
        if len(self) <= most:
            return self
        rng, count = np.random.default_rng(0), len(self.firsts)
        kept, order = np.minimum(self.lengths, most // min(count, 24)), rng.permutation(count)
        kept[order[np.cumsum(kept[order]) > most]] = 0
        offsets = self._places - np.repeat(rng.integers(self.lengths - kept + 1), self.lengths)
        return self[(offsets >= 0) & (offsets < np.repeat(kept, self.lengths))]

    def points(self, lags: slice = slice(0, 1)) -> np.ndarray:
        """What a model of the outcomes reads: the observation, and the actions of these lags."""
        first, *others = (situations(self.spaces, self.columns, one) for one in self.actions.swapaxes(0, 1)[lags])
        return np.concatenate([first, *(other[:, self.spaces.num_inputs :] for other in others)], axis=1)

    def outcomes_of(self, successors: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        before, after = (np.asarray(self.spaces.inputs(one), np.float64) for one in (self.columns, successors))
        return np.column_stack([after - before, rewards])

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.outcomes_of(self.successors, self.rewards)

    @cached_property
    def widths(self) -> np.ndarray:
        """How many outcomes belong to each column, and last to the reward."""
        return np.r_[np.maximum(self.spaces.sizes, 1), 1]

    def by_column(self, values: np.ndarray) -> np.ndarray:
        """Sums over each column's outcomes, on the last axis."""
        return np.add.reduceat(values, np.cumsum(self.widths) - self.widths, axis=-1)

    @cached_property
    def spread(self) -> np.ndarray:
        """The log's own deviation of each column's change, and of the reward; its size where it never varies."""
        deviation, size = (np.sqrt(self.by_column(x)) for x in (self.outcomes.var(0), (self.outcomes**2).mean(0)))
        return np.where(deviation > 1e-3 * size, deviation, np.where(size > 0, size, 1.0))

    def errors(self, means: np.ndarray) -> np.ndarray:
        """The logged outcomes less the predicted ones. A log without rewards has no error in them."""
        errors = self.outcomes - means
        errors[..., -1] *= self.has_rewards
        return errors


@dataclass(frozen=True)
class Prediction:
    """Independent estimates of each row's outcomes. A simulator without noise needs one."""

    means: np.ndarray  # [estimates, N, outcomes]
    variances: np.ndarray  # [estimates, N, outcomes], of the simulator's own outcome
    weights: np.ndarray  # [N], from 0 for a row that cannot be predicted to 1

    def __getitem__(self, rows: np.ndarray | slice) -> "Prediction":
        return Prediction(self.means[:, rows], self.variances[:, rows], self.weights[rows])


def paired(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The mean product of two different estimates, over the first axis. Unlike in a square, their noise cancels."""
    count = len(left)
    if count == 1:
        return left[0] * right[0]
    return (left.sum(axis=0) * right.sum(axis=0) - (left * right).sum(axis=0)) / (count * (count - 1))
