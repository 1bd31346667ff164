"""An actor: take a ticket, roll out the policy that it names, commit. It learns all else from the run's tables."""

import secrets
import socket
import time
import traceback
from collections.abc import Callable
from concurrent import futures
from dataclasses import replace
from functools import partial
from typing import TypeVar

from hytq import whereabouts
from hytq.actors.worker import Worker
from hytq.errors import InputError, RunError, describe
from hytq.policies.policy import Policy
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.dispatcher import NOTICE
from hytq.replay.ledger import HEARTBEAT
from hytq.replay.messages import Message
from hytq.replay.waiting import TICK, in_background, wait_for
from hytq.rollout.tickets import Ticket
from hytq.runs.run import Run

T = TypeVar("T")


class _Ended(BaseException):
    """The run is over. It passes through a simulator's own handlers."""


class Actor:
    """Serves the tickets of whichever run its tables announce.

    `pulse` is called while the actor makes progress or waits. It is given the seconds after which silence means that
    the actor is stuck, and whether a death now would say nothing against the simulator. `patience` is how long the run
    may stay unreachable. `head` is the run's address, for an actor on another host.
    """

    def __init__(
        self,
        replay: Replay,
        make_worker: Callable[[Run, Callable[[], None]], Worker],
        say: Callable[[str], None],
        pulse: Callable[[float, bool], None],
        patience: float,
        head: str | None = None,
    ) -> None:
        self._replay = replay
        self._make_worker = make_worker
        self._say = say
        self._outer_pulse = pulse
        self._patience = patience
        self._head = head
        self._name = secrets.token_hex(8)
        self._host = socket.gethostname()
        self._run_id = ""
        self._timeout = 60.0
        self._tables = 1
        self._worker: Worker | None = None
        self._policies: dict[str, tuple[tuple[str, int], Policy]] = {}  # by table, each with its run and its number
        self._ticket: int | None = None  # the serial number of the one in hand
        self._seat: int | None = None
        self._needs_seat = False
        self._receiving: dict[str, futures.Future[Message | None]] = {}  # by table
        self._idle_since: float | None = None
        self._progressed = time.monotonic()
        self._heard = self._progressed  # when the run last answered
        self._noticed = self._progressed  # when the user was last told that it does not
        self._ended = False
        self._failed = False
        self.served = 0

    def run(self) -> bool:
        """Serves until the run ends, and returns whether it ended well."""
        try:
            self.join()
            in_background(self._beat)
            while True:
                self.step()
        except _Ended:
            return not self._failed
        finally:
            self._ended = True
            if self._worker:
                self._worker.close()

    def join(self) -> None:
        """Reads what the run is, and makes its simulator."""
        for _ in range(4):
            if (message := self._call(self._replay.receive, tables.RUN)) is not None:
                break
            time.sleep(HEARTBEAT)
        else:
            raise InputError(
                "the run's messages do not open with this token: use the one in its run folder, and its version of hytq"
            )
        self._heard = time.monotonic()
        if message.kind == "ended":
            self._failed = message.content["failed"]
            raise _Ended
        if message.kind == "run" and message.run != self._run_id:
            run = Run.from_json(message.content)
            if self._worker:
                self._worker.close()
            self._timeout = run.hytq.actor_timeout
            self._tables = tables.step_tables(run.hytq)
            self._seat = None
            self._needs_seat = run.hytq.continuing_slots > 0
            self._pulse()
            self._worker = self._make_worker(run, self._pulse)
            self._run_id = message.run
            if self._head:
                self._say(f"serving {self._head}")

    def step(self) -> None:
        """Serves one ticket, unless it proves to be forged or out of date."""
        self._ticket = None
        self._idle_since = time.monotonic()
        message = self._next()
        self._idle_since = None
        self._pulse()
        if message is None or message.kind != "ticket":
            return
        if message.run != self._run_id:
            self.join()  # the run was resumed
        self._ticket = message.content["serial"]
        worker = self._worker
        if message.run == self._run_id and worker and (policy := self._fetch(message.content["policy"], worker)):
            self._serve(Ticket.unpacked(message.content, message.arrays), policy, worker)

    def _serve(self, ticket: Ticket, policy: Policy, worker: Worker) -> None:
        start = time.monotonic()
        try:
            result = worker.serve(ticket, policy)
        except Unreachable:
            raise
        except Exception as error:
            traceback.print_exc()
            place = "" if describe(error).startswith("at step") else whereabouts.read()[1]
            worker.close()  # its instances may be left in any state
            self._call(self._replay.send, tables.COMMITS, self._message("failure", error=describe(error) + place))
            return
        rows = result.rows if ticket.options.trains else None  # which go to the online tables
        content, arrays = (replace(result, rows=None) if rows else result).packed()
        commit = replace(self._message("commit", seconds=time.monotonic() - start, **content), arrays=arrays)
        self._call(self._replay.commit, commit, rows, self._tables)
        self.served += 1

    def _next(self) -> Message | None:
        """Returns the next ticket of all, or of this actor's seat. A call that does not answer first stays open."""
        while True:
            queues = {tables.TICKETS}
            if self._needs_seat:
                queues.add(tables.SEATS if self._seat is None else tables.seat_table(self._seat))
            for table in queues - self._receiving.keys():
                self._receiving[table] = in_background(partial(self._replay.receive, table))
            futures.wait(self._receiving.values(), TICK, futures.FIRST_COMPLETED)
            self._pulse()
            for table in [table for table, call in self._receiving.items() if call.done()]:
                try:
                    message = self._receiving.pop(table).result()
                except RuntimeError:  # Reverb's, for a connection that broke during the call
                    time.sleep(HEARTBEAT)
                    continue
                if message is None or message.kind != "seat":
                    return message
                if message.run != self._run_id:
                    self.join()
                self._seat = message.content["seat"]

    def _fetch(self, number: int, worker: Worker) -> Policy | None:
        """Returns the policy with this number, or None if a newer one has taken its place."""
        wanted = self._run_id, number
        table = tables.policy_table(number)
        if table not in self._policies or self._policies[table][0] != wanted:
            message = self._call(self._replay.receive, table)
            if message is None or (message.run, message.content["number"]) != wanted:
                return None
            self._policies[table] = wanted, worker.unpacked(message.content["policy"], message.arrays)
        return self._policies[table][1]

    def _message(self, kind: str, **content: object) -> Message:
        about = {"actor": self._name, "ticket": self._ticket, "seat": self._seat, "dropped": self._replay.dropped}
        return Message(kind, self._run_id, about | {"host": self._host, "local": not self._head} | content)

    def _beat(self) -> None:
        """Tells the learner what this actor is doing, and listens for the end of the run."""
        while not self._ended:
            now = time.monotonic()
            idle_since = self._idle_since
            beat = self._message("heartbeat", idle=idle_since is not None and now - idle_since > 3 * HEARTBEAT)
            if idle_since is None and now - self._progressed > self._timeout / 2:
                beat.content["at"] = whereabouts.read()[1]
            try:
                if now - self._progressed < self._timeout:  # a stuck actor gives up its claim
                    self._replay.send(tables.COMMITS, beat)
                if (message := self._replay.receive(tables.RUN)) is not None:
                    self._heard = time.monotonic()
                    if message.kind == "ended" and message.run == self._run_id:
                        self._failed = message.content["failed"]
                        self._ended = True
                    elif message.kind == "run" and message.run != self._run_id:
                        self._replay.send(tables.COMMITS, Message("heartbeat", message.run, beat.content))
            except RuntimeError:
                pass  # the connection broke; `_pulse` gives up if it stays so
            time.sleep(HEARTBEAT)

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        while True:
            try:
                return wait_for(partial(function, *arguments), lambda waited: self._pulse())
            except (InputError, RunError):
                raise
            except RuntimeError:  # Reverb's, for a connection that broke during the call
                self._pulse()
                time.sleep(HEARTBEAT)

    def _pulse(self) -> None:
        self._progressed = now = time.monotonic()
        self._outer_pulse(self._timeout, self.served > 0 or self._idle_since is not None)
        if self._ended:
            raise _Ended
        if (silence := now - self._heard) > self._patience:
            raise Unreachable(f"the run has been unreachable for {silence:.0f} s")
        if silence > NOTICE and now - self._noticed > NOTICE:
            self._say(f"waiting for the run to answer ({silence:.0f} s of at most {self._patience:g})")
            self._noticed = now


class Unreachable(RunError):
    """The run has not answered for longer than the actor's patience."""
