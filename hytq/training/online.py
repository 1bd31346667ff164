"""HyTQ's loop: collect, fit, validate, save, report."""

import math
import time
from dataclasses import replace
from typing import Any, cast

import numpy as np

from hytq.config.modes import Derived, InEpisodes, InLanes, PricedCaution, StationaryQ
from hytq.config.plan import HytqPlan
from hytq.errors import RunError
from hytq.files import nested, under
from hytq.learner.base import Metrics
from hytq.learner.buffer import Sampling
from hytq.learner.state import LearnerState
from hytq.notes import warning
from hytq.policies.policy import Policy
from hytq.replay.dispatcher import Dispatcher
from hytq.rollout.runner import Order, Runner
from hytq.rollout.tickets import Result
from hytq.runs import stopping
from hytq.runs.selection import BROKEN, LEARNER, chosen, hand_over
from hytq.training import metrics, monitoring
from hytq.training.algorithms import Algorithms
from hytq.training.collecting import Collector
from hytq.training.drawing import drawing
from hytq.training.learning import Learning
from hytq.training.multiplier import multiplier
from hytq.training.rows import keep, restore_buffer
from hytq.training.session import Candidates, Session
from hytq.training.step_dependence import step_dependent
from hytq.training.validating import judged, validates
from hytq.transitions import Transitions

RECENCY = 3.0  # where the simulator is deterministic


def learn(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Runs HyTQ until it stops, and adds the iterate that it chooses to the candidates."""
    plan = session.run.hytq
    loop = OnlineLoop(session, runner)
    loop.run()
    report = chosen(plan.select, session.checkpoint.history)
    session.final |= {"return": report.get(stopping.VALIDATION), "value": report.get("value/robust")}
    policy = session.folder.read_policy(report["iteration"])
    base = session.run.base
    return candidates | {LEARNER: base.over(policy) if base else policy}


class OnlineLoop:
    def __init__(self, session: Session, runner: Runner) -> None:
        self._session = session
        self._learning = Learning(session)
        self._folder = session.folder
        self._dispatcher = cast(Dispatcher, runner)
        state = session.checkpoint.state
        self._drawing = drawing(self._plan, under("nature", state))
        self._collector = Collector(runner, self._plan, session.run.base, self._drawing, under("slots", state))
        self._algorithms = Algorithms(self._learning)
        self._learner = self._algorithms.learner(LearnerState.from_arrays(state))
        self._ahead: Order | None = None
        self._results: list[Result] = []  # of this iteration
        self._dropped = 0
        self._idle = monitoring.IdleShares()

    @property
    def _plan(self) -> HytqPlan:
        return self._learning.run.hytq

    def run(self) -> None:
        self.start()
        finished = bool(stopping.reason(self._plan, self._session.checkpoint.history))  # after a crash at the end
        while not finished:
            finished = self.step()

    def start(self) -> None:
        session = self._session
        if not session.checkpoint.iteration and not (self._plan.inherits and self._folder.holds_iterate(0)):
            self._folder.write_policy(self._learning.window.policy(self._learner.policy()), 0)
        self._buffer = restore_buffer(session, self._dispatcher)

    def step(self) -> bool:
        """One iteration. Returns whether it was the last."""
        session = self._session
        begun = time.monotonic()
        k = session.checkpoint.iteration
        self._scalars: dict[str, float] = {}
        self._results = []
        collection = self._plan.collection
        self._updates: list[Metrics] = []
        self._rng = np.random.default_rng([self._plan.seed, k, 1])
        if isinstance(collection, InLanes):
            self._in_lanes(collection, k)
        else:
            self._in_episodes(collection, k)
        plan = self._plan  # which is another if the steps have just proved to differ
        collected = [order for order in self._results if order.rows is not None]
        batch = Transitions.concatenate([order.recorded for order in collected])
        returns = np.concatenate([order.trials.returns[~order.trials.cut] for order in collected])
        policy = self._learning.window.policy(self._learner.policy())
        with session.phase("save"):
            self._folder.write_online(k, batch)
            self._folder.write_policy(policy, k + 1)
        scalars = {"iteration": k + 1} | self._scalars | self._algorithms.scalars | self._counts()
        scalars |= metrics.scalars(self._updates, self._learner.start_value(self._buffer))
        at_this_rate = batch.rewards.mean() * plan.horizon  # if no episode has ended
        scalars["return/training"] = float(returns.mean() if len(returns) else at_this_rate)
        with session.phase("validate"):
            shown = self._played(policy, scalars, len(batch) / max(len(returns), len(batch) / plan.horizon))
        scalars |= self._counts()

        history = [*session.checkpoint.history, scalars]
        last = bool(stopping.reason(plan, history)) or session.must_end()
        with session.phase("save"):
            kept = hand_over(self._folder, plan.select, history, last)
        self._algorithms.record_caution(chosen(plan.select, history))
        lag = collection.round_steps if isinstance(collection, InLanes) else len(batch)
        shown |= self._idle(self._dispatcher.waited, self._dispatcher.busy)
        seconds = sum(order.seconds for order in collected)
        shown |= {
            "tables/log_share": self._buffer.log_share,
            "actors/policy_lag": lag * (0.5 + plan.overlap),
            "actors/queue": self._dispatcher.status()["queue"],
            "throughput/steps_per_second": sum(order.steps for order in collected) / seconds,
            "time/simulator": sum(order.simulator_seconds for order in self._results),
            "time/iteration": time.monotonic() - begun,
        }
        state = self._learner.state.to_arrays() | metrics.by_step_arrays(self._updates[-1])
        state |= nested("nature", self._drawing.state) | nested("slots", self._collector.state)
        self._learning.finish(k + 1, state, scalars, shown)
        self._folder.keep_iterates(kept)
        self._warn()
        if stopped := session.told_to_stop():
            hand_over(self._folder, plan.select, history, last=True)
        return last or stopped

    def _in_episodes(self, collection: InEpisodes, k: int) -> None:
        """Batch k is collected by π_k. With --overlap it is by π_{k−1} from k = 2 on, while π_k is being fitted."""
        session = self._session
        collector = self._collector
        with session.phase("collect"):
            policy = self._folder.read_policy(k - 1 if self._plan.overlap and k > 1 else k)
            self._keep(collector.gather(self._ahead or collector.episodes(collection, policy, k)))
            self._ahead = None
            if self._plan.uncertain:
                points, ranked = collector.ranking(collection, self._folder.read_policy(k), k)
                self._results.append(ranked)
                self._scalars |= self._drawing.answer(points, ranked.trials.returns)
                self._drawing.weigh(self._buffer)
            if self._plan.overlap and k and k + 1 != self._plan.iterations:
                self._ahead = collector.episodes(collection, self._folder.read_policy(k), k + 1)
        self._steps_differ(k)
        with session.phase("fit"):
            trained = self._counts()["steps/simulator"] - self._counts()["steps/validation"]
            if isinstance(form := self._plan.form, StationaryQ):
                self._update(form.backups, trained / form.anneal_steps)
            else:
                self._update(1, 0)

    def _in_lanes(self, lanes: InLanes, k: int) -> None:
        """Rounds of a few steps of each lane. With --overlap, each is collected while the one before is fitted."""
        session = self._session
        collector = self._collector
        size = lanes.round_steps
        steps = int(session.last.get("steps/simulator", 0))
        usual = math.ceil(lanes.iteration_steps / size)
        affordable = stopping.training_steps_left(self._plan, session.checkpoint.history) / size
        rounds = math.ceil(min(usual, max(1, affordable)))

        def order(number: int) -> Order:
            if k or self._updates:
                policy = self._learning.window.policy(self._learner.behaviour())
            else:
                policy = self._folder.read_policy(k)
            return collector.segments(lanes, policy, k, number, steps + number * size)

        self._drawing.weigh(self._buffer)
        ahead: Order | None = None
        for done in range(1, rounds + 1):
            with session.phase("collect"):
                result = collector.gather(ahead or order(done - 1))
                ahead = order(done) if self._plan.overlap and done < rounds else None
                self._keep(result)
            backups = math.ceil(lanes.backups * done / usual) - math.ceil(lanes.backups * (done - 1) / usual)
            with session.phase("fit"):
                if done == rounds or not collector.warming_up(lanes, steps + done * size):
                    self._update(max(1, backups), (steps + done * size) / lanes.anneal_steps)
        ended = Result.concatenate(self._results).trials
        calm = ended.take(~ended.explored)
        self._scalars |= self._drawing.answer(calm.scenarios.points, calm.returns)
        if self._steps_differ(k):
            with session.phase("fit"):
                self._updates = []
                self._update(1, 0)

    def _keep(self, result: Result) -> None:
        self._results.append(result)
        keep(self._buffer, result.recorded, self._session, self._dispatcher)
        if self._plan.recency is Derived.FROM_DATA and self._learning.learned.recency is None:
            # New rows show where the policy now fails. But where outcomes are random, a fit to them learns their luck.
            deterministic = self._session.run.deterministic and "noise" not in self._plan.uncertain
            self._learning.learn(recency=RECENCY if deterministic else 1.0)
            if deterministic:
                self._session.say(
                    f"the simulator is deterministic, so fits favour new rows, with --recency {RECENCY:g}"
                )

    def _update(self, backups: int, progress: float) -> None:
        plan = self._plan
        recency = self._learning.learned.recency if plan.recency is Derived.FROM_DATA else plan.recency
        share = None if plan.offline_share is Derived.FROM_DATA else plan.offline_share
        sampling = Sampling(share, recency or 1.0, plan.lookahead)
        if plan.limits:
            factor = multiplier(self._session.checkpoint.history, plan.risk)
            rewards = (self._buffer.log if len(self._buffer.log) else self._buffer.online).rewards[:2000]
            unit = self._session.last.get("limits/unit") or float(rewards.std() + 0.1 * np.abs(rewards).mean()) or 1.0
            self._scalars |= {"limits/multiplier": factor, "limits/unit": unit}
            sampling = replace(sampling, limit_price=unit * factor)
        self._buffer = self._buffer.with_sampling(sampling)
        robustness = self._algorithms.robustness(self._buffer, self._session.run.deterministic)
        self._updates.append(self._learner.update(self._buffer, backups, robustness, progress, self._rng))

    def _played(self, policy: Policy, scalars: dict[str, Any], length: float) -> dict[str, float]:
        """Validates and monitors the new iterate, as far as is due. Adds to `scalars`, and returns the rest."""
        spent = self._session.last.get("steps/monitoring", 0)
        count = monitoring.monitored_episodes(self._plan, scalars, spent, length)
        shown = {}
        if validates(self._learning, scalars):
            self._results.append(greedy := self._collector.validation(policy))
            trials = greedy.trials
            if self._plan.limits:
                scalars[BROKEN] = float((trials.peaks > 0).any(axis=1).mean())
            scalars |= judged(self._drawing.score(trials.returns), trials.returns, trials.discounted, scalars)
            shown = monitoring.greedy_scalars(greedy)
        elif count:
            self._results.append(greedy := self._collector.monitoring(policy, count, 0.0))
            spent += greedy.steps
            shown = monitoring.greedy_scalars(greedy)
        if count:
            self._results.append(shifted := self._collector.monitoring(policy, count, monitoring.SHIFT))
            spent += shifted.steps
            shown["return/shifted"] = float(shifted.trials.returns.mean())
        scalars["steps/monitoring"] = spent
        return shown

    def _steps_differ(self, k: int) -> bool:
        """Turns to a Q and a pool for each step, if steps prove to differ. It looks each time that the data doubles.

        Returns whether one Q has just given way.
        """
        plan = self._plan
        if plan.if_steps_differ == "ignore" or k & (k + 1):
            return False
        differing = step_dependent(self._buffer.online, self._learning.window.wide, plan.horizon, bool(plan.uncertain))
        if not differing:
            return False
        cause = f"the simulator's {differing} depend on the step, which is not in the observation"
        if plan.if_steps_differ == "refuse":
            raise RunError(
                f"{cause}, so one Q cannot serve every step: add the step to the observation, or give --share-steps "
                "to go on all the same"
            )
        self._session.say(f"{cause}, so from now on each step is fitted on its own rows; --share-steps overrides that")
        self._learning.separate_steps()
        self._algorithms = Algorithms(self._learning)
        self._learner = self._algorithms.learner(LearnerState())
        self._collector.plan = self._plan
        return isinstance(plan.form, StationaryQ)

    def _counts(self) -> dict[str, float]:
        steps = sum(order.steps for order in self._results)
        validating = sum(order.steps for order in self._results if order.rows is None)
        return {
            "steps/simulator": self._session.last.get("steps/simulator", 0) + steps,
            "steps/validation": self._session.last.get("steps/validation", 0) + validating,
            "tables/offline_rows": len(self._buffer.log),
            "tables/online_rows": len(self._buffer.online),
            "actors/alive": self._dispatcher.actors,
            "actors/tickets_reissued": self._dispatcher.reissued,
            "actors/messages_dropped": self._dispatcher.dropped,
        }

    def _warn(self) -> None:
        for note in (note for order in self._results for note in order.notes):
            self._session.say_once(note, note)
        priced = isinstance(self._plan.caution, PricedCaution)
        if (
            self._session.run.deterministic
            and not self._session.checkpoint.iteration > 1
            and self._plan.needs_noise
            and not priced
        ):
            text = (
                f"the simulator looks deterministic, and {self._learning.robustness().divergence} only reweights "
                "outcomes that can happen, so it adds no caution; give it some with --noise"
            )
            self._session.say(warning(text))
        if self._dispatcher.dropped > self._dropped:
            self._dropped = self._dispatcher.dropped
            self._session.say(warning(f"dropped {self._dropped} messages that were not sealed with the run's token"))
