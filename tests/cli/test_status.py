"""`hytq status` says what would make a run quicker."""

import shutil
import time
from pathlib import Path

import pytest

from hytq.cli.status import limit
from hytq.runs.folder import RunFolder

STORED = Path(__file__).parents[1] / "fixtures" / "runs" / "version-3" / "lanes"


def figures(learner_idle, actors_idle, lagging=False):
    actors = [{"host": "a", "steps_per_second": 9.0, "idle_share": idle, "lagging": lagging} for idle in actors_idle]
    return {"actors": actors, "learner_idle_share": learner_idle, "tickets_out": 0, "queue": 0, "time": time.time()}


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (figures(0.05, [0.7, 0.8]), "learner"),
        (figures(0.8, [0.05, 0.1]), "actors"),
        (figures(0.9, []), "actors"),
        (figures(0.8, [0.05] * 4), "slots"),  # each slot has its actor
        (figures(0.8, [0.05] * 4, lagging=True), "actors"),
        (figures(0.58, [0.86]), "slots"),  # nobody is busy
    ],
)
def test_the_limit_of_a_run_of_four_slots(seen, expected):
    assert limit(seen, 4) == expected


@pytest.mark.parametrize(
    ("seen", "words"),
    [
        (figures(0.05, [0.7]), "the learner is the limit"),
        (figures(0.8, [0.1]), "in all, with --actors"),
        (figures(0.8, [0.1] * 500), "Give a new run more"),
        ({}, "has had no actors"),
    ],
)
def test_it_says_what_to_change(tmp_path, cli, seen, words):
    run = shutil.copytree(STORED, tmp_path / "run")
    RunFolder(run).write_status(seen)
    assert words in " ".join(cli("status", run).out.split())
