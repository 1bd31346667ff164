"""With no flags, a run gives the right answer or is refused."""

import faults
import numpy as np
import pytest

import hytq
from hytq.runs.folder import RunFolder


def env(name):
    return f"{faults.__file__}:{name}"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "best"), [("Stall", 10), ("HappyHour", 4), ("Workday", -7)])
def test_a_run_earns_the_best_return_and_says_so_first(cli, name, best):
    said = cli("train", "--env", env(name), "--horizon", 10, "--out", "run").err
    assert said.index(f"the policy earns {best} ") < said.index("robust value")
    assert RunFolder("run").read_run_as_trained().config.share_steps == (name == "Stall")
    if name == "Stall":  # with no mask given, it still sells only what it has
        assert hytq.load_policy("run").act([0] * 10, np.arange(10)).tolist() == [0] * 10


def test_a_policy_and_its_export_take_raw_readings_where_the_simulator_normalises(cli):
    said = cli("train", "--env", env("normalised"), "--horizon", 20, "--iterations", 2, "--out", "run").err
    assert "NormalizeObservation, TransformObservation, NormalizeReward, TransformReward taken off" in said
    hytq.export("run", "policy.onnx")
    result = hytq.evaluate("run", against="policy.onnx", env=env("Thermostat"), horizon=20, vary={})
    assert result["nominal"] == result["against"][0]["nominal"] > 19


def test_a_wrapper_of_the_users_own_that_learns_is_refused(cli):
    cli("train", "--env", env("centred"), "--horizon", 5, "--out", "run").assert_refused("Centring", "--no-unwrap")


def test_rpq_keeps_to_the_logged_actions_where_rewards_are_negative(cli):
    cliff = "--env", "CliffWalking-v1", "--horizon", 50
    assert (
        cli("data", "collect", *cliff, "--policy", env("cliff_edge"), "--episodes", 3, "--out", "log.npz").status == 0
    )
    assert "the policy earns -13 " in cli("train", "--algo", "rpq", *cliff, "--data", "log.npz", "--out", "run").err


def test_a_log_that_contradicts_the_simulator_is_refused(cli):
    wage = "--env", env("Wage"), "--horizon", 10
    assert cli("data", "collect", *wage, "--episodes", 50, "--out", "log.npz").status == 0
    cli("train", *wage, "--env-arg", "wage=-1", "--data", "log.npz", "--out", "run").assert_refused("--real")


def test_rows_of_another_simulator_are_not_inherited():
    hytq.train("first", env=env("Wage"), horizon=10, iterations=5, progress=False)
    hytq.train("second", init="first", env_args={"wage": -1.0}, iterations=1, progress=False)
    assert hytq.evaluate("second", vary={})["nominal"] == 5


def test_init_keeps_the_newest_rows_that_fit():
    given = {"env": env("Wage"), "horizon": 10, "episodes": 100, "progress": False}
    hytq.train("first", iterations=12, **given)
    rows = []
    hytq.train("second", init="first", iterations=1, memory=0.0005, callback=rows.append, **given)
    assert 2000 <= rows[0]["tables/online_rows"] < 12_000


def test_resume_notices_a_changed_import(cli, tmp_path):
    (tmp_path / "wage_rates.py").write_text("WAGE = 1.0\n")
    (tmp_path / "job.py").write_text(
        "import faults, wage_rates\ndef make():\n    return faults.Wage(wage_rates.WAGE)\n"
    )
    hytq.train("run", env="job.py:make", horizon=3, iterations=1, progress=False)
    (tmp_path / "wage_rates.py").write_text("WAGE = -1.0\n")
    cli("train", "--resume", "--out", "run", "--iterations", 2).assert_refused("wage_rates", "has changed")


def test_a_policy_from_a_log_alone_is_scored_on_a_simulator_with_wider_bounds():
    rng = np.random.default_rng(0)
    log = {"observations": rng.uniform(-1, 1, (50, 3)), "actions": rng.uniform(-1.5, 1.5, (50, 1))}
    log |= {"rewards": rng.random(50), "terminations": np.ones(50, bool)}
    hytq.train("run", algo="rpq", data=log, iterations=1, width=4, progress=False)
    assert -2000 < hytq.evaluate("run", env="Pendulum-v1", vary={}, episodes=2)["nominal"] < 0


def test_a_run_whose_one_iteration_passes_the_default_memory_is_refused(cli):
    cli("train", "--env", "CartPole-v1", "--episodes", 1_000_000, "--out", "run").assert_refused("--memory")
