"""MuJoCo's and Stable-Baselines3's own conventions."""

import json

import gymnasium
import numpy as np
import pytest
from conftest import ROOT
from gymnasium.spaces import Box

from hytq.policies.controllers.onnx_controller import OnnxFile
from hytq.policies.moment import moment
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters
from hytq.spaces import Spaces

SB3 = ROOT / "tests" / "fixtures" / "sb3"


@pytest.mark.parametrize(
    ("name", "observation", "action"),
    [("sac", Box(-8, 8, (3,)), Box(-2, 2)), ("ppo", Box(0, 255, (4, 6, 3), np.uint8), Box(-9, 9))],
)
def test_an_exported_policy_acts_as_stable_baselines_does(name, observation, action):
    expected, spaces = json.loads((SB3 / "expected.json").read_text())[name], Spaces(observation, action)
    now = moment(spaces.columns(expected["observations"]), 0)
    np.testing.assert_allclose(OnnxFile.open(SB3 / f"{name}.onnx").asking(spaces)(now), expected["actions"], atol=1e-5)


def test_a_diverged_simulation_is_a_failure(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log of its warnings
    (tmp_path / "rule.py").write_text(
        "def wiggle(observation):\n    return [1, -1] if observation[1] < 0 else [-1, 1]\n"
    )
    result = cli("eval", "rule.py:wiggle", "--env", "Swimmer-v5", "--vary", "body.mid.mass=1", "--episodes", 2)
    assert result.status == 1 and "diverged" in result.err


def test_a_scaled_mass_takes_the_inertia_with_it():
    nominal = gymnasium.make("Swimmer-v5").unwrapped.model.body("mid")
    shifted = Parameters(Simulator("Swimmer-v5")).shifted
    for name, share in (("scaled_mass", 0.5), ("mass", 1)):
        body = shifted({f"body.mid.{name}": float(nominal.mass[0]) / 2}).make().unwrapped.model.body("mid")
        np.testing.assert_allclose([*body.mass, *body.inertia], [*nominal.mass / 2, *nominal.inertia * share])
