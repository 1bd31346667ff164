"""A run trained with --real, scored on the simulator as its log corrected it."""

import json
import shutil

import plants
import pytest
from plants import Tank, logged
from written_runs import cliff_run, linear_policy

import hytq
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.runs.folder import RunFolder

REAL = {"gain": 1.4, "bend": 0.3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its policy fills the tank below the level 1, and drains it above."""
    settings = {"env": f"{plants.__file__}:OpenTank", "horizon": 25, "real": ("log",), "divergence": "none"}
    log = logged(Tank(**REAL), episodes=24)
    plan = resolve(Request(settings | {"uncertain": {"gain": (0.5, 2.0)}}, (), None, [log]))
    folder = RunFolder(tmp_path_factory.mktemp("real"))
    folder.create(plan.run, plan.offline)
    folder.write_policy(linear_policy(plan.run.spaces, [[1, 0, -1]], [-1.5, 0, 0.5]))
    return folder.path


def test_the_corrected_simulator_gives_the_real_systems_return(cli, run):
    flags = {"vary": {}, "episodes": 30}
    estimate, given = hytq.evaluate(run, **flags), hytq.evaluate(run, corrected=False, **flags)
    real = hytq.evaluate(run, env_args=REAL, corrected=False, **flags)
    assert estimate["nominal"] == pytest.approx(real["nominal"], rel=0.02)
    assert given["nominal"] != pytest.approx(real["nominal"], rel=0.1)
    assert "learned correction" in estimate["notes"][0] and "without the run's calibration" in real["notes"][0]
    assert hytq.evaluate(run, env=plants.OpenTank, corrected=True, **flags)["nominal"] == estimate["nominal"]
    assert cli("eval", run, "--no-corrected", "--episodes", 30, "--json").json["nominal"] == given["nominal"]


def test_an_env_arg_changes_only_the_value_that_it_names(run):
    flags = {"vary": {}, "episodes": 4}
    assert hytq.evaluate(run, env_args={"lag": 0}, **flags)["nominal"] == hytq.evaluate(run, **flags)["nominal"]
    varied = hytq.evaluate(run, vary={"gain": [0.7]}, episodes=4)["points"][0]["mean"]
    assert hytq.evaluate(run, env_args={"gain": 0.7}, **flags)["nominal"] == varied


def test_the_report_shows_the_calibration_and_covers_what_it_leaves_open(run, tmp_path, monkeypatch):
    monkeypatch.setattr("hytq.reports.figures.png", lambda figure: b"")
    (policy,) = hytq.report(run, episodes=2, horizon=3, out=tmp_path, progress=False)["policies"]
    summary = json.loads((run / "calibration.json").read_text())["summary"]
    gains = [point["settings"]["gain"] for point in policy["points"]]
    assert [min(gains), max(gains)] == summary["parameters"]["gain"]["family"]
    assert {point["settings"]["correction"] for point in policy["points"]} == set(range(5))
    assert policy["calibration"] == summary
    page = (tmp_path / "report.html").read_text()
    assert "What the real log showed" in page and f"{summary['parameters']['gain']['value']:.5g}" in page
    assert (tmp_path / "report-calibration-1.png").stat().st_size > 10_000


def test_a_correction_that_cannot_act_is_said_to_be_left_out(cli, run, tmp_path):
    file = shutil.copytree(run, tmp_path / "closed") / "calibration.json"
    file.write_text(file.read_text().replace('"acts": true', '"acts": false'))
    result = hytq.evaluate(file.parent, vary={}, episodes=2)
    fitted = {"gain": json.loads(file.read_text())["summary"]["parameters"]["gain"]["value"]}
    assert result["nominal"] == hytq.evaluate(run, env_args=fitted, corrected=False, vary={}, episodes=2)["nominal"]
    assert "its state cannot be set" in result["notes"][0]
    cli("eval", cliff_run(tmp_path / "cliff"), "--corrected").assert_refused("--real")
