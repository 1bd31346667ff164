"""What users stored with the release opens, acts as it did, and resumes."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from conftest import ROOT

import hytq
from hytq.runs.folder import RunFolder

RELEASE = ROOT / "tests" / "fixtures" / "runs" / "release"
INTERFACE = json.loads((RELEASE / "interface.json").read_text())
POLICIES = list(INTERFACE["onnx"])
SWEEP = "sweep --resume --out sweep"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the released files, which is the current folder."""
    folder = shutil.copytree(RELEASE, tmp_path / "stored")
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace("/stored", str(folder)))
    monkeypatch.chdir(folder)
    return folder


def outputs(name):
    with np.load(RELEASE / "outputs.npz") as arrays:
        return {key.split("/")[1]: arrays[key] for key in arrays if key.startswith(f"{name}/")}


def progress(run):
    checkpoint = RunFolder(run).read_checkpoint()
    return {"iteration": checkpoint.iteration, "history": checkpoint.history}


def keys(value, path=""):
    """The path of each value within the JSON, and its type unless it is null. A list's items share one path."""
    if isinstance(value, dict):
        return {(path, dict)}.union(*(keys(one, f"{path}.{key}") for key, one in value.items()))
    if isinstance(value, list):
        return {(path, list)}.union(*(keys(one, f"{path}[]") for one in value))
    return {(path, None), (path, value if value is None else float if type(value) is int else type(value))}


@pytest.mark.parametrize("name", POLICIES)
def test_a_stored_policy_gives_the_same_actions_and_values(name):
    policy, then = hytq.load_policy(RELEASE / name), outputs(name)
    observations, h = then["observations"], then["h"]
    np.testing.assert_array_equal(policy.act(observations=observations, h=h), then["actions"], strict=True)
    np.testing.assert_array_equal(policy.act(observations[:1], int(h[0])), then["actions"][:1])
    for seed, actions in enumerate(then["episodes"]):
        np.testing.assert_array_equal(policy.for_episode(seed=seed).act(observations, h), actions)
    if "q_values" in then:
        np.testing.assert_allclose(policy.q_values(observations=observations, h=h), then["q_values"], atol=1e-4)
    else:
        np.testing.assert_allclose(policy.probabilities(observations=observations), then["probabilities"], atol=1e-5)
    if "rpq" in name or "prorl" in name:
        np.testing.assert_array_equal(policy.act(observations), then["actions"])


@pytest.mark.parametrize("name", POLICIES)
def test_a_stored_policy_exports_with_the_same_inputs_and_actions(name, tmp_path, cli):
    assert cli("export", RELEASE / name, "--out", tmp_path / "policy.onnx").status == 0
    session, then = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), outputs(name)
    for end, values in {"inputs": session.get_inputs(), "outputs": session.get_outputs()}.items():
        assert [[one.name, one.type, one.shape[1:]] for one in values] == INTERFACE["onnx"][name][end]
    dtype = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.int64
    actions, *probabilities = session.run(None, {"observation": then["observations"].astype(dtype), "h": then["h"]})
    np.testing.assert_array_equal(actions, then["actions"])
    if probabilities:
        np.testing.assert_allclose(probabilities[0], then["probabilities"], atol=1e-5)


@pytest.mark.parametrize(("name", "end"), [("tiebreak", 2), ("rpq", 30), ("prorl", 2)])
def test_a_half_finished_run_resumes_to_its_end_with_its_log_given_again(name, end, stored):
    before, then = progress(stored / name), outputs(name)
    policy = hytq.train(name, resume=True, data="cartpole.npz")
    after = progress(stored / name)
    assert 0 < before["iteration"] < after["iteration"] == end
    assert after["history"][0].items() >= before["history"][0].items()
    assert set(policy.act(then["observations"], then["h"])) <= {0, 1}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("tabular", "--env FrozenLake-v1 --horizon 8 --episodes 500 --exploration 1 --iterations 1 --lam 0.5"),
        ("binned", "--env Pendulum-v1 --action-bins 3 --width 4 --fit-steps 300"),
        ("linear", "--env CartPole-v1 --data cartpole.npz --model linear --divergence kl --lam 5 --slip 0"),
        ("rpq-tabular", "--algo rpq --data lake.npz --gamma 0.9 --guard"),
        ("prorl-tabular", "--algo prorl --data lake.npz --gamma 0.9"),
    ],
)
def test_a_finished_run_accepts_its_own_flags_again_and_keeps_its_policy(name, line, stored, cli):
    result, then = cli("train", "--resume", "--out", name, *line.split()), outputs(name)
    assert result.status == 0, result.err
    np.testing.assert_array_equal(hytq.load_policy(name).act(then["observations"], then["h"]), then["actions"])


def test_a_half_finished_sweep_resumes_to_its_end(stored, cli):
    baseline = (stored / "sweep/baseline/seed-0/policy.npz").read_bytes()
    printed = cli(*SWEEP.split(), "--jobs", 1, "--json").json
    assert keys(INTERFACE["json"][SWEEP]) - keys(printed) == set()
    ended = {run.parent.name: progress(run)["iteration"] for run in stored.glob("sweep/*/seed-0")}
    assert ended == {"baseline": 2, "tv-lam-1": 2, "tv-lam-2": 2}
    assert (stored / "sweep/baseline/seed-0/policy.npz").read_bytes() == baseline
    assert cli(*SWEEP.split(), "--data", "cartpole.npz", "--json").json["policies"] == printed["policies"]


@pytest.mark.parametrize("line", [line for line in INTERFACE["json"] if line != SWEEP])
def test_json_keeps_its_keys_and_their_types(line, stored, cli):
    assert keys(INTERFACE["json"][line]) - keys(cli(*line.split(), "--json").json) == set()


def test_a_native_log_reads_whole_and_converts_without_loss(stored, cli):
    then = INTERFACE["json"]["data inspect cartpole.npz"]
    assert cli("data", "convert", "cartpole.npz", "--out", "again.npz").status == 0
    for log in ("cartpole.npz", "again.npz"):
        now = cli("data", "inspect", log, "--json").json
        assert {key: now[key] for key in then} == then


def test_evaluate_takes_the_released_arguments(stored):
    then = INTERFACE["json"]["eval tabular --episodes 2 --vary noise=0.1"]
    simulator = {"env": "FrozenLake-v1", "env_args": {}, "noise": 0.0, "horizon": 8, "fail_reward": 0.0}
    now = hytq.evaluate(run_dir="tabular", vary={"noise": [0.1]}, grid=False, episodes=2, seed=0, **simulator)
    for key in ("nominal", "average", "worst"):
        assert now[key] == pytest.approx(then[key])
    then = INTERFACE["json"]["eval rpq-tabular --data lake.npz"]
    assert hytq.evaluate("rpq-tabular", data="lake.npz")["nominal_value"] == pytest.approx(then["nominal_value"], 1e-3)


def test_train_takes_the_released_arguments(stored):
    (stored / "lake.toml").write_text('env = "FrozenLake-v1"\nhorizon = 8\nlam = 0.5\n')
    policy = hytq.train(out="tabular", config="lake.toml", resume=True, progress=False, episodes=500)
    assert policy.horizon == 8
    with pytest.raises(hytq.InputError):
        hytq.train("tabular", resume=True, lam=0.25)
    assert issubclass(hytq.RunError, Exception)
