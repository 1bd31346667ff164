"""The rollout loop, spaces and the built-in tasks."""

import json

import gymnasium
import numpy as np
import pytest
import reference
from gymnasium import spaces as gym
from gymnasium.utils.env_checker import check_env
from playing import play_rows
from scipy.linalg import hadamard

from hytq.simulators.make import Simulator
from hytq.spaces import Spaces

OBSERVATIONS = [
    gym.Box(-np.inf, 3, (2, 3)),
    gym.Box(0, 255, (2, 2, 3), np.uint8),
    gym.Box(-1, 1, ()),
    gym.Discrete(4, start=-2),
    gym.MultiDiscrete([[2, 3]], start=[[1, -1]]),
    gym.MultiBinary([2, 2]),
    gym.Tuple([gym.Discrete(3), gym.Dict([("z", gym.Box(0, 1, (2,))), ("a", gym.MultiBinary(2))])]),
]


def run(simulator, choose, horizon, episodes, **options):
    return play_rows(simulator, episodes, horizon, choose, **options)


@pytest.mark.parametrize("space", OBSERVATIONS, ids=str)
def test_observations_flatten_as_in_gymnasium_and_come_back(space):
    space.seed(0)
    samples = [space.sample() for _ in range(5)]
    spaces = Spaces.from_json(json.loads(json.dumps(Spaces(space, gym.Discrete(2)).to_json(), allow_nan=False)))
    assert spaces.observation == space
    columns = spaces.columns(samples)
    np.testing.assert_array_equal(spaces.columns(spaces.observations(columns)), columns)
    if "MultiBinary" not in str(space):  # which hytq makes one-hot, and Gymnasium does not
        np.testing.assert_array_equal(spaces.inputs(columns), [gym.flatten(space, one) for one in samples])


@pytest.mark.parametrize(
    ("space", "bins", "actions"),
    [
        (gym.Discrete(3, start=-1), None, [-1, 0, 1]),
        (gym.MultiDiscrete([2, 2], start=[0, 5]), None, [[0, 5], [0, 6], [1, 5], [1, 6]]),
        (gym.Box(-2, 2, (1,)), 3, [[-2], [0], [2]]),
    ],
)
def test_actions_are_the_simulators_own(space, bins, actions):
    spaces = Spaces(gym.Discrete(1), space, bins)
    assert spaces.actions.tolist() == actions
    assert spaces.stored_actions(np.array(actions)).tolist() == list(range(len(actions)))


def test_noise_logs_the_chosen_action_and_exploration_the_random_one():
    cliff, up = Simulator("CliffWalking-v1"), lambda now: np.zeros(len(now.columns), int)
    noisy = run(cliff, up, 1, 2000, options={"settings": {"noise": 0.4}}).recorded
    exploring = run(cliff, up, 1, 2000, exploring={"uniform": 0.4}).recorded
    assert not noisy.actions.any()
    assert (noisy.rewards == -100).mean() == pytest.approx(0.1, abs=0.02)
    assert ((exploring.rewards == -100) == (exploring.actions == 1)).all()


def test_the_horizon_truncates_and_termination_wins():
    data = run(Simulator("hytq/PutOption-v0"), lambda now: (now.columns[:, 0] < 100) * 1 * (now.h == 2), 3, 50).recorded
    assert data.steps.tolist() == [0, 1, 2] * 50
    assert (data.terminated == (data.actions == 1)).all() and data.terminated.any()
    assert (data.truncated == ((data.steps == 2) & ~data.terminated)).all() and data.truncated.any()


@pytest.mark.parametrize("vectorised", [True, False])
def test_holding_the_put_to_its_last_step_is_optimal(vectorised):
    env = "hytq/PutOption-v0" if vectorised else lambda: gymnasium.make("hytq/PutOption-v0")
    episodes = run(
        Simulator(env),
        lambda now: np.full(len(now.columns), int(now.h == 19)),
        20,
        40_000 if vectorised else 3000,
        options={"rows": False},
    )
    error = 4 * episodes.trials.returns.std() / np.sqrt(len(episodes.trials.returns))
    assert episodes.trials.returns.mean() == pytest.approx(reference.PUT_OPTION[0]["robust_value"], abs=error)


def test_the_lock_pays_1_for_its_combination_and_little_otherwise():
    lock = Simulator("hytq/CombinationLock-v0", {"horizon": 12})
    combination = lock.make().unwrapped.combination

    def knowing(now):
        return combination[now.h, (now.columns @ hadamard(16))[:, :2].argmax(axis=1)]

    assert (run(lock, knowing, 12, 50).trials.returns == 1).all()
    assert run(lock, lambda *step: (knowing(*step) + 1) % 10, 12, 400).trials.returns.mean() == pytest.approx(
        0.05, abs=0.01
    )


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env", ["hytq/PutOption-v0", "hytq/CombinationLock-v0"])
def test_gymnasium_accepts_the_built_in_tasks(env):
    made = gymnasium.make(env)
    check_env(made.unwrapped, skip_render_check=True)
    assert made.reset(seed=0)[0] in made.observation_space


def test_an_unbounded_integer_box_is_stored_exactly():
    spaces = Spaces(gym.Box(0, np.inf, (2,), np.int64), gym.Discrete(2))
    assert Spaces.from_json(spaces.to_json()).observation.high.tolist() == [2**63 - 1] * 2
