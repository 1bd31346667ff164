"""What a run shows to the network, and what it passes on through the environment."""

import os
import shutil
import subprocess

import faults
import psutil
import pytest

import hytq
from hytq.runs.folder import RunFolder


@pytest.mark.skipif(not shutil.which("ss"), reason="it takes ss to see the device of a socket")
@pytest.mark.parametrize("launch", ["threads", "processes"])
def test_a_local_run_listens_on_loopback_alone(tmp_path, launch):
    devices = []

    def look(report):
        for child in psutil.Process().children(recursive=True):
            for one in child.net_connections("tcp"):
                if one.status == "LISTEN":
                    shown = subprocess.run(
                        ["ss", "-Hltn", f"sport = :{one.laddr.port}"], capture_output=True, text=True
                    )
                    devices.extend(line.split()[3] for line in shown.stdout.splitlines())

    hytq.train(tmp_path, env=faults.Wage, horizon=2, iterations=1, launch=launch, callback=look, progress=False)
    assert devices and all("%lo:" in one for one in devices)


def test_the_learners_xla_flags_do_not_reach_the_simulator(tmp_path, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS", raising=False)

    def make():
        return faults.Wage(float("XLA_FLAGS" in os.environ))

    hytq.train(tmp_path, env=make, horizon=2, model="mlp", iterations=1, exploration=1, progress=False)
    assert RunFolder(tmp_path).read_checkpoint().history[0]["return/training"] < 1
