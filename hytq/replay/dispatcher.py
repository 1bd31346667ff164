"""The learner's side of the ticket protocol: hand out tickets, and gather exactly one result for each."""

import queue
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from hytq.errors import RunError
from hytq.policies.packing import pack
from hytq.policies.policy import Policy
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.messages import Message, Ticket
from hytq.replay.waiting import in_background, wait_for
from hytq.runs.folder import Run
from hytq.transitions import Transitions

T = TypeVar("T")

HEARTBEAT = 0.5  # seconds between an actor's heartbeats
GRACE = 5 * HEARTBEAT  # a ticket that no actor has claimed for this long is overdue
NOTICE = 10.0  # seconds between reports of what is being waited for
SERVER_PATIENCE = 600.0  # seconds for one call to the replay node, enough to move the largest log
ATTEMPTS = 3  # of a ticket on which the simulator fails
LOSSES = 10  # of a ticket that actors claim and never finish


@dataclass(frozen=True)
class Result:
    """What the tickets gave, in ticket order."""

    returns: np.ndarray
    transitions: Transitions | None
    simulator_seconds: float  # of the busiest actor
    deterministic: bool | None  # known only to the first ticket of a run


class Dispatcher:
    def __init__(self, replay: Replay, run: Run, say: Callable[[str], None]) -> None:
        self._replay, self._run, self._say = replay, run, say
        self._id = secrets.token_hex(16)
        self._horizon = run.config.horizon or 0
        self._inbox: queue.SimpleQueue[tuple[Message, Transitions | None]] = queue.SimpleQueue()
        self._policy = Message("none", self._id)
        self._seen: dict[str, float] = {}  # when each actor was last heard
        self._dropped_by: dict[str, int] = {}
        self._noticed = time.monotonic()
        self.reissued = 0

    @property
    def dropped(self) -> int:
        return self._replay.dropped + sum(self._dropped_by.values())

    @property
    def actors(self) -> int:
        return sum(time.monotonic() - heard < NOTICE for heard in self._seen.values())

    def start(self, offline: Transitions, online: Transitions) -> Transitions:
        """Fills the tables and opens the run to actors. Returns the log as the offline tables hold it."""
        self._call(lambda: self._replay.fill("offline", self._id, offline, self._horizon))
        self._call(lambda: self._replay.fill("online", self._id, online, self._horizon))
        self._announce()
        self._reader = in_background(self._read_commits)
        return self._call(
            lambda: self._replay.read_offline(self._id, self._horizon, offline.record_type, len(offline.frames))
        )

    def end(self, failed: bool) -> None:
        """Tells the actors, and gives those on other hosts time to hear it."""
        in_background(lambda: self._replay.send(tables.RUN, Message("ended", self._id, {"failed": failed})))
        time.sleep(GRACE)

    def publish(self, iteration: int, policy: Policy) -> None:
        if self._policy.content.get("iteration") != iteration:
            metadata, arrays = pack(policy)
            self._policy = Message("policy", self._id, {"iteration": iteration, "policy": metadata}, arrays)
            self._send(tables.POLICY, self._policy)

    def gather(self, tickets: list[Ticket]) -> Result:
        """One result a ticket, whichever actors serve them and however many die."""
        due = self._issue(tickets)
        done: dict[Ticket, tuple[Message, Transitions | None]] = {}
        failures: Counter[Ticket] = Counter()
        losses: Counter[Ticket] = Counter()
        claimed: set[Ticket] = set()
        start = self._noticed = time.monotonic()
        while due:
            message, data = self._next(due, start)
            ticket = Ticket(*message.content["ticket"]) if message.content["ticket"] else None
            if message.content.get("idle"):
                # An actor that gets no ticket shows that the queue is empty, so overdue ones are lost, not waiting.
                lost = [one for one, deadline in due.items() if deadline < time.monotonic()]
                losses.update(claimed.intersection(lost))
                claimed.difference_update(lost)
                if max(losses.values(), default=0) >= LOSSES:
                    raise RunError(f"actors died or got stuck on the same episodes {LOSSES} times")
                due |= self._reissue(lost)
            elif ticket is None or ticket not in due:
                continue  # a duplicate, or the sign of life of an actor with no ticket
            elif message.kind == "commit":
                done[ticket], self._noticed = (message, data), time.monotonic()
                del due[ticket]
            elif message.kind == "heartbeat":
                due[ticket] = time.monotonic() + GRACE
                claimed.add(ticket)
            else:
                failures[ticket] += 1
                if failures[ticket] >= ATTEMPTS:
                    raise RunError(f"the simulator failed {ATTEMPTS} times: {message.content['error']}")
                due |= self._reissue([ticket])
        return _combined([done[ticket] for ticket in tickets])

    def _next(self, due: dict[Ticket, float], start: float) -> tuple[Message, Transitions | None]:
        while True:
            if self._reader.done():
                self._reader.result()
            if time.monotonic() - self._noticed > NOTICE:
                advice = "" if self.actors or not self._run.config.port else "; start some with `hytq actor HOST:PORT`"
                episodes, waited = sum(ticket.episodes for ticket in due), time.monotonic() - start
                self._say(f"waiting for {episodes} episodes from {self.actors} actors ({waited:.0f} s){advice}")
                self._noticed = time.monotonic()
                self._announce()
            try:
                return self._inbox.get(timeout=1)
            except queue.Empty:
                continue

    def _read_commits(self) -> None:
        while True:
            received = self._replay.receive_commit()
            if received and received[0].run == self._id and received[0].kind in ("commit", "heartbeat", "failure"):
                content = received[0].content
                self._seen = self._seen | {content["actor"]: time.monotonic()}
                self._dropped_by = self._dropped_by | {content["actor"]: content["dropped"]}
                self._inbox.put(received)

    def _issue(self, tickets: list[Ticket]) -> dict[Ticket, float]:
        self._send(tables.TICKETS, *(Message("ticket", self._id, {"ticket": ticket}) for ticket in tickets))
        return dict.fromkeys(tickets, time.monotonic() + GRACE)

    def _reissue(self, tickets: list[Ticket]) -> dict[Ticket, float]:
        if not tickets:
            return {}
        self.reissued += len(tickets)
        self._announce()  # anyone who reaches the port can empty the slots too
        self._send(tables.POLICY, self._policy)
        return self._issue(tickets)

    def _announce(self) -> None:
        self._send(tables.RUN, Message("run", self._id, self._run.to_json()))

    def _send(self, table: str, *messages: Message) -> None:
        self._call(lambda: self._replay.send(table, *messages))

    def _call(self, call: Callable[[], T]) -> T:
        def tick(waited: float) -> None:
            if waited > SERVER_PATIENCE:
                raise RunError(f"the replay node has not answered for {waited:.0f} s")
            if waited > NOTICE and time.monotonic() - self._noticed > NOTICE:
                self._say(f"waiting for the replay node ({waited:.0f} s)")
                self._noticed = time.monotonic()

        return wait_for(call, tick)


def _combined(commits: list[tuple[Message, Transitions | None]]) -> Result:
    seconds: Any = Counter()
    for message, _ in commits:
        seconds[message.content["actor"]] += message.content["seconds"]
    parts = [data for _, data in commits if data is not None]
    returns = np.concatenate([message.arrays["returns"] for message, _ in commits])
    transitions = Transitions.concatenate(parts) if parts else None
    return Result(returns, transitions, max(seconds.values()), commits[0][0].content.get("deterministic"))
