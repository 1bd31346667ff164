"""--history: the rows that are fitted, the rollout, `for_episode` and ONNX all see the same window."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete
from learning import random_log, transitions
from playing import play_rows

from hytq.errors import InputError
from hytq.exports import onnx_file
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.memory import Window
from hytq.policies.packing import pack, unpack
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces


def test_a_window_holds_changes_and_actions_and_stops_at_the_episodes_start():
    data = transitions([1, 3, 7, 50], [1, 0, 1, 0], [0] * 4, [3, 7, 8, 60], [0, 0, 1, 1], steps=[0, 1, 2, 0])
    rows = Window(Spaces(Box(0, 99, (1,)), Discrete(2)), 3).rows(data)
    assert rows.frames is data.frames
    assert rows.observations.tolist() == [[1, 0, 0, 0, 0], [3, 2, 0, 2, 0], [7, 4, 2, 1, 2], [50, 0, 0, 0, 0]]
    assert rows[2:].next_observations.tolist() == [[8, 1, 4, 2, 1], [60, 10, 0, 1, 0]]


@pytest.mark.parametrize(("env", "horizon"), [("Pendulum-v1", None), ("CartPole-v1", 12), ("FrozenLake-v1", 12)])
def test_every_way_of_acting_agrees(env, horizon, tmp_path):
    simulator, rng = Simulator(env), np.random.default_rng(1)
    spaces = simulator.describe().spaces
    wide, outputs = (window := Window(spaces, 3)).wide, spaces.num_actions or 1
    weights = networks.first_weights("mlp", rng, wide, 8, outputs) | {"head": rng.normal(size=(8, outputs))}
    random = window.rows(random_log(simulator, 10, 12)[0]).observations
    weights["bias"] -= Function.stationary("mlp", weights, scales := Standardiser.fit(wide, random))(wide, random).mean(
        0
    )
    inner = (ActorPolicy if spaces.continuous else GreedyPolicy)(
        wide, horizon, Function.stationary("mlp", weights, scales)
    )
    policy = unpack(*pack(window.policy(inner)), str)
    data = play_rows(simulator, 5, 12, policy).recorded
    assert len(np.unique(data.actions)) > 1
    np.testing.assert_allclose(inner.choose(window.rows(data).observations, 0), data.actions, atol=1e-5)

    onnx_file.write(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for row, (h, expected) in enumerate(zip(data.steps, spaces.simulator_actions(data.actions), strict=True)):
        if h == 0:
            episode, memory = policy.for_episode(0), np.zeros((1, policy.memory_size), np.float32)
        observation = spaces.observations(data.observations[[row]])
        action, memory = session.run(None, {"observation": observation, "h": np.array([h], np.int64), "memory": memory})
        np.testing.assert_allclose([episode.act(observation, h)[0], action[0]], [expected] * 2, atol=1e-4)
    with pytest.raises(InputError, match="for_episode"):
        policy.act(observation, 0)
