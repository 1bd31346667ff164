"""`hytq data collect`, `inspect` and `convert`."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import hadamard

from hytq.config.request import Config
from hytq.datasets.collect import collect
from hytq.datasets.logs import read_logs
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator
from hytq.simulators.tasks.lock import BAD, CombinationLock

PUT = ("--env", "hytq/PutOption-v0")
TABLE = "episode,observation,action,reward,terminated\na,0,1,1,0\na,1,1,2,1\nb,0,0,6,0\n"


def test_a_random_log_has_the_documented_keys_and_repeats_with_its_seed(cli, tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        assert (
            cli("data", "collect", *PUT, "--episodes", 400, "--seed", seed, "--out", tmp_path / f"{name}.npz").status
            == 0
        )
    a, b, c = (dict(np.load(tmp_path / f"{name}.npz")) for name in "abc")
    keys = "observations actions rewards next_observations terminations truncations steps action_probabilities metadata"
    assert set(a) == set(keys.split())
    assert all(np.array_equal(a[key], b[key]) for key in a)
    assert a["observations"][0] != c["observations"][0]
    assert a["actions"].mean() == pytest.approx(0.5, abs=0.06)
    assert (a["action_probabilities"] == 0.5).all()
    np.testing.assert_allclose(a["rewards"], a["actions"] * np.maximum(100 - a["observations"][:, 0], 0), atol=1e-4)
    assert cli("data", "inspect", tmp_path / "a.npz", *PUT, "--json").json["episodes"] == 400


def test_a_callable_gets_the_simulators_own_observations(tmp_path):
    (tmp_path / "rules.py").write_text(
        "def blackjack(hand, stop=17):\n    total, dealer, ace = hand\n    return int(total < stop)\n"
        "def late(price, h):\n    return h == 3\n"
        "def swing(observation):\n    return [2.0 if observation[2] > 0 else -2.0]\n"
    )
    rows = collect(Simulator("Blackjack-v1"), f"{tmp_path}/rules.py:blackjack", episodes=30, horizon=20).transitions
    np.testing.assert_array_equal(rows.actions, rows.observations[:, 0] < 17)
    assert rows.action_probabilities is None
    rows = collect(Simulator("hytq/PutOption-v0"), f"{tmp_path}/rules.py:late", episodes=2).transitions
    assert rows.actions.tolist() == [0, 0, 0, 1] * 2
    pendulum = Simulator("Pendulum-v1", action_bins=3)
    rows = collect(pendulum, f"{tmp_path}/rules.py:swing", episodes=2, horizon=9).transitions
    np.testing.assert_array_equal(rows.actions, 2 * (rows.observations[:, 2] > 0))


def test_a_faulty_callable_is_named(cli, tmp_path):
    (tmp_path / "rules.py").write_text("def wild(price):\n    return 7\ndef broken(price):\n    return 1 / 0\n")
    command = ("data", "collect", *PUT, "--out", tmp_path / "log.npz", "--policy")
    cli(*command, f"{tmp_path}/rules.py:wild").assert_refused("rules.py:wild", "Discrete(2)")
    result = cli(*command, f"{tmp_path}/rules.py:broken")
    assert result.status == 1
    assert "rules.py:broken failed at step 0: ZeroDivisionError" in result.err
    assert not (tmp_path / "log.npz").exists()


def test_a_trained_run_is_followed_with_random_actions_mixed_in(cli, tmp_path):
    simulator = Simulator("FrozenLake-v1")
    table = np.zeros((3, 16, 4), np.float32)
    table[np.arange(3), :, np.arange(3) + 1] = 1  # action h + 1 at step h
    RunFolder(tmp_path).write_policy(
        GreedyPolicy(simulator.describe().spaces, 3, Function("tabular", {"table": table}, np.arange(3)))
    )
    rows = collect(simulator, str(tmp_path), episodes=400, exploration=0.4).transitions
    assert rows.steps.max() == 2
    assert (rows.actions == rows.steps + 1).mean() == pytest.approx(0.7, abs=0.04)
    np.testing.assert_allclose(rows.action_probabilities, 0.1 + 0.6 * np.eye(4)[rows.steps + 1], atol=1e-6)
    command = ("data", "collect", "--policy", tmp_path, "--out", tmp_path / "log.npz")
    cli(*command, *PUT).assert_refused("is for Discrete(16)")
    cli(*command, "--env", "FrozenLake-v1", "--horizon", 9).assert_refused("acts for 3 steps")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ((), "--env"),
        ((*PUT, "--episodes", 0), "--episodes"),
        ((*PUT, "--exploration", 2), "--exploration"),
        ((*PUT, "--policy", "randon"), "randon"),
        ((*PUT, "--policy", "occupancy"), "CombinationLock"),
        (("--env", "CliffWalking-v1"), "--horizon"),
        (("--env", "hytq/CombinationLock-v0", "--policy", "trajectory", "--episodes", 400_000), "limit"),
    ],
)
def test_bad_flags_of_collect(cli, tmp_path, flags, word):
    cli("data", "collect", *flags, "--out", tmp_path / "log.npz").assert_refused(word)


def lock_set(cli, folder, policy):
    """The set's rows, their latent states before and after, and whether each action was the right one."""
    flags = ("--env", "hytq/CombinationLock-v0", "--env-arg", "horizon=10", "--env-arg", "lock_seed=3")
    assert cli("data", "collect", *flags, "--policy", policy, "--episodes", 2000, "--out", folder / "a.npz").status == 0
    log = read_logs([folder / "a.npz"], Config(), None)
    assert log.notes == []
    rows = log.transitions
    before, after = (columns @ hadamard(16) / 16 for columns in (rows.observations, rows.next_observations))
    np.testing.assert_array_equal(before[:, 3:].argmax(axis=1), rows.steps)
    np.testing.assert_array_equal(after[:, 3:].argmax(axis=1), rows.steps + 1)
    assert np.bincount(rows.steps).tolist() == [2000] * 10
    np.testing.assert_array_equal(rows.terminated, rows.steps == 9)
    latents = before[:, :3].argmax(axis=1)
    right = rows.actions == CombinationLock(10, 3).combination[rows.steps, latents % 2]
    np.testing.assert_array_equal(after[:, :3].argmax(axis=1) != BAD, right & (latents != BAD))
    np.testing.assert_array_equal(rows.rewards == 1, right & (latents != BAD) & rows.terminated)
    return rows, latents, right


def test_the_occupancy_set_takes_uniform_actions_in_good_states(cli, tmp_path):
    rows, latents, right = lock_set(cli, tmp_path, "occupancy")
    assert (latents != BAD).all()
    assert right.mean() == pytest.approx(0.1, abs=0.01)
    np.testing.assert_allclose(rows.action_probabilities, 0.1)


def test_the_trajectory_set_is_near_optimal_but_for_the_middle_step(cli, tmp_path):
    rows, _, right = lock_set(cli, tmp_path, "trajectory")
    np.testing.assert_allclose(right.reshape(2000, 10).mean(axis=0), [0.91] * 5 + [0.1] + [0.91] * 4, atol=0.025)
    taken = rows.action_probabilities[np.arange(len(rows)), rows.actions]
    np.testing.assert_allclose(taken, np.where(rows.steps == 5, 0.1, np.where(right, 0.91, 0.01)), atol=1e-6)


def test_inspect(cli, tmp_path):
    (path := tmp_path / "[red].csv").write_text(TABLE)
    counts = {"episodes": 2, "transitions": 2, "terminated": 1, "truncated": 1, "mean_return": 4.5}
    assert cli("data", "inspect", path, "--json").json == counts
    result = cli("data", "inspect", path, "--env", "FrozenLake-v1")
    for text in (
        "2 (1 terminated, 1 truncated)",
        "mean 4.5, lowest 3, highest 6",
        "0: 1  1: 2  2: 0",
        "h=0: 2  h=1: 1",
    ):
        assert text in result.out
    assert "[red].csv: 1 episode left open" in result.err
    cli("data", "inspect", path, "--env", "CartPole-v1").assert_refused("[red].csv", "'observation'", "(4,)")


def test_inspect_claims_no_more_of_a_simulator_than_it_checked(cli, tmp_path, monkeypatch):
    for limit in ("SECONDS", "CPU_SECONDS"):  # so that a busy machine does not end the look early
        monkeypatch.setattr(f"hytq.calibration.check.{limit}", 60)
    pendulum = ("--env", "Pendulum-v1")
    path = tmp_path / "log.npz"
    assert cli("data", "collect", *pendulum, "--env-arg", "g=16", "--episodes", 3, "--out", path).status == 0
    wrong, right = (cli("data", "inspect", path, *pendulum, "--env-arg", f"g={g}") for g in (10, 16))
    assert "the log disagrees with the simulator" in wrong.out
    assert "--real" in wrong.err
    assert "not established" in right.out
    assert right.err == ""


def test_inspect_counts_steps_with_no_rows(cli, tmp_path):
    (path := tmp_path / "log.csv").write_text("step,observation,action,reward,terminated\n0,0,1,1,1\n7,1,1,2,1")
    assert "at 6 of the steps up to h=7" in cli("data", "inspect", path).out


def test_convert_joins_logs_and_spares_its_inputs(cli, tmp_path):
    table = tmp_path / "log.csv"
    out = tmp_path / "log.npz"
    table.write_text(TABLE.replace("reward", "profit"))
    assert cli("data", "convert", table, table, "--column", "reward=profit", "--out", out).status == 0
    counts = {"episodes": 4, "transitions": 4, "terminated": 2, "truncated": 2, "mean_return": 4.5}
    assert cli("data", "inspect", out, "--json").json == counts
    (tmp_path / "link.npz").symlink_to(out)
    cli("data", "convert", tmp_path / "link.npz", "--out", out).assert_refused("overwrite the input")
    cli("data", "convert", out, "--out", table).assert_refused(".npz")


def test_the_examples_in_the_docs(cli, tmp_path, monkeypatch):
    page = Path(__file__).parents[2] / "docs" / "reference" / "logs.md"
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(blocks["csv"])
    assert cli("data", "inspect", "log.csv", "--json").json["mean_return"] == -4.75
    exec(blocks["python"], {})
    assert cli("data", "inspect", "log.npz", "--env", "FrozenLake-v1", "--json").json["transitions"] == 3
