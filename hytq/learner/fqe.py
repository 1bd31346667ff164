"""Fitted Q-evaluation: a policy's value from a log, by the same backup with the policy in place of the maximum."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from hytq.config.settings import Fitting, Guarding, Robustness, Table
from hytq.errors import InputError
from hytq.learner.backup import Backup, under_policy
from hytq.learner.building import function_class
from hytq.learner.fitting.cache import Cache
from hytq.learner.guard import Guard, cloned
from hytq.learner.hytq import backward
from hytq.learner.stationary import ONE_SLOT, OneQ
from hytq.notes import warning
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Standardiser
from hytq.policies.policy import Policy
from hytq.transitions import Transitions
from hytq.values import ValueRange, backups_to_converge

_RARE = Guarding(True, 0.02)  # an action this much less likely than the likeliest is outside the log's support


def judge(
    policy: Policy, log: Transitions, share_steps: bool, fitting: Fitting | Table, robustness: Robustness, seed: int
) -> tuple[float, float, list[str]]:
    """The nominal and the robust value, and a warning if the log cannot support them."""
    policy, log = policy.without_history(log)
    cache = Cache(log, policy.horizon, share_steps)
    estimates = [estimate(component, cache, fitting, robustness, seed) for component in policy.components]
    nominal, robust = np.mean(estimates, axis=0).tolist()
    warnings = []
    if isinstance(fitting, Table):
        if (lost := np.mean([uncovered(component, cache, robustness.gamma) for component in policy.components])) > 0.01:
            warnings.append(
                f"with probability {lost:.0%} the policy takes an action never logged in that state; "
                "the estimates count all that follows as 0, and may be far off"
            )
    elif log.bootstraps.any() and (share := unsupported(policy, Cache(log, None), seed)) > 0.05:
        warnings.append(
            f"in {share:.0%} of the log's states the policy takes an action that the log hardly ever shows "
            "there; the estimates then rest on a network's guess, and may be far off"
        )
    return nominal, robust, [*map(warning, warnings)]


def estimate(policy: Policy, cache: Cache, fitting: Fitting | Table, robustness: Robustness, seed: int) -> np.ndarray:
    """The nominal and the robust value from the log's start states, with the policy's horizon."""
    spaces = policy.spaces
    exact = isinstance(fitting, Table)
    starts, mask = cache.starts()
    if not len(starts):
        raise InputError("the log has no first step of an episode, so its start states are unknown")
    values = ValueRange(robustness.gamma, policy.horizon, *cache.reward_range(), robustness.fail_reward)
    functions = function_class(fitting, spaces, Standardiser.fit(spaces, cache.observations()))

    def value(own: Robustness) -> float:
        backup = Backup(functions, own, under_policy(functions, policy))
        rng = np.random.default_rng([seed, 0, 5])
        if policy.horizon is not None:
            ((_, step),) = deque(backward(backup, cache, values, own.level, rng), maxlen=1)
            vectors = step.vectors
        else:
            one = OneQ(backup.zero(rng), {}, 0, 1 if exact else math.inf)
            for _ in range(backups_to_converge(own.gamma, 1e-8 if exact else 5e-3)):
                one.back_up(backup, cache.whole(), values, own.level, rng)
            vectors = one.mean
        q = backup.functions_of(vectors, ONE_SLOT)["q"]
        if spaces.continuous:
            found = ActorPolicy(spaces, None, q, q).value_of(starts, 0, policy.choose(starts, 0))
        else:
            found = (policy.distribution(starts, 0, mask) * q(spaces, starts)).sum(axis=1)
        return float(np.clip(found, values.low(0), values.high(0)).mean())

    nominal = value(replace(robustness, divergence="none"))
    return np.array([nominal, nominal if robustness.divergence == "none" else value(robustness)])


def unsupported(policy: Policy, cache: Cache, seed: int) -> float:
    """For a network: the share of the log's states in which the policy's action is one that the log hardly shows."""
    spaces = policy.spaces
    log = cache.offline
    clone = cloned(spaces, Standardiser.fit(spaces, cache.observations()), cache.whole(), np.random.default_rng(seed))
    rows = np.arange(0, len(log), 1 + len(log) // 5000)
    columns = cache.drawn(log, rows).columns
    steps = log.steps[rows] % (policy.horizon or 1)
    masks = log.extras.get("mask")
    guard = Guard(spaces, clone, _RARE.margin)
    admitted = 0
    for h in np.unique(steps):
        mask = None if masks is None else masks[rows[steps == h]]
        admitted += guard.admits(columns[steps == h], policy.choose(columns[steps == h], h, mask)).sum()
    return 1 - admitted / len(rows)


def uncovered(policy: Policy, cache: Cache, gamma: float) -> float:
    """The discounted probability, in the log's model, that a table's policy takes an action never logged there."""
    spaces = policy.spaces
    log = cache.offline
    lost = 0.0
    count = spaces.num_states or 0
    starts = spaces.states(cache.starts()[0])
    mass = np.bincount(starts, minlength=count) / len(starts)
    masks = np.ones((count, spaces.num_actions), bool)
    if "mask" in log.extras:
        masks[spaces.states(log.observations)] = log.extras["mask"]
    for h in range(policy.horizon or backups_to_converge(gamma, 1e-3)):
        if not len(live := np.flatnonzero(mass)) or (pool := cache.pool(h)) is None:
            return lost + mass.sum()
        columns = np.column_stack(np.unravel_index(live, tuple(spaces.sizes))) + spaces.starts
        flow, logged = np.zeros((2, count, spaces.num_actions))
        flow[live] = mass[live, None] * policy.distribution(columns, h, masks[live])
        data, weights, _ = pool.distinct
        pairs = spaces.states(data.columns), data.actions
        np.add.at(logged, pairs, weights)
        lost += flow[logged == 0].sum()
        onward = gamma * flow[pairs] * weights / logged[pairs] * ~data.terminated
        mass = np.bincount(spaces.states(data.next_columns), onward, count).astype(float)
    return lost
