"""The learner's account of its tickets: which are done, which an actor holds, and which must be issued again."""

import itertools
import math
import statistics
from collections import defaultdict, deque
from dataclasses import dataclass, replace

from hytq.errors import RunError
from hytq.replay.messages import Message
from hytq.rollout.tickets import Result, Ticket
from hytq.transitions import Transitions

HEARTBEAT = 0.5  # seconds between an actor's heartbeats
GRACE = 5 * HEARTBEAT  # a ticket that no actor has claimed for this long is overdue
ATTEMPTS = 3  # of a ticket on which the simulator fails
LOSSES = 10  # of a ticket that actors claim and never finish
# A ticket is late after this multiple of the usual time of its kind, and this many seconds more.
LATE = 2.0
SLACK = 0.03


@dataclass
class Issued:
    """A ticket and what has become of it. Times are in seconds."""

    ticket: Ticket
    policy: int  # the number of the policy that it follows
    serial: int  # by which actors speak of it
    issued: float
    overdue: float  # when it will be, unless an actor claims it
    claimed: bool = False
    holder: str = ""  # the actor that was first heard to have it
    stuck: str = ""  # where its holder's simulator was, when that last made no progress
    failures: int = 0
    losses: int = 0
    duplicates: int = 0  # issued because it was late
    result: Result | None = None
    server: str = ""  # the actor whose result that is
    finished: float = math.inf

    @property
    def kind(self) -> tuple[bool, ...]:
        """Tickets of one kind take about the same time a slot."""
        options = self.ticket.options
        return options.trains, options.tolerant, bool(options.settings), bool(self.ticket.upcoming)


class Ledger:
    """Keeps one result a ticket, whichever actors serve it and however many die."""

    def __init__(self) -> None:
        self.due: dict[int, Issued] = {}  # by serial number
        self._serials = itertools.count()
        self._seconds: dict[tuple, deque[float]] = defaultdict(lambda: deque(maxlen=16))  # a slot's, by kind

    def open(self, tickets: list[Ticket], policy: int, now: float) -> list[Issued]:
        entries = [Issued(ticket, policy, next(self._serials), now, now + GRACE) for ticket in tickets]
        self.due.update((entry.serial, entry) for entry in entries)
        return entries

    def hear(self, message: Message, rows: Transitions | None, now: float) -> list[Issued]:
        """Takes an actor's message into account, and returns the tickets to issue again."""
        content = message.content
        if content.get("idle"):
            return self._lost(now)
        if (entry := self.due.get(content["ticket"])) is None:
            return []  # a duplicate, or the sign of life of an actor with no ticket
        entry.overdue = now + GRACE
        entry.claimed = message.kind == "heartbeat"
        if message.kind == "commit":
            result = Result.unpacked(content, message.arrays)
            entry.result = replace(result, rows=rows or result.rows, simulator_seconds=content["seconds"])
            entry.server = content["actor"]
            entry.finished = now
            del self.due[entry.serial]
            self._seconds[entry.kind].append(content["seconds"] / len(entry.ticket))
        elif message.kind == "heartbeat":
            entry.holder = entry.holder or content["actor"]
            entry.stuck = content.get("at", "")
        else:
            entry.failures += 1
            if entry.failures >= ATTEMPTS:
                raise RunError(f"the simulator failed {ATTEMPTS} times: {content['error']}")
            return [entry]
        return []

    def _lost(self, now: float) -> list[Issued]:
        """An actor that gets no ticket shows that the queue is empty, so overdue ones are lost, and not waiting."""
        lost = [entry for entry in self.due.values() if entry.overdue < now]
        for entry in lost:
            entry.losses += entry.claimed
            entry.overdue = now + GRACE
            entry.claimed = False
            if entry.losses >= LOSSES:
                raise RunError(f"actors died or got stuck on the same episodes {LOSSES} times{entry.stuck}")
        return lost

    def late(self, entries: list[Issued], actors: int, now: float) -> list[Issued]:
        """Returns those that another actor should serve too: they are late, and some actor has nothing to do.

        The clock starts when the queue must have emptied, which is at the last commit.
        """
        waited = now - max(entry.finished if entry.result else entry.issued for entry in entries)
        late = [entry for entry in entries if not entry.result and waited > self._patience(entry)]
        late = late[: max(0, actors - len(self.due))]
        for entry in late:
            entry.duplicates += 1
        return late

    def _patience(self, entry: Issued) -> float:
        if not (seconds := self._seconds[entry.kind]):
            return math.inf
        return (LATE * statistics.median(seconds) * len(entry.ticket) + SLACK) * 4**entry.duplicates


def result_of(entries: list[Issued]) -> Result:
    """Joins the results of tickets that are all done."""
    results = [entry.result for entry in entries if entry.result]
    busy: dict[str, float] = defaultdict(float)
    for entry, result in zip(entries, results, strict=True):
        busy[entry.server] += result.simulator_seconds
    seconds = max(entry.finished - entry.issued for entry in entries)
    return replace(Result.concatenate(results), seconds=seconds, simulator_seconds=max(busy.values()))
