"""No command destroys a user's file, or shows a secret."""

import shutil
import stat

import faults
import pytest

import hytq

WAGE = "--env", f"{faults.__file__}:Wage", "--horizon", 3


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("trained") / "run"
    secrets = {"password": "hunter2", "wage": 1.25}
    hytq.train(run, env=WAGE[1], horizon=3, env_args=secrets, iterations=2, progress=False)
    return run


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained, tmp_path / "run")


def test_a_report_leaves_a_log_of_the_same_name_alone(cli, run, tmp_path):
    (tmp_path / "plant.csv").write_text("mine")
    for _ in range(2):
        assert cli("report", run, "--episodes", 2, "--out", "plant.html").status == 0
    assert (tmp_path / "plant.csv").read_text() == "mine"
    assert sorted(path.name for path in tmp_path.glob("*.csv")) == ["plant-2.csv", "plant.csv"]


@pytest.mark.parametrize(
    ("command", "out", "replaces_its_own"),
    [
        (["data", "collect", *WAGE, "--episodes", 2], "mine.npz", False),
        (["data", "convert", "log.npz"], "mine.npz", False),
        (["export", "run"], "mine.onnx", True),
        (["report", "run", "--episodes", 2], "mine.html", True),
    ],
)
def test_an_existing_file_is_replaced_only_when_asked(cli, run, tmp_path, command, out, replaces_its_own):
    assert cli("data", "collect", *WAGE, "--episodes", 2, "--out", "log.npz").status == 0
    (tmp_path / out).write_text("mine")
    cli(*command, "--out", out).assert_refused(out, "--overwrite")
    assert (tmp_path / out).read_text() == "mine"
    assert cli(*command, "--out", out, "--overwrite").status == 0
    assert cli(*command, "--out", out).status == (0 if replaces_its_own else 2)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(path.read_bytes()[:100]), lambda path: path.unlink()])
def test_a_policy_outlives_its_checkpoint(cli, run, damage):
    policy = (run / "policy.npz").read_bytes()
    damage(run / "checkpoint.npz")
    assert cli("eval", run, "--episodes", 2, "--json").json["nominal"] == 3.75
    assert cli("train", *WAGE, "--out", run).status == cli("train", "--resume", "--out", run).status == 2
    assert (run / "policy.npz").read_bytes() == policy


def test_a_secret_stays_in_the_owners_folder(cli, trained, run):
    assert stat.S_IMODE(trained.stat().st_mode) == 0o700
    assert cli("report", run, "--episodes", 2).status == 0
    for path in (run / "report.html", *(run / "tensorboard").rglob("events.*")):
        assert b"hunter2" not in path.read_bytes()
    assert "1.25" in (run / "report.html").read_text()
