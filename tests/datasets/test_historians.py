"""One run of a plant, in each of the forms that historians export."""

import datetime
import runpy

import numpy as np
import pandas as pd
import pytest
from small_plants import oven

import hytq


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    changes = ("gain = 0.7", "gain = { value = 0.7, range = [0.2, 2] }"), ("range = [18, 22]", "value = 20")
    return oven(tmp_path_factory.mktemp("plant"), *changes, ("horizon = 30", "horizon = 300"))


@pytest.fixture(scope="module")
def run(plant):
    env = hytq.make(plant, gain=0.5)
    power = np.repeat(np.random.default_rng(0).integers(100, size=20), 12)
    readings = [env.reset(seed=0)[0][0], *(env.step([x])[0][0] for x in power[:-1])]
    times = pd.date_range("2024-01-08", periods=240, freq="s")
    return pd.DataFrame({"time": times, "T": np.round(readings, 2).astype(float), "power": power})


def on_change(run):
    return run.assign(power=run.power.where(run.power.diff() != 0))


FORMS = {
    "a row a tag": lambda run: [run.melt("time", var_name="tag")],
    "a row a change": lambda run: [on_change(run).melt("time", var_name="TagName").dropna()],
    "on change": lambda run: [on_change(run)],
    "every 4 s": lambda run: [run[::4]],
    "a slow tag": lambda run: [run.assign(T=run["T"].where(run.index % 5 == 0))],
    "a file a tag": lambda run: [run[["time", "T"]], on_change(run)[["time", "power"]].dropna()],
    "twice a step": lambda run: [pd.concat([run, run.assign(time=run.time + datetime.timedelta(seconds=0.5))])],
}


@pytest.mark.parametrize(("form", "suffix"), [*((form, "csv") for form in FORMS), ("on change", "xlsx")])
def test_each_form_gives_back_the_plant(plant, run, tmp_path, form, suffix):
    paths = []
    for number, table in enumerate(FORMS[form](run)):
        paths.append(tmp_path / f"{number}.{suffix}")
        table = table.sort_values("time", kind="stable")
        save = table.to_csv if suffix == "csv" else table.to_excel
        save(paths[-1], index=False)
    summary = hytq.calibrate(env=plant, real=paths)
    assert summary["parameters"]["gain"]["value"] == pytest.approx(0.5, rel=0.005)
    assert summary["error"]["T"]["after"] < 0.15


def test_nothing_is_held_across_an_outage(plant, run, tmp_path):
    on_change(run).drop(range(100, 150)).to_csv(tmp_path / "log.csv", index=False)
    summary = hytq.calibrate(env=plant, real=tmp_path / "log.csv")
    assert summary["rows"] <= 100 + 240 - 156  # the power is unknown until its next change
    assert summary["parameters"]["gain"]["value"] == pytest.approx(0.5, rel=0.01)


def test_serial_dates_fit_the_step_or_need_their_unit_and_a_step_test_can_be_inspected(cli, plant, run, tmp_path):
    run = run.assign(time=45299 + run.index / 86400)
    inspect = ("data", "inspect", tmp_path / "log.csv", "--env", plant)
    run.to_csv(tmp_path / "log.csv", index=False)
    assert cli(*inspect, "--json").json["transitions"] == 239
    run[::4].to_csv(tmp_path / "log.csv", index=False)
    cli(*inspect).assert_refused("serial dates")
    run.rename(columns={"time": "time (d)"}).to_csv(tmp_path / "log.csv", index=False)
    figures = cli(*inspect, "--json").json
    assert figures["transitions"] == 239
    assert figures["mean_return"] is None


@pytest.mark.parametrize("name", ["clean", "every_4s", "long_format", "on_change", "slow_sensor"])
def test_the_public_exports_give_back_the_board(public_data, name):
    folder = public_data / "exports"
    ranges = {"u": (1.0, 20.0), "g1": (0.002, 0.02), "g2": (0.002, 0.02)}
    settings = {"columns": {"observation": "T1,T2", "action": "Q1,Q2"}, "step_seconds": 1, "uncertain": ranges}
    env = runpy.run_path(str(folder / "board.py"))["make"]
    fitted = hytq.calibrate(env=env, real=folder / f"{name}.csv", **settings)["parameters"]
    assert [fit["value"] for fit in fitted.values()] == pytest.approx([5, 0.006, 0.003], rel=0.01)
