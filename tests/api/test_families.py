"""Training on a family, through the real nodes."""

import re
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from live_runs import fingerprint

import hytq
from hytq import user_code
from hytq.runs.folder import RunFolder

PLANTS = Path(__file__).parent.parent / "simulators" / "plants.py"
BRIDGES = {"env": f"{PLANTS}:Bridges", "horizon": 3, "uncertain": {"load": (0, 1)}, "divergence": "none", "tail": 0.25}
bridge_returns = user_code.load(f"{PLANTS}:bridge_returns")


def test_the_tail_is_within_2_percent_of_the_best_and_the_same_for_any_actors_and_after_a_resume(tmp_path):
    settings = BRIDGES | {"episodes": 300, "exploration": 0.3, "select": "best"}
    settings["monitor"] = 0
    hytq.train(tmp_path / "whole", iterations=8, **settings)
    policy = hytq.load_policy(tmp_path / "whole")
    actions = tuple(int(policy.act([river], river)[0]) for river in range(3))
    tails, averages = bridge_returns(0.25), bridge_returns(1)
    assert tails[actions] >= 0.98 * max(tails.values())
    assert tails[max(averages, key=averages.get)] < 0.8 * max(tails.values())

    folder = RunFolder(tmp_path / "whole")
    scores = [entry["return/validation"] for entry in folder.read_checkpoint().history]
    assert max(scores) == pytest.approx(tails[actions], rel=0.06)  # and not its average
    last = folder.read_checkpoint().history[-1]
    assert last["return/tail"] == pytest.approx(tails[actions], rel=0.06)  # nature sees no exploring action
    assert 2 <= last["steps/validation"] / (8 * 300) <= 3  # steps a greedy episode
    loads = folder.read_online(7).extras["parameters"]
    assert (loads > 0.75).mean() > 0.5 and len(np.unique(loads)) > 150

    hytq.train(tmp_path / "cut", iterations=3, actors=3, copies=2, **settings)
    hytq.train(tmp_path / "cut", resume=True, iterations=8, uncertain=BRIDGES["uncertain"])
    assert fingerprint(tmp_path / "cut") == fingerprint(tmp_path / "whole")


class Aim(gymnasium.Env):
    """One shot. The target is near 0.8 on most plants, and 0.1 on the last, so the safest aim is from 0.45 to 0.5."""

    observation_space = action_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, where=0.5):
        self.where = where

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -((float(action[0]) - 0.8 + 0.7 * self.where**4) ** 2), True, False, {}


def test_a_small_tail_finds_the_safest_continuous_action_and_says_what_the_worst_point_earns(tmp_path, capsys):
    family = {"uncertain": {"where": (0.0, 1.0)}, "tail": 0.05, "divergence": "none", "fit_steps": 200}
    aim = hytq.train(tmp_path, env=Aim, horizon=1, **family).act([[0.0]], 0).item()
    assert 0.4 <= aim <= 0.52
    worst, where = min((-((aim - 0.8 + 0.7 * where**4) ** 2), where) for where in (0, 0.5, 1))
    said = re.search(r"it earns (\S+) ± \S+ at where=(\S+), the worst of 3 points", capsys.readouterr().err)
    assert [*map(float, said.groups())] == pytest.approx([worst, where], abs=1e-3)


def test_a_family_gets_no_slip_where_one_simulator_does(tmp_path, capsys):
    lake = {"env": "FrozenLake-v1", "env_args": {"is_slippery": False}, "horizon": 8, "iterations": 17, "episodes": 4}
    lake |= {"select": "cautious"}
    for name, family, slips in [("one", {}, True), ("family", {"uncertain": {"action_delay": (0, 1)}}, False)]:
        hytq.train(tmp_path / name, **lake, **family)
        assert any(report["caution/slip"] for report in RunFolder(tmp_path / name).read_checkpoint().history) == slips
    said = capsys.readouterr().err
    assert "no added caution beyond the family's" in said
    assert said.count("the worst of 2 points tried") == 1  # since the first run has no family


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tail", 0.5], "--uncertain"),
        (["--uncertain", "lenght=0.1:2"], "did you mean 'length'"),
        (["--uncertain", "breakdown=0:0.1"], "--fail-reward"),
    ],
)
def test_a_bad_family_is_refused_before_anything_starts(tmp_path, cli, flags, words):
    cli("train", "--out", tmp_path / "run", "--env", "CartPole-v1", *flags).assert_refused(words)
    assert not (tmp_path / "run").exists()
