"""Whole runs of what came after the papers: a Box, a mask, overlap, a callback, --init, and a lost policy."""

import json
import shutil

import gymnasium
import numpy as np
import onnxruntime
import pytest
from in_process import in_process
from live_runs import fingerprint, finished

import hytq
from hytq.runs.folder import RunFolder

SWING = {"env": "Pendulum-v1", "gamma": 0.9, "horizon": 30, "history": 2, "divergence": "kl", "noise": 0.1, "width": 8}
SWING |= {"episodes": 4, "backups": 3, "lookahead": 2, "iterations": 5, "memory": 3e-5}
SWING["monitor"] = 0


@pytest.fixture(scope="module")
def swung(tmp_path_factory):
    with in_process():
        hytq.train(out := tmp_path_factory.mktemp("swing") / "run", **SWING)
    return out


@pytest.mark.usefixtures("in_process")
def test_a_box_run_has_the_same_bits_with_other_actors_and_after_a_callback_stops_it(swung, tmp_path, capsys):
    out, seen = tmp_path / "run", []
    hytq.train(out, **SWING, actors=2, callback=lambda report: seen.append(report) or report["iteration"] == 3)
    assert [report["iteration"] for report in seen] == [1, 2, 3] and finished(out) == 3
    assert [report["tables/online_rows"] for report in seen] == [120, 240, 258]
    assert [report["steps/simulator"] for report in seen] == [120, 240, 360]
    said = capsys.readouterr().err
    assert all(text in said for text in ("--no-overlap", "--backups 3", "has filled --memory", "derived λ"))
    hytq.train(out, resume=True, actors=1, launch="threads")
    assert fingerprint(out) == fingerprint(swung)
    hytq.train(out, resume=True, iterations=50, step_budget=1950)  # 1,560 are spent, and a validation takes 150
    assert "finished 7 iterations, 1,950 steps" in capsys.readouterr().err


def test_init_starts_from_the_weights_and_rows_and_leaves_the_earlier_run(swung, tmp_path):
    before = {path: path.read_bytes() for path in swung.rglob("*") if path.is_file()}
    with pytest.raises(hytq.InputError, match="--init cannot change --width"):
        hytq.train(tmp_path / "next", init=swung, width=9)
    hytq.train(tmp_path / "next", init=swung, iterations=1, learning_rate=1e-9)
    old, new = (RunFolder(path).read_checkpoint() for path in (swung, tmp_path / "next"))
    np.testing.assert_allclose(new.state["actor/weights/head"], old.state["actor/weights/head"], atol=1e-6)
    assert new.history[0]["tables/online_rows"] == 6 * 120
    assert before == {path: path.read_bytes() for path in swung.rglob("*") if path.is_file()}


def test_a_lost_or_cut_policy_is_rebuilt_and_a_lost_config_is_named(swung, tmp_path, cli):
    out = shutil.copytree(swung, tmp_path / "run")
    (out / "policy.npz").unlink()
    cli("eval", out).assert_refused("policy.npz is missing", "--resume")
    for _ in range(2):
        assert "rebuilt" in cli("train", "--resume", "--out", out).err
        assert fingerprint(out) == fingerprint(swung)
        (out / "policy.npz").write_bytes((out / "policy.npz").read_bytes()[:99])
    (out / "config.json").unlink()
    cli("train", "--resume", "--out", out).assert_refused("config.json is missing")


@pytest.mark.parametrize(("overlap", "fitted_rows"), [(True, 240), (False, 360)])
@pytest.mark.usefixtures("in_process")
def test_with_overlap_the_fit_lags_a_batch_behind(tmp_path, overlap, fitted_rows):
    # With no exploration a batch shows whose it is, and a mixture keeps every iterate.
    settings = SWING | {"history": 1, "divergence": "none", "exploration": 0, "select": "mixture", "memory": 1}
    members = hytq.train(
        tmp_path, **settings, overlap=overlap, callback=lambda report: report["iteration"] == 3
    ).members
    batches = map(RunFolder(tmp_path).read_online, range(3))
    makers = [[np.allclose(one.act(rows.observations), rows.actions, atol=1e-6) for one in members] for rows in batches]
    assert np.argwhere(makers).tolist() == [[0, 0], [1, 1], [2, 2]]
    assert RunFolder(tmp_path).read_checkpoint().state["standardised"] == fitted_rows


def test_taxi_never_takes_a_forbidden_action(tmp_path):
    policy = hytq.train(
        tmp_path / "run", env="Taxi-v4", action_mask=True, horizon=30, noise=0.3, slip=0.1, iterations=2
    )
    rows, taxi = RunFolder(tmp_path / "run").read_online(1), gymnasium.make("Taxi-v4").unwrapped
    states, masks = np.arange(500), np.array([taxi.action_mask(state) for state in range(500)], bool)
    assert masks[rows.observations[:, 0].astype(int), rows.actions].all()
    assert rows.rewards.min() == -1  # a forbidden pickup or drop, even by --noise, would cost 10
    assert masks[states, actions := policy.act(states, 3, mask=masks)].all()
    assert not masks[states, policy.act(states, 3)].all()
    hytq.export(tmp_path / "run", tmp_path / "taxi.onnx")
    inputs = {"observation": states, "h": np.array([3]), "mask": masks}
    assert (onnxruntime.InferenceSession(tmp_path / "taxi.onnx").run(None, inputs)[0] == actions).all()


def test_cartpole_learns_to_balance_and_its_caution_is_stated_and_recorded(tmp_path, capsys):
    hytq.train(tmp_path, env="CartPole-v1", width=32, step_budget=50_000)
    slip = json.loads((tmp_path / "learned.json").read_text())["slip"]
    assert (f"--slip {slip:g}\n" if slip else "hands over the policy with none") in capsys.readouterr().err
    assert hytq.evaluate(tmp_path, vary={})["nominal"] > 300  # a uniform policy lasts 22 steps
