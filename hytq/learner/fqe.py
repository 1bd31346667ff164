"""Fitted Q-evaluation: a policy's value from a log, by the same learners with the policy in place of the maximum."""

from dataclasses import replace

import numpy as np

from hytq.config.settings import NO_CAUTION, Fitting, Guarding, LearnerSettings, Robustness, Table
from hytq.errors import InputError
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.cloning import Guard, cloned
from hytq.learner.factory import make_evaluator
from hytq.notes import warning
from hytq.policies.policy import Policy
from hytq.transitions import Transitions
from hytq.values import backups_to_converge

_RARE = Guarding(True, 0.02)  # an action this much less likely than the likeliest is outside the log's support


def judge(
    policy: Policy, log: Transitions, share_steps: bool, fitting: Fitting | Table, robustness: Robustness, seed: int
) -> tuple[float, float, list[str]]:
    """Returns the nominal and the robust value, and a warning if the log cannot support them."""
    policy, log = policy.without_history(log)
    buffer = ReplayBuffer(log)
    settings = LearnerSettings(fitting, policy.horizon, share_steps, offline=True)
    estimates = [estimate(component, buffer, settings, robustness, seed) for component in policy.components]
    nominal, robust = np.mean(estimates, axis=0).tolist()
    warnings = []
    if isinstance(fitting, Table):
        lost = np.mean([uncovered(component, buffer, settings, robustness.gamma) for component in policy.components])
        if lost > 0.01:
            warnings.append(
                f"with probability {lost:.0%} the policy takes an action never logged in that state; "
                "the estimates count all that follows as 0, and may be far off"
            )
    elif len(buffer) and (share := unsupported(policy, buffer, seed)) > 0.05:
        warnings.append(
            f"in {share:.0%} of the log's states the policy takes an action that the log hardly ever shows "
            "there; the estimates then rest on a network's guess, and may be far off"
        )
    return nominal, robust, [*map(warning, warnings)]


def estimate(
    policy: Policy, buffer: ReplayBuffer, settings: LearnerSettings, robustness: Robustness, seed: int
) -> list[float]:
    """Returns the nominal and the robust value at the log's start states."""
    if not len(buffer.starts()[0]):
        raise InputError("the log has no first step of an episode, so its start states are unknown")
    evaluator = make_evaluator(policy, settings)
    backups = 1
    if policy.horizon is None:
        backups = backups_to_converge(robustness.gamma, 1e-8 if isinstance(settings.fitting, Table) else 5e-3)

    def value(level: float) -> float:
        learner = evaluator.fork()
        learner.update(buffer, backups, replace(robustness, level=level), 0, np.random.default_rng([seed, 0, 5]))
        return learner.start_value(buffer) or 0.0

    nominal = value(NO_CAUTION)
    return [nominal, nominal if robustness.divergence == "none" else value(robustness.level)]


def unsupported(policy: Policy, buffer: ReplayBuffer, seed: int) -> float:
    """For a network: the share of the log's states in which the policy's action is one that the log hardly shows."""
    guard = Guard(policy.spaces, cloned(policy.spaces, buffer, np.random.default_rng(seed)), _RARE.margin)
    log = buffer.log[:: 1 + len(buffer.log) // 5000]
    steps = log.steps % (policy.horizon or 1)
    admitted = 0
    for h in np.unique(steps):
        rows = log[steps == h]
        observations = rows.observations
        admitted += guard.admits(observations, policy.choose(observations, h, rows.extras.get("mask"))).sum()
    return 1 - admitted / len(log)


def uncovered(policy: Policy, buffer: ReplayBuffer, settings: LearnerSettings, gamma: float) -> float:
    """For a table: the discounted probability, in the log's model, that the policy takes an action never logged."""
    spaces = policy.spaces
    log = buffer.log
    count = spaces.num_states or 0
    starts = spaces.states(buffer.starts()[0])
    mass = np.bincount(starts, minlength=count) / len(starts)  # of each state, at step h
    masks = np.ones((count, spaces.num_actions), bool)
    if "mask" in log.extras:
        masks[spaces.states(log.observations)] = log.extras["mask"]
    lost = 0.0
    for h in range(policy.horizon or backups_to_converge(gamma, 1e-3)):
        rows = buffer
        if policy.horizon is not None:
            rows = buffer.at_step(None if settings.share_steps else h, final=h == policy.horizon - 1)
        reached = np.flatnonzero(mass)
        if not (len(reached) and len(rows)):
            return lost + mass.sum()
        observations = np.column_stack(np.unravel_index(reached, tuple(spaces.sizes))) + spaces.starts
        flow = np.zeros(masks.shape)
        flow[reached] = mass[reached, None] * policy.distribution(observations, h, masks[reached])
        distinct = rows.distinct()
        batch = distinct.batch
        pairs = spaces.states(batch.observations), batch.actions
        logged = np.zeros(masks.shape)
        np.add.at(logged, pairs, distinct.weights)
        lost += flow[logged == 0].sum()
        onward = gamma * flow[pairs] * distinct.weights / logged[pairs] * ~batch.terminated
        mass = np.bincount(spaces.states(batch.next_observations), onward, count).astype(float)
    return lost
