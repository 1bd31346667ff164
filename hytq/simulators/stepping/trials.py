"""Playing a whole policy in given scenarios, and noting how near each episode comes to each limit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hytq.config.limits import Limits
from hytq.policies.policy import Policy
from hytq.policies.sensors import extremes
from hytq.simulators.batches import Batch, BatchWrapper, Outcome
from hytq.simulators.make import Simulator
from hytq.simulators.stepping.rollout import Following, rollout


class Played(NamedTuple):
    returns: np.ndarray
    peaks: np.ndarray
    steps_kept: np.ndarray
    extremes: np.ndarray


def play(
    batch: Batch,
    policy: Policy,
    seeds: np.ndarray,
    simulators: Sequence[Simulator],
    noise: np.ndarray,
    horizon: int,
    limits: Limits,
) -> Played:
    """`simulators` has one for each seed, or is empty where all are the batch's own. `noise` is on the actions."""
    recorder = _Recorder(batch, limits, len(seeds))

    def prepare(episodes: slice) -> None:
        recorder.first = episodes.start
        batch.simulators[: len(simulators[episodes])] = simulators[episodes]

    done = rollout(
        recorder,
        Following(policy),
        episodes=len(seeds),
        horizon=horizon,
        seed=int(seeds[0]),
        noise=noise,
        record=False,
        prepare=prepare,
        starts=seeds,
    )
    return Played(done.returns, recorder.peaks, recorder.steps_kept, recorder.extremes)


class _Recorder(BatchWrapper):
    """A batch that keeps a few figures of each episode in place of its rows. Its seat 0 plays episode `first`."""

    def __init__(self, batch: Batch, limits: Limits, episodes: int) -> None:
        super().__init__(batch)
        self._batch = batch
        self._limits = limits
        self.first = 0
        self.peaks = np.full((episodes, len(limits.ends)), -np.inf)
        self.steps_kept = np.zeros(self.peaks.shape, int)
        self.extremes = np.zeros((0, batch.spaces.num_columns))

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        columns = self._batch.reset(seeds, seats)
        self.extremes = extremes(np.vstack([self.extremes, columns]))
        return columns

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        outcome = self._batch.step(live, actions)
        columns, episodes = outcome[0], self.first + live
        self.extremes = extremes(np.vstack([self.extremes, columns]))
        if self._limits:
            excess = self._limits.excess(self.signals(live), columns)
            self.peaks[episodes] = np.maximum(self.peaks[episodes], excess)
            self.steps_kept[episodes] += self.peaks[episodes] <= 0
        return outcome
