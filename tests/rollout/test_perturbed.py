"""Wrong actuators and sensors, against cases worked by hand."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym
from playing import play_rows

from hytq.config.limits import Limits
from hytq.errors import InputError
from hytq.perturbations import Errors, Perturbations
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import OpenLoop, idle
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters
from hytq.spaces import Spaces


class Echo(gymnasium.Env):
    """It shows the two actions that reached it, and pays the first."""

    observation_space = gym.Box(-np.inf, np.inf, (2,))
    action_space = gym.Box(np.float32([-10, 100]), np.float32([10, 120]))

    def reset(self, *, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return action, float(action[0]), False, False, {}


class Mixed(Echo):
    observation_space = gym.Dict(
        action_mask=gym.Box(0, 1, (2,), np.int8),
        level=gym.Box(-np.inf, np.inf),
        mode=gym.Discrete(3),
        picture=gym.Box(0, 255, (8, 8, 1), np.uint8),
    )
    action_space = gym.Discrete(2)

    def reset(self, *, seed=None, options=None):
        picture = np.full((8, 8, 1), 9, np.uint8)
        return {"action_mask": np.ones(2, np.int8), "level": np.zeros(1, np.float32), "mode": 1, "picture": picture}, {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


ECHO = Simulator(Echo)
SPACES = ECHO.describe().spaces
RAMP = OpenLoop(SPACES, 4, np.float32([[[1, 102], [2, 104], [4, 108], [8, 116]]]))


@pytest.mark.parametrize(
    ("settings", "first", "second"),
    [
        ({"action_gain": 1.5}, [1.5, 3, 6, 10], [103, 106, 112, 120]),
        ({"action_gain": "50%", "action_gain.1": 1}, [0.5, 1, 2, 4], [102, 104, 108, 116]),
        ({"action_offset.action_1": -3}, [1, 2, 4, 8], [100, 101, 105, 113]),
        ({"action_delay": 2}, [1, 1, 1, 2], [102, 102, 102, 104]),
        ({"action_delay.0": 1.25}, [1, 1, 1.75, 3.5], [102, 104, 108, 116]),
        ({"action_delay": 99}, [1, 1, 1, 1], [102, 102, 102, 102]),
    ],
    ids=str,
)
def test_the_simulator_gets_the_wrong_action_and_the_row_records_the_commanded_one(settings, first, second):
    rows = play_rows(ECHO, 1, 4, RAMP, options={"settings": settings}).recorded
    assert rows.next_observations.T.tolist() == [first, second]
    assert rows.rewards.tolist() == first
    assert rows.actions.tolist() == RAMP.actions[0].tolist()


def test_rows_record_wrong_readings_and_rewards_and_limits_use_true_ones():
    options = {"settings": {"observation_bias.0": 50, "observation_noise.observation_1": 3}}
    result = play_rows(ECHO, 300, 4, RAMP, options=options, limits=Limits({"observation_0": (None, 9)}))
    errors = result.recorded.next_observations - result.recorded.actions
    assert set(errors[:, 0]) == {50}
    assert errors[:, 1].std() == pytest.approx(3, rel=0.06)
    assert set(result.trials.returns) == {15}
    assert set(result.trials.peaks[:, 0]) == {-1}


def follow_reading(observation):
    return [observation[0], 110]


def test_a_regulator_sees_wrong_readings_and_drives_a_wrong_actuator():
    regulator = Regulator(SPACES, None, controller=f"{__file__}:follow_reading")
    settings = {"observation_bias.0": 1, "action_gain.0": 2}
    for wide in (False, True):
        rows = play_rows(ECHO, 1, 3, regulator, options={"settings": settings, "wide": wide}).recorded
        assert rows.rewards == pytest.approx([2, 6, 10], abs=1e-5)


def test_an_episode_draws_its_errors_from_its_own_seed_within_the_sizes():
    sizes = Perturbations(0.2, np.array([1.0, 0.0]), 2.0, np.array([0.0, 5.0]), np.array([0.1, 0.0]))
    errors = sizes.draw(np.arange(4000))
    for values, low, high in [
        (np.log1p(errors.gain), [-0.2, -0.2], [0.2, 0.2]),
        (errors.offset, [-1, 0], [1, 0]),
        (errors.delay, [0, 0], [2, 2]),
        (errors.bias, [0, -5], [0, 5]),
        (errors.noise, [0.1, 0], [0.1, 0]),
    ]:
        assert np.array([values.min(axis=0), values.max(axis=0)]) == pytest.approx(np.array([low, high]), abs=0.01)
    np.testing.assert_equal(sizes.draw(np.array([77])).arrays(), errors.take([77]).arrays())
    assert sizes.only("action_delay").scaled(0.5).action_delay == 1
    assert not sizes.only("action_delay").scaled(action_delay=0)


def test_drawn_errors_act_add_to_exact_ones_and_come_back_with_the_episode():
    sizes = Perturbations(action_offset=np.array([1.0, 0.0]))
    plain = Scenarios.nominal(3, np.random.default_rng(0))
    scenarios = plain.perturbed(sizes).then(plain)
    with LocalRunner(Task(ECHO, SPACES, 4)) as runner:
        trials = runner.play(RAMP, scenarios, Options({"action_offset.0": 0.5}))
    offsets = trials.scenarios.errors.offset[:, 0]
    assert (offsets != 0).tolist() == [True] * 3 + [False] * 3
    assert trials.returns == pytest.approx(17 + 4 * offsets, abs=1e-5)


def test_drawn_errors_leave_masks_discrete_columns_and_images_alone():
    simulator = Simulator(Mixed)
    task = Task(simulator, simulator.describe().spaces, 3)
    sizes = Perturbations.usual(task.spaces, np.full(task.spaces.num_columns, 100), task.channels.readings)
    with LocalRunner(task) as runner:
        scenarios = Scenarios.nominal(9, np.random.default_rng(0)).perturbed(sizes)
        rows = runner.gather(runner.start(idle(task.spaces), scenarios, Options(rows=True))).recorded
    assert np.flatnonzero(rows.observations.std(axis=0)).tolist() == [2]
    assert (
        sizes.in_words(task.channels) == "sensor bias of up to 4 in observation_2, sensor noise of 2 in observation_2"
    )


def test_a_plants_channels_have_its_names_and_its_setpoints_are_known_exactly(tmp_path):
    (tmp_path / "model.py").write_text("def slope(x, u, p):\n    return {'T': u['heat'] - x['T']}\n")
    (tmp_path / "plant.toml").write_text(
        'model = "model.py:slope"\nstep = 1\nhorizon = 5\n[states]\nT = 0\n[actions]\nheat = {low = 0, high = 10}\n'
        "[measured]\nT = {setpoint = [5, 5]}\n"
    )
    simulator = Simulator(str(tmp_path / "plant.toml"))
    task = Task(simulator, simulator.plant.spaces, 5)
    settings = {"observation_noise": 0.1, "observation_bias.T": 20, "action_offset.heat": 1}
    rows = play_rows(simulator, 20, 5, idle(task.spaces), options={"settings": settings}).recorded
    assert set(rows.observations[:, 1]) == {5}
    assert rows.next_observations[rows.steps == 4, 0].mean() == pytest.approx(21 - np.exp(-5), abs=0.07)
    assert Perturbations.usual(task.spaces, np.array([10, 10]), task.channels.readings).in_words(task.channels) == (
        "gains from 0.76 to 1.32, offsets of up to 0.5 in heat, delays of up to 2 steps, "
        "sensor bias of up to 0.4 in T, sensor noise of 0.2 in T"
    )


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (Echo, {"action_gain.valve": 1.1}, "--vary action_gain.valve .* one of action_0, action_1"),
        (Echo, {"action_delay": -1}, "takes steps from 0"),
        (Echo, {"observation_noise.0": -1}, "deviations of 0 or more"),
        (Echo, {"action_offset": "10%"}, "stands at 0.0, so 10% of it says nothing"),
        (Mixed, {"action_gain": 1.1}, "is for continuous actions"),
        (Mixed, {"action_delay": 0.5}, "whole numbers"),
        (Mixed, {"observation_bias.3": 1}, "names nothing that it can change"),
        ("FrozenLake-v1", {"observation_bias": 1}, "is for continuous readings"),
    ],
    ids=str,
)
def test_an_error_that_cannot_be_applied_is_refused(env, settings, words):
    with pytest.raises(InputError, match=words):
        Parameters(Simulator(env)).shifted(settings)


def test_a_gain_and_an_offset_leave_the_discrete_part_of_an_action_alone():
    parts = gym.Tuple([gym.Discrete(4), gym.Box(0, 1)])
    spaces = Spaces(Echo.observation_space, gym.Box(np.float32([0, 0]), np.float32([3, 1])), action_parts=parts)
    errors = Errors.of(1, gain=[-0.5, -0.5], offset=[0.125, 0.125])
    assert errors.applied_to_actions(spaces, np.float32([[3, 1]])).tolist() == [[3, 0.625]]
