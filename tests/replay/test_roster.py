"""Slow actors: the sharing of slots, worked by hand."""

from hytq.replay.messages import Message
from hytq.replay.roster import Roster


def commit(actor, seconds, **content):
    about = {"actor": actor, "host": f"host-{actor}", "local": False, "seconds": seconds, "steps": 100}
    return Message("commit", "", about | content)


def test_slots_follow_speed_and_comings_and_goings_are_told():
    roster = Roster((said := []).append)
    for _ in range(3):
        for seat, seconds in enumerate([1, 1.3, 0.9, 100]):
            roster.hear(commit(str(seat), seconds, seat=seat), 0)
    assert roster.shares(16, 0) == {0: 6, 1: 5, 2: 5}
    roster.hear(commit("0", 1, seat=0), 60)
    assert roster.drop_silent(60) == [1, 2, 3] and roster.shares(16, 60) == {0: 16}
    assert [sum(word in line for line in said) for word in ("joined", "host-3 lags", "lags", "left")] == [4, 1, 1, 3]
