"""HyTQ's loop: collect, fit, save, report."""

import time
from dataclasses import replace
from typing import cast

from hytq.config.machine import COPIES_OF_A_ROW, PARTS
from hytq.config.models import traits
from hytq.config.settings import Collecting, Passes, Robustness, part
from hytq.errors import RunError
from hytq.files import nested, under
from hytq.learner.building import function_class
from hytq.learner.fitting.cache import Cache
from hytq.learner.guard import ever_allowed
from hytq.learner.hytq import Hytq
from hytq.learner.loops.board import banded
from hytq.learner.loops.collecting import Collector
from hytq.learner.loops.drawing import drawing
from hytq.learner.loops.session import Session
from hytq.learner.step_dependence import step_dependent
from hytq.policies.functions import Standardiser
from hytq.policies.policy import GreedyPolicy, Policy
from hytq.replay.client import Replay
from hytq.replay.dispatcher import Dispatcher, Result
from hytq.runs.selection import hand_over
from hytq.transitions import Transitions


class OnlineLoop:
    def __init__(self, session: Session, replay: Replay) -> None:
        self._session, self._folder, self._config = session, session.folder, session.run.config
        self._dispatcher = Dispatcher(replay, session.run, session.say)
        self._passes, self._collecting = part(Passes, self._config), part(Collecting, self._config)
        self._drawing = drawing(self._config, under("nature", session.checkpoint.state))
        self._collector = Collector(self._dispatcher, self._folder, self._collecting, self._drawing)
        self._algorithm: Hytq | None = None
        self._dropped, self._room = 0, self._collecting.memory * 1e9 / COPIES_OF_A_ROW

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
        window, passes, done = self._session.window, self._passes, self._session.checkpoint.iteration
        if not done and not self._config.init:
            zero = self._hytq(Robustness("none", 0, 1 / 2)).zero_policy()
            self._folder.write_policy(window.policy(zero), 0)
        self._dispatcher.fill_offline(self._folder.read_offline())
        sharing = passes.fitted_horizon, passes.share_steps, self._config.offline_share
        self._cache = Cache(
            self._dispatcher.start(), *sharing, window.rows, (self._config.lookahead, self._config.gamma or 1)
        )
        for batch in self._folder.read_batches(self._folder.batch_paths(done), self._room / PARTS):
            self._dispatcher.fill_online(batch)
            self._keep(batch)

    def step(self) -> bool:
        """One iteration. Returns whether it was the last."""
        session, config, begun = self._session, self._config, time.monotonic()
        k, state = session.checkpoint.iteration, session.checkpoint.state
        with session.phase("collect"):
            collected = self._collector.batch(k)
            self._keep(batch := cast(Transitions, collected.transitions))
            self._check_steps(k)
            scalars = self._drawing.answer(self._cache, collected.returns)
            if k + 1 != config.iterations:
                self._collector.order_ahead(k + 1)
        with session.phase("save"):
            self._folder.write_online(k, batch)
        with session.phase("fit"):
            self._algorithm = self._algorithm or self._hytq(session.robustness(self._cache.offline, self._cache.online))
            result = self._algorithm.improve(self._cache, state, k)
        with session.phase("save"):
            self._folder.write_policy(session.window.policy(self._guarded(result.policy)), k + 1)
        scalars |= result.scalars | self._counts() | {"return/training": float(collected.returns.mean())}
        earlier = session.checkpoint.history[-1] if session.checkpoint.history else {}
        scalars["steps/simulator"] = earlier.get("steps/simulator", earlier.get("tables/online_rows", 0)) + len(batch)
        detail = {"throughput/steps_per_second": len(batch) / collected.seconds}
        detail["time/simulator"] = collected.simulator_seconds
        if config.select == "best" or config.target_return is not None:
            with session.phase("validate"):
                validated = self._collector.validation(k + 1, config.validation_episodes)
            scalars["return/validation"] = self._drawing.score(validated.returns)
            scalars["steps/simulator"] += validated.steps
            detail["time/simulator"] += validated.simulator_seconds

        history = [*session.checkpoint.history, {"iteration": k + 1, **scalars}]
        last = config.finished(history) or session.out_of_time()
        with session.phase("save"):
            kept = hand_over(self._folder, config.select, history, last)
        detail |= banded(result.by_step, self._passes.horizon) | {"time/iteration": time.monotonic() - begun}
        session.finish(k + 1, result.state | nested("nature", self._drawing.state), scalars, detail)
        self._folder.keep_iterates(kept)
        self._warn(collected)
        if stopped := session.told_to_stop():
            hand_over(self._folder, config.select, history, last=True)
        return last or stopped

    def _check_steps(self, k: int) -> None:
        """Stops sharing rows between steps that prove to differ. It looks each time that the data has doubled."""
        session, horizon = self._session, self._collecting.horizon
        if not (self._passes.share_steps and "share_steps" in session.run.derived) or k & (k + 1):
            return
        found = step_dependent(self._cache.online, session.window.wide, horizon, bool(self._config.uncertain))
        if not found:
            return
        cause = f"the simulator's {found} depend on the step, which is not in the observation"
        if self._config.backups:
            raise RunError(
                f"{cause}, so one Q cannot serve every step: add the step to the observation, give --no-share-steps "
                "for a Q at each step, or --share-steps to go on all the same"
            )
        session.say(f"{cause}, so from now on each step is fitted on its own rows; --share-steps overrides that")
        session.update(share_steps=False)
        self._passes, self._algorithm = part(Passes, session.run.config), None
        self._cache.separate_steps()

    def _guarded(self, policy: Policy) -> Policy:
        if not (policy.spaces.masked and traits(self._config.model).exact and isinstance(policy, GreedyPolicy)):
            return policy
        guard = ever_allowed(policy.spaces, self._cache.offline, self._cache.online)
        return replace(policy, guard=guard, guard_margin=0.5)

    def _keep(self, batch: Transitions) -> None:
        memory = self._collecting.memory
        parts = batch.split(int(self._room / PARTS / batch.row_bytes))
        if sum(self._cache.append(rows, self._room) for rows in parts):
            self._dispatcher.forget_online()
            self._session.say_once(
                "memory",
                f"warning: the online data has filled --memory {memory:g} (GB), so fits now leave out the oldest "
                "iterations' rows, which stay in the run folder",
            )

    def _hytq(self, robustness: Robustness) -> Hytq:
        spaces = self._session.window.wide
        functions = function_class(self._session.fitting(), spaces, Standardiser.identity(spaces))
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
