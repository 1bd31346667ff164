"""The ticket protocol: the ledger by hand, and a dispatcher on a real server with the test as its actor."""

import gymnasium
import numpy as np
import pytest
from live_runs import free_port, until
from written_runs import resolved

from hytq.errors import RunError
from hytq.policies.scripted import OpenLoop
from hytq.replay import dispatcher, ledger, tables
from hytq.replay.client import Replay
from hytq.replay.ledger import ATTEMPTS, GRACE, LOSSES, Ledger
from hytq.replay.messages import Message
from hytq.replay.waiting import in_background
from hytq.rollout.tickets import Exploration, Options, Positions, Result, Ticket
from hytq.runs.run import Run
from hytq.scenarios import Scenarios, Trials
from hytq.spaces import Spaces

SPACES = Spaces(gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2))
ONE_EPISODE = Scenarios.nominal(1, np.random.default_rng(0))


def tickets(count):
    return [Ticket(Positions.at_start(ONE_EPISODE), Exploration.of(1), Options())] * count


def says(kind, serial=None, run="", value=0.0, **content):
    trials = Trials.begun(np.zeros(1, int), ONE_EPISODE, 0)
    trials.returns += value
    result, arrays = Result(trials, Positions.at_start(ONE_EPISODE), None, {}, 1).packed()
    about = {"actor": "a", "dropped": 0, "seconds": 1.0, "ticket": serial}
    return Message(kind, run, result | about | content, arrays)


def test_the_first_commit_of_each_ticket_is_kept_in_ticket_order():
    book = Ledger()
    order = book.open(tickets(2), 0, now=10)
    for serial, value, now in [(1, 5.0, 11), (1, 6.0, 12), (0, 7.0, 13)]:
        assert book.hear(says("commit", serial, value=value, notes=["slow"]), None, now) == []
    result = ledger.result_of(order)
    assert (result.trials.returns.tolist(), result.seconds, result.simulator_seconds) == ([7, 5], 3, 2)
    assert (result.notes, book.due) == (["slow"], {})


def test_only_a_ticket_that_nobody_holds_is_issued_again_and_only_for_an_idle_actor():
    book = Ledger()
    _, lost = book.open(tickets(2), 0, now=0)
    assert book.hear(says("heartbeat", idle=True), None, GRACE - 1) == []
    assert book.hear(says("heartbeat", 0), None, 100) == []
    assert book.hear(says("heartbeat", idle=True), None, 101) == [lost]
    assert book.hear(says("heartbeat", idle=True), None, 102) == []


def test_a_ticket_that_keeps_failing_or_killing_its_actor_ends_the_run():
    book = Ledger()
    book.open(tickets(1), 0, now=0)
    for _ in range(ATTEMPTS - 1):
        assert book.hear(says("failure", 0, error="burst"), None, 0)
    with pytest.raises(RunError, match="failed 3 times: burst"):
        book.hear(says("failure", 0, error="burst"), None, 0)
    with pytest.raises(RunError, match=f"{LOSSES} times"):
        for turn in range(LOSSES):
            book.hear(says("heartbeat", 0), None, 10 * turn)
            book.hear(says("heartbeat", idle=True), None, 10 * turn + 5)
    assert turn == LOSSES - 1


def test_a_late_ticket_is_issued_again_only_when_an_actor_is_idle():
    book = Ledger()
    order = book.open(tickets(2), 0, now=0)
    assert book.late(order, 3, now=100) == []  # nothing is known of their time
    book.hear(says("commit", 0), None, 1)
    assert (book.late(order, 2, now=2.9), book.late(order, 1, now=3.1)) == ([], [])
    assert (book.late(order, 2, now=3.1), book.late(order, 2, now=3.2)) == ([order[1]], [])


@pytest.fixture
def served(monkeypatch):
    """An actor's client and a dispatcher, for which every ticket is overdue at once."""
    monkeypatch.setattr(ledger, "GRACE", 0)
    server = tables.serve(1, port := free_port())
    actor, learner = (Replay(f"localhost:{port}", "key") for _ in range(2))
    yield actor, dispatcher.Dispatcher(learner, Run(resolved(SPACES, horizon=1), SPACES, {}), print)
    server.stop()


def marked(number):
    return OpenLoop(SPACES, None, np.array([[number]]))


def test_a_learner_that_is_behind_takes_no_ticket_for_lost(served, monkeypatch):
    actor, head = served
    with monkeypatch.context() as deaf:
        deaf.setattr(head, "open", lambda: None)
        order = head.start(marked(0), ONE_EPISODE)
    taken = actor.receive(tables.TICKETS)
    actor.send(tables.COMMITS, *[says("heartbeat", run=taken.run, idle=True)] * 3)
    actor.send(tables.COMMITS, says("commit", taken.content["serial"], taken.run, 5.0))
    head.open()
    assert (head.gather(order).trials.returns.tolist(), head.reissued) == ([5], 0)


def policy_of(actor, ticket):
    return actor.receive(tables.policy_table(ticket.content["policy"])).arrays["actions"].item()


def test_orders_of_two_policies_are_served_and_mended_while_the_learner_is_away(served):
    actor, head = served
    old, new = (head.start(marked(number), ONE_EPISODE) for number in (3, 4))
    lost, second = actor.receive(tables.TICKETS), actor.receive(tables.TICKETS)
    assert [policy_of(actor, ticket) for ticket in (lost, second)] == [3, 4]
    actor.send(tables.COMMITS, says("commit", second.content["serial"], lost.run, 4.0))
    actor.send(tables.COMMITS, says("heartbeat", run=lost.run, idle=True))
    until(lambda: actor.sizes()[tables.TICKETS], "the lost ticket, with nobody in `gather`", 20)
    assert actor.receive(tables.TICKETS).to_bytes() == lost.to_bytes()
    actor.send(tables.COMMITS, says("commit", lost.content["serial"], lost.run, 3.0))
    assert [head.gather(order).trials.returns.tolist() for order in (new, old)] == [[4], [3]]
    assert head.reissued == 1


def test_a_policy_never_takes_the_table_of_one_that_an_open_ticket_needs(served):
    actor, head = served
    count = tables.POLICIES + 3
    ordering = in_background(lambda: [head.start(marked(number), ONE_EPISODE) for number in range(count)])
    until(lambda: actor.sizes()[tables.TICKETS] == tables.POLICIES, "a ticket for each table", 20)
    for _ in range(count):
        ticket = actor.receive(tables.TICKETS)
        actor.send(tables.COMMITS, says("commit", ticket.content["serial"], ticket.run, policy_of(actor, ticket)))
    assert [head.gather(order).trials.returns.item() for order in ordering.result(20)] == [*range(count)]


def test_a_slow_actor_holds_up_neither_the_first_order_nor_the_next():
    server = tables.serve(1, port := free_port())
    actor, learner = (Replay(f"localhost:{port}", "key") for _ in range(2))
    head = dispatcher.Dispatcher(learner, Run(resolved(SPACES, horizon=1, port=port), SPACES, {}), print)
    order = head.start(marked(0), Scenarios.nominal(3, np.random.default_rng(0)))
    assert actor.sizes()[tables.TICKETS] == 3
    held = actor.receive(tables.TICKETS)
    actor.send(tables.COMMITS, says("heartbeat", held.content["serial"], held.run, actor="slow"))
    gathering = in_background(lambda: head.gather(order))
    for _ in range(3):  # the other two, and then the one that is late
        until(lambda: actor.sizes()[tables.TICKETS], "a ticket for the quick actor", 20)
        ticket = actor.receive(tables.TICKETS)
        actor.send(tables.COMMITS, says("commit", ticket.content["serial"], ticket.run, 2.0, seconds=0.01))
    assert gathering.result(20).trials.returns.tolist() == [2, 2, 2]
    assert ticket.content["serial"] == held.content["serial"]
    head.start(marked(0), Scenarios.nominal(4, np.random.default_rng(0)))
    assert actor.sizes()[tables.TICKETS] == 1  # all for the one that does not lag
    server.stop()
