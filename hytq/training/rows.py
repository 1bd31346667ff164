"""The replay buffer: the run's rows in Reverb's tables and in the learner's cache, within --memory."""

import itertools
from collections.abc import Iterator

import numpy as np

from hytq.config.machine import COPIES_OF_A_ROW, PARTS
from hytq.config.modes import Derived, InLanes
from hytq.config.ranges import Ranges
from hytq.learner.fitting.cache import Cache
from hytq.notes import warning
from hytq.replay.dispatcher import Dispatcher
from hytq.training.learning import Learning
from hytq.transitions import Transitions

RECENCY = 3.0  # where the simulator is deterministic


class Rows:
    def __init__(self, learning: Learning, dispatcher: Dispatcher) -> None:
        """Refills the tables from the run folder, and the cache from the offline tables."""
        self._learning = learning
        self._session = session = learning.session
        self._dispatcher = dispatcher
        self._plan = plan = learning.run.hytq
        self._room = plan.memory * 1e9 / COPIES_OF_A_ROW
        folder = session.folder
        dispatcher.fill_offline(folder.read_offline())
        self.cache = Cache(
            dispatcher.read_offline(),
            plan.policy_horizon,
            plan.share_steps,
            None if plan.offline_share is Derived.FROM_DATA else plan.offline_share,
            learning.window.rows,
            (plan.lookahead, plan.gamma),
            Ranges(plan.uncertain) if plan.uncertain else None,
        )
        if recency := self._recency():
            self.cache.recency = recency
        paths = folder.batch_paths(session.checkpoint.iteration)
        for batch in folder.read_batches(paths, 2**62 if plan.lanes else self._room / PARTS):
            dispatcher.fill_online(batch)
            self.keep(batch)

    def _recency(self) -> float | None:
        """Returns None while the run has yet to choose it."""
        return self._learning.learned.recency if self._plan.recency is Derived.FROM_DATA else self._plan.recency

    def choose_recency(self, deterministic: bool) -> None:
        """New rows show where the policy now fails. But where outcomes are random, a fit to them learns their luck."""
        if self._recency():
            return
        self.cache.recency = RECENCY if deterministic else 1.0
        self._learning.learn(recency=self.cache.recency)
        if deterministic:
            self._session.say(f"the simulator is deterministic, so fits favour new rows, with --recency {RECENCY:g}")

    def keep(self, batch: Transitions) -> None:
        explored = batch.extras.get("explored", np.zeros(len(batch), bool)) if self._plan.lanes else None
        parts = self._parts(batch.with_extras(explored=explored, perturbed=None))
        if sum(self.cache.append(rows, self._room) for rows in parts):
            self._dispatcher.forget_online()
            text = (
                f"the online data has filled --memory {self._plan.memory:g} (GB), so fits now "
                "leave out the oldest iterations' rows, which stay in the run folder"
            )
            self._session.say_once("memory", warning(text))

    def _parts(self, batch: Transitions) -> Iterator[Transitions]:
        """The units in which old rows go: the same whether they come from the actors or from the run folder."""
        if not isinstance(self._plan.collection, InLanes):
            return batch.split(int(self._room / PARTS / batch.row_bytes))
        size = self._plan.collection.round_steps
        ends = (np.flatnonzero(batch.bootstraps)[size - 1 : -1 : size] + 1).tolist()
        return (batch[first:end] if ends else batch for first, end in itertools.pairwise([0, *ends, len(batch)]))
