"""Logs of plants in service: long, idle, under feedback, with dead times, and of plants that change."""

import json
import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from plants import logged
from scipy.signal import cont2discrete, lfilter
from written_runs import write_run

import hytq
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.networks import first_weights
from hytq.runs.calibration import Calibration
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator

MODELS = """
import numpy as np
def lag(x, u, p):
    return {"y": (p["gain"] * u["u"] - x["y"]) / p["tau"]}
def daily(x, u, p):
    return {"y": (p["gain"] * u["u"] + 10 * np.sin(x["clock"] / 50) - x["y"]) / p["tau"], "clock": 1 + 0 * x["y"]}
def loaded(x, u, p):
    return {"y": (p["gain"] * u["u"] + u["load"] - x["y"]) / p["tau"]}
def cart(x, u, p):
    return {"y": 0.1 * x["v"], "v": 0.1 * p["gain"] * u["u"]}
"""
RANGES = "gain = { value = 1, range = [0.2, 10] }\ntau = { value = 4, range = [1, 40] }"


def plant_file(folder, model="lag", action="low = 0, high = 100", parameters=RANGES, states="y = 0", noise=0.1):
    (folder / "models.py").write_text(MODELS)
    (folder / "plant.toml").write_text(
        f'model = "models.py:{model}"\nstep = 1.0\nhorizon = 20\n[parameters]\n{parameters}\n[states]\n{states}\n'
        f"[actions]\nu = {{ {action} }}\n[measured]\ny = {{ noise = {noise}, setpoint = 30, max = 200 }}\n"
    )
    return folder / "plant.toml"


def steps(rows, hold=20):
    return np.repeat(np.random.default_rng(0).uniform(20, 70, rows // hold), hold)


def log_of(actions, drive=None, denominator=(6, 1)):
    """A plant that starts at rest. By default it has a gain of 0.6 and a lag of 6 s."""
    drive = 0.6 * actions if drive is None else drive
    numerator, denominator, _ = cont2discrete(([1], denominator), 1.0)
    readings = drive[0] + lfilter(numerator.ravel(), denominator, drive - drive[0])
    return {"u": actions, "y": readings + np.random.default_rng(1).normal(0, 0.1, len(actions))}


def values(summary):
    return {name: fitted["value"] for name, fitted in summary["parameters"].items()}


@pytest.mark.parametrize("action", ["low = 0, high = 100, rate = 1", "levels = [0, 100]", "low = 30, high = 60"])
def test_inputs_are_replayed_as_they_were_logged(tmp_path, action):
    summary = hytq.calibrate(env=plant_file(tmp_path, action=action), real=log_of(steps(80, 10)))
    assert values(summary) == pytest.approx({"gain": 0.6, "tau": 6}, rel=0.02) and not summary["unexplained"]


@pytest.mark.parametrize("action", ["low = 0, high = 100", "low = 0, high = 100, delay = { range = [0, 12] }"])
def test_a_dead_time_is_found_and_trained_on(tmp_path, action):
    actions = steps(80, 10)
    log = log_of(actions, 0.6 * np.append(np.full(4, actions[0]), actions[:-4]))
    settings = {"env": str(plant_file(tmp_path, action=action)), "real": ("log",), "improve": "none"}
    run = resolve(Request(settings, (), None, [log])).run
    assert run.calibration.values == pytest.approx({"gain": 0.6, "tau": 6, "u.delay": 4}, rel=0.03)
    low, high = run.config.uncertain["u.delay"]
    assert 3.6 < low < 4 < high < 4.4 and run.calibration.misfit == []
    assert ("u.delay" in run.calibration.given) == ("delay" in action)


def test_a_model_of_the_wrong_structure_is_a_misfit_and_narrows_nothing(tmp_path):
    resonant = log_of(steps(100, 10), denominator=(9, 1, 1))
    summary = hytq.calibrate(env=plant_file(tmp_path), real=resonant, env_args={"u.delay": 0})
    assert summary["misfit"] == ["y"] and "no limit can be called met" in " ".join(summary["verdict"])
    assert all(x["family"] == x["range"] and not x["identified"] for x in summary["parameters"].values())


def test_a_log_that_the_fit_does_not_follow_narrows_nothing(tmp_path):
    log = {"u": steps(120), "y": 30 + np.random.default_rng(2).normal(0, 1, 120).cumsum()}
    summary = hytq.calibrate(env=plant_file(tmp_path), real=log, env_args={"u.delay": 0})
    assert summary["misfit"] == ["y"] and "does not follow the log" in " ".join(summary["verdict"])
    assert all(found["family"] == found["range"] for found in summary["parameters"].values())


def test_a_small_lasting_error_is_enclosed_and_no_misfit(tmp_path):
    actions = steps(200)
    summary = hytq.calibrate(
        env=plant_file(tmp_path), real=log_of(actions, 0.6 * actions + np.sin(np.arange(200) / 15))
    )
    assert summary["unexplained"] == ["y"] and summary["enclosed"] >= 0.95 and summary["misfit"] == []


def test_an_integrating_plant_under_feedback(tmp_path):
    rng, rows = np.random.default_rng(0), []
    place = speed = draught = 0.0
    for setpoint in np.repeat(rng.uniform(-0.1, 0.1, 15), 40):
        seen = place + rng.normal(0, 0.0005)
        rows.append((force := 0.2 * (setpoint - seen) - 0.15 * speed + rng.normal(0, 0.003), seen))
        draught = 0.95 * draught + rng.normal(0, 0.002)
        place, speed = place + 0.1 * speed + 0.005 * (4 * force + draught), speed + 0.1 * (4 * force + draught)
    env = plant_file(tmp_path, "cart", "low = -1, high = 1", RANGES.split("\n")[0], "y = 0\nv = [-0.1, 0.1]", 0.0005)
    summary = hytq.calibrate(env=env, real=dict(zip("uy", np.array(rows).T, strict=True)))
    low, high = summary["parameters"]["gain"]["family"]
    assert 3.6 < low < 4 < high < 4.4 and summary["free_steps"] == 10 and summary["misfit"] == []


def test_a_drifting_plant_under_feedback_is_explained_by_a_disturbance_in_its_file(tmp_path):
    rng, rows = np.random.default_rng(0), []
    level, total, drift = 30.0, 50.0, 0.0
    for setpoint in np.repeat(rng.uniform(28, 32, 10), 30):
        seen = level + rng.normal(0, 0.1)
        total += 0.4 * (setpoint - seen)
        rows.append((action := total + 3 * (setpoint - seen), seen))
        drift = 0.995 * drift + rng.normal(0, 0.3)
        level += (0.6 * action + drift - level) * (1 - np.exp(-1 / 6))
    env = plant_file(tmp_path, "loaded", states="y = 0\n[disturbances]\nload.range = [-12, 12]")
    summary = hytq.calibrate(env=env, real=dict(zip("uy", np.array(rows).T, strict=True)))
    gain = summary["parameters"]["gain"]
    assert gain["low"] < 0.6 < gain["high"] and gain["identified"] and gain["family"][1] < 1.2
    assert summary["unexplained"] == ["y"] and summary["misfit"] == []


def test_a_hidden_clock_keeps_a_long_run_whole(tmp_path):
    actions = steps(1200)
    log = log_of(actions, 0.6 * actions + 10 * np.sin((np.arange(1200) + 0.5) / 50))
    env = plant_file(tmp_path, "daily", parameters="gain = 0.6\ntau = 6", states="y = 0\nclock = 0")
    assert hytq.calibrate(env=env, real=log)["matches"]


class Lag(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-200, 200, (1,))

    def __init__(self, gain=1.0):
        self.gain = gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._y = 0.0
        return np.float32([self._y]), {}

    def set_observation(self, observation):
        self._y = float(observation[0])

    def step(self, action):
        self._y += (self.gain * float(action[0]) - self._y) * (1 - np.exp(-1 / 6))
        return np.float32([self._y]), -abs(self._y - 30), False, False, {}


LAG = {"env": Lag, "horizon": 5, "columns": {"observation": "y", "action": "u"}}


def test_a_step_test_after_a_long_idle_is_fitted():
    log = log_of(np.append(np.zeros(9000), steps(400)))
    summary = hytq.calibrate(real=log, uncertain={"gain": (0.2, 3.0)}, **LAG)
    (error,) = summary["error"].values()
    assert values(summary)["gain"] == pytest.approx(0.6, rel=0.005) and error["after"] < 0.11 and error["before"] > 5


def test_a_short_fault_in_a_long_log_is_named_by_the_rows_that_show_it():
    actions, rows = steps(6000), np.arange(6000)
    log = log_of(actions, 0.6 * actions + 3 * ((rows > 3100) & (rows < 3150)))
    summary = hytq.calibrate(real=log, env_args={"gain": 0.6}, **LAG)
    assert summary["unexplained"] and "in the 500 rows from step 3,000" in summary["verdict"][0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    spaces = Simulator(Lag).describe().spaces
    weights = first_weights("mlp", np.random.default_rng(0), spaces, 4, 1)
    policy = ActorPolicy(spaces, None, Function.stationary("mlp", weights, Standardiser.identity(spaces)))
    settings = {"env": f"{__file__}:Lag", "env_args": {"gain": 0.6}, "uncertain": {"gain": (0.55, 0.65)}, "horizon": 5}
    return write_run(tmp_path_factory.mktemp("lag"), policy, **settings)


@pytest.mark.parametrize(("before", "since", "key"), [(0.6, 0.4, "left"), (0.4, 0.6, "left_before")])
def test_the_monthly_check_reads_every_row_and_says_when_the_plant_changed(trained, tmp_path, before, since, key):
    actions = steps(1000)
    log = log_of(actions, np.where(np.arange(1000) < 860, before, since) * actions)
    np.savetxt(tmp_path / "may.csv", np.column_stack([*log.values()]), delimiter=",", header="u,y", comments="")
    summary = hytq.calibrate(run=trained, real=tmp_path / "may.csv", columns=LAG["columns"], skip_bad_rows=True)
    drift, change = summary["drift"], summary["change"]
    assert drift["drifted"] and drift[key] == ["gain"] and change["when"] in drift["verdict"][0]
    assert change["row"] == pytest.approx(860, abs=10) and values(summary)["gain"] == pytest.approx(since, rel=0.01)
    assert change["before"]["gain"]["value"] == pytest.approx(before, rel=0.01)
    if key == "left":
        flags = " ".join(shlex.split(drift["command"]))
        assert all(flag in flags for flag in ("--column observation=y", "--column action=u", "--skip-bad-rows"))
    else:
        assert drift["command"] is None


class Seeping(gymnasium.Env):
    """It has no `set_observation`, and keeps its level in a public attribute."""

    observation_space, action_space = gymnasium.spaces.Box(0, 10, (1,)), gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, pump=1.0, seep=0.0):
        self.pump, self.seep = pump, seep

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(0.5, 3.5)
        return np.float32([self.level]), {}

    def step(self, action):
        self.level += self.pump * float(action[0]) - 0.45 * abs(self.level) ** 0.5 + self.seep * np.cos(2 * self.level)
        return np.float32([self.level]), -abs(self.level - 2), False, False, {}


def test_a_state_in_a_public_attribute_is_set_and_corrected():
    settings = {"env": "<factory>", "horizon": 25, "real": ("log",), "uncertain": {"pump": (0.5, 3.0)}}
    run = resolve(Request(settings, (), Seeping, [logged(Seeping(1.3, 0.25))])).run
    calibration = Calibration.from_json(json.loads(json.dumps(run.calibration.to_json())))
    ours, real = corrected(Simulator(Seeping, calibration.values), calibration).make(), Seeping(1.3, 0.25)
    for env in (ours, real):
        env.reset(seed=5)
    for action in np.float32([[0.6], [0.4], [0.5]]):
        assert ours.step(action)[0] == pytest.approx(real.step(action)[0], abs=0.02)
    assert np.ptp(run.config.uncertain["pump"]) < 0.04 * 2.5  # so that it counts as settled


@pytest.mark.parametrize(("name", "misfit"), [("dead-time", ["y"]), ("good", [])])
def test_a_stored_calibration_of_version_2_has_a_misfit_or_none(name, misfit):
    calibration = Calibration.read(Path(__file__).parents[1] / "fixtures" / "calibrations" / f"{name}.json")
    assert calibration.misfit == misfit and calibration.given == {"gain": (0.2, 10), "tau": (1, 40)}
