import csv
import json
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from conftest import ROOT
from written_runs import table, write_run

import hytq
from hytq import files
from hytq.api import training
from hytq.cli.main import run as run_command
from hytq.config.request import parse
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.policies.discrete import GreedyPolicy
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator

# Action 0 pays 1. Action 1 pays 2 with probability `luck`, and otherwise nothing. Either ends the episode.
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
    """Puts the exact solver in training's place, to test what surrounds it. Lists the runs that were trained.

    A slip is planned for as more noise, and a tail below 1 as the noise at the family's high end.
    """
    calls = []

    def train(out, resume, progress, **settings):
        if RunFolder(out).holds_run():
            return
        factory = settings["env"] if callable(settings["env"]) else None
        settings = settings | {"env": "<factory>" if factory else settings["env"], "data": ()}
        config = parse(settings)
        worst = config.uncertain["noise"][1] if (config.tail or 1) < 1 else 0
        simulator = replace(Simulator.of(config, factory), noise=config.noise + (config.slip or 0) + worst)
        model = Model.of(simulator)
        q = solve(model, config.horizon, 1.0, config.divergence, config.level).q
        policy = GreedyPolicy(simulator.describe().spaces, config.horizon, table(q))
        history = [
            {"iteration": 1} | {f"lam/{one}": solve(model, config.horizon, 1.0, one).level for one in ("tv", "kl")}
        ]
        write_run(out, policy, history, **settings | {"fail_reward": -100})
        calls.append(f"{out.parent.name}/{out.name}")

    monkeypatch.setattr(training, "train", train)
    return calls


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("hytq.reports.figures.Figures._plot", lambda *_, **__: None)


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
    keys = ("divergence", "level", "slip", "tail", "stress/nominal", "stress/worst", "stress/average")
    assert found == {
        "baseline": dict(zip(keys, ("none", 0, 0, 0, 1.5, 0.5, 0.75), strict=True)),
        "cvar alpha=0.3": dict(zip(keys, ("cvar", 0.3, 0, 0, 1, 1, 1), strict=True)),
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


def around(divergence, multiples):
    """Multiples of the λ that the solver derives for the noisy cliff."""
    lam = solve(Model.of(Simulator("CliffWalking-v1", noise=0.005)), 50, 1.0, divergence).level
    return [pytest.approx(lam * multiple, rel=0.005) for multiple in multiples]


def test_with_no_lam_the_levels_surround_the_one_that_the_baseline_derived(cli, tmp_path, trained, undrawn):
    result = cli("sweep", *CLIFF, "--seeds", 1, "--out", tmp_path, "--json").json
    assert [one["level"] for one in result["policies"][1:]] == around("tv", [1 / 4, 1 / 2, 1]) + around(
        "kl", [1 / 3, 1, 3]
    )


def test_a_real_baseline_reports_its_lam_and_every_run_has_its_slip(gamble):
    assert RunFolder(gamble / "baseline" / "seed-0").read_checkpoint().history[-1]["lam/kl"] == 2 / 4  # outcomes 0 to 2
    configs = [RunFolder(run).read_run().config for run in gamble.glob("*/seed-0")]
    assert [config.slip for config in configs] == [0, 0]


def test_a_version_1_sweep_gains_levels_though_its_baseline_reported_no_lam(cli, tmp_path, monkeypatch):
    """The stored baseline is worth 3.765, on a task that pays 1 a step and nothing for failing."""
    out = shutil.copytree(ROOT / "tests/fixtures/runs/release/sweep", tmp_path / "sweep")
    stored = json.loads((out / "sweep.json").read_text())
    (out / "sweep.json").write_text(json.dumps(stored | {"levels": {"tv": [], "kl": []}}))
    monkeypatch.setattr(training, "train", lambda **_: None)
    cli("sweep", "--resume", "--out", out).assert_refused("unfinished")
    resumed = json.loads((out / "sweep.json").read_text())
    assert resumed["levels"] == {"tv": [0.941, 1.88, 3.77], "kl": [0.314, 0.941, 2.82]}
    assert resumed["version"] == files.VERSIONS["sweep"]
    assert resumed["settings"] == stored["settings"] | {"unwrap": False, "action_mask": False}


def test_slips_are_crossed_with_levels_and_each_is_credited_by_its_twin(cli, tmp_path, trained, undrawn):
    flags = ["sweep", *CLIFF, "--seeds", 1, "--out", tmp_path, "--json"]
    result = cli(*flags, "--slip", "0.3,0").json
    assert [(one["name"], one["slip"]) for one in result["policies"]] == [("baseline", 0), ("slip=0.3", 0.3)]
    assert "in --slip alone" in result["verdict"][1]
    result = cli(*flags, "--resume", "--divergence", "kl", "--lam", "1e6").json
    assert [one["name"] for one in result["policies"]][1::2] == ["kl lam=1000000", "kl lam=1000000 slip=0.3"]
    assert len(trained) == 4


def test_one_slip_is_every_runs(cli, tmp_path, trained, undrawn):
    flags = ["sweep", *CLIFF, "--divergence", "kl", "--lam", 30, "--seeds", 1, "--out", tmp_path, "--json"]
    result = cli(*flags, "--slip", 0.001).json
    assert [(one["name"], one["slip"]) for one in result["policies"]] == [("baseline", 0.001), ("kl lam=30", 0.001)]
    assert cli(*flags, "--slip", 0.001, "--resume").json == result
    cli(*flags, "--slip", 0, "--resume").assert_refused("--slip", "cannot change")


def test_a_family_is_swept_beside_its_nominal_and_randomised_baselines(cli, tmp_path, trained, undrawn):
    flags = ["--env", "CliffWalking-v1", "--horizon", 20, "--uncertain", "noise=0:0.27", "--tail", 0.2, "--seeds", 1]
    result = cli("sweep", *flags, "--out", tmp_path, "--json").json
    assert [(one["name"], one["tail"]) for one in result["policies"]] == [
        ("baseline", 1),
        ("tail=0.2", 0.2),
        ("nominal", None),
    ]
    assert [point["value"] for point in result["policies"][2]["points"]] == pytest.approx(np.arange(10) * 0.03)
    assert (result["recommended"], result["notes"]) == ("tail=0.2", [])
    assert "It differs from baseline in --tail alone" in result["verdict"][1]


def test_python_returns_what_the_command_prints(cli, tmp_path, trained, undrawn):
    (tmp_path / "edge.py").write_text("def walk(cell):\n    return {36: 0, 35: 2}.get(cell, 1)")
    settings = {"horizon": 30, "noise": 0.005, "divergence": "kl", "lam": [30], "seeds": 1, "eval_episodes": 30}
    rival, out = f"{tmp_path}/edge.py:walk", tmp_path / "out"
    result = hytq.sweep(out, env="CliffWalking-v1", vary={"noise": [0.2]}, against=rival, progress=False, **settings)
    assert cli("sweep", "--resume", "--out", out, "--json").json == result == hytq.report(out)
    (against,) = result["policies"][1]["against"]
    assert against["nominal_point"]["difference"]["mean"] == -2 and against["difference"]["low"] > 0
    assert "kl lam=30 is better than edge.py:walk" in result["verdict"][-1]


def test_python_objects_are_asked_for_again_on_resuming(tmp_path, trained, undrawn):
    objects = {"env": lambda: gymnasium.make("CliffWalking-v1"), "data": {"rewards": np.zeros(1)}}
    result = hytq.sweep(tmp_path, horizon=20, alpha=0.5, seeds=1, vary="noise=0.1", **objects)
    assert hytq.sweep(tmp_path, resume=True, **objects) == result
    for name in objects:
        with pytest.raises(hytq.InputError, match="Python object"):
            hytq.sweep(tmp_path, resume=True, **{name: objects[name]})


def test_a_setting_that_no_run_reads_gets_a_warning(cli, tmp_path, trained, undrawn):
    flags = ["--model", "tabular", "--width", 9, "--dual", "fitted", "--divergence", "kl", "--lam", 30, "--seeds", 1]
    result = cli("sweep", *CLIFF, *flags, "--out", tmp_path, "--json").json
    assert result["notes"] == ["warning: --width is ignored: a table is fitted exactly"]
    assert RunFolder(tmp_path / "kl-lam-30" / "seed-0").read_run().config.dual == "fitted"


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


def test_an_interrupt_says_how_to_go_on(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hytq.api.sweeping._train", lambda *_: signal.raise_signal(signal.SIGINT))
    result = cli("sweep", *CLIFF, "--lam", 30, "--out", tmp_path)
    assert result.status == 130 and f"hytq sweep --resume --out {tmp_path}" in result.err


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
        (["--slip", "0,1.5"], "--slip"),
        (["--slip", "-1,0"], "--slip"),
        (["--tail", "0.1"], "--uncertain"),
        (["--against", "absent.onnx"], "absent.onnx"),
        (["--seeds", "1000", "--lam", "1,2,3,4,5,6"], "limit"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(cli, tmp_path, trained, flags, word):
    cli("sweep", *CLIFF, *flags, "--out", tmp_path / "out").assert_refused(word)
    assert not (tmp_path / "out").exists()
