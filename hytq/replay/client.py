"""Reading and writing a run's tables. Every method may block for ever: call them through `waiting`."""

import itertools
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import reverb

from hytq.errors import RunError
from hytq.replay import tables
from hytq.replay.messages import Message, Signer
from hytq.transitions import Transitions

PAGE_BYTES = 1 << 20
PENDING = 40  # unconfirmed items of one writer; Reverb complains at 50


class Replay:
    def __init__(self, address: str, token: str) -> None:
        self._address, self._signer = address, Signer(token)

    @cached_property
    def _client(self) -> reverb.Client:
        """Made once the server listens: after a refused connection, gRPC waits between 1 and 30 s to try again."""
        host, _, port = self._address.rpartition(":")
        for attempt in itertools.count(1):
            with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=5):
                break
            time.sleep(min(0.002 * attempt, 0.5))
        return reverb.Client(self._address)

    @property
    def dropped(self) -> int:
        """How many messages and blocks have failed their signature."""
        return self._signer.dropped

    def send(self, table: str, *messages: Message) -> None:
        sealed = [self._signer.seal(message) for message in messages]
        for size in dict.fromkeys(map(len, sealed)):  # a writer takes one shape
            writer = self._client.trajectory_writer(1, validate_items=False)
            for one in (one for one in sealed if len(one) == size):
                writer.append(one)
                writer.create_item(table, 0, writer.history[-1:])
            _finish(writer)

    def receive(self, table: str) -> Message | None:
        """The message in a slot, or the next in a queue. None if its signature is wrong."""
        return self._signer.open(self._sample(table).data[0])

    def commit(self, message: Message, data: Transitions | None) -> None:
        """Adds each step's block to its online table, then one commit item over the same chunks.

        The learner reads commits alone, so an actor that dies half way has added nothing that is trained on.
        """
        if data is None:
            return self.send(tables.COMMITS, message)
        steps = _by_step(data, int(data.steps.max()) + 1)
        capacity = max(map(len, steps))
        writer = self._client.trajectory_writer(len(steps) + 1, validate_items=False)
        for h, records in enumerate(steps):
            writer.append({"pages": self._signer.seal_page(_commit_label(message, h), records, capacity)})
            writer.create_item(tables.step_table("online", h), 0, writer.history["pages"][-1:])
            writer.flush(block_until_num_items=PENDING)
        pages = writer.history["pages"][-len(steps) :]
        writer.flush()
        content, arrays = {**message.content, "steps": len(steps)}, {**message.arrays, "record": steps[0][:0]}
        counted = Message(message.kind, message.run, content, arrays)
        writer.append({"message": self._signer.seal(counted)})
        writer.create_item(tables.COMMITS, 0, [writer.history["message"][-1:], pages])
        _finish(writer)

    def receive_commit(self) -> tuple[Message, Transitions | None] | None:
        """The next message for the learner, with its transitions by step. None if any signature is wrong."""
        sealed, *rest = self._sample(tables.COMMITS).data
        if (message := self._signer.open(sealed)) is None:
            return None
        if "steps" not in message.content:
            return message, None
        if not rest or rest[0].shape[:1] != (message.content["steps"],):
            self._signer.dropped += 1
            return None
        labels = [_commit_label(message, h) for h in range(len(rest[0]))]
        records = self._open_pages(labels, rest[0], message.arrays["record"].dtype)
        return None if records is None else (message, Transitions.from_records(records))

    def fill(self, source: str, run: str, data: Transitions, horizon: int) -> None:
        """Writes the rows of each step as one item of its table. Steps past the horizon wrap round."""
        if not len(data):
            return
        steps = _by_step(data, horizon)
        capacity = max(1, min(-(-len(data.frames) // horizon), PAGE_BYTES // steps[0].itemsize))
        most = max(len(records) for records in steps) // capacity + 1
        writer = self._client.trajectory_writer(most, validate_items=False)
        writer.configure(("pages",), num_keep_alive_refs=most, max_chunk_length=1)  # else a read fetches other steps
        for h, records in enumerate(steps):
            table, starts = tables.step_table(source, h), range(0, len(records), capacity)
            for page, start in enumerate(starts):
                label = f"{run} {table} {page} of {len(starts)}"
                writer.append({"pages": self._signer.seal_page(label, records[start : start + capacity], capacity)})
            if starts:
                writer.create_item(table, 0, writer.history["pages"][-len(starts) :])
                writer.flush(block_until_num_items=PENDING)
        _finish(writer)

    def read_offline(self, run: str, horizon: int, row_type: np.dtype, rows: int) -> Transitions:
        """All `rows` records of the offline tables, step by step."""
        records, filled, sizes = np.empty(rows, row_type), 0, self.sizes()
        for table in (tables.step_table("offline", h) for h in range(horizon)):
            for item in self.items(table, sizes[table]):
                pages = np.atleast_2d(item)
                labels = [f"{run} {table} {page} of {len(pages)}" for page in range(len(pages))]
                if (block := self._open_pages(labels, pages, row_type)) is not None:
                    records[filled : filled + len(block)] = block
                    filled += len(block)
                    break
        if filled != rows:
            raise RunError(f"the offline tables hold {filled:,} of {rows:,} rows: another client has emptied them")
        return Transitions.from_records(records)

    def sizes(self) -> dict[str, int]:
        """Items in each table."""
        return {name: info.current_size for name, info in self._client.server_info().items()}

    def items(self, table: str, count: int) -> Iterator[np.ndarray]:
        """The sealed pages of `count` different items of a step's table, which keeps them all."""
        for _ in range(count):
            sample = self._sample(table)
            yield sample.data[0]
            if count > 1:
                self._client.mutate_priorities(table, {sample.info.key: sample.info.priority + 1})

    def _open_pages(self, labels: list[str], pages: np.ndarray, row_type: np.dtype) -> np.ndarray | None:
        blocks = []
        for label, page in zip(labels, pages, strict=True):
            if (block := self._signer.open_page(label, np.asarray(page), row_type)) is None:
                return None
            blocks.append(block.view(np.uint8))
        return np.concatenate(blocks).view(row_type)

    def _sample(self, table: str) -> Any:
        (sample,) = self._client.sample(table, emit_timesteps=False)  # run to its end: an abandoned one drops an item
        return sample


def _finish(writer: reverb.TrajectoryWriter) -> None:
    writer.flush()  # closing without it drops what is pending
    writer.close()


def _commit_label(message: Message, h: int) -> str:
    return f"{message.run} ticket {list(message.content['ticket'])} step {h}"


def _by_step(data: Transitions, horizon: int) -> list[np.ndarray]:
    records = data.to_records()
    tables_of_rows = records["steps"] % horizon
    ordered = records[np.argsort(tables_of_rows, kind="stable")]
    return np.split(ordered, np.cumsum(np.bincount(tables_of_rows, minlength=horizon))[:-1])
