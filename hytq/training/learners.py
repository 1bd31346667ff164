"""The run's cautious learner, and the plain one that trains beside it, so that the price of caution is honest."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import cast

import numpy as np

from hytq.config.modes import InSlots, StationaryQ
from hytq.config.plan import LONG
from hytq.config.settings import LearnerSettings, Robustness, Table
from hytq.files import Arrays, nested, under
from hytq.learner.base import Learner, Metrics
from hytq.learner.buffer import ReplayBuffer, Sampling
from hytq.learner.factory import make_learner
from hytq.learner.optimism import optimistic
from hytq.learner.state import LearnerState
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function
from hytq.policies.policy import Policy
from hytq.runs.learned import Caution
from hytq.runs.run import Run
from hytq.training.demonstrations import log_share
from hytq.training.learning import Learning
from hytq.training.levels import LevelSearch
from hytq.training.multiplier import multiplier
from hytq.transitions import Transitions

LOOKAHEAD = 3  # steps that a backup spans, where the run chooses that
MOST_AHEAD = 0.5  # of an iteration's backups, which are made before it begins
_FITTING = 1  # the stream of random numbers


class Learners:
    """`plain` is None until `fork` is called."""

    def __init__(
        self, learning: Learning, run: Run, buffer: ReplayBuffer, state: Arrays, clone: Function | None
    ) -> None:
        self.clone = clone
        self._learning = learning
        self._buffer = buffer
        self._plan = run.hytq
        self.search = LevelSearch.of(run)
        self.cautious = self._learner(LearnerState.from_arrays(state))
        self.plain: Learner | None = None
        if plain := under("training/plain", state):
            self.plain = self.cautious.fork(LearnerState.from_arrays(plain))

    def _learner(self, state: LearnerState) -> Learner:
        plan = self._plan
        settings = LearnerSettings(
            self._learning.fitting(plan),
            plan.policy_horizon,
            plan.share_steps,
            len(plan.uncertain),
            terminates=bool(self._buffer.log.terminated.any() or self._buffer.online.terminated.any()),
        )
        return make_learner(self._learning.window.wide, settings, state, clone=self.clone)

    @property
    def state(self) -> Arrays:
        plain = self.plain.state.to_arrays() if self.plain else {}
        return self.cautious.state.to_arrays() | nested("training/plain", plain)

    def observe(self, rows: Transitions) -> None:
        """Suits the learner to these new rows: its critics if it has yet to fit, and its backups.

        Backups that span several steps carry an ending back sooner, but bias the slopes that an actor climbs. So with
        continuous actions they wait for a termination. A long discrete task may need them to find its first one.
        """
        learning = self._learning
        terminates = rows.terminated.any()
        if terminates and self.cautious.state.average is None and self.plain is None:
            self.cautious = self._learner(self.cautious.state)
        is_long_and_discrete = self._plan.horizon > LONG and not learning.run.spaces.continuous
        if self._plan.chooses_lookahead and not learning.learned.lookahead and (terminates or is_long_and_discrete):
            learning.learn(lookahead=LOOKAHEAD)
            cause = "episodes terminate" if terminates else "episodes are long"
            learning.session.say(f"{cause}, so each backup spans --lookahead {LOOKAHEAD} steps")

    def fork(self) -> None:
        self.plain = self.cautious.fork()

    def fit_round(self, number: int, another_follows: bool = False) -> Metrics:
        """Makes the backups of a round, or a whole pass, in each learner. Returns the cautious one's losses."""
        return self._update(number, self._backups(number), self._backups(number + 1) if another_follows else 0)

    def fit_ahead(self, steps: int) -> None:
        """Makes some of the next iteration's backups, while the actors spend this many steps on other work."""
        plan = self._plan
        backups = 0
        if plan.overlap and isinstance(plan.collection, InSlots) and isinstance(plan.form, StationaryQ):
            backups = int(plan.form.backups * min(MOST_AHEAD, steps / plan.collection.iteration_steps))
        if backups:
            self._update(plan.collection.rounds + 1, backups, upcoming=0)
        self._learning.advance(backups_ahead=backups)

    def _backups(self, number: int) -> int:
        """Returns a round's share of what is left of the iteration's backups, which is at least one."""
        plan = self._plan
        if not isinstance(plan.form, StationaryQ):
            return 1
        backups = plan.form.backups - self._learning.progress.backups_ahead
        before, after = (backups * rounds // plan.collection.rounds for rounds in (number, number + 1))
        return max(1, after - before)

    def _update(self, number: int, backups: int, upcoming: int) -> Metrics:
        learning = self._learning
        share_done = min(1.0, learning.share_done)

        def update(learner: Learner, caution: Caution, sampling: Sampling) -> Metrics:
            rng = np.random.default_rng([self._plan.seed, learning.iteration, number, _FITTING])
            buffer = self._buffer.with_sampling(sampling)
            return learner.update(buffer, backups, self._robustness(caution), share_done, rng, upcoming)

        caution = learning.progress.caution if self.plain else Caution()
        if self.plain is None:
            return update(self.cautious, caution, self.sampling)
        with ThreadPoolExecutor(1) as thread:
            plain = thread.submit(update, self.plain, Caution(), replace(self.sampling, without="perturbed"))
            metrics = update(self.cautious, caution, self.sampling)
            plain.result()
        return metrics

    def behaviour(self, learner: Learner) -> Policy:
        """Returns what actors follow for this learner. Nature and the limits' multiplier need it to be greedy."""
        plan = self._plan
        noisy_table = plan.fitting == Table(shrink=True) and plan.share_steps
        if not (noisy_table and plan.exploration) or plan.uncertain or plan.limits:
            return learner.behaviour()
        policy = cast(GreedyPolicy, learner.policy())
        return optimistic(policy, self._buffer, self._learning.progress.target_deviation)

    def start_value(self, learner: Learner) -> float | None:
        return learner.start_value(self._buffer)

    @property
    def sampling(self) -> Sampling:
        plan = self._plan
        progress = self._learning.progress
        return Sampling(
            log_share=log_share(plan, progress, self._buffer),
            imitation=progress.log_weight * max(0.0, 1 - self._learning.share_done) if plan.imitates else 0.0,
            recency=plan.recency,
            lookahead=LOOKAHEAD if plan.chooses_lookahead and self._learning.learned.lookahead else plan.lookahead,
            limit_price=(progress.reward_unit or 0.0) * multiplier(progress),
        )

    def _robustness(self, caution: Caution) -> Robustness:
        robustness = self._learning.robustness(self._plan, self._buffer.log, self._buffer.online)
        return self.search.applied(caution, robustness, self._plan.model) if self.search else robustness
