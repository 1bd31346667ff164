"""The learner's side of the ticket protocol: hand out tickets, and gather exactly one result for each."""

import secrets
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from hytq.errors import RunError
from hytq.policies.packing import pack
from hytq.policies.policy import Policy
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.ledger import GRACE, Issued, Ledger, Order, Result, result
from hytq.replay.messages import Message, Ticket
from hytq.replay.waiting import TICK, in_background, wait_for
from hytq.runs.folder import Run
from hytq.transitions import Transitions

T = TypeVar("T")

NOTICE = 10.0  # seconds between reports of what is being waited for
SERVER_PATIENCE = 600.0  # seconds for one call to the replay node, enough to move the largest log


class Dispatcher:
    """A thread of its own hears the actors and issues lost tickets again, so the learner is free between calls."""

    def __init__(self, replay: Replay, run: Run, say: Callable[[str], None]) -> None:
        self._replay, self._run, self._say = replay, run, say
        self._id, self._tables = secrets.token_hex(16), tables.step_tables(run.config)
        self._ledger, self._changed = Ledger(), threading.Condition()
        self._policies: dict[str, Message] = {}  # by slot
        self._publishing = threading.Lock()  # so that a policy sent again cannot overtake a newer one
        self._seen: dict[str, float] = {}  # when each actor was last heard
        self._seated: dict[int, str] = {}  # the actor that was last heard from each seat
        self._dropped_by: dict[str, int] = {}
        self._noticed = time.monotonic()
        self.reissued = 0

    @property
    def dropped(self) -> int:
        return self._replay.dropped + sum(self._dropped_by.values())

    @property
    def actors(self) -> int:
        return sum(time.monotonic() - heard < NOTICE for heard in self._seen.values())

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
        self._call(self._announce)
        self._offer(range(self._run.config.lanes or 0))
        self._listener = in_background(self._listen)
        return self._call(lambda: self._replay.read_offline(self._log))

    def seats(self) -> list[int]:
        """Those that have an actor. A seat whose actor has fallen silent is offered again."""
        now, seated = time.monotonic(), self._seated
        silent = [seat for seat, actor in seated.items() if now - self._seen[actor] > GRACE]
        self._seated = {seat: actor for seat, actor in seated.items() if seat not in silent}
        self._offer(silent)
        return sorted(self._seated)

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
        self._call(lambda: self._hand_out(order, seats))
        return order

    def gather(self, order: Order) -> Result:
        """Waits for one result a ticket, and empties the order, which then holds no rows."""
        start = self._noticed = time.monotonic()
        while True:
            with self._changed:
                if not (episodes := sum(entry.ticket.episodes for entry in order if not entry.commit)):
                    break
                self._changed.wait(TICK)
            if self._listener.done():
                self._listener.result()
            if time.monotonic() - self._noticed > NOTICE:
                advice = "" if self.actors or not self._run.config.port else "; start some with `hytq actor HOST:PORT`"
                self._noticed = now = time.monotonic()
                self._say(f"waiting for {episodes} episodes from {self.actors} actors ({now - start:.0f} s){advice}")
                self._call(self._announce)
        gathered = result(order)
        order.clear()
        return gathered

    def _listen(self) -> None:
        for message, data, waiting in self._replay.commits():
            if message.run != self._id:
                continue
            now = time.monotonic()
            self._seen = self._seen | {message.content["actor"]: now}
            if (seat := message.content.get("seat")) is not None:
                self._seated = self._seated | {seat: message.content["actor"]}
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
