import json
from pathlib import Path

import numpy as np
import plants
import pytest
from plants import OpenTank, Tank, logged
from playing import play_rows

import hytq
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.calibration import check
from hytq.runs.correction import situations
from hytq.runs.folder import RunFolder
from hytq.runs.run import Run
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator

PLANT = {"gain": 1.4, "bend": 0.3}


def planned(env, log, **settings):
    return resolve(Request({"env": "<factory>", "horizon": 25, "real": ("log",), **settings}, (), env, [log]))


def errors(rows):
    """Of the next level, against the real plant's."""
    level, flow = rows.observations[:, 0], PLANT["gain"] * (rows.actions - 1)
    return np.abs(rows.next_observations[:, 0] - (0.8 * level + flow + PLANT["bend"] * np.sin(2 * level)))


def test_an_actor_that_gets_the_run_collects_the_real_plants_rows():
    plan = planned(OpenTank, logged(Tank(**PLANT), episodes=24))
    run = Run.from_json(json.loads(json.dumps(plan.run.to_json())))
    assert run.config.uncertain == {"correction": (0, 4)}
    simulator = corrected(Simulator(OpenTank), run.calibration)
    rows = play_rows(simulator, np.arange(5)[:, None], 10, uncertain=run.config.uncertain).recorded
    assert np.median(errors(rows)) < 0.01


def test_the_members_agree_near_the_log_and_not_far_from_it():
    run = planned(OpenTank, logged(Tank(**PLANT))).run
    points = situations(run.spaces, np.float32([[0.5], [12]]), np.array([0, 0]))
    near, far = np.ptp([run.calibration.correction(points, member)[:, 0] for member in range(5)], axis=0)
    assert near < 0.01 and far > 0.2 and run.config.tail == 0.1


def test_a_history_keeps_the_correction():
    assert planned(OpenTank, logged(Tank(**PLANT)), history=2).run.calibration.correction.acts


def test_a_simulator_that_cannot_be_corrected_gets_a_family_that_encloses_the_log():
    calibration = planned(Tank, logged(Tank(**PLANT)), uncertain={"gain": (0.3, 3), "leak": (0.0, 0.6)}).run.calibration
    gain = calibration.summary["parameters"]["gain"]
    assert calibration.correction is None and calibration.summary["enclosed"] >= 0.95
    assert gain["family"][0] < min(1.4, gain["low"]) and gain["family"][1] > max(1.4, gain["high"])


@pytest.mark.parametrize("seed", range(6))
def test_a_noisy_sensor_does_not_narrow_the_family_off_the_truth(seed):
    plan = planned(OpenTank, logged(Tank(sensor=0.5), seed=seed), uncertain={"leak": (0.0, 0.6)})
    low, high = plan.run.config.uncertain["leak"]
    assert 0.1 < low <= 0.2 <= high < 0.3 and not len(plan.offline)


def test_a_right_simulator_is_left_alone_and_gives_the_rewards():
    plan = planned(OpenTank, logged(Tank(), rewards=False), uncertain={"gain": (0.3, 3.0)}, episodes=32)
    assert plan.run.calibration.correction is None and plan.run.config.tail == 1
    assert plan.run.config.uncertain["gain"] == pytest.approx((1, 1), abs=0.003)
    assert plan.offline.rewards == pytest.approx(logged(Tank())["reward"], abs=1e-5)
    assert plan.run.config.offline_share == round(5 * 300 / (5 * 300 + 10 * 32 * 25), 2)
    assert planned(OpenTank, logged(Tank()), offline_share=0.7).run.config.offline_share == 0.7


def test_plain_data_that_disagrees_is_refused_unless_its_share_is_set(monkeypatch):
    def notes(gain, **settings):
        request = Request({"env": "<factory>", "horizon": 25, **settings}, [logged(Tank(gain=gain))], OpenTank)
        return " ".join(resolve(request).notes)

    monkeypatch.setattr(check, "SECONDS", 60)
    assert "--real" not in notes(1)
    assert "--real" in notes(1.4, offline_share=0.5)
    with pytest.raises(hytq.InputError, match=r"--real.*--offline-share"):
        notes(1.4)


def test_a_run_trains_on_the_corrected_simulator_and_resumes(tmp_path, capsys):
    log, folder = logged(Tank(**PLANT), episodes=24), RunFolder(tmp_path)
    settings = {"env": f"{Path(plants.__file__)}:OpenTank", "horizon": 5, "real": log, "uncertain": {"gain": (0.3, 3)}}
    settings |= {"iterations": 1, "episodes": 10, "model": "linear", "divergence": "none"}
    hytq.train(tmp_path, **settings)
    said = capsys.readouterr().err
    assert all(words in said for words in ("the family is gain=1.", "a correction", "worst 10%", "600 real rows"))
    assert np.median(errors(folder.read_online(0))) < 0.03 and len(folder.read_offline()) == 600
    hytq.train(tmp_path, resume=True, **settings)
    assert "has finished" in capsys.readouterr().err
    for changed in ({"real": logged(Tank())}, {"uncertain": {"gain": (0.3, 2)}}):
        with pytest.raises(hytq.InputError, match=f"cannot change the problem: --{min(changed)}"):
            hytq.train(tmp_path, resume=True, **settings | changed)
    for name, more, words in (("moved", "", "as the real log corrected it"), ("other", "# another", "as given")):
        (copy := tmp_path / f"{name}.py").write_text(Path(plants.__file__).read_text() + more)
        assert words in " ".join(hytq.evaluate(tmp_path, env=f"{copy}:OpenTank", vary={}, episodes=2)["notes"])
    (tmp_path / "calibration.json").write_text('{"format": "hytq-calibration", "version": 1}')
    with pytest.raises(hytq.InputError, match=r"calibration\.json is damaged"):
        folder.read_run()
