"""Transitions cut into blocks of bytes, one a Reverb item, and put together again exactly as they were.

A block holds rows of one table and the frames that no other block holds, each with its place in the whole. So blocks
may come in any order, and neither side ever makes a second copy of the whole.
"""

import math
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hytq.files import Arrays
from hytq.transitions import Transitions

BLOCK_BYTES = 2 << 20
_PLACE = "@"  # the field that holds a record's place


@dataclass(frozen=True)
class Shipment:
    """What a reader must know of the transitions before their blocks come."""

    name: str  # seals the blocks, so that those of another shipment are dropped
    counts: tuple[int, int]  # of rows and of frames
    types: tuple[np.dtype, np.dtype]  # of their records

    @classmethod
    def of(cls, data: Transitions) -> "Shipment":
        rows, frames = (
            np.dtype([(_PLACE, "<u4"), *((name, array.dtype, array.shape[1:]) for name, array in part.items())])
            for part in _parts(data)
        )
        return cls(secrets.token_hex(16), (len(data), len(data.frames)), (rows, frames))

    def arrays(self) -> Arrays:
        empty = {f"shipment/{part}": np.empty(0, kind) for part, kind in enumerate(self.types)}
        return empty | {"shipment/about": np.array([self.name, *map(str, self.counts)])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Shipment":
        name, rows, frames = arrays["shipment/about"].tolist()
        return cls(name, (int(rows), int(frames)), (arrays["shipment/0"].dtype, arrays["shipment/1"].dtype))

    def blocks(self, data: Transitions, tables: int) -> Iterator[tuple[int, bytes]]:
        """Yields each block with the number of its table. Steps wrap round the tables."""
        row_tables = data.steps % tables
        frame_tables = np.zeros(len(data.frames), np.int32)
        frame_tables[data.places + 1] = row_tables
        frame_tables[data.places] = row_tables
        used = int(row_tables.max(initial=0)) + 1
        for table, (rows, frames) in enumerate(
            zip(_groups(row_tables, used), _groups(frame_tables, used), strict=True)
        ):
            count = math.ceil((len(rows) * self.types[0].itemsize + len(frames) * self.types[1].itemsize) / BLOCK_BYTES)
            for number in range(count):
                places = [np.array_split(group, count)[number] for group in (rows, frames)]
                records = map(_records, _parts(data), self.types, places)
                yield table, b"".join([len(places[0]).to_bytes(4, "little"), *records])


class Assembly:
    """A shipment's transitions, as its blocks fill them in."""

    def __init__(self, shipment: Shipment) -> None:
        self._types = shipment.types
        self._filled = [np.zeros(count, bool) for count in shipment.counts]
        self._arrays = {
            name: np.empty(count, kind[name])
            for count, kind in zip(shipment.counts, shipment.types, strict=True)
            for name in (kind.names or ())[1:]
        }

    def add(self, block: bytes) -> None:
        rows = np.frombuffer(block, self._types[0], int.from_bytes(block[:4], "little"), 4)
        frames = np.frombuffer(block, self._types[1], offset=4 + rows.nbytes)
        for filled, records in zip(self._filled, (rows, frames), strict=True):
            places = records[_PLACE].astype(np.intp)
            filled[places] = True
            for name in (records.dtype.names or ())[1:]:
                self._arrays[name][places] = records[name]

    def whole(self) -> Transitions | None:
        """Returns the transitions, or None while a block is missing."""
        return Transitions.from_arrays(self._arrays) if all(filled.all() for filled in self._filled) else None


def _parts(data: Transitions) -> tuple[Arrays, Arrays]:
    return data.fields(), {"frames": data.frames}


def _groups(numbers: np.ndarray, tables: int) -> list[np.ndarray]:
    """Returns the places of each table's entries."""
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers, minlength=tables))[:-1])


def _records(arrays: Arrays, kind: np.dtype, places: np.ndarray) -> bytes:
    records = np.empty(len(places), kind)
    records[_PLACE] = places
    for name, array in arrays.items():
        records[name] = array.take(places, axis=0)
    return records.tobytes()
