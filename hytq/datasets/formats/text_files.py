"""Opening a text log, which may be compressed."""

import io
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from hytq.errors import InputError

MAX_TEXT_BYTES = 4_000_000_000
COMPRESSED = (".gz", ".bz2", ".zst")


def check_size(path: Path, most: Mapping[tuple[bytes, str], int]) -> None:
    """Refuses a file by its bytes, or by the count of a mark: `most` has each limit, by the mark and what it counts."""
    size, counts = path.stat().st_size, Counter[tuple[bytes, str]]()
    if path.suffix in COMPRESSED or min(most.values()) < size <= MAX_TEXT_BYTES:
        with pa.input_stream(str(path)) as stream:
            size = 0
            while size <= MAX_TEXT_BYTES and len(block := np.frombuffer(stream.read_buffer(1 << 20), np.uint8)):
                size += len(block)
                for key, limit in most.items():
                    counts[key] += np.count_nonzero(block == ord(key[0]))
                    if counts[key] > limit:
                        raise InputError(f"{path} has over {limit:,} {key[1]}, which is the limit")
        if not size:
            raise InputError(f"{path} is empty")
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{path} has at least {size:,} bytes of text; the limit is {MAX_TEXT_BYTES:,}")


def lines(path: Path) -> io.BufferedReader:
    """The file's bytes, which can be read by line."""
    return io.BufferedReader(pa.input_stream(str(path)))
