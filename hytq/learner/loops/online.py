"""HyTQ's loop: collect, fit, validate, save, report."""

import math
import time
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hytq.config.defaults import round_steps
from hytq.config.models import traits
from hytq.config.request import Config
from hytq.files import nested, under
from hytq.learner.continuing import Continuing
from hytq.learner.guard import ever_allowed
from hytq.learner.hytq import Hytq
from hytq.learner.improvement import Improvement, zero_policy
from hytq.learner.loops import monitoring
from hytq.learner.loops.algorithms import Algorithms
from hytq.learner.loops.collecting import Collector
from hytq.learner.loops.concluding import conclude
from hytq.learner.loops.drawing import drawing
from hytq.learner.loops.rows import Rows
from hytq.learner.loops.separating import separate_steps_if_needed
from hytq.learner.loops.session import Session
from hytq.learner.loops.validating import judged, validates
from hytq.learner.multiplier import multiplier
from hytq.policies.policy import GreedyPolicy, Policy
from hytq.replay.client import Replay
from hytq.replay.dispatcher import Dispatcher, Order, Result
from hytq.runs import stopping
from hytq.runs.selection import BROKEN, chosen, hand_over
from hytq.transitions import Transitions


class OnlineLoop:
    def __init__(self, session: Session, replay: Replay) -> None:
        self._session, self._folder = session, session.folder
        self._dispatcher, state = Dispatcher(replay, session.run, session.say), session.checkpoint.state
        self._drawing = drawing(self._config, under("nature", state))
        self._collector = Collector(self._dispatcher, self._config, self._drawing, under("lanes", state))
        self._algorithms = Algorithms(session)
        self._ahead: Order | None = None
        self._results: list[Result] = []  # of this iteration
        self._dropped, self._idle = 0, monitoring.IdleShares()

    @property
    def _config(self) -> Config:
        return self._session.run.config

    def run(self) -> None:
        finished = bool(stopping.reason(self._config, self._session.checkpoint.history))  # after a crash at the end
        try:
            with monitoring.keeping_status(self._folder, self._dispatcher.status):
                self.start()
                while not finished:
                    finished = self._no_step() if self._config.only_searches else self.step()
                report = chosen(self._config.select, self._session.checkpoint.history)
                earned, finished = report.get(stopping.VALIDATION), not self._session.run.is_judged
                if not finished:
                    earned = conclude(self._session, self._collector, self._drawing, self._rows.cache)
                    finished = True
                self._session.conclude({"return": earned, "value": report.get("value/robust")})
        finally:
            if self._config.port:
                self._dispatcher.end(failed=not finished)

    def start(self) -> None:
        session, config = self._session, self._config
        if not session.checkpoint.iteration and not config.init:
            horizon = None if config.backups else config.horizon
            zero = zero_policy(session.window.wide, self._algorithms.functions(soft=False), horizon)
            self._folder.write_policy(session.window.policy(zero), 0)
        self._rows = Rows(session, self._dispatcher)

    def _no_step(self) -> bool:
        """The one iteration of a run that only searches."""
        session = self._session
        session.robustness(self._rows.cache.offline)
        self._folder.write_online(0, Transitions.empty(session.run.spaces))
        self._folder.write_policy(self._folder.read_policy(0), 1)
        scalars = {"iteration": 1} | self._counts()
        hand_over(self._folder, self._config.select, [scalars], last=True)
        session.finish(1, {}, scalars, {})
        session.told_to_stop()
        return True

    def step(self) -> bool:
        """One iteration. Returns whether it was the last."""
        session, begun, k = self._session, time.monotonic(), self._session.checkpoint.iteration
        self._scalars: dict[str, float] = {}
        self._results = []
        result = self._in_lanes(k) if self._config.lanes else self._in_episodes(k)
        batch = Transitions.concatenate([one.transitions for one in self._results if one.transitions is not None])
        returns = np.concatenate([one.returns for one in self._results if one.transitions is not None])
        policy = session.window.policy(self._guarded(result.policy))
        with session.phase("save"):
            self._folder.write_online(k, batch)
            self._folder.write_policy(policy, k + 1)
        scalars = {"iteration": k + 1} | self._scalars | self._algorithms.scalars | result.scalars | self._counts()
        at_this_rate = batch.rewards.mean() * (self._config.horizon or 1)  # if no episode has ended
        scalars["return/training"] = float(returns.mean() if len(returns) else at_this_rate)
        with session.phase("validate"):
            shown = self._played(
                policy, scalars, len(batch) / max(len(returns), len(batch) / (self._config.horizon or 1))
            )
        scalars |= self._counts()

        config, history = self._config, [*session.checkpoint.history, scalars]
        last = bool(stopping.reason(config, history)) or session.must_end()
        with session.phase("save"):
            kept = hand_over(self._folder, config.select, history, last)
        if "divergence" in session.run.derived:
            self._algorithms.record_caution(chosen(config.select, history))
        collected = [one for one in self._results if one.transitions is not None]
        lag = round_steps(config.lanes) if config.lanes else len(batch)
        shown |= self._idle(self._dispatcher.waited, self._dispatcher.busy)
        shown |= {
            "tables/log_share": self._rows.cache.offline_share,
            "actors/policy_lag": lag * (0.5 + bool(config.overlap)),
            "actors/queue": float(np.mean([max(0, len(one.findings) - self._dispatcher.actors) for one in collected])),
            "throughput/steps_per_second": sum(one.steps for one in collected) / sum(one.seconds for one in collected),
            "time/simulator": sum(one.simulator_seconds for one in self._results),
            "time/iteration": time.monotonic() - begun,
        }
        state = result.state | nested("nature", self._drawing.state) | nested("lanes", self._collector.state)
        state |= {f"by_step/{tag}": np.array([*series.items()]) for tag, series in result.by_step.items()}
        session.finish(k + 1, state, scalars, shown)
        self._folder.keep_iterates(kept)
        self._warn()
        if stopped := session.told_to_stop():
            hand_over(self._folder, config.select, history, last=True)
        return last or stopped

    def _in_episodes(self, k: int) -> Improvement:
        """Batch k is collected by π_k. With --overlap it is by π_{k−1} from k = 2 on, while π_k is being fitted."""
        session, collector, cache = self._session, self._collector, self._rows.cache
        with session.phase("collect"):
            policy = self._folder.read_policy(k - 1 if self._config.overlap and k > 1 else k)
            order, self._ahead = self._ahead or collector.episodes(policy, k), None
            self._keep(collector.gather(order))
            if self._config.uncertain:
                points, ranked = collector.ranking(self._folder.read_policy(k), k)
                self._results.append(ranked)
                self._scalars |= self._drawing.answer(points, ranked.returns)
                self._drawing.weigh(cache)
            if self._config.overlap and k and k + 1 != self._config.iterations:
                self._ahead = collector.episodes(self._folder.read_policy(k), k + 1)
        state = {} if self._steps_differ(k) else session.checkpoint.state
        with session.phase("fit"):
            algorithm, level = self._learner()
            if isinstance(algorithm, Hytq):
                return algorithm.improve(cache, state, k, level)
            algorithm.begin(cache, state, np.random.default_rng([self._config.seed, k, 1]), level)
            trained = self._counts()["steps/simulator"] - self._counts()["steps/validation"]
            algorithm.fit(self._config.backups, trained / (self._config.anneal_steps or 1))
            return algorithm.end()

    def _in_lanes(self, k: int) -> Improvement:
        """Rounds of a few steps of each lane. With --overlap, each is collected while the one before is fitted."""
        session, config, collector, cache = self._session, self._config, self._collector, self._rows.cache
        size, steps = round_steps(config.lanes or 1), int(self._session.last.get("steps/simulator", 0))
        usual = math.ceil((config.iteration_steps or 1) / size)
        rounds = math.ceil(min(usual, max(1, stopping.training_steps_left(config, session.checkpoint.history) / size)))
        rng, learner = np.random.default_rng([config.seed, k, 1]), None

        def begun() -> Continuing:
            algorithm, level = self._learner()
            algorithm.begin(cache, session.checkpoint.state, rng, level)
            return algorithm

        def order(number: int) -> Order:
            own = learner and learner.behaviour()
            policy = session.window.policy(own) if own else self._folder.read_policy(k)
            return collector.segments(policy, k, number, steps + number * size)

        self._drawing.weigh(cache)
        learner = begun() if k else None
        ahead: Order | None = None
        for number in range(rounds):
            with session.phase("collect"):
                result = collector.gather(ahead or order(number))
                ahead = order(number + 1) if config.overlap and number + 1 < rounds else None
                self._keep(result)
            backups = max(
                1,
                math.ceil((config.backups or 0) * (number + 1) / usual)
                - math.ceil((config.backups or 0) * number / usual),
            )
            with session.phase("fit"):
                if number + 1 == rounds or not collector.warming_up(steps + (number + 1) * size):
                    learner = learner or begun()
                    learner.fit(backups, (steps + (number + 1) * size) / (config.anneal_steps or 1))
        calm = np.array(
            [one for result in self._results for found in result.findings for one in found["calm"]], ndmin=2
        )
        self._scalars |= self._drawing.answer(calm[:, 1:], calm[:, :1].ravel())
        if self._steps_differ(k):
            with session.phase("fit"):
                algorithm, level = self._learner()
                return algorithm.improve(cache, {}, k, level)
        return cast(Continuing, learner).end()

    def _keep(self, result: Result) -> None:
        self._results.append(result)
        self._rows.keep(cast(Transitions, result.transitions))
        if self._config.lanes and self._config.recency is None:
            self._rows.choose_recency(bool(result.deterministic) and "noise" not in self._config.uncertain)

    def _learner(self) -> tuple[Any, float]:
        if self._config.limit:
            cache, self._scalars["limits/multiplier"] = (
                self._rows.cache,
                multiplier(self._session.checkpoint.history, self._config.risk),
            )
            rewards = (cache.offline if len(cache.offline) else cache.online).rewards[:2000]
            unit = self._session.last.get("limits/unit") or float(rewards.std() + 0.1 * np.abs(rewards).mean()) or 1.0
            self._scalars["limits/unit"] = unit
            cache.price_limits(unit * self._scalars["limits/multiplier"], np.float32(self._session.run.margins))  # type: ignore[arg-type]
        return self._algorithms.current(self._rows.cache, self._results[0].deterministic if self._results else None)

    def _played(self, policy: Policy, scalars: dict[str, Any], length: float) -> dict[str, float]:
        """Validates and monitors the new iterate, as far as is due. Adds to `scalars`, and returns the rest."""
        spent, greedy = self._session.last.get("steps/monitoring", 0), None
        count = monitoring.monitored_episodes(self._config, scalars, spent, length)
        if validates(self._session, scalars):
            self._results.append(greedy := self._collector.validation(policy))
            discounted = np.concatenate([one["discounted"] for one in greedy.findings])
            if peaks := [one for found in greedy.findings for one in found["peaks"]]:
                scalars[BROKEN] = float((np.array(peaks) > 0).any(axis=1).mean())
            scalars |= judged(self._drawing.score(greedy.returns), greedy.returns, discounted, scalars)
        extra = [self._collector.monitoring(policy, count, 0.0)] if count and not greedy else []
        extra += [self._collector.monitoring(policy, count, monitoring.SHIFT)] if count else []
        self._results += extra
        scalars["steps/monitoring"] = spent + sum(one.steps for one in extra)
        shown = monitoring.greedy_scalars(greedy or extra[0]) if greedy or extra else {}
        return shown | ({"return/shifted": float(extra[-1].returns.mean())} if extra else {})

    def _steps_differ(self, k: int) -> bool:
        """Whether one Q has just given way to a Q for each step."""
        had_one = bool(self._config.backups)
        if separated := separate_steps_if_needed(self._session, self._rows.cache, k):
            self._algorithms, self._collector.config = Algorithms(self._session), self._config
        return separated and had_one

    def _guarded(self, policy: Policy) -> Policy:
        if not (policy.spaces.masked and traits(self._config.model).exact):
            return policy
        guard = ever_allowed(policy.spaces, self._rows.cache.offline, self._rows.cache.online)
        return replace(cast(GreedyPolicy, policy), guard=guard, guard_margin=0.5)

    def _counts(self) -> dict[str, float]:
        validating = sum(one.steps for one in self._results if one.transitions is None)
        return {
            "steps/simulator": self._session.last.get("steps/simulator", 0) + sum(one.steps for one in self._results),
            "steps/validation": self._session.last.get("steps/validation", 0) + validating,
            "tables/offline_rows": len(self._rows.cache.offline),
            "tables/online_rows": len(self._rows.cache.online),
            "actors/alive": self._dispatcher.actors,
            "actors/tickets_reissued": self._dispatcher.reissued,
            "actors/messages_dropped": self._dispatcher.dropped,
        }

    def _warn(self) -> None:
        for note in (note for result in self._results for note in result.notes):
            self._session.say_once(note, note)
        if (
            self._results[0].deterministic
            and self._config.needs_noise
            and "divergence" not in self._session.run.derived
        ):
            self._session.say(
                f"warning: the simulator looks deterministic, and {self._config.divergence} only reweights outcomes "
                "that can happen, so it adds no caution; give it some with --noise"
            )
        if self._dispatcher.dropped > self._dropped:
            self._dropped = self._dispatcher.dropped
            self._session.say(f"warning: dropped {self._dropped} messages that were not sealed with the run's token")
