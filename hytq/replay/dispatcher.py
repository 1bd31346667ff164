"""The learner's side of the ticket protocol: hand out tickets, and gather exactly one result for each."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from hytq.errors import RunError
from hytq.notes import warning
from hytq.policies.packing import pack
from hytq.policies.policy import Policy
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.ledger import GRACE, SLACK, Issued, Ledger, Order, Result, result
from hytq.replay.messages import Message, Ticket
from hytq.replay.roster import Roster
from hytq.replay.waiting import in_background, wait_for
from hytq.runs.run import Run
from hytq.transitions import Transitions

T = TypeVar("T")

NOTICE = 10.0  # seconds between reports of what is being waited for
SERVER_PATIENCE = 600.0  # seconds for one call to the replay node, enough to move the largest log


class Dispatcher:
    """A thread of its own hears the actors and issues lost tickets again, so the learner is free between calls."""

    def __init__(self, replay: Replay, run: Run, say: Callable[[str], None]) -> None:
        self._replay = replay
        self._run = run
        self._say = say
        self._id = secrets.token_hex(16)
        self._tables = tables.step_tables(run.hytq)
        self._ledger = Ledger()
        self._changed = threading.Condition()
        self._policies: dict[str, Message] = {}  # by slot
        self._publishing = threading.Lock()  # so that a policy sent again cannot overtake a newer one
        self._roster = Roster(say)
        self._behind = False
        self._is_open = False
        self._stuck: set[str] = set()
        self._free: list[int] = []  # seats
        self._dropped_by: dict[str, int] = {}
        self._started = self._noticed = time.monotonic()
        self._waiting = self._busy = 0.0
        self.reissued = 0  # tickets
        self.waited = 0.0  # seconds of the learner, for actors

    @property
    def dropped(self) -> int:
        return self._replay.dropped + sum(self._dropped_by.values())

    @property
    def actors(self) -> int:
        return len(self._roster.members)

    def fill_offline(self, log: Transitions) -> None:
        """Called once, before `start`. The caller can then let go of its copy."""
        self._log = self._call(lambda: self._replay.fill("offline", log, self._tables))

    def fill_online(self, rows: Transitions) -> None:
        """Puts back rows that an earlier launch collected."""
        self._call(lambda: self._replay.fill("online", rows, self._tables))

    def forget_online(self) -> None:
        """Frees what the online tables hold. A commit on its way keeps its own rows."""
        self._call(lambda: self._replay.empty("online", self._tables))

    def start(self) -> Transitions:
        """Opens the run to actors. Returns the log as the offline tables hold it."""
        self.open()
        return self._call(lambda: self._replay.read_offline(self._log))

    def open(self) -> None:
        """Opens the run to actors, unless it is open."""
        if not self._is_open:
            self._is_open = True
            self._call(self._announce)
            self._offer(self._run.hytq.lanes)
            self._listener = in_background(self._listen)

    def shares(self) -> dict[int, int]:
        """How many lanes each seat's actor should serve. The seat of one that has left is offered again."""
        with self._changed:
            free = self._free
            self._free = []
            shares = self._roster.shares(len(self._run.hytq.lanes), time.monotonic())
        self._offer(free)
        return shares

    def status(self) -> dict[str, Any]:
        """Since this launch."""
        with self._changed:
            now = time.monotonic()
            out = len(self._ledger.due)
            actors = self._roster.to_json(now)
            waited = self.waited + (now - (self._waiting or now))
        idle = waited / max(now - self._started, 1e-9)
        queued = max(0, out - sum(not one["lagging"] for one in actors))
        return {"actors": actors, "tickets_out": out, "queue": queued, "learner_idle_share": idle, "time": time.time()}

    @property
    def busy(self) -> float:
        """The seconds that an actor has worked, on average."""
        return self._busy / max(1, self.actors)

    def _offer(self, seats: Iterable[int]) -> None:
        if messages := [Message("seat", self._id, {"seat": seat}) for seat in seats]:
            self._call(lambda: self._replay.send(tables.SEATS, *messages))

    def end(self, failed: bool) -> None:
        """Tells the actors, and gives those on other hosts time to hear it."""
        in_background(lambda: self._replay.send(tables.RUN, Message("ended", self._id, {"failed": failed})))
        time.sleep(GRACE)

    def issue(self, tickets: list[Ticket], policy: Policy, seats: Sequence[int] = ()) -> Order:
        """Hands out tickets that follow one iterate, `policy`, and returns without waiting for them.

        With `seats`, each ticket goes to its seat, and to any actor only if it is lost there.
        The iterates of the orders that are still being served must lie within `tables.POLICIES` in a row.
        """
        iterate = tickets[0].iteration
        with self._changed:
            if any(abs(entry.ticket.iteration - iterate) >= tables.POLICIES for entry in self._ledger.due.values()):
                raise ValueError(f"iterate {iterate} could take the slot of one that actors still need")
        self._call(lambda: self._publish(iterate, policy))
        with self._changed:
            order = self._ledger.open(tickets, time.monotonic())
            seated = {member.seat: name for name, member in self._roster.members.items()}
            for entry, seat in zip(order, seats, strict=False):
                entry.holder = seated.get(seat, "")
        self._call(lambda: self._hand_out(order, seats))
        return order

    def gather(self, order: Order) -> Result:
        """Waits for one result a ticket, and empties the order, which then holds no rows."""
        start = self._waiting = self._noticed = time.monotonic()
        while True:
            with self._changed:
                if not (episodes := sum(entry.ticket.episodes for entry in order if not entry.commit)):
                    break
                self._changed.wait(SLACK)
                self._free += [] if self._behind else self._roster.drop_silent(time.monotonic())
                late = self._ledger.late(order, self.actors, time.monotonic())
                self.reissued += len(late)
            if late:
                self._call(partial(self._hand_out, late))
            if self._listener.done():
                self._listener.result()
            if time.monotonic() - self._noticed > NOTICE:
                needs_actors = self._run.hytq.invites_actors and not self.actors
                advice = "; start some with `hytq actor HOST:PORT`" if needs_actors else ""
                self._noticed = now = time.monotonic()
                self._say(f"waiting for {episodes} episodes from {self.actors} actors ({now - start:.0f} s){advice}")
                self._call(self._announce)
        with self._changed:
            self.waited += time.monotonic() - start
            self._waiting = 0.0
            for entry in (entry for entry in order if entry.copies and entry.commit):
                if entry.holder != entry.commit[0].content["actor"]:  # type: ignore[index]
                    self._roster.lags(entry.holder)
        gathered = result(order)
        order.clear()
        return gathered

    def _listen(self) -> None:
        for message, data, waiting in self._replay.commits():
            if message.run != self._id:
                continue
            now = time.monotonic()
            with self._changed:
                self._roster.hear(message, now)
                self._behind = bool(waiting)
                self._busy += message.content.get("seconds", 0)
                self._free += [] if waiting else self._roster.drop_silent(now)
            if message.content.get("at") and message.content["at"] not in self._stuck:
                self._stuck.add(message.content["at"])
                self._say(warning(f"the simulator does not answer{message.content['at']}"))
            self._dropped_by = self._dropped_by | {message.content["actor"]: message.content["dropped"]}
            if waiting and message.content.get("idle"):
                continue  # claims may be among those, and duplicates would put the learner still further behind
            with self._changed:
                again = self._ledger.hear(message, data, now)
                self.reissued += len(again)
                if message.kind == "commit":
                    self._noticed = now
                    self._changed.notify()
            if again:
                self._announce()  # anyone who reaches the port can empty the slots too
                with self._publishing:
                    for slot in {tables.policy_table(entry.ticket.iteration) for entry in again}:
                        self._replay.send(slot, self._policies[slot])
                self._hand_out(again)

    def _publish(self, iterate: int, policy: Policy) -> None:
        slot = tables.policy_table(iterate)
        if slot not in self._policies or self._policies[slot].content["iteration"] != iterate:
            metadata, arrays = pack(policy)
            with self._publishing:
                self._policies[slot] = Message("policy", self._id, {"iteration": iterate, "policy": metadata}, arrays)
                self._replay.send(slot, self._policies[slot])

    def _hand_out(self, entries: list[Issued], seats: Sequence[int] = ()) -> None:
        messages = [Message("ticket", self._id, {"ticket": one.ticket, "serial": one.serial}) for one in entries]
        for seat, message in zip(seats, messages, strict=False):
            self._replay.send(tables.seat_table(seat), message)
        if not seats:
            self._replay.send(tables.TICKETS, *messages)

    def _announce(self) -> None:
        self._replay.send(tables.RUN, Message("run", self._id, self._run.to_json()))

    def _call(self, call: Callable[[], T]) -> T:
        def tick(waited: float) -> None:
            if waited > SERVER_PATIENCE:
                raise RunError(f"the replay node has not answered for {waited:.0f} s")
            if waited > NOTICE and time.monotonic() - self._noticed > NOTICE:
                self._say(f"waiting for the replay node ({waited:.0f} s)")
                self._noticed = time.monotonic()

        return wait_for(call, tick)
