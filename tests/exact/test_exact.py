import gymnasium
import numpy as np
import pytest
import reference
from gymnasium.envs.toy_text import FrozenLakeEnv

from hytq.exact.backups import backup
from hytq.exact.model import Model, UnknownModel
from hytq.exact.solver import solve
from hytq.simulators.make import Simulator


@pytest.mark.parametrize("case", reference.BACKUPS, ids=reference.name)
def test_backups_match_the_reference(case):
    outcomes = [np.array(case[key], float) for key in ("p", "reward", "next_value")]
    q = backup(case["divergence"], reference.level(case), *outcomes, case["gamma"], case["fail_value"])
    assert q == pytest.approx(case["q"], abs=1e-5)


@pytest.mark.parametrize("case", reference.MDPS, ids=reference.name)
def test_solve_matches_the_reference(cli, case):
    names = ("env", "noise", "horizon", "gamma", "divergence", "lam", "alpha", "rho")
    flags = [f"--{name}={case[name]}" for name in names if case.get(name) is not None]
    flags += [f"--env-arg={name}={value}" for name, value in case["env_args"].items()]
    assert cli("solve", *flags, "--json").json["robust_value"] == pytest.approx(case["robust_value"], abs=1e-5)


@pytest.mark.parametrize(
    ("divergence", "lam", "returns"), [("none", None, [-14.5, -45.8, -123.8]), ("kl", 30, [-15.2, -20.7, -43.2])]
)
def test_returns_of_the_cliff_policies_under_noise(divergence, lam, returns):
    model = Model.of(Simulator("CliffWalking-v1"))
    policy = solve(model.with_noise(0.005), 50, 1.0, divergence, lam).greedy()
    values = [solve(model.with_noise(noise), 50, 1.0, policy=policy).value for noise in (0.005, 0.1, 0.3)]
    assert values == pytest.approx(returns, abs=0.05)


def test_kl_with_a_tiny_lam_is_the_worst_outcome():
    q = backup("kl", 1e-6, np.array([0.9, 0.1, 0.0]), np.zeros(3), np.array([500.0, -300.0, -900.0]), 1.0, 0.0)
    assert q == pytest.approx(-300, abs=1e-4)


def test_the_derived_lam_leaves_the_cliff_solvable(cli):
    result = cli("solve", "--env", "CliffWalking-v1", "--horizon", 50, "--json").json
    assert result["lam"] < 4900
    assert result["nominal_return"] >= -17


class CostlyLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *rest = super().step(action)
        return state, reward - 0.1, *rest


class Coin(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, pays):
        self.pays = pays
        self.P = {0: {0: [(1.0, 0, 1.0, False)]}}
        self.initial_state_distrib = [1.0]

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, self.pays, False, False, {}


def test_a_model_that_the_simulator_does_not_follow_is_not_trusted():
    assert solve(Model.from_env(Coin(1.0)), 3, 1.0).value == 3
    for env, words in [(CostlyLake(), "its own step"), (Coin(0.9), "an outcome that")]:
        with pytest.raises(UnknownModel, match=words):
            Model.from_env(env)


def test_solve_refuses_what_it_cannot_solve(cli):
    cli("solve", "--env", "CartPole-v1").assert_refused("does not expose")
    cli("solve", "--env", "FrozenLake-v1", "--env-arg", "success_rate=2").assert_refused("0 or more")
    cli("solve", "--env", "CliffWalking-v1").assert_refused("--horizon")
