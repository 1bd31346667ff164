"""What an iteration reports, by TensorBoard tag. Nothing that the run decides is read from here."""

import itertools
import time
from collections.abc import Mapping, Sequence

import numpy as np

from hytq.config.modes import PricedCaution
from hytq.evaluation.statistics import share_of
from hytq.learner.base import Metrics
from hytq.learner.buffer import ReplayBuffer
from hytq.notes import warning
from hytq.replay.dispatcher import Dispatcher
from hytq.rollout.tickets import Result
from hytq.runs.learned import Iterate
from hytq.scenarios import Trials
from hytq.training import metrics as learner_metrics
from hytq.training.learning import Learning
from hytq.training.multiplier import multiplier

MOST_SIGNALS = 100  # of the numbers in `info`

Scalars = dict[str, float]


class Reporter:
    """Gathers one iteration's scalars, from `begin` to `scalars`."""

    def __init__(self, learning: Learning, dispatcher: Dispatcher) -> None:
        self._learning = learning
        self._dispatcher = dispatcher
        self._dropped = 0
        self.begin()

    def begin(self) -> None:
        self._scalars: Scalars = {}
        self._begun = np.array([time.monotonic(), self._dispatcher.waited, self._dispatcher.busy])

    def add(self, scalars: Mapping[str, float]) -> None:
        self._scalars |= scalars

    def add_validation(self, iterate: Iterate, trials: Trials) -> None:
        self.add({"return/validation": iterate.score, "return/validation_deviation": float(trials.returns.std())})
        if self._learning.run.hytq.limits:
            self.add({"limits/broken": iterate.broken})
        self.add_greedy(trials.take(~trials.scenarios.errors.perturbed))

    def add_greedy(self, trials: Trials) -> None:
        self.add(
            {
                "return/greedy": float(trials.returns.mean()),
                "return/greedy_deviation": float(trials.returns.std()),
                "episode/length": float(trials.lengths.mean()),
            }
        )
        self._add_success("success/greedy", trials)
        for name, means in itertools.islice(trials.info.items(), MOST_SIGNALS):
            if name not in ("success", "is_success"):  # whose mean over steps would mislead
                self._add_known(f"info/{name}", means)

    def _add_success(self, tag: str, trials: Trials) -> None:
        if (share := share_of(trials.success)) is not None:
            self._scalars[tag] = share

    def _add_known(self, tag: str, values: np.ndarray) -> None:
        if len(known := values[np.isfinite(values)]):
            self._scalars[tag] = float(known.mean())

    def add_collection(self, collected: Result, buffer: ReplayBuffer) -> None:
        plan = self._learning.run.hytq
        whole = collected.trials.take(~collected.trials.cut)
        at_this_rate = collected.recorded.rewards.mean() * plan.horizon
        self._add_success("success/training", whole)
        self.add(
            {
                "return/training": float(whole.returns.mean() if len(whole) else at_this_rate),
                "tables/offline_rows": len(buffer.log),
                "tables/online_rows": len(buffer.online),
                "tables/log_share": buffer.log_share,
            }
        )
        self._warn(collected.notes)

    def add_fit(self, metrics: Sequence[Metrics], iterate: Iterate, estimate: float | None) -> None:
        """`estimate` is the learner's own of the value, which the iterate's may have replaced."""
        plan = self._learning.run.hytq
        self.add(learner_metrics.scalars(metrics, iterate.value))
        if iterate.value_is_measured and estimate is not None:
            self.add({"value/estimate": estimate})
        if isinstance(plan.caution, PricedCaution):
            self.add({"caution/strength": iterate.caution.level, "caution/slip": iterate.caution.slip})
        if iterate.caution.lam:
            self.add({"caution/lam": iterate.caution.lam})
        if plan.limits:
            self.add({"limits/multiplier": multiplier(self._learning.progress)})

    def scalars(self) -> Scalars:
        """Returns those that are kept in the run's history."""
        progress = self._learning.progress
        dispatcher = self._dispatcher
        return self._scalars | {
            "steps/simulator": progress.steps,
            "steps/validation": progress.validation_steps + progress.monitoring_steps,
            "steps/monitoring": progress.monitoring_steps,
            "actors/alive": dispatcher.actors,
            "actors/tickets_reissued": dispatcher.reissued,
            "actors/messages_dropped": dispatcher.dropped,
        }

    def timing(self, rounds: Sequence[Result]) -> Scalars:
        """Returns who waited for whom, which only TensorBoard shows."""
        plan = self._learning.run.hytq
        dispatcher = self._dispatcher
        seconds, waited, busy = np.array([time.monotonic(), dispatcher.waited, dispatcher.busy]) - self._begun
        steps = sum(result.steps for result in rounds)
        return {
            "idle/learner": min(1.0, waited / seconds),
            "idle/actors": float(np.clip(1 - busy / seconds, 0, 1)),
            "actors/queue": dispatcher.status()["queue"],
            "actors/policy_lag": steps / len(rounds) * (0.5 + plan.overlap),
            "throughput/steps_per_second": steps / sum(result.seconds for result in rounds),
            "time/simulator": sum(result.simulator_seconds for result in rounds),
            "time/iteration": seconds,
        }

    def _warn(self, notes: Sequence[str]) -> None:
        session = self._learning.session
        for note in notes:
            session.say_once(note, note)
        if self._dispatcher.dropped > self._dropped:
            self._dropped = self._dispatcher.dropped
            session.say(warning(f"dropped {self._dropped} messages that were not sealed with the run's token"))
