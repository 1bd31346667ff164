import csv
import time

import gymnasium
import numpy as np
import pytest
from plants import OpenTank, Tank, logged

import hytq
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.calibration import check
from hytq.config.reading import gather
from hytq.config.request import Config, parse
from hytq.datasets.logs import read_logs
from hytq.simulators.make import Simulator

RANGES = {"gain": (0.3, 3.0), "leak": (0.0, 0.6)}


def holds(found, truth):
    return found["identified"] and found["low"] <= truth <= found["high"]


def verdict(summary):
    return " ".join(summary["verdict"])


def test_the_error_is_that_of_a_free_run_on_the_test_log():
    test = logged(Tank(gain=1.4, leak=0.3), episodes=4, seed=1)
    summary = hytq.calibrate(env=OpenTank, real=logged(Tank(gain=1.4, leak=0.3)), test=test, uncertain=RANGES)
    level, errors = test["observation"][::25, 0], []
    for action, seen in zip(test["action"].reshape(4, 25).T, test["next_observation"].reshape(4, 25).T, strict=True):
        errors.append((level := 0.8 * level + action) - seen)
    error = summary["error"]["observation"]
    assert error["before"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-3) and error["after"] < 1e-3
    assert [one["value"] for one in summary["parameters"].values()] == pytest.approx([1.4, 0.3], rel=1e-4)
    assert (summary["matches"], summary["unexplained"], summary["corrected"]) == (False, [], False)


def test_a_simulator_whose_state_cannot_be_set_is_calibrated_too():
    log = logged(Tank(gain=1.4, sigma=0.2), rewards=False)
    summary = hytq.calibrate(env=Tank, env_args={"sigma": 0.2}, real=log, uncertain={"gain": (0.3, 3.0)})
    assert holds(summary["parameters"]["gain"], 1.4) and not summary["sets_state"] and not summary["matches"]
    assert "reward" not in summary["error"]


def test_noise_is_sized_and_an_idle_parameter_keeps_its_range():
    ranges = {"gain": (0.3, 3.0), "sigma": (0.05, 1.0), "colour": (0.0, 2.0)}
    log = logged(Tank(gain=1.4, sigma=0.3), seed=100)
    found = hytq.calibrate(env=OpenTank, env_args={"sigma": 0.1}, real=log, uncertain=ranges)["parameters"]
    assert holds(found["gain"], 1.4) and holds(found["sigma"], 0.3)
    assert [found["colour"][key] for key in ("value", "low", "high", "identified")] == [1, 0, 2, False]


@pytest.mark.parametrize("sigma", [0, 0.2])
def test_a_product_is_not_told_apart(sigma):
    log, ranges = logged(Tank(gain=1.4, sigma=sigma), seed=1), RANGES | {"valve": (0.5, 2.0)}
    summary = hytq.calibrate(env=OpenTank, env_args={"sigma": sigma}, real=log, uncertain=ranges)
    gain, leak, valve = summary["parameters"].values()
    assert "cannot tell gain and valve apart" in verdict(summary)
    assert holds(leak, 0.2) and not gain["identified"] and not valve["identified"]
    assert (gain["low"], gain["high"]) == pytest.approx((1.4 / 2, 1.4 / 0.5), rel=0.1)


def test_a_delay_is_a_whole_number():
    summary = hytq.calibrate(
        env=OpenTank, real=logged(Tank(lag=2, gain=1.3)), uncertain=RANGES | {"action_delay": (0, 3)}
    )
    assert [summary["parameters"]["action_delay"][key] for key in ("value", "low", "high")] == [2, 2, 2]
    assert holds(summary["parameters"]["gain"], 1.3)


def test_a_delay_that_nobody_named_is_found():
    summary = hytq.calibrate(env=OpenTank, real=logged(Tank(lag=1)))
    assert summary["parameters"]["action_delay"]["family"] == [1, 1] and "dead time" in verdict(summary)
    assert not (summary["matches"] or summary["unexplained"] or summary["misfit"])


def test_a_limit_that_the_log_never_reaches_is_bounded_on_one_side():
    log = logged(gymnasium.make("Pendulum-v1"), episodes=8, steps=4)
    found = hytq.calibrate(env="Pendulum-v1", real=log, uncertain={"max_speed": (0.5, 20.0)})["parameters"]["max_speed"]
    assert (found["identified"], found["value"], found["high"]) == (False, pytest.approx(8), 20)
    fitted = log["next_observation"][np.arange(32) // 4 % 4 != 3]
    assert found["low"] == pytest.approx(np.abs(fitted[:, 2]).max(), rel=0.03)


@pytest.mark.parametrize(
    ("plant", "ranges", "words", "outcome"),
    [
        ({"bend": 0.3}, RANGES, "lacks an effect", "corrected"),
        ({"gain": 4}, RANGES, "widen the range", "corrected"),
        ({"lag": 1}, {"action_delay": (0, 0)}, "does not respond to the actions", "unexplained"),
        ({"sensor": 0.2}, {}, "observation_noise", "matches"),
        ({"sigma": 0.2}, {}, "noise that the simulator lacks", "unexplained"),
    ],
)
def test_what_is_left_is_named(plant, ranges, words, outcome):
    summary = hytq.calibrate(env=OpenTank, real=logged(Tank(**plant)), uncertain=ranges)
    assert words in verdict(summary)
    assert [key for key in ("matches", "corrected", "unexplained") if summary[key]] == [outcome]


def test_rounding_and_a_glitch_are_no_disagreement():
    log = logged(Tank())
    log |= {name: log[name].round(1) for name in ("observation", "next_observation")}
    log["next_observation"][24] = 9
    del log["reward"]
    summary = hytq.calibrate(env=OpenTank, real=log, uncertain=RANGES)
    assert summary["matches"] and holds(summary["parameters"]["gain"], 1)


class Deaf(Tank):
    def set_observation(self, observation):
        pass


@pytest.mark.parametrize(("env", "args"), [(Deaf, {}), (OpenTank, {"sensor": 0.2}), (OpenTank, {"lag": 1})])
def test_a_way_to_set_the_state_is_tried_before_it_is_trusted(env, args):
    summary = hytq.calibrate(env=env, env_args=args, real=logged(Tank(**args)))
    assert summary["matches"]
    assert env is not Deaf or "set_observation is not used" in summary["notes"][-1]


@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Taxi-v4", "Hopper-v5"])
def test_gymnasiums_own_states_can_be_set(env):
    summary = hytq.calibrate(env=env, real=logged(gymnasium.make(env), episodes=8, steps=8))
    assert summary["sets_state"] and summary["matches"] and summary["gap"]["before"] < 0.002


class Parted(Tank):
    observation_space = gymnasium.spaces.Dict({"level": Tank.observation_space, "high": gymnasium.spaces.Discrete(2)})

    def _seen(self):
        return {"level": super()._seen(), "high": int(self._level > 0)}

    def set_observation(self, observation):
        self._level = float(observation["level"][0])


def test_observations_in_parts_are_named_and_corrected():
    log = logged(Parted(bend=0.3), rewards=False)
    for name in ("observation", "next_observation"):
        log[name] = {key: np.array([one[key] for one in log[name]]) for key in ("level", "high")}
    summary = hytq.calibrate(env=Parted, real=log)
    gap = summary["gap"]["columns"]["level"]
    assert summary["corrected"] and gap["after"] < gap["before"] / 10


def test_one_long_episode_is_cut_into_segments():
    summary = hytq.calibrate(
        env=OpenTank, real=logged(Tank(leak=0.3), episodes=1, steps=3000), horizon=3000, uncertain=RANGES
    )
    assert holds(summary["parameters"]["leak"], 0.3) and summary["held_out_rows"] == pytest.approx(750, abs=100)


def test_cartpole_from_500_rows_of_the_public_log(public_data):
    rows = read_logs([public_data / "cartpole_dqn_log.h5"], Config()).transitions[:500]
    log = {"observation": rows.observations, "action": rows.actions, "episode": np.cumsum(rows.steps == 0)}
    ranges = {"length": (0.2, 1.5), "force_mag": (3, 25), "gravity": (5, 20)}
    found = hytq.calibrate(env="CartPole-v1", real=log | {"terminated": rows.terminated}, uncertain=ranges)
    assert [one["value"] for one in found["parameters"].values()] == pytest.approx([0.5, 10, 9.8], rel=0.003)


def test_the_command_writes_a_picture_and_a_config_that_train_reads(tmp_path, cli):
    log, path = (
        logged(gymnasium.make("hytq/Heater-v0", loss=0.135, power=4), episodes=1, steps=48),
        tmp_path / 'a "$b".csv',
    )
    with path.open("w", newline="") as file:
        rows = ([*seen, action] for seen, action in zip(log["observation"], log["action"], strict=True))
        csv.writer(file).writerows([["room $", "outside", "hour", "heater"], *rows])
    flags = ["--env", "hytq/Heater-v0", "--env-arg", "power=4", "--real", path, "--uncertain", "loss=0.05:0.3"]
    flags += ["--column", "observation=room $,outside,hour", "--column", "action=heater"]
    result = cli("calibrate", *flags, "--out", tmp_path / "out")
    assert result.status == 0 and "disagrees with the log on room $" in result.out
    assert (tmp_path / "out" / "trajectories.png").read_bytes().startswith(b"\x89PNG")
    found = cli("calibrate", *flags, "--json").json["parameters"]["loss"]
    settings = gather(tmp_path / "out" / "calibrated.toml", {})
    assert holds(found, 0.135) and parse(settings).uncertain == {"loss": (*found["family"],)}
    run = resolve(Request(settings, (), None, settings["real"])).run
    assert run.config.env_args == {"power": 4} and run.calibration.values["loss"] == pytest.approx(0.135, rel=0.05)


def test_bad_input_is_refused(tmp_path, cli):
    cli("calibrate", "--env", "CartPole-v1").assert_refused("--real")
    log = logged(Tank())
    for settings, words in [
        ({"uncertain": {"gian": (1, 2)}}, "did you mean 'gain'"),
        ({"real": logged(Tank(), episodes=1, steps=10)}, "10 rows"),
        ({"data": log}, "--real"),
        ({"iterations": 3}, "--iterations is for train"),
        ({"uncertain": {"action_delay": (0, 10**9)}}, "a delay of 20"),
        ({"out": __file__}, "is a file"),
    ]:
        with pytest.raises(hytq.InputError, match=words):
            hytq.calibrate(**{"env": OpenTank, "real": log} | settings)


def read(simulator, log):
    return read_logs([log], Config(), simulator.describe().spaces)


@pytest.mark.parametrize("env", [OpenTank, Tank])
def test_the_quick_check_warns_only_of_a_clear_disagreement(env):
    simulator = Simulator(env, {"sigma": 0.1})
    assert "--real" in check.compare(simulator, read(simulator, logged(Tank(leak=0.3, sigma=0.1))))
    for plant in (Tank(sigma=0.1), Tank(sigma=0.3), Tank(sigma=0.1, gain=1.01)):
        assert check.compare(simulator, read(simulator, logged(plant))) is None


class Stuck(OpenTank):
    def step(self, action):
        time.sleep(600)


class Broken(OpenTank):
    def step(self, action):
        raise SystemExit(3)


def test_the_quick_check_never_fails_its_caller(monkeypatch):
    log = read(Simulator(OpenTank), logged(Tank(gain=2)))
    monkeypatch.setattr(check, "SECONDS", 60)
    assert "--real" in check.disagreement(Simulator(OpenTank), log)
    assert check.disagreement(Simulator(Broken), log) is None
    monkeypatch.setattr(check, "SECONDS", 0.2)
    assert check.disagreement(Simulator(Stuck), log) is None
