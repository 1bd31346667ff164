"""The test of whether steps differ, on made-up rows with continuous observations."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box
from learning import transitions

from hytq.spaces import Spaces
from hytq.training.step_dependence import step_dependent

EPISODES, HORIZON, COLUMNS = 48, 50, 24
SPACES = Spaces(Box(-np.inf, np.inf, (COLUMNS,)), Box(-1, 1, (1,)))


def rows(seed, tide=0.0, mishap=0.0):
    """A `tide` pushes the first column to and fro with the step. In one episode, a `mishap` throws half of them."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (EPISODES, HORIZON, 1))
    pushes = 0.1 * actions + 0.01 * rng.normal(size=(EPISODES, HORIZON, COLUMNS))
    pushes[:, :, 0] += tide * np.cos(4 * np.pi * np.arange(HORIZON) / HORIZON)
    pushes[0, 20:30, ::2] += mishap * rng.normal(size=COLUMNS // 2)
    states = np.zeros((EPISODES, HORIZON + 1, COLUMNS))
    states[:, 0] = rng.normal(size=(EPISODES, 1))
    for h in range(HORIZON):
        states[:, h + 1] = states[:, h] + pushes[:, h]
    zeros = np.zeros(EPISODES * HORIZON)
    made = transitions(states[:, :-1], zeros, zeros, states[:, 1:], False, np.tile(np.arange(HORIZON), EPISODES))
    return replace(made, actions=np.float32(actions.reshape(-1, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_a_push_that_follows_the_step_is_found(seed):
    assert step_dependent(rows(seed, tide=0.5), SPACES, HORIZON, hidden=False) == "transitions"


@pytest.mark.parametrize("seed", range(4))
def test_one_episodes_mishap_is_not_taken_for_the_steps_doing(seed):
    assert step_dependent(rows(seed, mishap=3), SPACES, HORIZON, hidden=False) is None
