"""Runs trained with --action-mask, on a known model and on the simulator."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from written_runs import table, write_run

import hytq
from hytq.policies.discrete import GreedyPolicy
from hytq.simulators.make import Simulator


class Menu(gymnasium.Env):
    """One step. The actions pay 1, 3 and −100, and the last is forbidden."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(3)
    initial_state_distrib, PAY = (1.0,), (1, 3, -100)

    def __init__(self, told=(1, 1, 0)):
        self.P, self._told = {0: {action: [(1, 0, pay, True)] for action, pay in enumerate(self.PAY)}}, told

    def action_mask(self, state):
        return self._told

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": np.int8([1, 1, 0])}

    def step(self, action):
        return 0, self.PAY[action], True, False, self.reset()[1]


MENU = f"{__file__}:Menu"


@pytest.fixture
def run(tmp_path):
    """Its Q likes the forbidden action best, and then action 1."""
    policy = GreedyPolicy(Simulator(MENU, action_mask=True).describe().spaces, 1, table([[[0, 1, 2]]]))
    return write_run(tmp_path / "run", policy, env=MENU, action_mask=True, divergence="cvar", alpha=0.5, noise=0.5)


def test_exact_means_keep_to_the_mask(run):
    result = hytq.evaluate(run, vary={"noise": [0.5]})
    (point,) = result["points"]
    assert (result["nominal"], point["mean"], point["worst_tenth"], point["exact"]) == (3, 2.5, 1, True)
    assert result["guarantee"]["robust_value"] == 2  # the worse half: a quarter at 1, and a quarter at 3


def test_a_method_that_is_not_the_offered_mask_is_not_trusted(run):
    (point,) = hytq.evaluate(run, vary={"noise": [0.5]}, env_args={"told": [1, 1, 1]}, episodes=200)["points"]
    assert not point["exact"] and point["low"] < 2.5 < point["high"] and point["worst_tenth"] == 1


def test_only_those_that_ask_for_the_mask_get_it(cli, tmp_path, run):
    policy = hytq.load_policy(run)
    blind = write_run(tmp_path / "blind", replace(policy, spaces=replace(policy.spaces, masked=False)), env=MENU)
    assert hytq.evaluate(blind, against=run, vary={})["against"][0]["difference"]["mean"] == -103
    assert cli("export", run, "--out", tmp_path / "run.onnx").status == 0
    assert hytq.evaluate(tmp_path / "run.onnx", env=MENU, vary={})["nominal"] == 3


def test_solve_keeps_to_the_mask(cli):
    flags = ["solve", "--env", MENU, "--horizon", 1, "--noise", 0.5, "--divergence", "none", "--json"]
    assert cli(*flags).json["robust_value"] == 2.5
    assert cli(*flags, "--no-action-mask").json["robust_value"] == pytest.approx(1.5 - 16)
    cli(*flags, "--action-mask", "--env-arg", "told=[0,1,1]").assert_refused("action_mask(state)")
    taxi = cli("solve", "--env", "Taxi-v4", "--horizon", 20, "--action-mask", "--divergence", "none", "--json").json
    assert taxi["robust_value"] == pytest.approx(7.93)  # the optimum needs no forbidden action
