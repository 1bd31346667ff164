"""The one interface of a learner, and what its two forms share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from hytq.config.settings import LearnerSettings, Robustness
from hytq.errors import RunError
from hytq.learner.backup import Backup, Statistics
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.clusters import as_graph
from hytq.learner.fitting.function_class import Examples, map_fields
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.state import Iterate, LearnerState, Networks, Snapshot
from hytq.learner.target_policies import BackupInputs, TargetPolicy, ValuedPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy
from hytq.values import LamEstimator, ValueRange


class Losses(NamedTuple):
    q_loss: float  # the mean squared error
    dual_loss: float  # minus the mean target
    capped_share: float | None  # under `tv`, the share of next values that λ caps

    @classmethod
    def mean(cls, rows: Sequence[np.ndarray], divergence: str) -> "Losses":
        """Returns the mean of several backups' `Statistics.losses`."""
        q_loss, dual_loss, capped_share = (sum(rows, np.zeros(3)) / max(1, len(rows))).tolist()
        if not np.isfinite(q_loss):
            raise RunError("the fit diverged: lower --learning-rate, or scale the rewards down")
        return cls(q_loss, dual_loss, capped_share if divergence == "tv" else None)


@dataclass(frozen=True)
class Metrics:
    """What one update shows of itself. The losses are means over its backups."""

    q_loss: float
    dual_loss: float
    capped_share: float | None
    derived_lam: float | None  # the λ in use, if it comes from the data
    tv_lam: float  # the λ that the present values suggest for `tv`
    kl_lam: float  # and for the other divergences
    by_step: dict[int, Losses] = field(default_factory=dict)  # of a backward pass


class Learner(ABC):
    """Turns the rows of a replay buffer into a policy. Between iterations, `state` is all that it has learned."""

    def __init__(self, target_policy: TargetPolicy, settings: LearnerSettings, state: LearnerState) -> None:
        self.state = replace(state, networks=target_policy.adapted(state.networks))
        self._target_policy = target_policy
        self._functions = target_policy.functions
        self._spaces = target_policy.spaces
        self._settings = settings
        self._compiled: dict[tuple[str, str], tuple[Backup, Callable]] = {}

    @abstractmethod
    def update(
        self,
        buffer: ReplayBuffer,
        backups: int,
        robustness: Robustness,
        progress: float,
        rng: np.random.Generator,
        upcoming: int = 0,
    ) -> Metrics:
        """Makes some backups. `progress` runs from 0 to 1 over the training, and the learning rate falls with it.

        It compiles once for each divergence and kind of dual. A level of `NO_CAUTION` makes any of them plain.
        `upcoming` promises another update of that many backups, whose first rows may then be drawn during this one.
        """

    def fork(self, state: LearnerState | None = None) -> "Learner":
        """Returns a learner that goes on alone from this one's state, or from another, with the same compiled code."""
        twin = copy.copy(self)
        twin.state = state or self.state
        return twin

    def policy(self) -> ValuedPolicy:
        """Returns the policy to validate and to hand over."""
        state = self.state
        policy = self._target_policy.policy(self._average(), self._standardiser, self._settings.horizon)
        if state.allowed is None:
            return policy
        # A table gives a forbidden action Q = 0, so `act` would prefer it to any cost if it were given no mask.
        guard = Function.stationary("tabular", {"table": state.allowed - 1.0})
        return replace(policy, guard=guard, guard_margin=0.5)

    def behaviour(self) -> Policy:
        """Returns the policy for actors to explore with."""
        return self.policy()

    def start_value(self, buffer: ReplayBuffer) -> float | None:
        """Returns the policy's mean robust value at the buffer's start states, if it has any."""
        observations, mask = buffer.starts()
        if not len(observations):
            return None
        iterate = self._first_step()
        return float(self._target_policy.start_values(iterate, self._standardiser, observations, mask).mean())

    def _first_step(self) -> Iterate:
        return self._average()

    def _average(self) -> Iterate:
        if self.state.average is None:
            return self._newest()
        return self.state.average._replace(stack=map_fields(np.asarray, self.state.average.stack))

    def _newest(self) -> Iterate:
        networks = self.state.networks
        if not networks.critics:
            networks = self._target_policy.zero(np.random.default_rng(0), networks)
        return Iterate(map_fields(lambda weights: weights[None], self._snapshot(networks)))

    def _snapshot(self, networks: Networks) -> Snapshot:
        """Returns the policy's weights as NumPy's arrays."""
        critics = [critic._replace(mean={}, square={}) for critic in networks.critics]
        critics, actor = map_fields(np.asarray, (critics, networks.actor.weights))
        return Snapshot(tuple(map(self._functions.folded, critics)), actor)

    @property
    def _standardiser(self) -> Standardiser:
        return self.state.standardiser or Standardiser.identity(self._spaces)

    def _take_stock(self, buffer: ReplayBuffer, growth: float) -> None:
        """Brings up to date what the state knows of the rows. It standardises anew when they have grown by a factor."""
        state = self.state
        rows = len(buffer.log) + len(buffer.online)
        if state.standardiser is None or rows > growth * max(1, state.standardised):
            standardiser = Standardiser.fit(self._spaces, buffer.spread_of_observations())
            state = replace(state, standardiser=standardiser, standardised=rows)
        if self._spaces.masked and isinstance(self._functions, Tabular) and not self._settings.offline:
            state = self._with_new_masks(state, buffer)
        self.state = state

    def _with_new_masks(self, state: LearnerState, buffer: ReplayBuffer) -> LearnerState:
        """Returns the state with the actions that are allowed in the rows which it has yet to read."""
        spaces = self._spaces
        allowed = np.zeros((spaces.num_states or 0, spaces.num_actions), bool)
        if state.allowed is not None:
            allowed |= state.allowed
        unread = [buffer.online[max(0, state.masks_read - buffer.dropped) :]]
        if not state.masks_read:
            unread.append(buffer.log)
        for data in filter(len, unread):
            numbers, actions = np.nonzero(data.extras["mask"])
            allowed[spaces.states(data.observations)[numbers], actions] = True
        return replace(state, allowed=allowed, masks_read=buffer.dropped + len(buffer.online))

    def _value_range(self, buffer: ReplayBuffer, robustness: Robustness) -> ValueRange:
        return ValueRange(robustness.gamma, self._settings.horizon, *buffer.reward_range(), robustness.fail_reward)

    def _compile(self, robustness: Robustness, driver: Callable) -> tuple[Backup, Callable]:
        """Returns the backup, and `driver(backup, ...)` as a compiled function of its other arguments."""
        key = robustness.divergence, robustness.dual
        if key not in self._compiled:
            backup = Backup(self._target_policy, *key)
            if backup.side_by_side:
                function = as_graph(partial(driver, backup))
            else:
                function = tf.function(partial(driver, backup), autograph=False, jit_compile=self._functions.xla)
            self._compiled.setdefault(key, (backup, function))
        return self._compiled[key]

    def _draw(
        self, buffer: ReplayBuffer, backups: int, values: ValueRange, h: int, rng: np.random.Generator
    ) -> Examples:
        batch, examples = self._functions.draw(buffer, self._standardiser, backups, values.gamma, rng)
        return self._target_policy.prepare(batch, examples, h + 1, rng)

    def _inputs(
        self, buffer: ReplayBuffer, robustness: Robustness, values: ValueRange, h: int, rate_scale: float = 1.0
    ) -> np.ndarray:
        """Returns the inputs of step h as one array, which is quicker to pass."""
        inputs = BackupInputs(
            low=values.low(h + 1),
            high=values.high(h + 1),
            fail=values.fail(h + 1),
            gamma=values.gamma,
            level=robustness.level,
            slip=robustness.slip,
            pessimism=robustness.doubt,
            rate_scale=rate_scale,
            imitation=buffer.sampling.imitation,
        )
        return np.array(inputs, self._functions.dtype)


def lam_estimator(values: ValueRange, steps: Sequence[Statistics]) -> LamEstimator:
    estimator = LamEstimator(values)
    for statistics in steps:
        estimator.add(np.asarray(statistics.margins), np.asarray(statistics.outcome_range))
    return estimator
