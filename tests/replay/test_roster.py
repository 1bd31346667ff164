"""Slow actors: late tickets and the sharing of lanes, worked by hand."""

from hytq.replay.ledger import Ledger
from hytq.replay.messages import Message, Ticket
from hytq.replay.roster import Roster


def commit(actor, seconds, **content):
    about = {"actor": actor, "host": f"host-{actor}", "local": False, "seconds": seconds, "steps": 100}
    return Message("commit", "", about | content)


def test_a_late_ticket_is_issued_again_only_when_an_actor_is_idle():
    book = Ledger()
    order = book.open([Ticket(0, False, number, 0, 1) for number in range(2)], now=0)
    assert book.late(order, 3, now=100) == []  # nothing is known of their time
    book.hear(commit("a", 1, ticket=0), None, 1)
    assert (book.late(order, 2, now=2.9), book.late(order, 1, now=3.1)) == ([], [])
    assert (book.late(order, 2, now=3.1), book.late(order, 2, now=3.2)) == ([order[1]], [])


def test_lanes_follow_speed_and_comings_and_goings_are_told():
    roster = Roster((said := []).append)
    for _ in range(3):
        for seat, seconds in enumerate([1, 1.3, 0.9, 100]):
            roster.hear(commit(str(seat), seconds, seat=seat), 0)
    assert roster.shares(16, 0) == {0: 6, 1: 5, 2: 5}
    roster.hear(commit("0", 1, seat=0), 60)
    assert roster.drop_silent(60) == [1, 2, 3] and roster.shares(16, 60) == {0: 16}
    assert [sum(word in line for line in said) for word in ("joined", "host-3 lags", "lags", "left")] == [4, 1, 1, 3]
