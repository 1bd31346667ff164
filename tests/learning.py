"""Small logs, and the learner's algorithms run on them with no node."""

from collections import defaultdict

import numpy as np
from gymnasium.spaces import Discrete
from playing import play_rows

from hytq.config.defaults import for_hytq, for_rpq
from hytq.config.models import traits
from hytq.config.modes import StationaryQ
from hytq.config.plan import hytq_plan, plan_of
from hytq.config.request import Config
from hytq.exact.model import Model
from hytq.learner.building import function_class
from hytq.learner.continuing import Continuing
from hytq.learner.fitting.cache import Cache
from hytq.learner.hytq import Hytq
from hytq.learner.rpq import Rpq
from hytq.policies.functions import Standardiser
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


def improved(data, spaces, iterations=1, soft=None, **settings):
    usual = {"gamma": 1, "share_steps": True, "fail_reward": 0, "model": "tabular", "slip": 0, "backups": 0}
    config = Config(**usual | settings)
    plan = hytq_plan(for_hytq(config, spaces, config.horizon, False, lambda: 16))
    cache = Cache(data, plan.policy_horizon, plan.share_steps)
    stationary = isinstance(plan.form, StationaryQ)
    inputs = Standardiser.fit(spaces, cache.observations())
    functions = function_class(plan.fitting, spaces, inputs, stationary if soft is None else soft)
    robustness = plan.robustness(plan.fail_reward)
    if stationary:
        algorithm = Continuing(spaces, functions, robustness, traits(plan.model))
    else:
        algorithm = Hytq(spaces, functions, robustness, plan)
    state = {}
    for iteration in range(iterations):
        if stationary:
            algorithm.begin(cache, state, np.random.default_rng(iteration))
            algorithm.fit(plan.form.backups, iteration / max(1, iterations - 1))
        result = algorithm.end() if stationary else algorithm.improve(cache, state, iteration)
        state = result.state
    return result


def rpq(data, spaces, iterations, **settings):
    config = Config(**{"algo": "rpq", "fail_reward": 0, "model": "tabular"} | settings)
    plan = plan_of(for_rpq(config, spaces, settings["gamma"]))
    algorithm = Rpq(spaces, data, plan.fitting, plan.robustness(plan.fail_reward), plan.guarding, plan.seed)
    state, scalars = algorithm.iterate(algorithm.start({}), range(iterations))
    return algorithm.policy(state), scalars
