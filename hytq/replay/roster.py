"""The run's actors as the learner hears them: who is there, how fast each is, and how many lanes each should hold."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hytq.replay.ledger import GRACE
from hytq.replay.messages import Message

LAGGING = 4.0  # times the best actor's seconds a step
WORTH_MOVING = 0.7  # of a round's time. A lane that moves is played again from its start, so a small gain is none


@dataclass
class Member:
    host: str
    local: bool  # to the head, whose supervisor speaks for it
    joined: float
    heard: float
    seat: int | None = None
    cost: float | None = None  # seconds a step, of its recent tickets
    steps: int = 0
    busy: float = 0.0  # seconds
    lagging: bool = False


class Roster:
    """Times are in seconds. The caller holds a lock."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say, self.members = say, dict[str, Member]()
        self._shares: dict[int, int] = {}

    def hear(self, message: Message, now: float) -> None:
        content = message.content
        if (member := self.members.get(content["actor"])) is None:
            member = Member(content.get("host", ""), content.get("local", True), now, now)
            self.members[content["actor"]] = member
            if not member.local:
                self._say(f"an actor on {member.host} has joined, which makes {len(self.members)}")
        member.heard, member.seat = now, content.get("seat")
        if message.kind == "commit":
            cost = content["seconds"] / max(1, content["steps"] + content.get("replayed", 0))
            member.steps, member.busy = member.steps + content["steps"], member.busy + content["seconds"]
            known = member.cost is not None and member.steps > 2 * content["steps"]  # the first builds its simulators
            member.cost = math.sqrt(cost * (member.cost or 0)) if known else cost
            if known or member.lagging:
                self.lags(content["actor"], member.cost > (2 if member.lagging else LAGGING) * self._best)

    @property
    def _best(self) -> float:
        return min((one.cost for one in self.members.values() if one.cost), default=1.0)

    def lags(self, name: str, lagging: bool = True) -> None:
        if (member := self.members.get(name)) is None:
            return
        if lagging and not member.lagging and not member.local:
            self._say(f"an actor on {member.host} lags, so the others take on its work")
        member.lagging = lagging

    def drop_silent(self, now: float) -> list[int]:
        """Returns the seats that are free again."""
        gone = [self.members.pop(name) for name, one in [*self.members.items()] if now - one.heard > 2 * GRACE]
        for member in (one for one in gone if not one.local):
            self._say(f"an actor on {member.host} has left, which leaves {len(self.members)}")
        return [member.seat for member in gone if member.seat is not None]

    def shares(self, lanes: int, now: float) -> dict[int, int]:
        """How many lanes each seat should serve, for the shortest round."""
        present = {one.seat: one for one in self.members.values() if one.seat is not None and now - one.heard < GRACE}
        # One that lags and has yet to finish a ticket is slower than anything that is known.
        costs = {seat: one.cost or (1e6 if one.lagging else 1) * self._best for seat, one in present.items()}
        costs = {seat: cost if present[seat].lagging else self._best for seat, cost in costs.items()}
        best, queue = dict.fromkeys(sorted(costs), 0), sorted((cost, seat) for seat, cost in costs.items())
        for _ in range(lanes if queue else 0):
            end, seat = queue[0]
            best[seat] += 1
            heapq.heapreplace(queue, (end + costs[seat], seat))

        def time(shares: dict[int, int]) -> float:
            return max((count * costs.get(seat, math.inf) for seat, count in shares.items()), default=math.inf)

        if time(best := {seat: count for seat, count in best.items() if count}) <= WORTH_MOVING * time(self._shares):
            self._shares = best
        return self._shares

    def to_json(self, now: float) -> list[dict[str, Any]]:
        return [
            {
                "host": one.host,
                "steps_per_second": 1 / one.cost if one.cost else None,
                "idle_share": max(0.0, 1 - one.busy / max(now - one.joined, 1e-9)),
                "lagging": one.lagging,
            }
            for one in self.members.values()
        ]
