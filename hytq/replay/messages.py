"""What crosses the network, as sealed bytes. Nothing is parsed before it has proved to come from the run."""

import io
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from hytq.files import Arrays

_PROTOCOL = b"hytq items 5"  # part of the key, so that nodes which would misread each other's items drop them
_NONCE = 12  # bytes


@dataclass(frozen=True)
class Message:
    kind: str
    run: str  # the id of the launch that it belongs to
    content: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """A line of JSON, then each array as `.npy`."""
        buffer = io.BytesIO()
        buffer.write(json.dumps([self.kind, self.run, self.content, list(self.arrays)]).encode() + b"\n")
        for array in self.arrays.values():
            np.save(buffer, array, allow_pickle=False)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, payload: bytes) -> "Message":
        buffer = io.BytesIO(payload)
        kind, run, content, names = json.loads(buffer.readline())
        return cls(kind, run, content, {name: np.load(buffer, allow_pickle=False) for name in names})


class Place(NamedTuple):
    """How far a lane has come: all that another actor needs to play it up to here again."""

    lane: int
    episode: int = 0
    point: tuple[float, ...] = ()  # in a family, the episode's parameters
    actions: str = ""  # those so far, as base64 of their bytes


class Ticket(NamedTuple):
    """An order for episodes, or for the next steps of some lanes. Any actor that serves it gives the same result."""

    iteration: int  # which iterate to follow
    validation: bool  # if so, the episodes are greedy and only their returns are sent
    number: int
    seed: int
    episodes: int
    parameters: tuple[
        float, ...
    ] = ()  # the family's point for each episode, end to end; or for lanes, some to draw from
    places: tuple[Place, ...] = ()
    annealed: float = 0.0  # the share of --anneal-steps that has passed
    uniform: bool = False  # whether every action explores
    first: bool = False  # of the run: its actor also tries whether the simulator is deterministic
    shift: float = 0.0  # action noise that is added, to show the return under a shift
    members: tuple[
        int, ...
    ] = ()  # of a search: the first and the end of the policy's slots that each play the episodes
    starts: tuple[int, ...] = ()  # of a search or a trial of a whole policy: the seed of each episode's reset
    gamma: float = 1.0  # of a validation's discounted returns

    @classmethod
    def from_json(cls, values: list[Any]) -> "Ticket":
        ticket = cls._make(tuple(value) if isinstance(value, list) else value for value in values)
        return ticket._replace(places=places(ticket.places))


def places(values: Iterable[Any]) -> tuple[Place, ...]:
    return tuple(Place(lane, episode, tuple(point), actions) for lane, episode, point, actions in values)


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
