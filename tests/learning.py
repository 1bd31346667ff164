"""Small logs, and the learner's algorithms run on them with no node."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Discrete
from playing import play_rows

from hytq.config.defaults import for_hytq, for_rpq
from hytq.config.modes import StationaryQ
from hytq.config.plan import hytq_plan, plan_of
from hytq.config.request import Config
from hytq.config.settings import LearnerSettings
from hytq.exact.model import Model
from hytq.learner.base import Metrics
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.factory import make_learner
from hytq.learner.rpq import Rpq
from hytq.learner.state import LearnerState
from hytq.policies.policy import Policy
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.transitions import Transitions

SETTINGS = [
    {"divergence": "none"},
    {"divergence": "tv", "lam": 0.5},
    {"divergence": "chi2", "lam": 0.5},
    {"divergence": "kl", "lam": 0.2},
    {"divergence": "cvar", "alpha": 0.5},
    {"divergence": "tv-ball", "rho": 0.1},
]
LAKE = Simulator("FrozenLake-v1", {"success_rate": 0.9})
LAKE_SPACES = Spaces(Discrete(16), Discrete(4))


def transitions(states, actions, rewards, successors, terminated, steps=0, bootstraps=True):
    size = len(actions)
    observations, successors = (np.array(x, np.float32).reshape(size, -1) for x in (states, successors))
    numbers = np.array(actions, np.int32), np.array(rewards, np.float32)
    flags = np.broadcast_to(terminated, size).astype(bool), np.zeros(size, bool)
    last = np.broadcast_to(steps, size).astype(np.int32), np.broadcast_to(bootstraps, size).astype(bool)
    return Transitions.of(observations, *numbers, successors, *flags, *last)


def sampled(model, rows_a_pair, seed=0):
    """Rows from every pair. Those from state 0 count as first steps."""
    rng = np.random.default_rng(seed)
    states, actions = (np.repeat(x.ravel(), rows_a_pair) for x in np.indices(model.probabilities.shape[:2]))
    outcome = (model.probabilities[states, actions].cumsum(axis=1) < rng.random((len(states), 1))).sum(axis=1)
    fields = (x[states, actions, outcome] for x in (model.rewards, model.successors, model.terminated))
    return transitions(states, actions, *fields, steps=states != 0)


def empirical_model(data, spaces):
    rows = defaultdict(lambda: defaultdict(list))
    fields = data.observations[:, 0], data.actions, data.next_observations[:, 0], data.rewards, data.terminated
    outcomes, counts = np.unique(np.column_stack(fields), axis=0, return_counts=True)
    for (state, action, *outcome), count in zip(outcomes, counts, strict=True):
        total = counts[(outcomes[:, :2] == (state, action)).all(axis=1)].sum()
        rows[int(state)][int(action)].append((count / total, *outcome))
    return Model.from_table(rows, np.eye(spaces.num_states)[0], spaces.num_actions)


def random_log(simulator, episodes, horizon):
    return play_rows(simulator, episodes, horizon, seed=1).recorded, simulator.describe().spaces


class Learned(NamedTuple):
    policy: Policy
    value: float  # at the start states
    metrics: Metrics


LEARNERS = {}  # compiling takes most of a test's time, so tests with the same settings fork one learner


def plan_for(spaces, **settings):
    usual = {"gamma": 1, "share_steps": True, "fail_reward": 0, "model": "tabular", "slip": 0, "backups": 0}
    config = Config(**usual | settings)
    return hytq_plan(for_hytq(config, spaces, config.horizon, lambda: 16))


def learner_for(spaces, plan, terminates=False):
    settings = LearnerSettings(plan.fitting, plan.policy_horizon, plan.share_steps, terminates=terminates)
    key = str(spaces.to_json()), plan.fitting, plan.policy_horizon is None, terminates
    learner = make_learner(spaces, settings, LearnerState())
    learner._compiled = LEARNERS.setdefault(key, learner)._compiled
    return learner


def improved(data, spaces, iterations=1, settling=0, **settings):
    """Runs HyTQ's learner on a log alone. `settling` more iterations follow at the last learning rate and entropy."""
    plan = plan_for(spaces, **settings)
    learner = learner_for(spaces, plan, terminates=bool(data.terminated.any()))
    buffer = ReplayBuffer(data)
    backups = plan.form.backups if isinstance(plan.form, StationaryQ) else 1
    for iteration in range(iterations + settling):
        progress = min(1, iteration / max(1, iterations - 1))
        rng = np.random.default_rng([plan.seed, iteration, 1])
        metrics = learner.update(buffer, backups, plan.robustness(plan.fail_reward), progress, rng)
    return Learned(learner.policy(), learner.start_value(buffer), metrics)


def rpq(data, spaces, iterations, **settings):
    """Returns RPQ's policy, and its value at the start states."""
    config = Config(**{"algo": "rpq", "fail_reward": 0, "model": "tabular"} | settings)
    plan = plan_of(for_rpq(config, spaces, settings["gamma"]))
    algorithm = Rpq(spaces, data, plan.fitting, plan.robustness(plan.fail_reward), plan.guarding, plan.seed, {})
    algorithm.iterate(range(iterations))
    return algorithm.policy(), algorithm.start_value()
