"""HyTQ's backward pass (Algorithm 2 of Panaganti, Wierman and Mazumdar, 2024), which fits a Q for each step."""

import math
from dataclasses import replace

import numpy as np
import tensorflow as tf

from hytq.config.models import traits
from hytq.config.settings import NO_CAUTION, Robustness
from hytq.learner.backup import Backup, Statistics
from hytq.learner.base import Learner, Losses, Metrics, lam_estimator
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.fitting.function_class import Examples, map_fields
from hytq.learner.state import Iterate, Networks, Snapshot
from hytq.learner.target_policies import BackupInputs
from hytq.values import CAPPED_SHARE, ValueRange

BLOCK_SHARE = 0.15  # of the steps left: how many neighbouring steps' networks are averaged
UNBLOCKED = 32  # steps next to the horizon, where Q changes too quickly with h for that


class BackwardLearner(Learner):
    """Each update is one whole pass. It starts from Q = 0, and keeps only the networks' features from the last."""

    def update(
        self,
        buffer: ReplayBuffer,
        backups: int,
        robustness: Robustness,
        progress: float,
        rng: np.random.Generator,
        upcoming: int = 0,
    ) -> Metrics:
        self._take_stock(buffer, growth=math.inf)
        values = self._value_range(buffer, robustness)
        lam = None
        if robustness.derives:
            lam = self._derived_lam(buffer, robustness, values, rng)
            robustness = replace(robustness, level=lam)

        networks, iterate, steps = self._backward_pass(buffer, robustness, values, rng)

        losses = Losses.mean([step.losses for step in steps.values()], robustness.divergence)
        estimator = lam_estimator(values, [*steps.values()])
        outgrown = lam is not None and estimator.lam(robustness.divergence) > 2 * lam
        outgrown |= (losses.capped_share or 0) > 2 * CAPPED_SHARE
        self.state = replace(self.state, networks=networks, average=iterate, backups=0, lam=lam, lam_outgrown=outgrown)
        by_step = {h: Losses.mean([step.losses], robustness.divergence) for h, step in steps.items()}
        return Metrics(*losses, lam, estimator.lam("tv"), estimator.lam("kl"), by_step)

    def _backward_pass(
        self, buffer: ReplayBuffer, robustness: Robustness, values: ValueRange, rng: np.random.Generator
    ) -> tuple[Networks, Iterate, dict[int, Statistics]]:
        """Returns the networks of step 0, the greedy policy, and the statistics of each step that has data."""
        backup, compiled_backup = self._compile(robustness, _one_backup)
        bounds = values.bounds()
        horizon = len(bounds)
        share_steps = self._settings.share_steps
        blocks = _Blocks(horizon, averaged=share_steps and traits(self._settings.model).averages)
        steps = {}

        networks = backup.zero(rng, like=self.state.networks)  # Q_H = 0
        for h in reversed(range(horizon)):
            rows = buffer.at_step(None if share_steps else h, final=h == horizon - 1)
            if len(rows):
                examples = self._draw(rows, 1, values, h, rng)
                networks, statistics = compiled_backup(networks, examples, self._inputs(rows, robustness, values, h))
                steps[h] = map_fields(np.asarray, statistics)
            else:
                networks = backup.zero(rng, like=networks)  # a step with no data has Q = 0
            blocks.add(h, self._snapshot(networks))
        return networks, Iterate(blocks.stack(), blocks.slots, bounds), steps

    def _derived_lam(
        self, buffer: ReplayBuffer, robustness: Robustness, values: ValueRange, rng: np.random.Generator
    ) -> float:
        """Returns the λ that suits a plain pass. With no log, it is derived anew once the values have outgrown it."""
        if self.state.lam is not None and (len(buffer.log) or not self.state.lam_outgrown):
            return self.state.lam
        _, _, steps = self._backward_pass(buffer, replace(robustness, level=NO_CAUTION), values, rng)
        return lam_estimator(values, [*steps.values()]).lam(robustness.divergence)

    def _first_step(self) -> Iterate:
        """Returns step 0's own fit, since its block's mean has the lower values of later steps."""
        return self._newest()._replace(bounds=self._average().bounds)


def _one_backup(
    backup: Backup, networks: Networks, examples: Examples, inputs: tf.Tensor
) -> tuple[Networks, Statistics]:
    return backup(networks, examples, BackupInputs.of(inputs))


class _Blocks:
    """The policy of a pass, with one slot for each block of steps.

    Where steps share data, neighbours far from the horizon fit nearly the same function, each with its own noise. Their
    mean is steadier than any one of them, and far smaller to store.
    """

    def __init__(self, horizon: int, averaged: bool) -> None:
        self._sizes: list[int] = []
        left = horizon
        while left > 0:
            self._sizes.append(int(BLOCK_SHARE * left) if averaged and left > UNBLOCKED else 1)
            left -= self._sizes[-1]
        self.slots = np.repeat(np.arange(len(self._sizes)), self._sizes)
        self._sums: dict[int, Snapshot] = {}

    def add(self, h: int, snapshot: Snapshot) -> None:
        slot = self.slots[h]
        if slot in self._sums:
            snapshot = tf.nest.map_structure(np.add, self._sums[slot], snapshot)
        self._sums[slot] = snapshot

    def stack(self) -> Snapshot:
        def means(*sums: np.ndarray) -> np.ndarray:
            return np.stack([total / size for total, size in zip(sums, self._sizes, strict=True)])

        return tf.nest.map_structure(means, *(self._sums[slot] for slot in range(len(self._sizes))))
