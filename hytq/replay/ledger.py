"""The learner's account of its tickets: which are done, which an actor holds, and which must be issued again."""

import itertools
import math
import statistics
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.errors import RunError
from hytq.replay.messages import Message, Ticket
from hytq.transitions import Transitions

HEARTBEAT = 0.5  # seconds between an actor's heartbeats
GRACE = 5 * HEARTBEAT  # a ticket that no actor has claimed for this long is overdue
ATTEMPTS = 3  # of a ticket on which the simulator fails
LOSSES = 10  # of a ticket that actors claim and never finish
LATE, SLACK = 2.0, 0.03  # a ticket is late after this multiple of its like's seconds, and this many seconds more


@dataclass(frozen=True)
class Result:
    """What an order's tickets gave, in ticket order."""

    returns: np.ndarray
    transitions: Transitions | None
    steps: int
    seconds: float  # from the issue to the last commit
    simulator_seconds: float  # of the busiest actor
    deterministic: bool | None  # known only to the first ticket of a run
    notes: list[str]
    findings: list[dict[str, Any]]  # each commit's whole content


@dataclass
class Issued:
    ticket: Ticket
    serial: int  # by which actors speak of it
    issued: float
    overdue: float  # when, unless an actor claims it
    claimed: bool = False
    failures: int = 0
    losses: int = 0
    commit: tuple[Message, Transitions | None] | None = None
    finished: float = math.inf
    holder: str = ""  # the actor that was first heard to have it
    copies: int = 0  # issued since it was late
    stuck: str = ""  # where its holder's simulator was, when that last made no progress

    @property
    def kind(self) -> tuple[bool, ...]:
        return self.ticket.validation, bool(self.ticket.places), bool(self.ticket.shift), bool(self.ticket.members)


Order = list[Issued]


class Ledger:
    """Keeps one commit a ticket, whichever actors serve it and however many die. Times are in seconds."""

    def __init__(self) -> None:
        self.due: dict[int, Issued] = {}
        self._serials = itertools.count()
        self._seconds: dict[tuple, deque[float]] = defaultdict(lambda: deque(maxlen=16))  # an episode's, by kind

    def open(self, tickets: list[Ticket], now: float) -> Order:
        order = [Issued(ticket, next(self._serials), now, now + GRACE) for ticket in tickets]
        self.due.update((entry.serial, entry) for entry in order)
        return order

    def hear(self, message: Message, data: Transitions | None, now: float) -> list[Issued]:
        """Takes an actor's message into account, and returns the tickets to issue again."""
        again = []
        if message.content.get("idle"):
            # An actor that gets no ticket shows that the queue is empty, so overdue ones are lost, not waiting.
            again = [entry for entry in self.due.values() if entry.overdue < now]
            for lost in again:
                lost.losses += lost.claimed
                if lost.losses >= LOSSES:
                    raise RunError(f"actors died or got stuck on the same episodes {LOSSES} times{lost.stuck}")
        elif (entry := self.due.get(message.content["ticket"])) is None:
            pass  # a duplicate, or the sign of life of an actor with no ticket
        elif message.kind == "commit":
            entry.commit, entry.finished = (message, data), now
            del self.due[entry.serial]
            self._seconds[entry.kind].append(message.content["seconds"] / max(1, entry.ticket.episodes))
        elif message.kind == "heartbeat":
            entry.overdue, entry.claimed = now + GRACE, True
            entry.holder, entry.stuck = entry.holder or message.content["actor"], message.content.get("at", "")
        else:
            entry.failures += 1
            if entry.failures >= ATTEMPTS:
                raise RunError(f"the simulator failed {ATTEMPTS} times: {message.content['error']}")
            again = [entry]
        for one in again:
            one.overdue, one.claimed = now + GRACE, False
        return again

    def late(self, order: Order, actors: int, now: float) -> list[Issued]:
        """Tickets of the order that another actor should serve too: they are late, and some actor has nothing to do.

        The clock starts when the queue must have emptied, which is at the last commit.
        """
        since = max(entry.finished if entry.commit else entry.issued for entry in order)
        late = [
            entry
            for entry in order
            if not entry.commit and (seconds := self._seconds[entry.kind])
            if now - since > (LATE * statistics.median(seconds) * entry.ticket.episodes + SLACK) * 4**entry.copies
        ][: max(0, actors - len(self.due))]
        for entry in late:
            entry.copies += 1
        return late


def result(order: Order) -> Result:
    """Of an order whose tickets are all done."""
    commits = [entry.commit for entry in order if entry.commit]
    contents = [message.content for message, _ in commits]
    busy: dict[str, float] = defaultdict(float)
    for content in contents:
        busy[content["actor"]] += content["seconds"]
    parts = [data for _, data in commits if data is not None]
    return Result(
        np.concatenate([message.arrays["returns"] for message, _ in commits]),
        Transitions.concatenate(parts) if parts else None,
        sum(content["steps"] for content in contents),
        max(entry.finished - entry.issued for entry in order),
        max(busy.values()),
        contents[0].get("deterministic"),
        list(dict.fromkeys(note for content in contents for note in content.get("notes", ()))),
        contents,
    )
