"""What crosses the network, as signed bytes. Nothing is parsed before its signature has been checked."""

import hmac
import io
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hytq import files

_SIGNATURE = 32
_PAGE_HEADER = struct.Struct("<I")  # rows in use


@dataclass(frozen=True)
class Message:
    kind: str
    run: str  # the id of the launch that it belongs to
    content: dict[str, Any] = field(default_factory=dict)
    arrays: files.Arrays = field(default_factory=dict)


class Ticket(NamedTuple):
    """An order for episodes. Any actor that serves it gives the same result."""

    iteration: int  # which iterate to follow
    validation: bool  # if so, the episodes are greedy and only their returns are sent
    number: int
    seed: int
    episodes: int


class Signer:
    """HMAC-SHA256 under the run's token. `dropped` counts what failed its check."""

    def __init__(self, token: str) -> None:
        self._key = token.encode()
        self.dropped = 0

    def seal(self, message: Message) -> np.ndarray:
        buffer = io.BytesIO()
        metadata = {"kind": message.kind, "run": message.run, "content": message.content}
        files.save_arrays(buffer, "message", metadata, message.arrays)
        return self._signed("message", buffer.getvalue())

    def open(self, sealed: np.ndarray) -> Message | None:
        if (payload := self._verified("message", sealed)) is None:
            return None
        metadata, arrays = files.load_arrays(io.BytesIO(payload), "message", "a message from another node")
        return Message(**metadata, arrays=arrays)

    def seal_page(self, label: str, records: np.ndarray, capacity: int) -> np.ndarray:
        """Rows padded to `capacity`, since a Reverb writer takes one shape. `label` ties them to their place."""
        padding = bytes((capacity - len(records)) * records.itemsize)
        return self._signed(f"page {label}", _PAGE_HEADER.pack(len(records)) + records.tobytes() + padding)

    def open_page(self, label: str, sealed: np.ndarray, row_type: np.dtype) -> np.ndarray | None:
        if (payload := self._verified(f"page {label}", sealed)) is None:
            return None
        return np.frombuffer(payload, row_type, _PAGE_HEADER.unpack_from(payload)[0], _PAGE_HEADER.size)

    def _signature(self, label: str, payload: bytes) -> bytes:
        return hmac.digest(self._key, label.encode() + b"\0" + payload, "sha256")

    def _signed(self, label: str, payload: bytes) -> np.ndarray:
        return np.frombuffer(self._signature(label, payload) + payload, np.uint8)  # Reverb strips zeros from bytes

    def _verified(self, label: str, sealed: np.ndarray) -> bytes | None:
        raw = sealed.tobytes() if sealed.dtype == np.uint8 else b""
        payload = raw[_SIGNATURE:]
        if hmac.compare_digest(raw[:_SIGNATURE], self._signature(label, payload)):
            return payload
        self.dropped += 1
        return None
