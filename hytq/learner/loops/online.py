"""HyTQ's loop: collect with π_k, fit backward, save, report."""

import time
from typing import cast

import numpy as np

from hytq.config.models import traits
from hytq.config.settings import Collecting, Passes, Robustness, part
from hytq.files import nested, under
from hytq.learner.building import function_class
from hytq.learner.fitting.cache import Cache
from hytq.learner.hytq import Hytq
from hytq.learner.loops.board import banded
from hytq.learner.loops.drawing import drawing
from hytq.learner.loops.session import Session
from hytq.policies.functions import Standardiser
from hytq.replay.client import Replay
from hytq.replay.dispatcher import Dispatcher, Result
from hytq.replay.messages import Ticket
from hytq.runs.selection import hand_over
from hytq.transitions import Transitions


class OnlineLoop:
    def __init__(self, session: Session, replay: Replay) -> None:
        self._session, self._folder, self._config = session, session.folder, session.run.config
        self._dispatcher = Dispatcher(replay, session.run, session.say)
        self._algorithm: Hytq | None = None
        self._passes, self._collecting = part(Passes, self._config), part(Collecting, self._config)
        self._drawing = drawing(self._config, under("nature", session.checkpoint.state))
        self._dropped = 0

    def run(self) -> None:
        finished = self._config.finished(self._session.checkpoint.history)  # as after a crash at the very end
        try:
            self.start()
            while not finished:
                finished = self.step()
        finally:
            if self._config.port:
                self._dispatcher.end(failed=not finished)

    def start(self) -> None:
        """Refills the tables from the run folder, and the cache from the offline tables."""
        config, spaces, done = self._config, self._session.run.spaces, self._session.checkpoint.iteration
        passes = self._passes
        online = Transitions.concatenate([Transitions.empty(spaces), *map(self._folder.read_online, range(done))])
        if not done:
            self._folder.write_policy(
                self._hytq(Standardiser.identity(spaces), Robustness("none", 0, 1 / 2)).zero_policy(), 0
            )
        self._policy = self._folder.read_policy(done)
        self._dispatcher.fill_offline(self._folder.read_offline())
        self._dispatcher.fill_online(online)
        offline = self._dispatcher.start()
        self._cache = Cache(offline, passes.fitted_horizon, passes.share_steps, config.offline_share)
        self._cache.append(online)

    def step(self) -> bool:
        """One iteration. Returns whether it was the last."""
        session, config, begun = self._session, self._config, time.monotonic()
        k, state = session.checkpoint.iteration, session.checkpoint.state
        with session.phase("collect"):
            collected = self._episodes(k, self._collecting.episodes, validation=False)
        batch, collect_seconds = cast(Transitions, collected.transitions), time.monotonic() - begun
        with session.phase("save"):
            self._folder.write_online(k, batch)
        with session.phase("fit"):
            self._cache.append(batch)
            family = self._drawing.answer(self._cache, collected.returns)
            inputs = under("inputs", state) or vars(Standardiser.fit(session.run.spaces, self._cache.observations()))
            result = self._prepared(Standardiser(**inputs)).improve(self._cache, state, k)
        self._policy = result.policy
        scalars = result.scalars | family | self._counts() | {"return/training": float(collected.returns.mean())}
        detail = {
            "throughput/steps_per_second": len(batch) / collect_seconds,
            "time/simulator": collected.simulator_seconds,
        }
        if config.select == "best" or config.target_return is not None:
            with session.phase("validate"):
                validated = self._episodes(k + 1, config.validation_episodes, validation=True)
            scalars["return/validation"] = self._drawing.score(validated.returns)
            detail["time/simulator"] += validated.simulator_seconds

        history = [*session.checkpoint.history, {"iteration": k + 1, **scalars}]
        last = config.finished(history) or session.out_of_time()
        with session.phase("save"):
            self._folder.write_policy(self._policy, k + 1)
            kept = hand_over(self._folder, config.select, history, last)
        detail |= banded(result.by_step, self._passes.horizon) | {"time/iteration": time.monotonic() - begun}
        state = result.state | nested("inputs", inputs) | nested("nature", self._drawing.state)
        session.finish(k + 1, state, scalars, detail)
        self._folder.keep_iterates(kept)
        self._warn(collected)
        return last

    def _episodes(self, iteration: int, episodes: int, validation: bool) -> Result:
        """Episodes of the current policy. Every iterate is validated on the same seeds."""
        size, tickets = self._collecting.ticket_episodes, []
        points = self._drawing.points(iteration, episodes, validation)
        for number, first in enumerate(range(0, episodes, size)):
            entropy = [self._config.seed, 0, 4, number] if validation else [self._config.seed, iteration, 3, number]
            seed = int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])
            own = points[first : first + size]
            tickets.append(Ticket(iteration, validation, number, seed, len(own), tuple(own.ravel().tolist())))
        return self._dispatcher.gather(self._dispatcher.issue(tickets, self._policy))

    def _prepared(self, standardiser: Standardiser) -> Hytq:
        if self._algorithm is None:
            self._algorithm = self._hytq(
                standardiser, self._session.robustness(self._cache.offline, self._cache.online)
            )
        return self._algorithm

    def _hytq(self, standardiser: Standardiser, robustness: Robustness) -> Hytq:
        spaces = self._session.run.spaces
        functions = function_class(self._session.fitting(), spaces, standardiser)
        return Hytq(spaces, functions, robustness, self._passes, traits(self._config.model).averages)

    def _counts(self) -> dict[str, float]:
        return {
            "tables/offline_rows": len(self._cache.offline),
            "tables/online_rows": len(self._cache.online),
            "actors/alive": self._dispatcher.actors,
            "actors/tickets_reissued": self._dispatcher.reissued,
            "actors/messages_dropped": self._dispatcher.dropped,
        }

    def _warn(self, collected: Result) -> None:
        for note in collected.notes:
            self._session.say_once(note, note)
        if collected.deterministic:
            self._session.say(
                f"warning: the simulator looks deterministic, and {self._config.divergence} only reweights outcomes "
                "that can happen, so it adds no caution; give it some with --noise"
            )
        if self._dispatcher.dropped > self._dropped:
            self._dropped = self._dispatcher.dropped
            self._session.say(f"warning: dropped {self._dropped} messages that were not sealed with the run's token")
