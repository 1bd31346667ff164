"""The controller that a user already has, alone and against a run."""

import csv

import numpy as np
import pytest
from scipy import stats
from written_runs import cartpole_run, cliff_run, linear_policy, write_run

import hytq
from hytq.policies.memory import Remembering, Window
from hytq.simulators.make import Simulator

PUT = "hytq/PutOption-v0"
RULES = """
def at_once(observation):
    return 1

def never(observation, h):
    return 0

def brake(observation):
    return -3 * observation[2]

def broken(observation):
    return 1 / 0

class Lagging:
    lean = 0

    def __call__(self, observation):
        action, self.lean = int(self.lean > 0), observation[2]
        return action

def lagging(observation, h):
    global memory
    memory = memory if h else Lagging()
    return memory(observation)
"""


@pytest.fixture
def rules(tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    return f"{tmp_path}/rules.py"


@pytest.fixture
def put(tmp_path):
    """A run that exercises at once, and so earns max(0, 100 − price) of a price uniform on [95, 105]."""
    return write_run(tmp_path / "put", linear_policy(Simulator(PUT).describe().spaces, [[0, 0]], [0, 1]), env=PUT)


def test_a_controller_alone_meets_the_episodes_of_a_run(cli, put, rules):
    flags = ["--vary", "noise=0.3", "--episodes", 400, "--json"]
    alone, run = cli("eval", f"{rules}:at_once", "--env", PUT, *flags).json, cli("eval", put, *flags).json
    assert alone == run
    assert alone["nominal_point"]["low"] < 1.25 < alone["nominal_point"]["high"]
    assert hytq.evaluate(lambda observation: 1, env=PUT, vary="noise=0.3", episodes=400) == run


def test_the_difference_is_of_paired_episodes(put, rules):
    prices = {}

    def choosy(observation, h):
        """Gives up the small gains, and never exercises later."""
        prices.setdefault(float(observation[0]), h)
        return int(h == 0 and observation[0] < 99)

    against = [choosy, f"{rules}:at_once"]
    rival, twin = hytq.evaluate(put, against=against, vary={}, episodes=50, horizon=1)["against"]
    starts = np.array(list(prices))[-50:]
    ours, theirs = np.maximum(100 - starts, 0), np.where(starts < 99, 100 - starts, 0)
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    expected = {"mean": (ours - theirs).mean(), "low": low, "high": high}
    assert rival["nominal_point"]["difference"] == rival["difference"] == pytest.approx(expected, abs=1e-5)
    assert (rival["name"], rival["nominal"]) == ("choosy", pytest.approx(theirs.mean(), abs=1e-5))
    assert (twin["name"], twin["difference"]) == ("rules.py:at_once", {"mean": 0, "low": 0, "high": 0})


def test_two_runs_on_a_known_model_differ_exactly(cli, tmp_path):
    robust, plain = cliff_run(tmp_path / "robust", "kl", 30), cliff_run(tmp_path / "plain")
    flags = ["eval", robust, "--against", plain, "--vary", "noise=0.005,0.3"]
    (rival,) = cli(*flags, "--json").json["against"]
    gaps = [row["difference"] for row in (rival["nominal_point"], *rival["points"], rival)]
    assert [gap["mean"] for gap in gaps] == pytest.approx([-2, -0.7, 80.6, 39.95], abs=0.1)
    assert all(gap["low"] == gap["high"] for gap in gaps)
    assert "better at 1 of 2 points, worse at 1 (most at noise=0.005)" in cli(*flags).out


@pytest.mark.parametrize("make", [cliff_run, cartpole_run])
def test_a_runs_onnx_file_scores_as_the_run_does(cli, tmp_path, make):
    run, file = make(tmp_path / "run"), tmp_path / "policy.onnx"
    assert cli("export", run, "--out", file).status == 0
    result = cli("eval", file, "--against", run, "--vary", "noise=0.6", "--episodes", 6, "--horizon", 40, "--json").json
    (point,) = result["against"][0]["points"]
    assert point["difference"] == {"mean": 0, "low": 0, "high": 0} and point["low"] < point["high"]
    cli("eval", file, "--env", PUT).assert_refused("policy.onnx", "the policy is for")


def test_a_binned_run_meets_a_continuous_controller(tmp_path, rules):
    spaces = Simulator("Pendulum-v1", action_bins=3).describe().spaces
    still = linear_policy(spaces, np.zeros((3, 3)), [0, 1, 0])
    run = write_run(tmp_path / "run", still, env="Pendulum-v1", horizon=20)
    against = [lambda observation: 0.0, lambda observation: 0.4, f"{rules}:brake"]
    result = hytq.evaluate(run, against=against, vary={"m": [2]}, episodes=4)
    zero, small, _ = (rival["difference"]["mean"] for rival in result["against"])
    assert zero == 0 != small  # in the run's bins, 0.4 would be 0
    assert result["notes"] == [
        "rules.py:brake chose actions outside the simulator's bounds, and they were held to them"
    ]


def test_a_function_that_keeps_a_memory_scores_as_its_class_does(cli, tmp_path, rules):
    flags = ["--vary", "breakdown=0.1", "--episodes", 5, "--json"]
    result = cli("eval", f"{rules}:lagging", "--env", "CartPole-v1", "--against", f"{rules}:Lagging", *flags).json
    assert result["against"][0]["difference"] == {"mean": 0, "low": 0, "high": 0}
    assert result["nominal_point"]["low"] < result["nominal_point"]["high"]
    assert [note.split(",")[0] for note in result["notes"]] == [
        f"{rules}:lagging is random or keeps a memory",
        "a breakdown pays 0 for each step left; --fail-reward changes that",
    ]


def test_a_report_sets_each_policy_against_the_incumbent(cli, tmp_path, put, rules, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    flags = ["--vary", "p_up=0.9", "--episodes", 200, "--out", tmp_path / "out"]
    result = cli("report", put, "--against", f"{rules}:never", *flags, "--json").json
    run, rival = result["policies"]
    assert (rival["name"], rival["runs"], rival["worst"], result["recommended"]) == ("rules.py:never", [], 0, None)
    assert run["against"][0]["points"][0]["difference"] == {
        key: run["points"][0][key] for key in ("mean", "low", "high")
    }
    assert (
        "put is better than rules.py:never, by" in result["verdict"][0]
        and "better at 1 of 1 points" in result["verdict"][0]
    )
    assert "Difference from rules.py:never" in (tmp_path / "out" / "report.html").read_text()
    with (tmp_path / "out" / "report.csv").open() as file:
        assert [row["policy"] for row in csv.DictReader(file)] == ["put"] * 2 + ["rules.py:never"] * 2
    same = hytq.report(put, f"{rules}:never", vary={"p_up": [0.9]}, episodes=200, out=tmp_path / "out", progress=False)
    assert same == result
    assert "rules.py:at_once" in cli("report", f"{rules}:at_once", "--env", PUT, *flags).out


def test_bad_controllers_are_refused(cli, put, rules):
    cli("eval", f"{rules}:never").assert_refused("--env", "--against")
    cli("eval", put, "--against", f"{rules}:absent").assert_refused("no function or class named 'absent'")
    cli("eval", put, "--against", rules).assert_refused("file.py:name")
    cli("eval", put, "--against", "absent.onnx").assert_refused("cannot read")
    cli("eval", f"{rules}:brake", "--env", "CartPole-v1").assert_refused("should return one action in Discrete(2)")
    cli("eval", f"{rules}:never", "--data", "log.npz").assert_refused("--data", "--env")
    failed = cli("eval", put, "--against", f"{rules}:broken")
    assert failed.status == 1 and "ZeroDivisionError: division by zero (rules.py, line 12)" in failed.err


def test_a_policy_with_history_is_sampled_and_its_onnx_file_remembers_too(cli, tmp_path):
    spaces = Simulator("FrozenLake-v1").describe().spaces
    wide = Window(spaces, 2).wide
    inner = linear_policy(wide, np.random.default_rng(1).normal(size=(wide.num_inputs, 4)))
    run = write_run(tmp_path / "run", Remembering(spaces, None, (inner,), 2), env="FrozenLake-v1", horizon=20)
    flags = {"vary": {"noise": [0.3]}, "episodes": 70, "env_args": {"reward_schedule": [1, -1, 0.1]}}
    alone = hytq.evaluate(run, **flags)
    assert not alone["points"][0]["exact"] and alone["points"][0]["low"] < alone["points"][0]["high"]
    assert cli("export", run, "--out", tmp_path / "run.onnx").status == 0
    assert hytq.evaluate(tmp_path / "run.onnx", env="FrozenLake-v1", horizon=20, **flags) == alone
