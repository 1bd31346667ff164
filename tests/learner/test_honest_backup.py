"""Slips, masks, ties, luck and λ: each thing that changes a backup, on a case worked by hand or made to show it."""

from dataclasses import replace

import luck
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from learning import improved, rpq, transitions

from hytq.learner.fitting.tabular import shrunk
from hytq.spaces import Spaces, sample

pytestmark = pytest.mark.usefixtures("shared_compilations")

TWO_STEPS = Spaces(Discrete(2), Discrete(3))


def fork(actions=(0, 1, 2)):
    """State 0 leads to state 1, where the three actions pay 10, 4 and −5 and end the episode."""
    rewards = [[10, 4, -5][action] for action in actions]
    count = len(actions)
    return transitions(
        [0] + [1] * count, [0, *actions], [0, *rewards], [1] * (count + 1), [0] + [1] * count, [0] + [1] * count
    )


def test_a_slip_mixes_the_best_next_action_with_a_uniform_one():
    assert improved(fork(), TWO_STEPS, horizon=2, divergence="none", slip=0.5).policy.q_values([0], 0)[0, 0] == 6.5
    policy, _ = rpq(fork(), TWO_STEPS, 3, gamma=0.5, divergence="none", slip=0.5)
    assert policy.q_values([0])[0, 0] == 3.25


def test_a_slip_keeps_to_the_actions_that_the_guard_allows():
    policy, _ = rpq(fork([0, 1]), TWO_STEPS, 3, gamma=0.5, divergence="none", slip=0.5, guard=True)
    assert policy.q_values([0])[0, 0] == 0.5 * (5 + 3.5)


@pytest.mark.parametrize(("model", "error"), [("tabular", 0), ("mlp", 0.1)])
def test_a_forbidden_action_is_neither_maximised_over_nor_slipped_to(model, error):
    masks = np.array([[1, 0, 0]] + [[0, 1, 1]] * 3, bool)
    data = fork().with_extras(mask=masks, next_mask=masks[[1] * 4])
    settings = {"horizon": 2, "divergence": "none", "slip": 0.5, "model": model}
    result = improved(data, replace(TWO_STEPS, masked=True), **settings)
    assert result.value == pytest.approx(2 - 0.25, abs=error)
    if model == "tabular":  # which keeps to the actions that a mask has allowed, when it is given none
        assert result.policy.act([1], 1) == 1
    assert replace(result.policy, guard=None).act([1, 1], 1, mask=[[1, 1, 1], [0, 1, 1]]).tolist() == [0, 1]


def test_shrinking_by_hand():
    # σ² = 8/(10 − 2) = 1, and τ² = (5·1² + 5·1² − σ²)/(10 − 50/10) = 1.8. So a mean keeps 1.8/(1.8 + 1/5) of a lead.
    means, counts, squares = (tf.constant([row], tf.float64) for row in ([3, 1, 0], [5, 5, 0], [4, 4, 0]))
    np.testing.assert_allclose(shrunk(means, counts, squares), [[2.9, 1.1, 0]], atol=1e-6)
    assert shrunk(means, counts, 0 * squares).numpy().tolist() == [[3, 1, 0]]


def test_shrinking_cures_a_tables_estimate_and_its_policy():
    model, rng, horizon, rows = luck.MODEL, np.random.default_rng(1), luck.HORIZON, []
    states = rng.choice(700, 30_000, p=model.start)
    habits = rng.dirichlet(np.full(25, 0.5), 700)  # as after a greedy policy, some pairs are far rarer than others
    for h in range(horizon):
        actions = sample(habits[states], rng.random(len(states)))
        at = states, actions, sample(model.probabilities[states, actions], rng.random(len(states)))
        rows.append((states, actions, model.rewards[at], model.successors[at], model.terminated[at], states * 0 + h))
        states = model.successors[at][~model.terminated[at]]
    data, spaces, found = (
        transitions(*map(np.concatenate, zip(*rows, strict=True))),
        Spaces(Discrete(700), Discrete(25)),
        [],
    )
    for shrink in (False, None):  # a table this large shrinks by default
        result = improved(data, spaces, horizon=horizon, divergence="none", shrink=shrink)
        found.append((result.value, luck.earned(result.policy)))
    (claimed, earned), (honest, better) = found
    assert claimed > earned + 0.15
    assert honest == pytest.approx(better, abs=0.02)
    assert better > earned + 0.01


@pytest.mark.parametrize("divergence", ["tv", "kl"])
def test_a_derived_lam_follows_the_scale_of_the_rewards(divergence):
    scaled = (replace(fork(), rewards=np.abs(fork().rewards) * np.float32(scale)) for scale in (1, 1e-12))
    lams = [improved(data, TWO_STEPS, horizon=2, divergence=divergence).metrics.derived_lam for data in scaled]
    assert lams[1] == pytest.approx(1e-12 * lams[0], rel=1e-6, abs=0)


def test_a_network_keeps_the_signal_in_tiny_rewards_and_in_a_far_off_observation():
    rng = np.random.default_rng(0)
    clock, actions = 1.7e9 + rng.uniform(-30, 30, (2000, 1)), rng.integers(2, size=2000)
    data = transitions(clock, actions, 1e-12 * (actions == (clock[:, 0] > 1.7e9)), clock, True)
    data = replace(data, frames=np.repeat(clock, 2, axis=0))
    spaces = Spaces(Box(0, 2e9, (1,), np.float64), Discrete(2))
    policy = improved(data, spaces, horizon=1, model="mlp", width=16, divergence="none").policy
    assert policy.act(1.7e9 + np.array([[-20], [-5], [5], [20]]), 0).tolist() == [0, 0, 1, 1]


def test_one_q_goes_on_from_iteration_to_iteration_past_any_horizon():
    data, spaces = transitions([0], [0], [1], [0], False), Spaces(Discrete(1), Discrete(1))
    policy = improved(data, spaces, 2, horizon=10**6, gamma=0.5, backups=2, divergence="none").policy
    assert policy.q_values([0], 999_999).tolist() == [[1 + 1 / 2 + 1 / 4 + 1 / 8]]


def test_many_actions_are_each_fitted_by_their_own_rows():
    rng, spaces = np.random.default_rng(0), Spaces(Box(-1, 1, (1,)), MultiDiscrete([10, 30]))
    actions, worth = np.tile(np.arange(0, 300, 15), 20), rng.permutation(300) / 300
    x = rng.uniform(-1, 1, len(actions))
    policy = improved(
        transitions(x, actions, worth[actions], x, True),
        spaces,
        horizon=1,
        model="mlp",
        width=16,
        fit_steps=1000,
        divergence="none",
    ).policy
    np.testing.assert_allclose(policy.q_values([[0.3]], 0)[0, ::15], worth[::15], atol=0.03)
