"""Signatures, and a real Reverb server that a stranger writes to."""

import numpy as np
import pytest
from live_runs import free_port

from hytq.errors import RunError
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.messages import Message, Signer, Ticket
from hytq.transitions import Transitions


def rows(steps):
    count = len(steps)
    seen, no = np.zeros((count, 2), np.float32), np.zeros(count, bool)
    return Transitions.of(seen, np.zeros(count, np.int32), np.arange(count), seen, no, no, steps, ~no)


@pytest.fixture
def address():
    server = tables.serve(3, port := free_port())
    yield f"localhost:{port}"
    server.stop()


def test_any_changed_byte_is_dropped_and_counted():
    signer = Signer("key")
    sealed = signer.seal(Message("policy", "run", {"iteration": 2}, {"weights": np.zeros(3)}))
    assert signer.open(sealed).content == {"iteration": 2}
    for place in range(len(sealed)):
        changed = sealed.copy()
        changed[place] ^= 1
        assert signer.open(changed) is None
    assert signer.dropped == len(sealed)


def test_a_page_cannot_be_moved_to_another_place():
    signer, records = Signer("key"), rows([0, 0]).to_records()
    sealed = signer.seal_page("step 0", records, 5)
    assert signer.open_page("step 0", sealed, records.dtype).tobytes() == records.tobytes()
    assert signer.open_page("step 1", sealed, records.dtype) is None


def test_the_log_comes_back_whole_and_without_a_strangers_rows(address):
    ours = Replay(address, "key")
    Replay(address, "guess").fill("offline", "run", rows([0, 1, 2]), 3)
    ours.fill("offline", "run", log := rows([0, 2, 0, 0, 0, 3, 0]), 3)  # step 1 is empty, and step 3 wraps round
    back = ours.read_offline("run", 3, log.record_type, 14)
    assert (back.rewards.tolist(), back.steps.tolist()) == ([0, 1, 2, 3, 4, 5, 6], [0, 2, 0, 0, 0, 3, 0])
    assert ours.dropped == 3
    with pytest.raises(RunError, match="0 of 14 rows"):
        ours.read_offline("another run", 3, log.record_type, 14)


def test_a_commit_fills_each_steps_table_and_a_forged_one_is_dropped(address):
    ours, message = Replay(address, "key"), Message("commit", "run", {"ticket": Ticket(0, False, 0, 0, 2)})
    ours.commit(message, rows([0, 1, 0]))
    assert [ours.sizes()[f"online/{h}"] for h in range(3)] == [1, 1, 0]
    assert ours.receive_commit()[1].rewards.tolist() == [0, 1, 2]
    Replay(address, "guess").commit(message, rows([0]))
    assert (ours.receive_commit(), ours.dropped) == (None, 1)
