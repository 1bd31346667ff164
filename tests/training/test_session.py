"""A checkpoint is written while the learner goes on, and reported only once it is durable."""

import threading

import pytest
from staging import begun

from hytq.errors import RunError
from hytq.runs.folder import Checkpoint
from hytq.training.session import Session

FIRST = Checkpoint(1, history=[{"iteration": 1}])


@pytest.fixture
def folder(tmp_path):
    return begun(tmp_path, env="FrozenLake-v1", horizon=5)


def test_a_slow_disk_holds_up_the_report_but_not_the_learner(folder, monkeypatch):
    events = []
    disk_answers = threading.Event()
    write = folder.write_checkpoint
    monkeypatch.setattr(folder, "write_checkpoint", lambda checkpoint: disk_answers.wait(60) and write(checkpoint))
    session = Session(folder, lambda kind, **content: events.append((kind, folder.read_checkpoint().iteration)))

    session.finish(FIRST, {}, set())
    assert (events, session.checkpoint.iteration, folder.read_checkpoint().iteration) == ([], 1, 0)

    disk_answers.set()
    session.say("a note of the second iteration")
    assert events == [("progress", 1), ("note", 1)]


def test_a_checkpoint_that_cannot_be_written_stops_the_next_save_and_loses_no_iterate(folder):
    session = Session(folder)
    iterate = folder.path / "iterates" / "000000.npz"
    iterate.parent.mkdir()
    iterate.touch()
    (folder.path / "checkpoint.npz").mkdir()

    session.finish(FIRST, {}, set())
    with pytest.raises(RunError, match="cannot write"), session.saving():
        pass
    assert iterate.exists()
