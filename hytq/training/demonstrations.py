"""What HyTQ takes from a log besides its rows: a clone of its policy, and a mark to catch up with."""

from dataclasses import replace

import numpy as np

from hytq.config.models import traits
from hytq.config.modes import Derived, InSlots
from hytq.config.plan import HytqPlan
from hytq.evaluation.wording import figure
from hytq.files import Arrays
from hytq.learner import cloning
from hytq.learner.base import Learner
from hytq.learner.buffer import ReplayBuffer
from hytq.perturbations import Perturbations
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function
from hytq.policies.policy import Policy
from hytq.runs.learned import Iterate, Progress
from hytq.runs.selection import within_price
from hytq.scenarios import Trials
from hytq.training.learning import Learning
from hytq.training.log_returns import LogReturns
from hytq.training.validation import Validator

CLONE = "clone"  # the name of its iterate
LOG_SHARE = 0.25  # of each batch, until the policy has caught up with the log
LEAST_WEIGHT = 1 / 32  # of that share
CAUGHT_UP = 0.1  # the share of the log's return by which an episode may fall short of it, since it explores
MOST = 0.75  # of the episodes' steps
_CLONING = 7  # the stream of random numbers


def log_share(plan: HytqPlan, progress: Progress, buffer: ReplayBuffer) -> float | None:
    """Returns the log's share of a batch, or None if every row counts alike, as it does in a table's exact fit.

    A few demonstrations would be lost among the online rows, and a log of a bad habit would hold the learner in it.
    So the log has a quarter until the policy catches up, and then falls to the share that the run's oldest rows have.
    """
    if plan.offline_share is not Derived.FROM_DATA:
        return plan.offline_share
    if not plan.imitates or traits(plan.model).exact:
        return None
    online = len(buffer.online) / max(1, len(buffer.log) + len(buffer.online))
    as_oldest_rows = 1 - online ** (1 / plan.recency)
    if isinstance(plan.collection, InSlots):  # whose few backups a large log would take for itself
        as_oldest_rows = min(as_oldest_rows, LOG_SHARE)
    return max(as_oldest_rows, LOG_SHARE * progress.log_weight)


def has_caught_up(trials: Trials, log: LogReturns) -> bool:
    """Returns whether most of these episodes earned about as much as the log's do.

    Each counts by its length, or the many quick falls of a few bold slots would outvote the policy's own episodes.
    """
    marks = log.by_step[np.where(trials.cut, trials.lengths - 1, -1)]
    kept_up = trials.returns >= marks - CAUGHT_UP * np.abs(marks)
    return bool(np.average(kept_up, weights=trials.lengths) >= MOST)


class Demonstrations:
    """`clone` is None if the run has no log to imitate, and has inherited no clone."""

    def __init__(self, learning: Learning, buffer: ReplayBuffer, state: Arrays) -> None:
        self._learning = learning
        plan = learning.run.hytq
        self._returns = LogReturns.of(buffer.log, plan.horizon) if plan.imitates else None
        self.steps_to_reward = self._returns.steps_to_reward if self._returns else 0
        self.clone = cloning.stored_clone(learning.window.wide, state) if state else self._cloned(buffer)

    @property
    def _plan(self) -> HytqPlan:
        return self._learning.run.hytq

    def _cloned(self, buffer: ReplayBuffer) -> Function | None:
        if not (self._plan.imitates and len(buffer.log)):
            return None
        spaces = self._learning.window.wide
        log = ReplayBuffer(buffer.log).at_step(None, final=True)
        if traits(self._plan.model).exact:
            return cloning.counted(spaces, log)
        return cloning.cloned(spaces, log, np.random.default_rng([self._plan.seed, _CLONING]))

    @property
    def state(self) -> Arrays:
        return self.clone.arrays() if self.clone else {}

    def first_policy(self, learner: Learner) -> Policy:
        """Returns the clone as a policy with the learner's values, or with no clone the learner's own policy."""
        policy = learner.policy()
        if self.clone:  # a guard with no margin allows only the clone's most likely action
            policy = replace(policy, guard=self.clone, guard_margin=0.0)
        if isinstance(policy, ActorPolicy):
            policy = replace(policy, clone=None)
        return self._learning.window.policy(policy)

    def observe(self, trials: Trials) -> None:
        """Halves the log's weight if most of these episodes kept up with the log's, and otherwise doubles it."""
        if self._returns is None or not len(trials):
            return
        weight = self._learning.progress.log_weight * (1 / 2 if has_caught_up(trials, self._returns) else 2)
        self._learning.advance(log_weight=float(np.clip(weight, LEAST_WEIGHT, 1)))

    def tested(self, chosen: Iterate, learner: Learner, validator: Validator, perturbations: Perturbations) -> Iterate:
        """Returns the chosen iterate, or the clone if that is clearly the better in the same validation."""
        learning = self._learning
        session = learning.session
        episodes = self._plan.schedule.validation_episodes
        if not (self.clone and self._plan.tests_clone):
            return chosen
        policy = self.first_policy(learner)
        clone = Iterate(CLONE)
        if episodes:
            trials = validator.validate(policy, perturbations, episodes)
            clone = validator.scored(clone, trials)
            scores = (
                f"earns {figure(clone.score)} in validation, against {figure(chosen.score)} for the learner's policy"
            )
            # What the learner's policy pays for its caution does not count against it.
            plain = learning.progress.plain_score
            best = chosen.score if plain is None else max(chosen.score, plain)
            at_least = clone.score - trials.returns.std() / np.sqrt(episodes)
            if within_price(best, at_least) or clone.broken > chosen.broken:
                session.say(f"a clone of the log {scores}")
                return chosen
            session.say(f"the run hands over a clone of the log, which {scores}; a larger --step-budget may pass it")
        elif learning.progress.log_weight < 1:
            return chosen
        else:
            session.say(
                "the budget pays for no validation, and training stayed below the log, so its clone is handed over"
            )
        session.folder.write_policy(policy, CLONE)
        return clone
