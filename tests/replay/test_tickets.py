"""The ticket protocol: the ledger by hand, and a dispatcher on a real server with the test as its actor."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from live_runs import free_port, until
from written_runs import resolved

from hytq.errors import RunError
from hytq.replay import dispatcher, ledger, tables
from hytq.replay.client import Replay
from hytq.replay.ledger import ATTEMPTS, GRACE, LOSSES, Ledger
from hytq.replay.messages import Message, Ticket
from hytq.runs.run import Run
from hytq.spaces import Spaces
from hytq.transitions import Transitions


def tickets(iterate, count):
    return [Ticket(iterate, False, number, 0, 1) for number in range(count)]


def says(kind, serial=None, run="", value=0.0, **content):
    about = {"actor": "a", "dropped": 0, "seconds": 1.0, "steps": 1, "ticket": serial}
    return Message(kind, run, about | content, {"returns": np.array([value])})


def test_the_first_commit_of_each_ticket_is_kept_in_ticket_order():
    book = Ledger()
    order = book.open(tickets(0, 2), now=10)
    for serial, value, now in [(1, 5.0, 11), (1, 6.0, 12), (0, 7.0, 13)]:
        assert book.hear(says("commit", serial, value=value, notes=["slow"]), None, now) == []
    result = ledger.result(order)
    assert (result.returns.tolist(), result.seconds, result.simulator_seconds) == ([7, 5], 3, 2)
    assert (result.notes, book.due) == (["slow"], {})


def test_only_a_ticket_that_nobody_holds_is_issued_again_and_only_for_an_idle_actor():
    book = Ledger()
    _, lost = book.open(tickets(0, 2), now=0)
    assert book.hear(says("heartbeat", idle=True), None, GRACE - 1) == []
    assert book.hear(says("heartbeat", 0), None, 100) == []
    assert book.hear(says("heartbeat", idle=True), None, 101) == [lost]
    assert book.hear(says("heartbeat", idle=True), None, 102) == []


def test_a_ticket_that_keeps_failing_or_killing_its_actor_ends_the_run():
    book = Ledger()
    book.open(tickets(0, 1), now=0)
    for _ in range(ATTEMPTS - 1):
        assert book.hear(says("failure", 0, error="burst"), None, 0)
    with pytest.raises(RunError, match="failed 3 times: burst"):
        book.hear(says("failure", 0, error="burst"), None, 0)
    with pytest.raises(RunError, match=f"{LOSSES} times"):
        for turn in range(LOSSES):
            book.hear(says("heartbeat", 0), None, 10 * turn)
            book.hear(says("heartbeat", idle=True), None, 10 * turn + 5)
    assert turn == LOSSES - 1


@pytest.fixture
def served(monkeypatch):
    """An actor's client and a dispatcher, for which every ticket is overdue at once."""
    monkeypatch.setattr(ledger, "GRACE", 0)
    monkeypatch.setattr(dispatcher, "pack", lambda policy: ({"name": policy.name}, {}))
    spaces = Spaces(gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2))
    server = tables.serve(1, port := free_port())
    actor, learner = (Replay(f"localhost:{port}", "key") for _ in range(2))
    head = dispatcher.Dispatcher(learner, Run(resolved(spaces, horizon=1), spaces, {}), print)
    head.fill_offline(Transitions.empty(spaces))
    yield actor, head
    server.stop()


def test_a_learner_that_is_behind_takes_no_ticket_for_lost(served):
    actor, head = served
    order = head.issue(tickets(0, 1), SimpleNamespace(name="π0"))
    taken = actor.receive(tables.TICKETS)
    actor.send(tables.COMMITS, *[says("heartbeat", run=taken.run, idle=True)] * 3)
    actor.send(tables.COMMITS, says("commit", taken.content["serial"], taken.run, 5.0))
    head.start()
    assert (head.gather(order).returns.tolist(), head.reissued) == ([5], 0)


def test_orders_of_two_iterates_are_served_and_mended_while_the_learner_is_away(served):
    actor, head = served
    head.start()
    old, new = (head.issue(tickets(iterate, 1), SimpleNamespace(name=f"π{iterate}")) for iterate in (3, 4))
    with pytest.raises(ValueError, match="slot"):
        head.issue(tickets(7, 1), None)
    lost, second = actor.receive(tables.TICKETS), actor.receive(tables.TICKETS)
    assert [actor.receive(tables.policy_table(k)).content["policy"]["name"] for k in (3, 4)] == ["π3", "π4"]
    actor.send(tables.COMMITS, says("commit", second.content["serial"], lost.run, 4.0))
    actor.send(tables.COMMITS, says("heartbeat", run=lost.run, idle=True))
    until(lambda: actor.sizes()[tables.TICKETS], "the lost ticket, with nobody in `gather`", 20)
    assert actor.receive(tables.TICKETS) == lost
    actor.send(tables.COMMITS, says("commit", lost.content["serial"], lost.run, 3.0))
    assert [head.gather(order).returns.tolist() for order in (new, old)] == [[4], [3]]
    assert head.reissued == 1
