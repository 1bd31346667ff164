import csv
import json
import re
import shutil
import subprocess
import sys
import threading
import time
import urllib.request

import numpy as np
import pytest
from written_runs import table, write_run

import hytq
from hytq.api import training
from hytq.cli.main import run as run_command
from hytq.config.request import parse
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.policies.policy import GreedyPolicy
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions

# Action 0 pays 1. Action 1 pays 2 with chance `luck`, and otherwise nothing. Either ends the episode.
GAMBLE = """
import gymnasium

class Gamble(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    initial_state_distrib = [1.0, 0.0]

    def __init__(self, luck=0.75):
        self.luck = luck
        row = {0: [(1, 1, 1, True)], 1: [(luck, 1, 2, True), (1 - luck, 1, 0, True)]}
        self.P = {0: row, 1: row}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 1, 2.0 * (self.np_random.random() < self.luck) if action else 1.0, True, False, {}
"""
CLIFF = ["--env", "CliffWalking-v1", "--horizon", 50, "--noise", 0.005, "--vary", "noise=0.3"]


@pytest.fixture(scope="module")
def gamble(tmp_path_factory):
    """A real sweep. The baseline gambles; with cvar at 0.3 the gamble is worth 1/3, so that policy does not."""
    folder = tmp_path_factory.mktemp("gamble")
    (folder / "gamble.py").write_text(GAMBLE)
    flags = (
        "--horizon 1 --iterations 1 --episodes 400 --exploration 1 --alpha 0.3 --seeds 1 --jobs 2 --vary luck=0.25,0.5"
    )
    assert run_command(["sweep", "--env", f"{folder}/gamble.py:Gamble", "--out", f"{folder}/out", *flags.split()]) == 0
    return folder / "out"


@pytest.fixture
def trained(monkeypatch):
    """Puts the exact solver in training's place, to test what surrounds it. Lists the runs that were trained."""
    calls = []

    def train(out, resume, progress, **settings):
        if RunFolder(out).holds_run():
            return
        config = parse(settings)
        simulator = Simulator.of(config)
        model = Model.of(simulator)
        q = solve(model, config.horizon, 1.0, config.divergence, config.level).q
        possible = model.chances > 0
        rows = np.zeros(possible.sum(), Transitions.row_type(1))
        rows["next_observations"][:, 0], rows["rewards"] = model.successors[possible], model.rewards[possible]
        rows["terminated"], rows["bootstraps"] = model.terminated[possible], True
        policy = GreedyPolicy(simulator.describe().spaces, config.horizon, table(q))
        write_run(out, policy, offline=Transitions.from_records(rows), **settings)
        calls.append(f"{out.parent.name}/{out.name}")

    monkeypatch.setattr(training, "train", train)
    return calls


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("hytq.reports.figures.Figures._png", lambda *_, **__: b"")


def test_a_sweep_trains_and_recommends(cli, gamble, undrawn):
    with (gamble / "report.csv").open() as file:
        found = [(row["policy"], float(row["mean"])) for row in csv.DictReader(file)]
    assert found == [("baseline", 1.5), ("baseline", 0.5), ("baseline", 1.0), *[("cvar alpha=0.3", 1.0)] * 3]
    assert "Recommended: cvar alpha=0.3" in (gamble / "report.html").read_text()
    policies = {path: path.stat().st_mtime_ns for path in gamble.glob("*/seed-0/policy.npz")}
    strict = cli("sweep", "--out", gamble, "--resume", "--max-loss", "10%", "--json").json
    assert strict["recommended"] is None
    assert strict["verdict"][0].startswith("No robust setting within the nominal loss beats the baseline")
    assert len(policies) == 2 and all(path.stat().st_mtime_ns == then for path, then in policies.items())
    assert cli("report", gamble, "--max-loss", "0.5", "--json").json["recommended"] == "cvar alpha=0.3"
    assert f"Its run is {gamble / 'cvar-alpha-0.3' / 'seed-0'}" in cli("report", gamble, "--max-loss", "0.5").out
    cli("eval", gamble).assert_refused("one of the sweep's runs", "baseline/seed-0")


def test_a_running_tensorboard_shows_the_sweep_in_hparams(gamble):
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", gamble, "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen([*command, "--load_fast", "false"], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+/", line)))
            query = {"allowedStatuses": ["STATUS_UNKNOWN"], "aggregationType": "AGGREGATION_AVG", "sliceSize": 10}
            url = f"{address}data/plugin/hparams/session_groups"
            request = urllib.request.Request(url, json.dumps(query).encode(), {"Content-Type": "text/plain"})
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(120):
                with opener.open(request) as answer:
                    groups = json.load(answer).get("sessionGroups", [])
                if [len(group.get("metricValues", [])) for group in groups] == [3, 3]:
                    break
                time.sleep(0.5)
        finally:
            server.kill()
    found = {g["name"]: g["hparams"] | {m["name"]["tag"]: m["value"] for m in g["metricValues"]} for g in groups}
    keys = ("divergence", "level", "stress/nominal", "stress/worst", "stress/average")
    assert found == {
        "baseline": dict(zip(keys, ("none", 0, 1.5, 0.5, 0.75), strict=True)),
        "cvar alpha=0.3": dict(zip(keys, ("cvar", 0.3, 1, 1, 1), strict=True)),
    }


def test_eval_estimates_a_trained_policy_from_a_log(cli, gamble, tmp_path):
    log = {
        "observations": np.zeros(8, int),
        "actions": np.array([0, 0, 0, 0, 1, 1, 1, 1]),
        "profit": np.array([1.0, 1, 1, 1, 2, 2, 2, 0]),
        "next_observations": np.ones(8, int),
        "terminations": np.ones(8, bool),
        "truncations": np.zeros(8, bool),
    }
    np.savez(tmp_path / "log.npz", **log)
    run = gamble / "baseline" / "seed-0"
    flags = ["eval", run, "--data", tmp_path / "log.npz", "--column", "reward=profit", "--divergence", "cvar"]
    result = cli(*flags, "--alpha", 0.5, "--json").json
    assert (result["nominal_value"], result["robust_value"]) == pytest.approx((1.5, 1.0))
    assert not result["guarantee"]["exact"]
    assert "estimated robust value   1  (cvar alpha=0.5)" in cli(*flags).out
    plain = hytq.evaluate(run, data=log, columns={"reward": "profit"})
    assert (plain["nominal_value"], plain["robust_value"]) == (pytest.approx(1.5), None)


def test_resuming_trains_only_what_is_missing(cli, tmp_path, trained, undrawn):
    result = cli("sweep", *CLIFF, "--divergence", "kl", "--lam", 30, "--seeds", 2, "--out", tmp_path, "--json").json
    assert sorted(trained) == [f"{name}/seed-{seed}" for name in ("baseline", "kl-lam-30") for seed in (0, 1)]
    assert [one["worst"] for one in result["policies"]] == pytest.approx([-123.8, -43.2], abs=0.05)
    assert result["recommended"] == "kl lam=30"

    cli("sweep", *CLIFF, "--out", tmp_path).assert_refused("--resume")
    cli("sweep", "--out", tmp_path, "--resume", "--noise", 0.1).assert_refused("--noise", "cannot change")
    shutil.rmtree(tmp_path / "kl-lam-30" / "seed-1")
    cli("report", tmp_path).assert_refused("unfinished")
    trained.clear()
    result = cli("sweep", "--out", tmp_path, "--resume", "--lam", "1e6", "--json").json
    assert sorted(trained) == ["kl-lam-1000000/seed-0", "kl-lam-1000000/seed-1", "kl-lam-30/seed-1"]
    assert (len(result["policies"]), result["recommended"]) == (3, "kl lam=30")


def test_with_no_lam_the_levels_surround_the_exact_solvers_default(cli, tmp_path, trained, undrawn):
    result = cli("sweep", *CLIFF, "--seeds", 1, "--out", tmp_path, "--json").json
    model = Model.of(Simulator("CliffWalking-v1", noise=0.005))
    tv, kl = (solve(model, 50, 1.0, divergence).level for divergence in ("tv", "kl"))
    expected = [tv / 4, tv / 2, tv, kl / 3, kl, 3 * kl]
    assert [one["level"] for one in result["policies"][1:]] == pytest.approx(expected, rel=0.01)


def test_a_config_file_gives_the_setting(cli, tmp_path, trained, undrawn):
    (tmp_path / "cliff.toml").write_text('divergence = "chi2"\nlam = 5\nseed = 7')
    assert cli("sweep", *CLIFF, "--config", tmp_path / "cliff.toml", "--seeds", 1, "--out", tmp_path).status == 0
    assert sorted(trained) == ["baseline/seed-7", "chi2-lam-5/seed-7"]


def test_runs_overlap_and_none_starts_after_a_failure(cli, tmp_path, monkeypatch):
    together, started = threading.Barrier(2, timeout=60), []

    def train(out, **settings):
        started.append(out)
        together.wait()
        raise hytq.RunError("the simulator crashed")

    monkeypatch.setattr(training, "train", train)
    result = cli("sweep", *CLIFF, "--lam", 30, "--jobs", 2, "--out", tmp_path)
    assert (result.status, len(started)) == (1, 2)
    assert "the simulator crashed" in result.err and "--resume" in result.err


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--vary", "wind=1"], "wind"),
        (["--divergence", "kl,hellinger"], "hellinger"),
        (["--divergence", "none"], "robust"),
        (["--divergence", "kl", "--alpha", "0.5"], "--alpha"),
        (["--lam", "1,x"], "--lam"),
        (["--lam", "-1"], "--lam"),
        (["--max-loss", "-3"], "--max-loss"),
        (["--algo", "prorl"], "prorl"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, tmp_path, flags, word):
    cli("sweep", *CLIFF, *flags, "--out", tmp_path / "out").assert_refused(word)
    assert not (tmp_path / "out").exists()
