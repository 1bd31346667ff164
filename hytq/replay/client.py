"""Reading and writing a run's tables. Every method may block for ever: call them through `waiting`."""

import itertools
import math
import socket
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import reverb

from hytq.errors import RunError
from hytq.replay import tables
from hytq.replay.blocks import Assembly, Shipment
from hytq.replay.messages import Cipher, Message
from hytq.transitions import Transitions

_LENGTH = 4  # bytes that give the length of what is sealed, since padding may follow it


class Received(NamedTuple):
    message: Message
    data: Transitions | None
    waiting: int  # items behind it in the queue


class Replay:
    def __init__(self, address: str, token: str) -> None:
        self._address = address
        self._cipher = Cipher(token)

    @cached_property
    def _client(self) -> reverb.Client:
        """Made once the server listens: after a refused connection, gRPC waits between 1 and 30 s to try again."""
        host, _, port = self._address.rpartition(":")
        for attempt in itertools.count(1) if host != "unix" else ():  # a forwarder's socket is there from the start
            with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), timeout=5):
                break
            time.sleep(min(0.002 * attempt, 0.5))
        return reverb.Client(self._address)

    @property
    def dropped(self) -> int:
        """How many messages and blocks have failed their check."""
        return self._cipher.dropped

    def send(self, table: str, *messages: Message) -> None:
        self.send_each((table, message) for message in messages)

    def send_each(self, messages: Iterable[tuple[str, Message]]) -> None:
        """Sends each message to the table that it is paired with, all on one stream."""
        with self._writer(1) as writer:
            for table, message in messages:
                _add(writer, table, self._cipher.seal(table, message.to_bytes()))

    def receive(self, table: str) -> Message | None:
        """Returns a table's one message, or the next in a queue; or None if that is not sealed with the run's key."""
        return self._open(table, _unpadded(self._sample(table).data[0])[-1])

    def commit(self, message: Message, data: Transitions | None, count: int) -> None:
        """Adds the blocks to the `count` online tables, then one commit item over the same chunks.

        The learner reads commits alone, so an actor that dies half way has added nothing that is trained on.
        """
        if data is None:
            return self.send(tables.COMMITS, message)
        shipment = Shipment.of(data)
        blocks = [(h, self._cipher.seal(shipment.name, block)) for h, block in shipment.blocks(data, count)]
        message = replace(message, content=message.content | {"rows": True}, arrays=message.arrays | shipment.arrays())
        last = self._cipher.seal(tables.COMMITS, message.to_bytes())
        # An item's chunks have one size. At the parts' mean, padding is less than the data however ragged they are.
        parts = [*(block for _, block in blocks), last]
        size = _LENGTH + math.ceil(np.mean([*map(len, parts)]))
        total = sum(_pages(sealed, size) for sealed in parts)
        with self._writer(total) as writer:
            for h, block in blocks:
                writer.create_item(tables.step_table("online", h), _append(writer, block, size), 0)
            writer.flush()
            _append(writer, last, size)
            writer.create_item(tables.COMMITS, total, 0)

    def commits(self, count: int = 2**62) -> Iterator[Received]:
        """Yields those of the next `count` items for the learner whose every part passes its check.

        They come on one stream, since opening one for each would fall behind many actors' heartbeats.
        """
        for sample in self._client.sample(tables.COMMITS, count, emit_timesteps=False):
            *blocks, last = _unpadded(sample.data[0])
            if (message := self._open(tables.COMMITS, last)) is None:
                continue
            if "rows" not in message.content:
                yield Received(message, None, sample.info.table_size - 1)
            elif (data := self._assembled(Shipment.from_arrays(message.arrays), iter(blocks))) is not None:
                yield Received(message, data, sample.info.table_size - 1)

    def fill(self, source: str, data: Transitions, count: int) -> Shipment:
        """Adds the rows to the `count` tables of `source`. What it returns is needed to read them back."""
        shipment = Shipment.of(data)
        with self._writer(1) as writer:
            for h, block in shipment.blocks(data, count):
                _add(writer, tables.step_table(source, h), self._cipher.seal(shipment.name, block))
        return shipment

    def read(self, source: str, shipment: Shipment, earlier: Mapping[str, int]) -> Transitions:
        """Returns the rows that were last added. The tables held `earlier` items before, which have all been read."""
        sizes = {table: size for table, size in self.sizes().items() if table.startswith(f"{source}/")}
        items = (item for table, size in sizes.items() for item in self.items(table, size - earlier.get(table, 0)))
        if (data := self._assembled(shipment, (_unpadded(item)[-1] for item in items))) is None:
            raise RunError(f"the {source} tables do not hold all their rows: another client has changed them")
        return data

    def empty(self, source: str, count: int) -> None:
        for h in range(count):
            self._client.reset(tables.step_table(source, h))

    def sizes(self) -> dict[str, int]:
        """Returns the number of items in each table."""
        return {name: info.current_size for name, info in self._client.server_info().items()}

    def items(self, table: str, count: int) -> Iterator[np.ndarray]:
        """Yields `count` different items of a step's table, still sealed. The table keeps them all."""
        for _ in range(count):
            sample = self._sample(table)
            yield sample.data[0]
            self._client.mutate_priorities(table, {sample.info.key: sample.info.priority + 1})

    def _open(self, table: str, sealed: memoryview) -> Message | None:
        payload = self._cipher.open(table, sealed)
        return None if payload is None else Message.from_bytes(payload)

    def _assembled(self, shipment: Shipment, blocks: Iterator[memoryview]) -> Transitions | None:
        assembly = Assembly(shipment)
        for sealed in blocks:
            if (block := self._cipher.open(shipment.name, sealed)) is not None:
                assembly.add(block)
        return assembly.whole()

    def _writer(self, pages: int) -> reverb.Writer:
        """Returns a writer for items of up to `pages` chunks.

        Not a `trajectory_writer`: that starts its thread before it has initialised its fields, so a connection which
        is refused meanwhile frees a wild pointer. This one would spin while the server is away, hence the empty call.
        """
        self._client.mutate_priorities(tables.RUN)
        return self._client.writer(pages, chunk_length=1)

    def _sample(self, table: str) -> reverb.ReplaySample:
        (sample,) = self._client.sample(table, emit_timesteps=False)  # run to its end: an abandoned one drops an item
        return sample


def _add(writer: reverb.Writer, table: str, sealed: bytes) -> None:
    writer.create_item(table, _append(writer, sealed, _LENGTH + len(sealed)), 0)


def _pages(sealed: bytes, size: int) -> int:
    return math.ceil((_LENGTH + len(sealed)) / size)


def _append(writer: reverb.Writer, sealed: bytes, size: int) -> int:
    """Writes chunks of `size` bytes, and returns how many. They are uint8, since Reverb strips zeros from `bytes`."""
    count = _pages(sealed, size)
    padded = (len(sealed).to_bytes(_LENGTH, "little") + sealed).ljust(count * size, b"\0")
    for page in np.frombuffer(padded, np.uint8).reshape(count, size):
        writer.append(page)
    return count


def _unpadded(item: np.ndarray) -> list[memoryview]:
    """Returns the parts of an item. One that is not ours gives at least one part, which fails its check."""
    if item.dtype != np.uint8 or item.ndim != 2 or item.shape[1] <= _LENGTH:
        return [memoryview(b"")]
    raw = item.reshape(-1).data
    size = item.shape[1]
    parts = []
    start = 0
    while start < len(raw):
        length = int.from_bytes(raw[start : start + _LENGTH], "little")
        parts.append(raw[start + _LENGTH : start + _LENGTH + length])
        start += math.ceil((_LENGTH + length) / size) * size
    return parts
