"""The replay buffer: the run's rows in Reverb's tables and in the learner's cache, within --memory."""

import itertools
from collections.abc import Iterator

import numpy as np

from hytq.config.defaults import round_steps
from hytq.config.machine import COPIES_OF_A_ROW, PARTS
from hytq.config.ranges import Ranges
from hytq.learner.fitting.cache import Cache
from hytq.learner.loops.session import Session
from hytq.replay.dispatcher import Dispatcher
from hytq.transitions import Transitions

RECENCY = 3.0  # where the simulator is deterministic


class Rows:
    def __init__(self, session: Session, dispatcher: Dispatcher) -> None:
        """Refills the tables from the run folder, and the cache from the offline tables."""
        self._session, self._dispatcher, folder, config = session, dispatcher, session.folder, session.run.config
        self._room = (config.memory or 0) * 1e9 / COPIES_OF_A_ROW
        self._lanes = config.lanes or 0
        dispatcher.fill_offline(folder.read_offline())
        sharing = None if config.backups else config.horizon, bool(config.share_steps), config.offline_share
        lookahead = config.lookahead or 1, config.gamma or 1
        ranges = Ranges(config.uncertain) if config.uncertain else None
        self.cache = Cache(dispatcher.start(), *sharing, session.window.rows, lookahead, ranges, config.recency or 1)
        for batch in folder.read_batches(
            folder.batch_paths(session.checkpoint.iteration), 2**62 if self._lanes else self._room / PARTS
        ):
            dispatcher.fill_online(batch)
            self.keep(batch)

    def choose_recency(self, deterministic: bool) -> None:
        """New rows show where the policy now fails. But where outcomes are random, a fit to them learns their luck."""
        self.cache.recency = RECENCY if deterministic else 1.0
        self._session.update(recency=self.cache.recency)
        if deterministic:
            self._session.say(f"the simulator is deterministic, so fits favour new rows, with --recency {RECENCY:g}")

    def keep(self, batch: Transitions) -> None:
        explored = batch.extras.get("explored", np.zeros(len(batch), bool)) if self._lanes else None
        parts = self._parts(batch.with_extras(explored=explored))
        if sum(self.cache.append(rows, self._room) for rows in parts):
            self._dispatcher.forget_online()
            self._session.say_once(
                "memory",
                f"warning: the online data has filled --memory {self._session.run.config.memory:g} (GB), so fits now "
                "leave out the oldest iterations' rows, which stay in the run folder",
            )

    def _parts(self, batch: Transitions) -> Iterator[Transitions]:
        """The units in which old rows go: the same whether they come from the actors or from the run folder."""
        if not self._lanes:
            return batch.split(int(self._room / PARTS / batch.row_bytes))
        size = round_steps(self._lanes)
        ends = (np.flatnonzero(batch.bootstraps)[size - 1 : -1 : size] + 1).tolist()
        return (batch[first:end] if ends else batch for first, end in itertools.pairwise([0, *ends, len(batch)]))
