"""The exported guard in closed loop: true readings end in control, bad ones in the fallback, and no switch bumps."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from compiled import Compiled, run_of
from gymnasium import spaces as gym
from made_policies import BOX, greedy
from small_plants import oven, regulator

import hytq
from hytq.control.valid_readings import sensor_table
from hytq.policies import sensors
from hytq.policies.guarded import HOLD, STUCK, Guarded
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    """Its familiar readings are 30 to 60, and it always departs from its PID by over a tenth of the power."""
    path = oven(tmp_path_factory.mktemp("plant"), ("move_cost", "fallback = 0, move_cost"))
    (inner,) = regulator(path).members
    actor = inner.members[0].actor
    actor = replace(actor, weights=actor.weights | {"head": 0 * actor.weights["head"], "bias": np.float32([[-0.3]])})
    table = sensors.completed(sensor_table(Simulator(str(path)), {}, 30), np.array([[32.5, 0], [57.5, 0]]))
    return Guarded.around(inner.over(replace(inner.members[0], actor=actor)), table, recovery=30)


@pytest.fixture(scope="module")
def library(policy, tmp_path_factory):
    return Compiled(policy, tmp_path_factory.mktemp("export"))


@pytest.fixture
def compiled(library):
    library.reset()
    return library


class Oven:
    """The plant, written apart from its file."""

    def __init__(self, start, room=20):
        self.core = self.air = start
        self._room, self._rng = room, np.random.default_rng(0)

    def read(self):
        return self.air + 0.1 * self._rng.normal()

    def heat(self, power):
        for _ in range(10):
            self.core += 0.1 * (0.7 * power - (self.core - self._room)) / 8
            self.air += 0.1 * (self.core - self.air) / 3


def closed_loop(compiled, plant, setpoint, steps, misread=lambda reading: reading):
    """Returns the power and the status of each step."""
    rows = []
    for _ in range(steps):
        (power,), status = compiled.step([misread(plant.read()), setpoint])
        plant.heat(power)
        rows.append((power, status))
    return np.transpose(rows)


@pytest.mark.parametrize(("start", "room", "setpoint"), [(5, 20, 45), (-15, -15, 45), (45, 20, 75), (85, 20, 36)])
def test_a_cold_start_a_far_setpoint_and_odd_weather_end_in_control(compiled, start, room, setpoint):
    _, statuses = closed_loop(compiled, plant := Oven(start, room), setpoint, 250)
    assert statuses[0] == statuses.max() == 1 and plant.air == pytest.approx(setpoint, abs=0.3)


@pytest.mark.parametrize("steps", [1, 10, 2000])
def test_an_outage_of_any_length_ends_in_control(compiled, steps):
    closed_loop(compiled, plant := Oven(45), 45, 100)
    powers, statuses = closed_loop(compiled, plant, 45, steps, lambda reading: np.nan)
    assert (statuses == 2).all() and (powers[HOLD:] == 0).all()
    _, statuses = closed_loop(compiled, plant, 45, 200)
    assert statuses.max() < 2 and statuses[-1] == 0 and plant.air == pytest.approx(45, abs=0.3)


def test_an_open_thermocouple_gets_no_heat(compiled):
    assert closed_loop(compiled, Oven(45), 45, 10, lambda reading: -270).T.tolist() == [[0, 2]] * 10


def test_a_noisy_sensor_that_stays_the_same_is_stuck_and_one_that_rounds_is_not(compiled):
    plant = Oven(45)
    assert not closed_loop(compiled, plant, 45, 2000, lambda reading: round(reading, 1))[1].any()
    powers, statuses = closed_loop(compiled, plant, 45, 30, lambda reading: 44.01)
    assert statuses.tolist() == [0] * STUCK + [2] * (30 - STUCK) and powers[-1] == 0
    assert closed_loop(compiled, plant, 45, 200)[1][-1] == 0 and plant.air == pytest.approx(45, abs=0.3)


def test_outside_what_training_saw_the_pid_acts_alone(compiled, policy):
    pid, plant = policy.regulator.over(None).for_episode(0), Oven(40)
    for _ in range(50):
        (power,), status = compiled.step(seen := [plant.read(), 65])
        assert status == 1 and power == pytest.approx(pid.act([seen])[0, 0], abs=0.01)
        plant.heat(power)


def test_the_pid_takes_over_with_no_bump(compiled):
    powers, _ = closed_loop(compiled, plant := Oven(55), 55, 200)
    (power,), status = compiled.step([plant.read(), 55.01])
    assert status == 1 and power == pytest.approx(powers[-1], abs=2)


@pytest.mark.parametrize(("manual", "setpoint"), [(35.7, 45), (5, 55), (90, 35)])
def test_the_switch_from_manual_has_no_bump_in_c_or_python(compiled, policy, manual, setpoint):
    episode, plant = policy.for_episode(0), Oven(30)
    for _ in range(100):
        compiled.track(seen := [plant.read(), setpoint], [manual])
        episode.track([seen], [[manual]])
        plant.heat(manual)
    powers = []
    for _ in range(250):
        powers.append(compiled.step(seen := [plant.read(), setpoint])[0][0])
        assert powers[-1] == pytest.approx(episode.act([seen])[0, 0], abs=0.02)
        plant.heat(powers[-1])
    assert abs(powers[0] - manual) <= 2 and plant.air == pytest.approx(setpoint, abs=0.3)
    error = abs(20 + 0.7 * manual - setpoint)
    assert np.abs(np.diff(powers)).max() < 2 + 0.3 * error  # after that, no more than the PID's integral asks


def test_with_no_pid_the_policy_acts_on_clipped_readings():
    spaces = Spaces(gym.Box(-10, 10, (4,)), BOX.action)
    inner = replace(greedy(np.random.default_rng(0), spaces, "mlp"), horizon=None)
    table = sensors.completed(sensors.of_space(spaces), np.array([[-1] * 4, [1] * 4]))
    readings = np.random.default_rng(1).uniform(-25, 25, (200, 4))
    episode = Guarded.around(inner, table).for_episode(0)
    assert episode.act(readings).tolist() == inner.act(readings.clip(-1.2, 1.2)).tolist() and set(episode.status) == {1}


def test_what_is_valid_follows_from_the_model_unless_the_file_says(tmp_path):
    def valid(*changes, **model):
        return sensor_table(Simulator(str(oven(tmp_path, *changes, **model))), {}, 30)[sensors.VALID].T

    low, high = valid()[0]
    assert -100 < low < -20 and 92 + 55 < high < 250  # full power in the warmest room gives 92
    assert valid(("gain = 0.7", "gain = 15"), ("[35, 55]", "[900, 1200]"))[0, 0] == -100
    assert valid(("noise", "valid = [0, 80], noise"))[0].tolist() == [0, 80]
    integrating = "def derivatives(x, u, p):\n    return {'core': 0 * u['room'], 'T': p['gain'] * u['power']}"
    low, high = valid(model=integrating)[0]
    assert -100 < low < 0 and high > 1e6
    low, high = valid(("[18, 22]", "[-2, 10], measured = true"))[2]
    assert -270 < low < -50 and high > 60


def test_the_export_and_its_header_state_the_ranges(library):
    for text in (" ".join(library.written["notes"]), Path(library.written["files"][1]).read_text()):
        assert "trained from 30 to 60, stuck after 20 repeats" in text and "trained from 35 to 55" in text
        assert "valid from -" in text


@pytest.mark.parametrize(("out", "edited"), [("a.c", "a.c"), ("a.c", "a.h"), ("a.c", "a_test.c"), ("a.onnx", "a.onnx")])
def test_an_export_that_was_edited_is_not_replaced(cli, tmp_path, policy, out, edited):
    export = "export", run_of(policy, tmp_path), "--out", tmp_path / out
    assert cli(*export).status == 0
    (tmp_path / edited).write_bytes(mine := (tmp_path / edited).read_bytes() + b"\n")
    cli(*export).assert_refused(edited, "--overwrite")
    assert (tmp_path / edited).read_bytes() == mine


@pytest.mark.parametrize("first", [True, False])
def test_an_export_that_fails_half_way_leaves_what_was_there(tmp_path, policy, monkeypatch, first):
    run, folder = run_of(policy, tmp_path), tmp_path / "out"
    if not first:
        hytq.export(run, folder / "a.c")
    before, rename = {path: path.read_bytes() for path in folder.glob("*")}, Path.replace

    def failing(path, target):
        if path.name == ".a_test.c.partial":
            raise OSError(28, "No space left on device")
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(hytq.RunError, match="No space"):
        hytq.export(run, folder / "a.c", fallback=7)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_source_refuses_the_header_of_another_export(tmp_path, policy, library):
    hytq.export(run_of(policy, tmp_path), tmp_path / "policy.c", fallback=7)
    (tmp_path / "policy.h").write_text(Path(library.written["files"][1]).read_text())
    assert b"another export" in subprocess.run(["cc", "-c", "policy.c"], cwd=tmp_path, capture_output=True).stderr
