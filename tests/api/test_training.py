"""Whole runs on the real Launchpad, Reverb and TensorFlow."""

import json
import os
import shutil
import stat
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import reference
from conftest import ROOT
from live_runs import SIMULATORS, Command, fingerprint, finished, flags, free_port, until, walk

import hytq
from hytq.api.heater_demo import PLANT, TRUTH
from hytq.datasets.collect import collect
from hytq.datasets.native import write_log
from hytq.replay.client import Replay
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator


def random_log(path, env, episodes, horizon=None, **args):
    write_log(path, collect(Simulator(env, args), "random", episodes=episodes, horizon=horizon))
    return path


def test_processes_learn_the_value_and_keep_the_tables(tmp_path):
    case = next(case for case in reference.MDPS if case["divergence"] == "tv" and case["horizon"] == 20)
    log = random_log(tmp_path / "log.npz", "FrozenLake-v1", 3000, 20, success_rate=0.9)
    out, port = tmp_path / "run", free_port()
    settings = {key: case[key] for key in ("env", "env_args", "horizon", "divergence", "lam")}
    settings |= {"data": log, "iterations": 8, "episodes": 400, "launch": "processes", "actors": 2, "port": port}

    def snapshot(replay, late):
        """Each actor may still add one item a table, which is read ahead of the old ones; `late` allows for those."""
        steps = {name: size and size + late for name, size in replay.sizes().items() if "/" in name}
        return {name: {item.tobytes() for item in replay.items(name, size)} for name, size in steps.items()}

    def at_rest(replay):
        size = replay.sizes()["online/0"]
        time.sleep(1)
        return replay.sizes()["online/0"] == size

    with Command(tmp_path / "out", "train", "--out", out, *flags(settings)) as command:
        until(lambda: finished(out) >= 1, "an iteration")
        assert [len(command.nodes(role)) for role in ("replay", "learner", "actor")] == [1, 1, 2]
        inner = next(one.laddr.port for one in command.nodes("replay")[0].net_connections() if one.status == "LISTEN")
        replay, everyone, snapshots = Replay(f"localhost:{inner}", "any"), command.descendants(), []
        for iteration, late in [(1, 0), (3, 2)]:
            until(lambda: finished(out) >= iteration, "more iterations")  # noqa: B023
            (learner,) = command.nodes("learner")
            learner.suspend()  # so that the run cannot end while its tables are read
            until(lambda: replay.sizes()["tickets"] == 0, "the last ticket to be taken")
            until(lambda: at_rest(replay), "the actors to commit the tickets that they hold")
            snapshots.append(snapshot(replay, late))
            learner.resume()
        assert command.wait() == 0, command.output
    before, after = snapshots
    assert sorted(before) == sorted(f"{source}/{h}" for source in ("offline", "online") for h in range(20))
    for h in range(20):
        assert before[f"offline/{h}"] == after[f"offline/{h}"] != set()
        assert before[f"online/{h}"] <= after[f"online/{h}"]
    assert before["online/0"] < after["online/0"]
    assert hytq.load_policy(out).q_values([0], 0).max() == pytest.approx(case["robust_value"], abs=0.02)
    assert not any(process.is_running() and process.status() != "zombie" for process in everyone)
    assert stat.S_IMODE((out / "token").stat().st_mode) == 0o600
    assert "tensorflow" not in command.output.lower()


def test_the_demo_finds_the_heaters_faults_and_reaches_the_options_exact_returns(tmp_path, cli):
    result = cli("demo", "--out", tmp_path)
    assert result.status == 0, result.err
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")
    found = RunFolder(tmp_path / "heater" / "real").read_run().calibration.summary["parameters"]
    assert [found[name]["value"] for name in TRUTH] == pytest.approx(list(TRUTH.values()), rel=0.03)
    true_room = hytq.evaluate(tmp_path / "heater" / "real", env=PLANT, env_args=TRUTH, vary={}, against="pid")
    assert true_room["against"][0]["difference"]["low"] > 0  # the PID is tuned on the true room
    for name, lam in [("hytq", 3), ("hyq", None)]:
        exact = next(case for case in reference.PUT_OPTION if case.get("lam") == lam)["return_by_p_up"]
        for point in hytq.evaluate(tmp_path / name, vary={"p_up": [0.5, 0.7]}, episodes=20_000)["points"]:
            assert point["mean"] == pytest.approx(exact[str(point["value"])], abs=0.15)
            assert f"{point['mean']:.2f}" in result.out


def test_the_cliff_needs_no_flag_but_its_horizon(tmp_path, capsys):
    log = random_log(tmp_path / "log.npz", "CliffWalking-v1", 100, 50)
    hytq.train(tmp_path / "run", env="CliffWalking-v1", horizon=50, data=log)
    config = RunFolder(tmp_path / "run").read_run_as_trained().config
    assert (config.divergence, config.model, config.fail_reward) == ("none", "tabular", -100)
    assert f"deterministic, so the backup's caution is --slip {config.slip:g}\n" in capsys.readouterr().err
    assert hytq.evaluate(tmp_path / "run", vary={})["nominal"] >= -17


def test_a_notebook_gives_a_factory_and_arrays_and_gets_warnings(tmp_path, capsys):
    def factory():
        return gymnasium.make("FrozenLake-v1", is_slippery=False, desc=["SG"])

    data = {"observations": [0], "actions": [2], "rewards": [1], "next_observations": [1]}
    data |= {"terminations": [True], "truncations": [False]}
    policy = hytq.train(tmp_path, env=factory, data=data, horizon=3, gamma=0.5, divergence="kl", lam=1, iterations=2)
    np.testing.assert_allclose(policy.q_values([0], 0), [[0.5, 0.5, 1, 0.5]])
    assert "looks deterministic" in capsys.readouterr().err
    with pytest.raises(hytq.InputError, match="give it again"):
        hytq.train(tmp_path, resume=True, iterations=3)


def test_a_lam_that_caps_nothing_and_a_moved_simulator_are_pointed_out(tmp_path, cli):
    simulator = Path(shutil.copy(SIMULATORS, tmp_path))
    settings = walk(env=f"{simulator}:Walk", divergence="tv", lam=9, iterations=1)  # eight steps earn at most 8
    assert "λ = 9 caps no target" in cli("train", "--out", tmp_path / "run", *flags(settings)).err
    simulator.unlink()
    cli("eval", tmp_path / "run").assert_refused("no longer there", "--env")


def test_composite_spaces_a_reused_buffer_and_a_users_network(tmp_path):
    network = tmp_path / "network.py"
    network.write_bytes((ROOT / "examples" / "network.py").read_bytes())
    settings = {"horizon": 1, "divergence": "none", "exploration": 1, "episodes": 600, "iterations": 2}
    hytq.train(tmp_path / "run", env=f"{SIMULATORS}:Echo", model=f"{network}:Residual", **settings)
    data = RunFolder(tmp_path / "run").read_online(0)
    assert len(np.unique(np.concatenate([data.observations, data.next_observations]), axis=0)) == 1200
    network.unlink()  # the run keeps its own copy
    script = (
        "import sys, hytq; policy = hytq.load_policy(sys.argv[1]);"
        "seen = [{'goal': (6, [-1]), 'flags': [0, 1], 'picture': [[0.5] * 2] * 2}];"
        "print(policy.act(seen, 0).tolist(), 'tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "run"], text=True) == "[[6, -1]] False\n"
    assert hytq.evaluate(tmp_path / "run", vary={})["nominal"] == 1


def test_pendulum_trains_through_action_bins(tmp_path):
    settings = {"action_bins": 3, "divergence": "none", "gamma": 0.95, "iterations": 3, "exploration": 0.3}
    policy = hytq.train(tmp_path, env="Pendulum-v1", width=32, fit_steps=24, **settings)
    assert policy.act(np.zeros((4, 3)), 0).shape == (4, 1)
    assert hytq.evaluate(tmp_path, vary={}, episodes=20)["nominal"] > -400  # random torques return about −1200


def test_the_latent_class_opens_a_short_lock(tmp_path):
    lock = Simulator("hytq/CombinationLock-v0", {"horizon": 8})
    write_log(tmp_path / "log.npz", collect(lock, "occupancy", episodes=1000))
    hytq.train(tmp_path / "run", config=ROOT / "examples" / "lock.toml", env_args=lock.args, data=tmp_path / "log.npz")
    assert RunFolder(tmp_path / "run").read_run_as_trained().config.share_steps is False
    assert hytq.evaluate(tmp_path / "run", vary={})["nominal"] >= 0.95


def test_best_hands_over_the_iterate_that_validated_best(tmp_path):
    policy = hytq.train(tmp_path, **walk(select="best", episodes=1, exploration=0.9, iterations=12))
    folder = RunFolder(tmp_path)
    scores = [entry["return/validation"] for entry in folder.read_checkpoint().history]
    best = max(index for index, score in enumerate(scores, 1) if score == max(scores))
    assert min(scores) < max(scores)
    np.testing.assert_array_equal(policy.q_values(range(5), 0), folder.read_policy(best).q_values(range(5), 0))


def test_a_mixture_that_stops_at_its_target(tmp_path):
    policy = hytq.train(tmp_path, **walk(select="mixture", target_return=1, iterations=50))
    scores = [entry["return/validation"] for entry in RunFolder(tmp_path).read_checkpoint().history]
    assert scores[-1] >= 1 > max(scores[:-1], default=0)
    assert len(policy.members) == len(scores)
    assert not policy.members[0].q_values(range(5), 0).any()  # π_0 is a member, as in the paper
    assert {id(policy.for_episode(seed)) for seed in range(200)} == set(map(id, policy.members))


def test_rpq_needs_no_simulator_stops_on_its_budget_and_resumes_exactly(tmp_path):
    log = random_log(tmp_path / "log.npz", "hytq/PutOption-v0", 500)
    settings = {"algo": "rpq", "data": log, "divergence": "chi2", "gamma": 0.8, "iterations": 40, "fit_steps": 32}
    hytq.train(tmp_path / "whole", **settings)
    hytq.train(tmp_path / "parts", time_budget=0.001, **settings)
    assert finished(tmp_path / "parts") == 25
    policy = hytq.train(tmp_path / "parts", resume=True, time_budget=600)
    assert fingerprint(tmp_path / "parts") == fingerprint(tmp_path / "whole")
    assert policy.q_values([[95.0]])[0, 1] == pytest.approx(5, abs=0.3)
    assert not (tmp_path / "parts" / "token").exists()


def documented_tags(page):
    section = (ROOT / "docs" / "algorithms" / page).read_text().partition("## Logged metrics")[2].partition("\n## ")[0]
    cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    return {tag for cell in cells for tag in cell.split("`")[1::2]}


def test_a_running_tensorboard_shows_exactly_the_documented_tags(tmp_path):
    log, port = random_log(tmp_path / "log.npz", f"{SIMULATORS}:Walk", 50, 8), free_port()
    hytq.train(tmp_path / "hytq", **walk(divergence="tv", lam=None, select="best", iterations=2, data=log))
    hytq.train(tmp_path / "rpq", algo="rpq", data=log, gamma=0.5)
    command = [
        Path(sys.executable).with_name("tensorboard"),
        "--logdir",
        tmp_path,
        f"--port={port}",
        "--load_fast=false",
    ]
    elsewhere = {
        "return/tail",
        "info/NAME",
        "loss/by_step",
        "value/estimate",
        *(f"{stage}/{one}" for stage in ("limits", "search") for one in ("broken", "multiplier")),
        "search/return",
        *(f"caution/{one}" for one in ("strength", "lam", "slip")),
        "success/training",
        "success/greedy",
    }
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def tags(plugin):
        try:
            with opener.open(f"http://127.0.0.1:{port}/data/plugin/{plugin}/tags") as reply:
                shown = json.load(reply)
        except OSError:
            return None
        return shown if len(shown) == 2 and all(shown.values()) else None

    with subprocess.Popen([*command, "--host=127.0.0.1"], stderr=subprocess.DEVNULL, env=os.environ) as server:
        try:
            for algo in ("hytq", "rpq"):
                expected = documented_tags(f"{algo}.md")

                def shown(run=f"{algo}/tensorboard"):
                    return {tag for plugin in ("scalars", "text") for tag in until(lambda: tags(plugin), plugin)[run]}  # noqa: B023

                until(lambda: "time/elapsed" in shown(), "the events to load")
                until(lambda: "final/seconds" in shown(), "the last event")
                assert {tag for tag in shown() if tag[0] != "0"} - {"value/estimate"} == expected - elsewhere
        finally:
            server.kill()
