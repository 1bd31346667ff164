"""Dead times, load steps, and replays of a log."""

import math

import numpy as np
import pytest
from small_plants import batch_of, written

import hytq
from hytq.config.request import Config
from hytq.plants.plant import load
from hytq.policies.scripted import Choosing
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family

MODEL = """
def f(x, u, p):
    return {"T": (u["inlet"] + 0.62 * u["valve"] - x["T"]) / 60}
"""
PIPE = """
step = 5.0
horizon = 30
states.T = 51
actions.valve = { low = 0, high = 100 }
measured.T = { setpoint = 60 }
disturbances.inlet = 20
"""


def response(seconds, start=51.0, final=82.0):
    return final + (start - final) * np.exp(-np.maximum(seconds, 0) / 60)


def play(batch, count, actions):
    live = np.arange(count)
    return np.array([batch.step(live, np.full((count, 1), action))[0][:, 0] for action in actions]).T


def test_each_copy_has_its_own_dead_times_which_need_not_be_whole_steps(tmp_path):
    delays = [(0, 0), (40, 0), (12.3, 0), (0, 10), (0, 7.7), (3.3, 21.2), (2.5, 2.5), (1e30, 0)]
    batch = batch_of(written(tmp_path, MODEL, PIPE), [{"valve.delay": a, "T.delay": b} for a, b in delays])
    batch.reset(np.arange(len(delays)))
    readings = play(batch, len(delays), [100] * 70)
    valve, sensor = np.array(delays).T
    assert readings == pytest.approx(response(5 * np.arange(1, 71) - (valve + sensor)[:, None]), abs=1e-4)
    assert batch.signals(np.arange(len(delays)))["T"] == pytest.approx(response(350 - valve), abs=1e-4)


def test_a_copy_gives_the_same_bits_beside_any_other(tmp_path):
    path = written(tmp_path, MODEL.replace('u["valve"]', 'u["valve"] ** 2 / 100'), PIPE)
    settings = [{}, {"valve.delay": 12.3, "T": 30}, {"valve.delay": 6, "T.delay": 1, "T": 70}]
    actions = np.random.default_rng(0).uniform(0, 100, 20)
    batches = [batch_of(path, settings), *(batch_of(path, [arguments]) for arguments in settings)]
    for batch in batches:
        batch.reset(np.zeros(batch.capacity, int))
    together, *alone = (play(batch, batch.capacity, actions) for batch in batches)
    assert np.array_equal(together, np.vstack(alone))
    assert together[1:, 0] == pytest.approx([30, 70], abs=1e-4)


def test_the_reward_sees_the_true_signal_and_the_policy_the_late_one(tmp_path):
    env = hytq.make(written(tmp_path, MODEL, PIPE), **{"T.delay": 10})
    env.reset(seed=0)
    observation, reward, _, _, info = env.step([100])
    assert observation[0] == 51
    assert reward == pytest.approx(response(5) - 60)
    assert [*info] == ["T", "T_setpoint", "valve", "inlet"]


@pytest.mark.parametrize(
    ("keys", "in_line"),
    [("low = 0, high = 100, start = 10", 10), ("low = 0, high = 30", 30), ("levels = [0, 45, 90]", 45)],
)
def test_the_line_starts_with_what_the_action_can_be(tmp_path, keys, in_line):
    env = hytq.make(written(tmp_path, MODEL, PIPE.replace("low = 0, high = 100", f"{keys}, delay = 5")))
    env.reset(seed=0)
    assert env.step([0])[-1]["T"] == pytest.approx(response(5, final=20 + 0.62 * in_line))


def test_a_replay_applies_the_log_as_it_is(tmp_path):
    path = written(tmp_path, MODEL, PIPE.replace("low = 0, high = 100", "levels = [0, 10], rate = 10, delay = 12"))
    batch = batch_of(path, [{"T.delay": 7}])
    batch.as_logged = True
    seat = np.arange(1)
    batch.reset(seat)
    batch.put(seat, np.array([[30.0, 0]]), np.array([[True, False]]))
    assert play(batch, 1, [100] * 9)[0] == pytest.approx(response(5 * np.arange(1, 10) - 7, start=30))
    batch.put(seat, np.array([[response(38, start=30) + 1, 0]]), np.array([[True, False]]))
    assert play(batch, 1, [100])[0] == pytest.approx([response(43, start=30) + 1])


def test_a_range_of_dead_times_is_uncertain(tmp_path):
    plant = load(written(tmp_path, MODEL, PIPE.replace("high = 100", "high = 100, delay = { range = [0, 80] }")))
    assert plant.arguments["valve.delay"] == 40
    assert {name: [*ends] for name, ends in plant.completed(Config()).uncertain.items()} == {"valve.delay": [0, 80]}


@pytest.mark.parametrize(("name", "late"), [("valve.delay", 40), ("T.delay", 40), ("action_delay", 8)])
def test_a_stress_test_varies_a_dead_time(tmp_path, name, late):
    def on_off(observation):
        return [100.0 * (observation[0] < 60)]

    result = hytq.evaluate(on_off, env=written(tmp_path, MODEL, PIPE), vary={name: [late]}, episodes=2)
    assert result["worst"] < 2 * result["nominal"] < 0


@pytest.mark.parametrize(("name", "high"), [("noise", 0.5), ("observation_noise", 9), ("action_delay", 8)])
def test_the_built_in_shifts_act_in_a_search(tmp_path, name, high):
    simulator = Simulator(str(written(tmp_path, MODEL, PIPE)))
    spaces = simulator.plant.spaces
    on_off = Choosing(spaces, None, lambda now: 100.0 * (now.columns[:, :1] < 60))
    scenarios = Scenarios(np.array([[0.0], [high]]), np.array([1, 1])).for_members(2)
    with LocalRunner(Task(simulator, spaces, 30, {name: (0, high)})) as runner:
        returns = runner.play(on_off, scenarios, Options(tolerant=True)).returns.reshape(2, 2)
    assert returns[0].tolist() == returns[1].tolist()
    assert returns[0, 1] < 1.2 * returns[0, 0] < 0


def test_a_parameter_with_the_name_of_a_built_in_shift_keeps_its_own_range(tmp_path):
    path = written(tmp_path, MODEL.replace("0.62", 'p["noise"]'), PIPE + "parameters.noise = { range = [0.5, 0.7] }")
    family = Family(Simulator(str(path)), load(path).completed(Config()).uncertain)
    shifted = family.at(np.array([0.55]))
    assert (shifted.args, shifted.noise) == ({"noise": 0.55}, 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"action_delay": 8}, "seconds.*valve.delay"), ({"T.delay": -1}, "0 seconds"), ({"T.delay": math.inf}, "number")],
)
def test_a_wrong_dead_time_is_refused(tmp_path, arguments, words):
    with pytest.raises(hytq.InputError, match=words):
        hytq.make(written(tmp_path, MODEL, PIPE), **arguments)


def test_load_steps_setpoints_and_noise_go_on_past_the_horizon(tmp_path):
    text = PIPE.replace("inlet = 20", "inlet = { range = [10, 30], hold = 7 }")
    path = written(tmp_path, MODEL, text.replace("setpoint = 60", "setpoint = [40, 60], hold = 20, noise = 1"))
    env = hytq.make(path)
    env.reset(seed=0)
    steps = [env.step([50]) for _ in range(140)]
    inlet, setpoint, true = np.array([[step[-1][name] for name in ("inlet", "T_setpoint", "T")] for step in steps]).T
    assert (np.flatnonzero(np.diff(inlet)) + 1).tolist() == [*range(7, 140, 7)]
    assert (np.flatnonzero(np.diff(setpoint)) + 1).tolist() == [*range(20, 140, 20)]
    assert 10 <= inlet.min() < inlet.max() <= 30
    noise = [step[0][0] for step in steps] - true
    assert np.diff(np.sort(noise)).min() > 1e-5
    env = hytq.make(path, inlet=25)
    env.reset(seed=0)
    assert {env.step([50])[-1]["inlet"] for _ in range(20)} == {25}
