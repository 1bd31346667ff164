"""What crosses the network, as sealed bytes. Nothing is parsed before it has proved to come from the run."""

import json
import math
import os
from dataclasses import dataclass, field

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from hytq.files import Arrays, Json

_PROTOCOL = b"hytq items 6"  # part of the key, so that nodes which would misread each other's items drop them
_NONCE = 12  # bytes


@dataclass(frozen=True)
class Message:
    kind: str
    run: str  # the id of the launch that it belongs to
    content: Json = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """Returns a line of JSON, which gives each array's type and shape, and then the arrays' bytes."""
        headers = [[name, dtype_to_descr(array.dtype), array.shape] for name, array in self.arrays.items()]
        line = json.dumps([self.kind, self.run, self.content, headers]).encode()
        return b"".join([line, b"\n", *(array.tobytes() for array in self.arrays.values())])

    @classmethod
    def from_bytes(cls, payload: bytes) -> "Message":
        offset = payload.index(b"\n") + 1
        kind, run, content, headers = json.loads(payload[:offset])
        arrays = {}
        for name, description, shape in headers:
            array = np.frombuffer(payload, descr_to_dtype(description), math.prod(shape), offset)
            arrays[name] = array.reshape(shape).copy()
            offset += array.nbytes
        return cls(kind, run, content, arrays)


class Cipher:
    """AES-256-GCM under a key from the run's token. `dropped` counts what failed its check.

    `place` ties an item to where it belongs: a message to its table, and a block of rows to its shipment.
    """

    def __init__(self, token: str) -> None:
        self._aead = AESGCM(HKDF(SHA256(), 32, salt=None, info=_PROTOCOL).derive(os.fsencode(token)))
        self.dropped = 0

    def seal(self, place: str, payload: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._aead.encrypt(nonce, payload, place.encode())

    def open(self, place: str, sealed: bytes | memoryview) -> bytes | None:
        try:
            return self._aead.decrypt(sealed[:_NONCE], sealed[_NONCE:], place.encode())
        except (InvalidTag, ValueError):  # the latter for one too short to hold a nonce
            self.dropped += 1
            return None
