"""Rows and messages through a real Reverb server, which a client with another token also uses."""

import numpy as np
import pytest
import reverb
from live_runs import free_port

from hytq.config.request import Config
from hytq.errors import RunError
from hytq.perturbations import Perturbations
from hytq.replay import blocks, tables
from hytq.replay.client import Replay
from hytq.replay.messages import Cipher, Message
from hytq.replay.waiting import in_background
from hytq.rollout.tickets import Exploration, Options, Positions, Ticket
from hytq.scenarios import Scenarios
from hytq.transitions import Transitions


def episodes(*lengths, columns=2, dtype=np.float32):
    rng, steps = np.random.default_rng(0), np.concatenate([np.arange(length) for length in lengths])
    frames = rng.integers(256, size=(len(steps) + 1, columns)).astype(dtype)
    ends, count = np.diff(steps, append=0) != 1, len(steps)
    actions, mask = rng.random((count, 3), np.float32), rng.random((count, 4)) < 0.5
    return Transitions.of(
        frames[:-1], actions, np.arange(count), frames[1:], ends, ~ends & ends, steps, ~ends, mask=mask
    )


def contents(data):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in data.arrays().items()}


def held(replay, source):
    """Every byte in the tables of a source."""
    sizes = {table: size for table, size in replay.sizes().items() if table.startswith(source)}
    return b"".join(item.tobytes() for table, size in sizes.items() for item in replay.items(table, size))


@pytest.fixture(scope="module")
def served():
    server = tables.serve(3, port := free_port())
    yield f"localhost:{port}"
    server.stop()


@pytest.fixture
def address(served):
    client = reverb.Client(served)
    for table in client.server_info():
        client.reset(table)
    return served


def test_any_changed_byte_is_dropped_and_counted():
    cipher = Cipher("key")
    sealed = cipher.seal("tickets", b"payload")
    assert cipher.open("tickets", sealed) == b"payload"
    for place in range(len(sealed)):
        assert cipher.open("tickets", sealed[:place] + bytes([sealed[place] ^ 1]) + sealed[place + 1 :]) is None
        assert cipher.open("tickets", sealed[:place]) is None
    assert cipher.open("commits", sealed) is None
    assert cipher.dropped == 2 * len(sealed) + 1
    assert Cipher("other").open("tickets", sealed) is None
    assert cipher.seal("tickets", b"payload") != sealed


def test_a_client_may_start_before_its_server():
    early, log = Replay(f"localhost:{(port := free_port())}", "key"), episodes(3)
    filling = in_background(lambda: early.fill("offline", log, 1))
    server = tables.serve(1, port)
    assert contents(early.read("offline", filling.result(60), {})) == contents(log)
    server.stop()


def test_a_ticket_comes_back_exactly(address):
    scenarios = Scenarios(np.array([[0.1, 1 / 3]]), np.array([2**31 - 1])).perturbed(Perturbations(action_gain=0.1))
    ticket = Ticket(Positions.at_start(scenarios), Exploration.of(1, 0.3), Options({"noise": 0.1}, 25), scenarios, 16)
    ours = Replay(address, "key")
    ours.send(tables.TICKETS, Message("ticket", "run", *ticket.packed()))
    message = ours.receive(tables.TICKETS)
    np.testing.assert_equal(Ticket.unpacked(message.content, message.arrays).packed(), ticket.packed())


def test_the_tables_show_no_row_policy_or_config(address):
    ours, data = Replay(address, "key"), episodes(4, columns=16)
    ours.fill("offline", data, 3)
    ours.commit(Message("commit", "run"), data, 3)
    ours.send(tables.RUN, Message("run", "run", {"password": "swordfish"}))
    ours.send(tables.policy_table(0), Message("policy", "run", {}, {"weights": data.frames}))
    for source in ("offline", "online", "run", "policy", "commits"):
        assert len(raw := held(ours, source)) > 50
        assert data.frames[0].tobytes() not in raw and b"swordfish" not in raw


@pytest.mark.parametrize("count", [1, 3])
def test_rows_come_back_exactly_as_they_went_in(address, monkeypatch, count):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 300)
    whole = episodes(1, 7, 30, 2)
    mixed = np.zeros(len(whole.frames), [("image", np.uint8, (5,)), ("clock", np.float64)])
    mixed["clock"] = 1.7e9 + np.arange(len(mixed))
    ours = Replay(address, "key")
    for data in (whole, whole[np.array([9, 2, 2, 30])], Transitions.from_arrays(whole.arrays() | {"frames": mixed})):
        assert contents(ours.read("offline", ours.fill("offline", data, count), {})) == contents(data)
        ours.empty("offline", count)
        ours.commit(Message("commit", "run"), data, count)
        assert [contents(one.data) for one in ours.commits(1)] == [contents(data)]
    assert contents(ours.read("offline", ours.fill("offline", whole[:0], count), {})) == contents(whole[:0])
    assert ours.dropped == 0


def test_the_log_is_read_whole_or_not_at_all_and_without_a_strangers_rows(address):
    ours, log = Replay(address, "key"), episodes(4, 2)
    Replay(address, "guess").fill("offline", episodes(3), 3)
    shipment = ours.fill("offline", log, 3)
    assert (contents(ours.read("offline", shipment, {})), ours.dropped) == (contents(log), 3)
    reverb.Client(address).reset("offline/1")
    with pytest.raises(RunError, match="all their rows"):
        ours.read("offline", shipment, {})


def test_a_commit_fills_each_steps_table_and_a_forged_one_is_dropped(address):
    ours, message = Replay(address, "key"), Message("commit", "run")
    ours.commit(message, episodes(2, 1), 3)
    assert [ours.sizes()[f"online/{h}"] for h in range(3)] == [1, 1, 0]
    ours.empty("online", 3)
    assert held(ours, "online") == b""
    assert [one.data.rewards.tolist() for one in ours.commits(1)] == [[0, 1, 2]]
    Replay(address, "guess").commit(message, episodes(1), 3)
    for odd in (np.float32(1), np.zeros(0, np.uint8), np.zeros(9, np.uint8), b"text"):
        reverb.Client(address).insert(odd, {tables.COMMITS: 0})
    assert ([*ours.commits(5)], ours.dropped) == ([], 5)


def test_frames_are_held_once_in_items_of_a_bounded_size(address):
    ours, data = Replay(address, "key"), episodes(400, 1, 300, columns=84 * 84, dtype=np.uint8)
    ours.fill("offline", data, 1)
    ours.commit(Message("commit", "run"), data, 1)
    for source in ("offline", "online"):
        assert ours.sizes()[f"{source}/0"] == 3  # of at most 2 MB
    assert len(held(ours, "offline")) < 1.02 * data.frames.nbytes
    assert len(held(ours, "online")) < 2 * data.frames.nbytes


@pytest.mark.parametrize(("horizon", "shared", "count"), [(20, True, 20), (1000, True, 1), (1000, False, 1000)])
def test_long_episodes_whose_steps_share_data_share_a_table(horizon, shared, count):
    assert tables.step_tables(Config(horizon=horizon, share_steps=shared)) == count
