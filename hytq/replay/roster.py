"""The run's actors as the learner hears them: who is there, how fast each is, and how many slots each should hold."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from hytq.files import Json
from hytq.replay.ledger import GRACE
from hytq.replay.messages import Message

# An actor lags from the first of these multiples of the best one's seconds a step, until it is within the second.
LAGGING = 4.0
CAUGHT_UP = 2.0
UNKNOWN_COST = 1e6  # of one that lags and has yet to finish a ticket
WORTH_MOVING = 0.7  # of a round's time. A slot that moves is played again from its start, so a small gain is none


@dataclass
class Member:
    host: str
    local: bool  # to the head, whose supervisor speaks for it
    joined: float
    heard: float
    seat: int | None = None
    cost: float = 0.0  # seconds a step of its recent tickets, once it has finished one
    steps: int = 0
    busy: float = 0.0  # seconds
    lagging: bool = False


class Roster:
    """Times are in seconds. The caller holds a lock."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.members: dict[str, Member] = {}
        self._say = say
        self._shares: dict[int, int] = {}

    def hear(self, message: Message, now: float) -> None:
        content = message.content
        name = content["actor"]
        if name not in self.members:
            self.members[name] = Member(content.get("host", ""), content.get("local", True), now, now)
            self._tell(self.members[name], f"has joined, which makes {len(self.members)}")
        member = self.members[name]
        member.heard = now
        member.seat = content.get("seat")
        if message.kind != "commit":
            return
        cost = content["seconds"] / max(1, content["steps"] + content.get("replayed", 0))
        is_warm = member.steps > content["steps"]  # its first tickets build its simulators
        member.cost = math.sqrt(cost * member.cost) if is_warm else cost
        member.steps += content["steps"]
        member.busy += content["seconds"]
        if member.lagging:
            member.lagging = member.cost > CAUGHT_UP * self._best_cost
        elif is_warm and member.cost > LAGGING * self._best_cost:
            self.lags(name)

    @property
    def not_lagging(self) -> int:
        """How many actors do not lag."""
        return sum(not member.lagging for member in self.members.values())

    @property
    def _best_cost(self) -> float:
        return min((member.cost for member in self.members.values() if member.cost), default=1.0)

    def _tell(self, member: Member, news: str) -> None:
        if not member.local:
            self._say(f"an actor on {member.host} {news}")

    def lags(self, name: str) -> None:
        if (member := self.members.get(name)) and not member.lagging:
            member.lagging = True
            self._tell(member, "lags, so the others take on its work")

    def drop_silent(self, now: float) -> list[int]:
        """Forgets the actors that have not been heard for long, and returns their seats."""
        gone = [self.members.pop(name) for name, member in [*self.members.items()] if now - member.heard > 2 * GRACE]
        for member in gone:
            self._tell(member, f"has left, which leaves {len(self.members)}")
        return [member.seat for member in gone if member.seat is not None]

    def shares(self, slots: int, now: float) -> dict[int, int]:
        """Returns how many slots each seat should serve, for the shortest round."""
        best_cost = self._best_cost
        costs = {
            member.seat: (member.cost or UNKNOWN_COST) if member.lagging else best_cost
            for member in self.members.values()
            if member.seat is not None and now - member.heard < GRACE
        }
        finishes = heapq.merge(
            *(zip(itertools.count(cost, cost), itertools.repeat(seat)) for seat, cost in costs.items())
        )
        best = dict(Counter(sorted(seat for _, seat in itertools.islice(finishes, slots))))

        def seconds(shares: dict[int, int]) -> float:
            return max((count * costs.get(seat, math.inf) for seat, count in shares.items()), default=math.inf)

        if seconds(best) <= WORTH_MOVING * seconds(self._shares):
            self._shares = best
        return self._shares

    def to_json(self, now: float) -> list[Json]:
        return [
            {
                "host": member.host,
                "steps_per_second": 1 / member.cost if member.cost else None,
                "idle_share": max(0.0, 1 - member.busy / max(now - member.joined, 1e-9)),
                "lagging": member.lagging,
            }
            for member in self.members.values()
        ]
