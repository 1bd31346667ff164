"""One Q for every step, backed up again and again. HyTQ does that between collections, and RPQ on a log."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import tensorflow as tf

from hytq.config.models import traits
from hytq.config.settings import Robustness
from hytq.learner.backup import Backup, Statistics, some_rows
from hytq.learner.base import Learner, Losses, Metrics, lam_estimator
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.fitting.function_class import Examples, map_fields, rows_of
from hytq.learner.state import Iterate, Networks, Snapshot
from hytq.learner.target_policies import BackupInputs
from hytq.policies.policy import Policy
from hytq.values import LamEstimator, ValueRange

LAST_RATE_SCALE = 0.1  # the share of the learning rate that is left at the end of training
GROWTH = 1.1  # of the rows, after which the inputs are standardised anew
AVERAGED_SHARE = 0.2  # of the backups so far: about how many the policy is the mean of
MOST_AVERAGED = 40  # backups, while new rows are coming


class StationaryLearner(Learner):
    """Each fit of a network has its own noise, so the policy is a running mean of them. A derived λ follows Q."""

    _drawn: Examples | None = None  # for the next compiled call

    def update(
        self,
        buffer: ReplayBuffer,
        backups: int,
        robustness: Robustness,
        progress: float,
        rng: np.random.Generator,
        upcoming: int = 0,
    ) -> Metrics:
        buffer.require_rows()
        self._take_stock(buffer, growth=math.inf if self._settings.offline else GROWTH)
        values = self._value_range(buffer, robustness)
        rate_scale = 1 - (1 - LAST_RATE_SCALE) * min(1, progress) if self._functions.continual else 1.0
        backup, compiled_round = self._compile(robustness, self._round)
        self.state = replace(self.state, networks=backup.completed(self.state.networks, rng))
        # TV's λ caps the values, which could hardly grow in a round if it did not follow them after each backup.
        room = 1 if robustness.derives and robustness.divergence == "tv" else self._functions.backups_a_call

        counts = [min(room, backups - done) for done in range(0, backups, room)]
        losses = []
        for count, next_count in zip(counts, [*counts[1:], min(room, upcoming)], strict=True):
            state = self.state
            if robustness.derives:
                robustness = replace(robustness, level=state.lam or _first_lam(values, robustness.divergence))
            examples = self._drawn or self._draw(buffer, count, values, 0, rng)
            average = state.average if state.average and state.backups else self._newest()
            with ThreadPoolExecutor(1) as meanwhile:
                drawing = meanwhile.submit(self._draw, buffer, next_count, values, 0, rng) if next_count else None
                networks, stack, statistics = compiled_round(
                    state.networks,
                    average.stack,
                    examples if backup.side_by_side else _padded(examples, count, room),
                    len(examples.rewards) // count,
                    self._inputs(buffer, robustness, values, 0, rate_scale),
                    self._averaging_rates(state.backups + np.arange(room)),
                    np.array(count, np.int32),
                )
            self._drawn = drawing.result() if drawing else None
            losses += [np.asarray(statistics.losses) / count] * count
            estimator = lam_estimator(values, [statistics])
            lam = estimator.lam(robustness.divergence, figures=7) if robustness.derives else state.lam
            average = Iterate(stack, bounds=values.bounds())
            self.state = replace(state, networks=networks, average=average, backups=state.backups + count, lam=lam)
        mean_losses = Losses.mean(losses, robustness.divergence)
        return Metrics(*mean_losses, lam if robustness.derives else None, estimator.lam("tv"), estimator.lam("kl"))

    def _round(
        self,
        backup: Backup,
        networks: Networks,
        average: Snapshot,
        examples: Examples,
        rows: int,
        inputs: tf.Tensor,
        rates: tf.Tensor,
        count: tf.Tensor,
    ) -> tuple[Networks, Snapshot, Statistics]:
        """Makes `count` backups, each on its own `rows` of the examples, and moves the average by each one's rate.

        The statistics are the last backup's, but for the losses, which are summed.
        """
        parts = map_fields(lambda field: tf.reshape(field, (-1, rows, *field.shape[1:])), examples)
        backup_inputs = backup.part(BackupInputs.of)(inputs)

        def back_up(index: tf.Tensor, networks: Networks, average: Snapshot, before: Statistics) -> tuple:
            networks, statistics = backup(networks, rows_of(parts, index), backup_inputs)
            average = backup.part(self._averaged)(average, networks, rates[index])
            return index + 1, networks, average, statistics._replace(losses=before.losses + statistics.losses)

        margins = some_rows(tf.zeros(rows, inputs.dtype))
        blank = Statistics(tf.zeros(3, inputs.dtype), margins, tf.zeros(2, inputs.dtype))
        return tf.while_loop(lambda index, *_: index < count, back_up, (0, networks, average, blank))[1:]

    def _averaged(self, average: Snapshot, networks: Networks, rate: tf.Tensor) -> Snapshot:
        newest = self._target_policy.snapshot(networks)
        return tf.nest.map_structure(lambda old, new: (1 - rate) * old + rate * new, average, newest)

    def _averaging_rates(self, backups: np.ndarray) -> np.ndarray:
        """Returns the newest fit's share in the policy, after each of these numbers of earlier backups."""
        model = traits(self._settings.model)
        least = 1 / MOST_AVERAGED if model.averages else 1
        if self._settings.offline and not model.exact:
            least = 0
        return np.clip(2 / (AVERAGED_SHARE * backups + 1), least, 1).astype(self._functions.dtype)

    def behaviour(self) -> Policy:
        """Actors follow the newest fit, whose noise helps them to explore."""
        if not self.state.backups:
            return self.policy()
        return self._target_policy.behaviour(self._newest(), self._standardiser)


def _first_lam(values: ValueRange, divergence: str) -> float:
    """Returns λ for the backup of Q = 0."""
    return LamEstimator(values).add(np.array([-values.fail(0)]), np.zeros(1)).lam(divergence)


def _padded(examples: Examples, backups: int, room: int) -> Examples:
    """Adds rows that no backup reads, so that XLA sees one shape in rounds of every length."""
    if backups == room:
        return examples

    def padded(field: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(field) // backups * room, *field.shape[1:]), field.dtype)
        whole[: len(field)] = field
        return whole

    return map_fields(padded, examples)
