"""A step budget is kept, mostly goes to training, and is what the progress follows."""

import gymnasium
import numpy as np
import pytest

import hytq

BOX = gymnasium.spaces.Box(-1, 1, (1,))


class Drift(gymnasium.Env):
    """Keep a noisy point near 0."""

    observation_space = BOX

    def __init__(self, continuous):
        self.action_space = BOX if continuous else gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        push = action[0] if self.action_space == BOX else 2 * action - 1
        self.x = np.clip(self.x + 0.2 * push + 0.1 * self.np_random.normal(), -1, 1)
        return np.float32([self.x]), -abs(self.x), False, False, {"is_success": abs(self.x) < 0.05}


class Deadline(gymnasium.Env):
    """Buying at the first step costs 3, and pays 10 at the last. The clock and the purchase are observed."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = self.owns = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        buys = int(action == 1 and self.steps == 0)
        self.steps += 1
        self.owns += buys
        ends = self.steps == 100
        return np.float32([self.steps / 100, self.owns]), 10.0 * self.owns * ends - 3 * buys, ends, False, {}


@pytest.mark.parametrize("continuous", [False, True], ids=["whole episodes", "slots"])
def test_the_budget_is_kept_and_greedy_episodes_take_little_of_it(tmp_path, capsys, continuous):
    reports = []
    small = {"width": 8, "fit_steps": 4, "env_args": {"continuous": continuous}}
    hytq.train(tmp_path, env=f"{__file__}:Drift", horizon=30, step_budget=9000, callback=reports.append, **small)
    last = reports[-1]
    assert 0.9 * 9000 <= last["steps/simulator"] <= 1.02 * 9000
    assert 0 < last["steps/validation"] <= 0.15 * 9000
    assert last["time/share_done"] == 1
    for report in reports:
        assert report["time/share_done"] == pytest.approx(report["steps/simulator"] / 9000, abs=0.12)
    assert last["success/greedy"] > 0.8  # a share of episodes, since under half of the steps succeed
    said = capsys.readouterr().err
    assert "training against" in said and "a policy that has trained as long with none" in said


def test_the_discount_does_not_hide_a_late_reward(tmp_path, capsys):
    hytq.train(tmp_path, env=f"{__file__}:Deadline", horizon=100, step_budget=20_000, width=32, divergence="none")
    assert "the run goes on with --backups 0" in capsys.readouterr().err
    assert hytq.evaluate(tmp_path, vary={})["nominal"] == 7


def test_a_corrected_command_does_not_follow_the_first_policy_of_the_one_before(tmp_path):
    given = {"env": f"{__file__}:Deadline", "horizon": 100, "width": 4, "fit_steps": 2, "iterations": 1}
    hytq.train(tmp_path, backups=0, episodes=2, select="mixture", **given)
    for name in ("checkpoint.npz", "policy.npz"):  # as if it had been stopped in its first iteration
        (tmp_path / name).unlink()
    assert hytq.train(tmp_path, backups=1, **given).horizon is None
