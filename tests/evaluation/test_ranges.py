"""Ranges of parameters: spans, a run's family, the search for the worst point, and many cores."""

import os
import threading

import gymnasium
import numpy as np
import pytest
from bowl import Bowl, bowl_run

import hytq
from hytq.evaluation import cores, search


def values(result):
    return [point["value"] for point in result["points"]]


@pytest.mark.parametrize(
    ("vary", "expected"),
    [
        ("a=0.1:0.5:5", [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("a=0:1:3", [0.0, 0.5, 1.0]),
        ("a=10:20:11", [10.0 + k for k in range(11)]),  # which TOML would take for a time of day
        ("a=-1e-3:1e-3:3, 7", [-0.001, 0.0, 0.001, 7]),
        ("a=0:9", [float(k) for k in range(10)]),
        ("gears=1:3:7", [1, 2, 3]),
        ("action_delay=0:4:3", [0, 2, 4]),
        ("shift=08:30:15", ["08:30:15"]),
    ],
)
def test_a_span_gives_even_steps(tmp_path, vary, expected):
    assert repr(values(hytq.evaluate(bowl_run(tmp_path), vary=vary, episodes=2))) == repr(expected)


@pytest.mark.parametrize(
    "span", ["1:0:3", "0:1:1", "0:1:2.5", "0:1:1000000000", "0:1e999:3", "-:1:3", "-1e308:1e308:3"]
)
def test_a_bad_span_is_refused(cli, tmp_path, span):
    cli("eval", bowl_run(tmp_path), "--vary", f"a={span}").assert_refused("--vary a")


def test_a_run_is_scored_over_its_family(tmp_path):
    run = bowl_run(tmp_path, uncertain={"a": (0.0, 0.9), "gears": (1, 3)}, tail=0.5)
    result = hytq.evaluate(run)
    assert values(result) == [[a / 10, gears] for a in range(10) for gears in (1, 2, 3)]
    assert (result["episodes"], result["searched"], result["worst_point"]) == (10, False, {"a": 0.3, "gears": 3})
    assert values(hytq.evaluate(run, vary="b=1")) == [1]


def test_the_search_finds_a_worst_point_inside_the_box_and_scores_it_afresh(tmp_path):
    run = bowl_run(tmp_path, uncertain=dict.fromkeys("abcd", (0.0, 0.9)), tail=0.5)
    result = hytq.evaluate(run, episodes=2, env_args={"luck": 1.0})
    assert (result["searched"], result["worst_point"]) == (True, dict(zip("abcd", Bowl.BOTTOM, strict=True)))
    *spread, found = result["points"]
    assert result["average"] == pytest.approx(np.mean([point["mean"] for point in spread]))
    alone = hytq.evaluate(run, vary=found["settings"], grid=True, episodes=2, env_args={"luck": 1.0})
    assert alone["worst"] == result["worst"] and not alone["searched"]


def test_the_searchs_episodes_are_not_those_that_are_scored(tmp_path, monkeypatch):
    seeds, worst = [], search.worst

    class Recording(Bowl):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    def searching(sizes, score):
        seeds.clear()
        place = worst(sizes, score)
        searched.extend(seeds)
        seeds.clear()
        return place

    searched = []
    monkeypatch.setattr(search, "worst", searching)
    hytq.evaluate(bowl_run(tmp_path), env=Recording, vary=dict.fromkeys("abcd", "0:1:2"), episodes=3)
    often = [{seed for seed in found if found.count(seed) >= 16} - {0} for found in (searched, seeds)]  # at each point
    assert len(often[1]) == 3 and len(often[0]) >= 3 and not often[0] & often[1]


def test_the_search_finds_a_lone_bad_corner():
    assert search.worst([10] * 5, lambda places: [place != (9, 0, 9, 9, 0) for place in places]) == (9, 0, 9, 9, 0)


@pytest.fixture
def hurried(monkeypatch):
    """Two cores, and any work is worth spreading over them."""
    monkeypatch.setattr(cores, "WORTHWHILE", 1e-9)
    monkeypatch.setattr(cores, "room_for_workers", lambda: 2)


def test_the_figures_are_the_same_on_more_cores(tmp_path, request, capfd):
    def make(a=0.0):
        print(f"made in {os.getpid()}", flush=True)
        return Bowl(a=a, luck=1.0)

    gymnasium.register("test/Local-v0", make)  # as in a notebook, which a new process does not run
    request.addfinalizer(lambda: gymnasium.registry.pop("test/Local-v0"))
    flags = {"env": "test/Local-v0", "vary": ["a=0:1:4", "noise=0.5"], "against": lambda observation: 1, "episodes": 3}
    alone = hytq.evaluate(bowl_run(tmp_path), **flags)
    request.getfixturevalue("hurried")
    assert hytq.evaluate(tmp_path, **flags) == alone
    out, err = capfd.readouterr()
    assert set(out.splitlines()) == {f"made in {os.getpid()}"}
    assert err.count("made in") > 10 * 3  # the workers scored the points, not only the probes


def test_what_a_new_process_would_do_differently_stays_in_this_one(tmp_path, monkeypatch, hurried):
    monkeypatch.setattr(Bowl, "BOTTOM", (1, 0, 0, 0))  # a new process imports the class as it was written
    result = hytq.evaluate(bowl_run(tmp_path), env=Bowl, vary="a=0,1,2,3", episodes=2)
    assert [point["mean"] for point in result["points"]] == [0, -1, 0, 3]


def test_a_factory_that_cannot_be_sent_stays_in_this_process(tmp_path, hurried):
    lock = threading.Lock()
    result = hytq.evaluate(bowl_run(tmp_path), env=lambda gears=1: lock and Bowl(gears=gears), vary="gears=2,3,4")
    assert np.diff([point["mean"] for point in result["points"]]) == pytest.approx([-1, -1])
