"""Fitted Q-evaluation: a policy's value from a log, by the same backup with the policy in place of the maximum."""

from collections import deque

import numpy as np

from hytq.config.defaults import fitting_defaults
from hytq.config.request import LEVELS, Config
from hytq.errors import InputError
from hytq.learner.backup import Backup, make_function_class
from hytq.learner.divergences import make_divergence
from hytq.learner.fitting.cache import Cache
from hytq.learner.hytq import backward
from hytq.policies.functions import Standardiser
from hytq.policies.policy import MixturePolicy, Policy
from hytq.transitions import Transitions
from hytq.values import ValueRange, backups_to_converge, default_fail_reward


def estimate(policy: Policy, transitions: Transitions, config: Config) -> tuple[float, float]:
    """The nominal and the robust value from the log's start states, with the run's discount and horizon."""
    if isinstance(policy, MixturePolicy):
        nominal, robust = np.mean([estimate(member, transitions, config) for member in policy.members], axis=0)
        return float(nominal), float(robust)
    name, spaces, gamma = config.chosen_divergence, policy.spaces, config.gamma or 1.0
    if LEVELS[name] and config.level is None:
        raise InputError(f"give --lam for --divergence {name}")
    fitting = fitting_defaults(str(config.model), policy.horizon)  # the run's own may be too few steps for one pass
    config = config.model_copy(update=fitting | ({"width": config.width} if config.width else {}))
    cache = Cache(transitions, policy.horizon, config.share_steps is not False, None)
    if not len(starts := cache.starts()[0]):
        raise InputError("the log has no first step of an episode, so its start states are unknown")
    lowest, highest = cache.reward_range()
    fail_reward = default_fail_reward(lowest) if config.fail_reward is None else config.fail_reward
    values = ValueRange(gamma, policy.horizon, lowest, highest, fail_reward)
    functions = make_function_class(config, spaces, Standardiser.fit(spaces, transitions.observations))

    def following(columns: np.ndarray, h: int) -> np.ndarray:
        return policy.distribution(columns, h % (policy.horizon or 1))  # at h = H the value is 0 whatever the action

    def value(divergence: str) -> float:
        backup = Backup(functions, make_divergence(divergence, config.level), gamma, evaluating=True)
        rng = np.random.default_rng([config.seed, 0, 5])
        fit = backup.zero(rng)
        if policy.horizon is not None:
            ((_, fit, _),) = deque(backward(backup, cache, values, rng, next_actions=following), maxlen=1)
        elif pool := cache.pool(0):
            for _ in range(backups_to_converge(gamma, 1e-8 if config.model == "tabular" else 5e-3)):
                fit, _ = backup(fit, pool, values, 0, rng, following)
        q = functions.function(functions.vector(fit.q)[None], np.zeros(1, np.int64))(spaces, starts)
        return float(np.clip((policy.distribution(starts, 0) * q).sum(axis=1), values.low(0), values.high(0)).mean())

    nominal = value("none")
    return nominal, nominal if name == "none" else value(name)


def uncovered(policy: Policy, transitions: Transitions, config: Config) -> float:
    """For a table: the discounted chance that the policy, in the log's model, takes an action never logged there."""
    if isinstance(policy, MixturePolicy):
        return float(np.mean([uncovered(member, transitions, config) for member in policy.members]))
    spaces, gamma, lost = policy.spaces, config.gamma or 1.0, 0.0
    cache, count = Cache(transitions, policy.horizon, config.share_steps is not False, None), spaces.num_states or 0
    mass = np.bincount(spaces.states(cache.starts()[0]), minlength=count) / len(cache.starts()[0])
    for h in range(policy.horizon or backups_to_converge(gamma, 1e-3)):
        if not len(live := np.flatnonzero(mass)) or (pool := cache.pool(h)) is None:
            return lost + mass.sum()
        columns = (np.column_stack(np.unravel_index(live, tuple(spaces.sizes))) + spaces.starts).astype(np.float32)
        flow, logged = np.zeros((2, count, spaces.num_actions))
        flow[live] = mass[live, None] * policy.distribution(columns, h)
        data, weights, _ = pool.distinct
        pairs = spaces.states(data.columns), data.actions
        np.add.at(logged, pairs, weights)
        lost += flow[logged == 0].sum()
        onward = gamma * flow[pairs] * weights / logged[pairs] * ~data.terminated
        mass = np.bincount(spaces.states(data.next_columns), onward, count).astype(float)
    return lost
