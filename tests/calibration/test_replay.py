"""Plants with a hidden state, logs as they are taken, and simulators that misbehave."""

import time

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym
from plants import logged
from playing import play_rows

import hytq
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.runs.correction import WAVES, Correction, Features
from hytq.simulators.correction import corrected, with_correction
from hytq.simulators.make import Simulator


class Kiln(gymnasium.Env):
    """The heater warms a hidden core, which warms the sensor. The observation is the reading and a setpoint."""

    observation_space, action_space = gym.Box(-np.inf, np.inf, (2,)), gym.Box(0, 1, (1,))

    def __init__(self, gain=1.0, lag=0.3, start=0.0, noise=0.05, draught=0.0):
        self.gain, self.lag, self.start, self.noise, self.draught = gain, lag, start, noise, draught

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._core, self._skin, self._goal = self.start, self.start, self.np_random.uniform(2, 6)
        return self._seen(), {}

    def step(self, action):
        self._core += self.gain * float(action[0]) - 0.1 * self._core + self.draught
        self._skin += self.lag * (self._core - self._skin)
        return self._seen(), -abs(self._skin - self._goal), False, False, {}

    def _seen(self):
        return np.float32([self._skin + self.noise * self.np_random.normal(), self._goal])


def step_test(seed=0, steps=240, draughts=None, **settings):
    kiln, rng = Kiln(**{"gain": 0.7, "lag": 0.15} | settings), np.random.default_rng(seed)
    heat, readings = np.repeat(rng.random(steps // 12), 12), [kiln.reset(seed=seed)[0][0]]
    for at, value in enumerate(heat[:-1]):
        kiln.draught = 0 if draughts is None else draughts[at]
        readings.append(kiln.step([value])[0][0])
    return {"observation": np.array(readings), "action": heat}


def fit(log, **settings):
    ranges = {"gain": (0.2, 3.0), "lag": (0.03, 0.9)}
    return hytq.calibrate(**{"env": Kiln, "real": log, "observed": "0", "horizon": 50, "uncertain": ranges} | settings)


def assert_found(summary, noise=0.05):
    for name, truth in {"gain": 0.7, "lag": 0.15}.items():
        one = summary["parameters"][name]
        assert one["family"][0] <= truth <= one["family"][1] and one["value"] == pytest.approx(truth, rel=0.04)
    (error,) = summary["error"].values()
    assert error["after"] < 1.3 * noise < error["before"] and not summary["unexplained"]


def test_a_hidden_state_and_a_noisy_sensor():
    assert_found(summary := fit(step_test(), test=step_test(1)))
    assert "disagrees" in summary["verdict"][0] and "no more than noise" in summary["verdict"][-1]
    right = fit(step_test(), env_args={"gain": 0.7, "lag": 0.15}, uncertain={})
    assert right["matches"] and "agrees" in right["verdict"][0]
    assert not fit(step_test(), env_args={"gain": 0.725, "lag": 0.15}, uncertain={})["matches"]


def test_a_long_run_is_played_in_parts_that_have_forgotten_their_starts():
    summary = fit(step_test(steps=2400, noise=0.01), env_args={"noise": 0.01})
    assert_found(summary, noise=0.01)
    assert summary["parameters"]["lag"]["value"] == pytest.approx(0.15, rel=0.001)


def test_each_run_has_its_own_start():
    logs = [step_test(seed, 120, start=start) for seed, start in enumerate([8.0, 2.0, 5.0])]
    assert_found(fit(logs, start={"start": (0.0, 10.0)}))


def test_a_logged_disturbance_is_played():
    draughts = 0.3 * np.sin(np.arange(240) / 9)
    log = step_test(draughts=draughts) | {"wind": draughts}
    assert_found(fit(log, disturbance={"draught": "wind"}))
    assert fit({name: log[name] for name in ("observation", "action")})["unexplained"]


def test_held_out_rows_that_surprise_the_fit_are_first_a_test_and_then_fitted():
    log = step_test(draughts=0.1 * (np.arange(240) >= 180))  # only the held-out quarter has a draught
    summary, apart = fit(log), fit({name: x[:181] for name, x in log.items()}, test=log)
    (error,) = summary["error"].values()
    assert error["after"] > 0.6 and "fitted to the held-out rows too" in " ".join(summary["verdict"])
    assert apart["parameters"]["gain"]["value"] == pytest.approx(0.7, rel=0.01)
    assert summary["parameters"]["gain"]["value"] > 0.705 and summary["enclosed"] >= 0.95


def test_a_held_reading_counts_only_when_it_is_taken():
    log = step_test(steps=480)
    assert_found(fit(log | {"observation": np.repeat(log["observation"][::6], 6)}))


def test_logs_at_different_rates_are_not_pooled_unasked():
    quick, slow = (step_test(seed) | {"time": np.arange(240.0)} for seed in (0, 1))
    slow = {name: x[::2] for name, x in slow.items()}
    with pytest.raises(hytq.InputError, match="--step-seconds"):
        fit([quick, slow])
    assert_found(fit([quick, slow], step_seconds=1))


class Tank(gymnasium.Env):
    """A level and an inflow. It may not be filled above 1 nor drained below −1, and `leak` is the plant's alone."""

    observation_space, action_space = gym.Box(-50, 50, (2,)), gym.Discrete(3, start=-1)

    def __init__(self, gain=1.0, leak=0.0, fault=""):
        self.gain, self.leak, self.fault = gain, leak, fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.u = self.np_random.uniform([-2, -1], [2, 1])
        return np.float32([self.x, self.u]), self._info()

    def set_observation(self, observation):
        self.x, self.u = map(float, observation)

    def _info(self):
        return {"action_mask": np.int8([np.float32(self.x) > -1, 1, np.float32(self.x) < 1])}

    def step(self, action):
        if self.fault and 2 < self.gain < 2.9:
            self.x = np.nan if self.fault == "nan" else time.sleep(600)
        self.x += self.gain * action - 0.1 * self.x + 0.2 * self.u - self.leak * np.sin(2 * self.x)
        self.x, self.u = self.x + 0.01 * self.np_random.normal(), 0.9 * self.u + 0.01 * self.np_random.normal()
        return np.float32([self.x, self.u]), -(self.x**2), False, False, self._info()


def test_a_reward_in_the_log_does_not_bend_a_wide_range():
    summary = hytq.calibrate(env=Tank, real=logged(Tank(gain=0.6), steps=20), uncertain={"gain": (0.0, 20.0)})
    assert summary["parameters"]["gain"]["value"] == pytest.approx(0.6, abs=0.005) and not summary["corrected"]


def test_rewards_and_masks_follow_the_corrected_state():
    settings = {"env": "<factory>", "horizon": 20, "real": ("log",)}
    run = resolve(Request(settings, (), Tank, [logged(Tank(leak=0.4), 24, 20, rewards=False)])).run
    simulator = corrected(Simulator(Tank, action_mask=True), run.calibration)
    rows = play_rows(simulator, 8, 20).recorded
    level, inflow, after = *rows.observations.T, rows.next_observations[:, 0]
    true = 0.9 * level + rows.actions - 1 + 0.2 * inflow - 0.4 * np.sin(2 * level)
    assert np.median(np.abs(after - true)) < 0.03 and rows.rewards == pytest.approx(-(after**2), abs=1e-4)
    assert rows.extras["next_mask"].tolist() == [[x > -1, True, x < 1] for x in after]


@pytest.mark.parametrize(("fault", "words"), [("nan", r"gain=2\.\d"), ("hang", r"not answered.*gain=2\.\d")])
def test_a_simulator_that_fails_in_part_of_the_range_is_named_with_the_value(fault, words):
    settings = {"env": Tank, "env_args": {"fault": fault}, "uncertain": {"gain": (0.3, 3.0)}, "actor_timeout": 1}
    with pytest.raises((hytq.InputError, hytq.RunError), match=words):
        hytq.calibrate(real=logged(Tank(gain=2.4)), **settings)


def test_a_correction_of_zero_leaves_hoppers_physics_alone():
    features = Features.around(np.random.default_rng(0).normal(size=(9, 14)), np.random.default_rng(0))
    zero = Correction(features, np.zeros((1, 15 + WAVES, 12)), np.ones(12), acts=True, before=True)
    plain, paths = Simulator("Hopper-v5", {"terminate_when_unhealthy": False}), []
    for simulator in (plain, with_correction(plain, zero)):
        paths.append(play_rows(simulator, 2, 150).recorded.next_observations)
    assert np.abs(paths[0]).max() == 10 and paths[1] == pytest.approx(paths[0], abs=1e-6)


def test_an_unstable_plant_whose_state_cannot_be_set_is_found_from_far_off():
    class Sealed(gymnasium.Env):
        def __init__(self, length=1.0, force_mag=6.0):
            inner = self._inner = gymnasium.make("CartPole-v1").unwrapped
            inner.length, inner.force_mag, inner.polemass_length = length, force_mag, 0.1 * length
            self.observation_space, self.action_space = inner.observation_space, inner.action_space
            self.reset, self.step = inner.reset, inner.step

    real, rows = Sealed(0.5, 10.0), []
    for episode in range(4):
        seen = real.reset(seed=episode)[0]
        for _ in range(60):
            rows.append((seen, action := int(seen @ [0, 0.1, 1, 0.3] > 0), episode))
            seen = real.step(action)[0]
    log = dict(zip(("observation", "action", "episode"), map(np.array, zip(*rows, strict=True)), strict=True))
    found = hytq.calibrate(env=Sealed, horizon=60, real=log, uncertain={"length": (0.2, 1.5), "force_mag": (3.0, 25.0)})
    assert [one["value"] for one in found["parameters"].values()] == pytest.approx([0.5, 10], rel=0.01)


class Coin(gymnasium.Env):
    observation_space = action_space = gym.Discrete(2)

    def __init__(self, edge=0.2):
        self.edge = edge

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def set_observation(self, observation):
        pass

    def step(self, action):
        return int(self.np_random.integers(2)), self.edge * action, False, False, {}


def test_init_takes_a_new_logs_plant_and_otherwise_keeps_the_calibration(tmp_path):
    common = {"env": Coin, "progress": False}
    first = {"horizon": 10, "uncertain": {"edge": (-1.0, 1.0)}, "iterations": 2, "episodes": 20, "divergence": "none"}
    old = hytq.train(tmp_path / "old", real=logged(Coin(0.9), steps=10), **first, **common)
    new = hytq.train(tmp_path / "new", init=tmp_path / "old", real=logged(Coin(-0.3), steps=10), **common)
    assert (old.act([0, 1], 0).tolist(), new.act([0, 1], 0).tolist()) == ([1, 1], [0, 0])
    hytq.train(tmp_path / "kept", init=tmp_path / "old", **common)
    scored = {"vary": {}, "episodes": 2}
    assert hytq.evaluate(tmp_path / "kept", env=Coin, corrected=True, **scored)["nominal"] == pytest.approx(9, rel=0.01)
    other = hytq.evaluate(tmp_path / "kept", env=lambda: Coin(0.2), **scored)  # another simulator keeps its own values
    assert other["nominal"] == pytest.approx(2, rel=0.01)
