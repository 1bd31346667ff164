"""Run folders of format version 1 must open, act and resume in every later release."""

import json
import shutil

import numpy as np
import pytest
from conftest import ROOT
from live_runs import finished

import hytq

STORED = ROOT / "tests" / "fixtures" / "runs"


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
