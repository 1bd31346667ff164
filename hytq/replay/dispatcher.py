"""The learner's side of the ticket protocol: hand out tickets, and gather exactly one result for each."""

import itertools
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from hytq.errors import RunError
from hytq.files import Json
from hytq.notes import warning
from hytq.policies.packing import pack
from hytq.policies.policy import Policy
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.ledger import GRACE, SLACK, Issued, Ledger, result_of
from hytq.replay.messages import Message
from hytq.replay.roster import Roster
from hytq.replay.waiting import in_background, wait_for
from hytq.rollout.runner import Order, Runner
from hytq.rollout.tickets import Result, Ticket
from hytq.runs.run import Run
from hytq.transitions import Transitions

T = TypeVar("T")

NOTICE = 10.0  # seconds between reports of what is being waited for
SERVER_PATIENCE = 600.0  # seconds for one call to the replay node, enough to move the largest log
# Before remote actors join, an order is split for this many. Were it one ticket, a slow actor could keep it, since a
# ticket is found to be late only by the times of others.
ASSUMED_ACTORS = 16


class _Published(NamedTuple):
    policy: Policy
    number: int
    message: Message


class Dispatcher(Runner):
    """The runner that plays through the actors, to whom it opens the run with its first order.

    A thread of its own hears the actors and issues lost tickets again, so the learner is free between calls.
    """

    def __init__(self, replay: Replay, run: Run, say: Callable[[str], None], expected: int = 0) -> None:
        """`expected` is how many actors the run starts, some of which may have yet to join."""
        super().__init__(run.base.spaces if run.base else run.spaces, run.takes_arrays)
        self._replay = replay
        self._run = run
        self._say = say
        self._expected = expected
        self._id = secrets.token_hex(16)
        self._tables = tables.step_tables(run.hytq)
        self._ledger = Ledger()
        self._roster = Roster(say)
        self._changed = threading.Condition()  # guards the ledger and the roster
        self._published: dict[str, _Published] = {}  # by table
        self._publishing = threading.Lock()  # so that a policy sent again cannot overtake a newer one
        self._policy_numbers = itertools.count()
        self._listener: Future[None] | None = None
        self._behind = False  # whether messages are waiting to be heard
        self._stuck: set[str] = set()  # the places at which a simulator has not answered
        self._free_seats = [*range(run.hytq.continuing_slots)]
        self._dropped_by: dict[str, int] = {}
        self._started = time.monotonic()
        self._noticed = self._started
        self._waiting_since: float | None = None
        self._busy = 0.0
        self.reissued = 0  # tickets
        self.waited = 0.0  # seconds of the learner, for actors

    # The tables of rows.

    def fill_offline(self, log: Transitions) -> None:
        """Called once, before `read_offline`. The caller can then let go of its copy."""
        self._log = self._call(self._replay.fill, "offline", log, self._tables)

    def read_offline(self) -> Transitions:
        """Returns the log as the offline tables hold it."""
        self.open()
        return self._call(self._replay.read, "offline", self._log, {})

    def fill_online(self, rows: Transitions) -> Transitions:
        """Puts back rows that an earlier launch collected, and returns them as the online tables hold them."""
        earlier = self._call(self._replay.sizes)
        shipment = self._call(self._replay.fill, "online", rows, self._tables)
        return self._call(self._replay.read, "online", shipment, earlier)

    def forget_online(self) -> None:
        """Frees what the online tables hold. A commit on its way keeps its own rows."""
        self._call(self._replay.empty, "online", self._tables)

    # The actors.

    def open(self) -> None:
        """Opens the run to actors, unless it is open."""
        if not self._listener:
            self._call(self._announce)
            self._offer_seats()
            self._listener = in_background(self._listen)

    def end(self, failed: bool) -> None:
        """Tells the actors, and gives those on other hosts time to hear it."""
        in_background(partial(self._replay.send, tables.RUN, Message("ended", self._id, {"failed": failed})))
        time.sleep(GRACE)

    @property
    def actors(self) -> int:
        return len(self._roster.members)

    @property
    def busy(self) -> float:
        """The seconds that an actor has worked, on average."""
        return self._busy / max(1, self.actors)

    @property
    def dropped(self) -> int:
        """How many messages have failed their check, here or at an actor."""
        return self._replay.dropped + sum(self._dropped_by.values())

    def status(self) -> Json:
        """Returns the state of the actors and the queue, since this launch."""
        with self._changed:
            now = time.monotonic()
            out = len(self._ledger.due)
            actors = self._roster.to_json(now)
            waited = self.waited + now - (self._waiting_since or now)
        idle = waited / max(now - self._started, 1e-9)
        queued = max(0, out - sum(not actor["lagging"] for actor in actors))
        return {"actors": actors, "tickets_out": out, "queue": queued, "learner_idle_share": idle, "time": time.time()}

    # Orders.

    def _submit(self, policy: Policy, whole: Ticket) -> Order:
        self.open()
        number = self._publish(policy)
        seats = self._seats_of(whole)
        tickets = whole.split(self._groups(whole) if seats is None else seats)
        with self._changed:
            entries = self._ledger.open(tickets, number, time.monotonic())
        if seats is None:
            self._call(self._hand_out, entries)
        else:
            self._call(self._hand_to_seats, entries, np.unique(seats).tolist())
        return partial(self._gather, entries)

    def _groups(self, whole: Ticket) -> np.ndarray:
        """Returns the number of each slot's ticket.

        Where that has no bearing on the result, there is one for each actor that does not lag.
        """
        if not whole.width:
            return self._fixed_groups(whole)
        with self._changed:
            actors = self._roster.not_lagging or (ASSUMED_ACTORS if self._run.hytq.invites_actors else 1)
        size = math.ceil(len(whole) / max(actors, self._expected))
        return np.arange(len(whole)) // min(size, whole.width)

    def _seats_of(self, whole: Ticket) -> np.ndarray | None:
        """Returns the seat whose actor holds each slot, or None if any actor will do."""
        if not whole.upcoming:
            return None
        self._offer_seats()
        with self._changed:
            shares = self._roster.shares(self._run.hytq.continuing_slots, time.monotonic())
        if not shares:
            return None
        return np.repeat([*shares], [*shares.values()]).take(whole.positions.slots, mode="clip")

    def _offer_seats(self) -> None:
        """Offers those that nobody has taken, or whose actors have left."""
        with self._changed:
            messages = [Message("seat", self._id, {"seat": seat}) for seat in self._free_seats]
            self._free_seats = []
        if messages:
            self._call(self._replay.send, tables.SEATS, *messages)

    def _publish(self, policy: Policy) -> int:
        """Returns the policy's number, once it is in a table. If open tickets need every table, it waits."""
        for published in self._published.values():
            if published.policy is policy:
                return published.number
        while True:
            with self._changed:
                due = [*self._ledger.due.values()]
            needed = {tables.policy_table(entry.policy) for entry in due}
            if len(needed) < tables.POLICIES:
                break
            self._wait([entry for entry in due if entry.policy == due[0].policy])
        number = next(number for number in self._policy_numbers if tables.policy_table(number) not in needed)
        table = tables.policy_table(number)
        metadata, arrays = pack(policy)
        message = Message("policy", self._id, {"number": number, "policy": metadata}, arrays)
        self._published[table] = _Published(policy, number, message)
        self._call(self._send_policies, [table])
        return number

    def _gather(self, entries: list[Issued]) -> Result:
        """Empties the list, so that an order which is still referred to holds no rows."""
        self._wait(entries)
        with self._changed:
            for entry in entries:
                if entry.duplicates and entry.holder != entry.server:
                    self._roster.lags(entry.holder)
        result = result_of(entries)
        entries.clear()
        return result

    def _wait(self, entries: list[Issued]) -> None:
        """Returns once each of these tickets has a result. Meanwhile it hands late ones to idle actors too."""
        start = self._waiting_since = self._noticed = time.monotonic()
        while True:
            with self._changed:
                if not (episodes := sum(len(entry.ticket) for entry in entries if not entry.result)):
                    self.waited += time.monotonic() - start
                    self._waiting_since = None
                    return
                self._changed.wait(SLACK)
                now = time.monotonic()
                if not self._behind:
                    self._free_seats += self._roster.drop_silent(now)
                late = self._ledger.late(entries, self.actors, now)
                self.reissued += len(late)
            if late:
                self._call(self._hand_out, late)
            if self._listener and self._listener.done():
                self._listener.result()
            if now - self._noticed > NOTICE:
                self._noticed = now
                text = f"waiting for {episodes} episodes from {self.actors} actors ({now - start:.0f} s)"
                if self._run.hytq.invites_actors and not self.actors:
                    text += "; start some with `hytq actor HOST:PORT`"
                self._say(text)
                self._call(self._announce)

    # These methods may block for ever, so they run in the listener or through `_call`.

    def _listen(self) -> None:
        for message, rows, waiting in self._replay.commits():
            if message.run == self._id and (again := self._hear(message, rows, bool(waiting))):
                self._announce()  # anyone who reaches the port can empty the other tables too
                self._send_policies({tables.policy_table(entry.policy) for entry in again})
                self._hand_out(again)

    def _hear(self, message: Message, rows: Transitions | None, behind: bool) -> list[Issued]:
        """Returns the tickets to issue again. `behind` says whether more messages are waiting."""
        content = message.content
        now = time.monotonic()
        if (place := content.get("at")) and place not in self._stuck:
            self._stuck.add(place)
            self._say(warning(f"the simulator does not answer{place}"))
        self._dropped_by = self._dropped_by | {content["actor"]: content["dropped"]}
        with self._changed:
            self._roster.hear(message, now)
            self._behind = behind
            self._busy += content.get("seconds", 0)
            if not behind:
                self._free_seats += self._roster.drop_silent(now)
            elif content.get("idle"):
                return []  # claims may be among those messages, and duplicates would put the learner further behind
            again = self._ledger.hear(message, rows, now)
            self.reissued += len(again)
            if message.kind == "commit":
                self._noticed = now
                self._changed.notify_all()
        return again

    def _announce(self) -> None:
        self._replay.send(tables.RUN, Message("run", self._id, self._run.to_json()))

    def _send_policies(self, names: Iterable[str]) -> None:
        with self._publishing:
            for table in names:
                self._replay.send(table, self._published[table].message)

    def _hand_out(self, entries: list[Issued]) -> None:
        self._replay.send(tables.TICKETS, *map(self._ticket_message, entries))

    def _ticket_message(self, entry: Issued) -> Message:
        content, arrays = entry.ticket.packed()
        return Message("ticket", self._id, content | {"serial": entry.serial, "policy": entry.policy}, arrays)

    def _hand_to_seats(self, entries: list[Issued], seats: list[int]) -> None:
        """Each ticket goes to its seat, and to any actor only if it is lost there."""
        with self._changed:
            seated = {member.seat: name for name, member in self._roster.members.items()}
        for entry, seat in zip(entries, seats, strict=True):
            entry.holder = seated.get(seat, "")
        self._replay.send_each(zip(map(tables.seat_table, seats), map(self._ticket_message, entries), strict=True))

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        def tick(waited: float) -> None:
            if waited > SERVER_PATIENCE:
                raise RunError(f"the replay node has not answered for {waited:.0f} s")
            if waited > NOTICE and time.monotonic() - self._noticed > NOTICE:
                self._say(f"waiting for the replay node ({waited:.0f} s)")
                self._noticed = time.monotonic()

        return wait_for(partial(function, *arguments), tick)
