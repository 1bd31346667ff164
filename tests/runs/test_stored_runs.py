"""Run folders of each format version must open, act and resume in every later release."""

import json
import shutil
from dataclasses import is_dataclass

import numpy as np
import pytest
from conftest import ROOT
from live_runs import finished

import hytq
from hytq.config.request import Config
from hytq.datasets.logs import read_logs
from hytq.runs.folder import RunFolder

STORED = ROOT / "tests" / "fixtures" / "runs"
SECOND, THIRD = STORED / "version-2", STORED / "version-3"


@pytest.mark.parametrize(("name", "stored"), json.loads((STORED / "outputs.json").read_text()).items())
def test_stored_networks_give_what_they_gave(name, stored):
    policy, observations = hytq.load_policy(STORED / name), stored["observations"]
    values = policy.probabilities(observations) if name == "prorl" else policy.q_values(observations, 0)
    np.testing.assert_allclose(values, stored["values"], atol=1e-4)
    assert policy.act(observations, 0).tolist() == stored["actions"]


def test_a_stored_table_has_the_values_worked_by_hand():
    # Two steps right reach the goal. From the start, TV caps the next value of 1 at 0.75, and γ halves it.
    assert hytq.load_policy(STORED / "tabular").q_values([0, 1], 0)[:, 2].tolist() == [0.375, 1]


@pytest.mark.parametrize("name", ["mixture", "prorl"])
def test_stored_runs_resume(tmp_path, name):
    out = shutil.copytree(STORED / name, tmp_path / name)
    hytq.train(out, resume=True, iterations=3)
    assert finished(out) == 3


def test_a_later_format_is_refused_by_name(tmp_path, cli):
    out = shutil.copytree(STORED / "tabular", tmp_path / "run")
    (out / "config.json").write_text((out / "config.json").read_text().replace('"version": 1', '"version": 99'))
    cli("eval", out).assert_refused("version 99", "upgrade")


def test_resuming_a_finished_run_rebuilds_its_policy(tmp_path):
    out = shutil.copytree(STORED / "mixture", tmp_path / "run")
    shutil.copy(out / "iterates" / "000002.npz", out / "policy.npz")  # as if stopped on the way to more iterations
    assert len(hytq.train(out, resume=True).members) == 2


@pytest.mark.parametrize(("name", "steps"), json.loads((SECOND / "outputs.json").read_text()).items())
def test_policies_of_version_2_act_as_they_did(name, steps):
    acting = hytq.load_policy(SECOND / name).for_episode(0)
    for h, step in enumerate(steps):
        np.testing.assert_allclose(
            acting.act([step["observation"]], h, mask=step["mask"])[0], step["action"], atol=1e-5
        )


def test_a_calibrated_run_of_version_2_resumes_and_its_log_holds_the_runs_rows(tmp_path):
    out = shutil.copytree(SECOND / "real", tmp_path / "run")
    hytq.train(out, resume=True, iterations=3)
    assert finished(out) == 3 and RunFolder(out).read_run().calibration.correction
    logged, kept = read_logs([SECOND / "log.npz"], Config()).transitions, RunFolder(out).read_offline()
    assert len(logged) == 200
    np.testing.assert_array_equal(logged.next_observations, kept.next_observations)


def test_a_sweep_of_version_2_opens(tmp_path):
    found = hytq.report(shutil.copytree(SECOND / "sweep", tmp_path / "sweep"))
    assert [policy["name"] for policy in found["policies"]] == ["baseline", "slip=0.2"]


def test_a_plants_policy_of_version_3_acts_as_it_did_and_has_todays_guard(tmp_path):
    episode = hytq.load_policy(THIRD / "plant").for_episode(0)
    for step in json.loads((THIRD / "outputs.json").read_text()):
        np.testing.assert_allclose(episode.act([step["observation"]])[0], step["action"], atol=1e-3)
    for reading, status, power in ((5, 1, 100), (-270, 2, 0)):
        episode = hytq.load_policy(THIRD / "plant").for_episode(0)
        assert (episode.act([[reading, 45]])[0, 0], episode.status[0]) == (power, status)
    assert hytq.export(THIRD / "plant", tmp_path / "policy.c")["files"]
    assert "an earlier release made that test" in RunFolder(THIRD / "plant").read_outcome()["verdict"][-1]


def test_lanes_of_version_3_resume_with_what_they_had_derived(tmp_path):
    out = shutil.copytree(THIRD / "lanes", tmp_path / "run")
    folder = RunFolder(out)

    def derived():
        return folder.read_run_as_trained().config.model_dump(include={"slip", "recency", "fail_reward"})

    assert derived() == {"slip": 0.2, "recency": 3, "fail_reward": 0}
    hytq.train(out, resume=True, lanes=2, progress=False)
    history = folder.read_checkpoint().history
    assert [report.get("caution/slip") for report in history] == [None, None, None, 0.1, 0.2, 0.4]
    assert derived() == {
        "slip": folder.read_checkpoint().learned.progress.chosen.caution.slip,
        "recency": 3,
        "fail_reward": 0,
    }


@pytest.mark.parametrize("config", sorted(STORED.rglob("config.json")), ids=lambda path: str(path.relative_to(STORED)))
def test_every_stored_run_has_a_plan_with_no_none(config):
    def leaves(value):
        return [leaf for part in vars(value).values() for leaf in leaves(part)] if is_dataclass(value) else [value]

    assert None not in leaves(RunFolder(config.parent).read_run().plan)


def test_a_search_of_version_3_resumes_and_is_tested_with_its_guard(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(THIRD, tmp_path / "stored"))
    episode = hytq.train("half-searched", resume=True, env="oven.toml", progress=False).for_episode(0)
    outcome = RunFolder("half-searched").read_outcome()
    assert not outcome["cut_short"] and outcome["limits"]["T"]["plants"] > 100
    assert (episode.act([[-270, 45]])[0, 0], episode.status[0]) == (0, 2)


def test_a_run_that_version_3s_patience_had_ended_stays_finished(tmp_path):
    out = shutil.copytree(THIRD / "lanes", tmp_path / "run")
    stored = json.loads((out / "config.json").read_text())
    stored["config"] |= {"patience": 1, "anneal_steps": 400}
    (out / "config.json").write_text(json.dumps(stored))
    reports = [json.loads(line) | {"return/validation": 9.0} for line in (out / "history.jsonl").open()]
    (out / "history.jsonl").write_text("".join(json.dumps(report) + "\n" for report in reports))
    assert RunFolder(out).read_run().config.iterations == len(reports) < 6
