"""Opening a text log, which may be compressed."""

import io
from pathlib import Path

import pyarrow as pa

from hytq.errors import InputError

MAX_TEXT_BYTES = 4_000_000_000
COMPRESSED = (".gz", ".bz2", ".zst")


def check_size(path: Path) -> None:
    size = path.stat().st_size
    if path.suffix in COMPRESSED:
        with pa.input_stream(str(path)) as stream:
            size = 0
            while size <= MAX_TEXT_BYTES and (block := stream.read_buffer(1 << 22)):
                size += len(block)
        if not size:
            raise InputError(f"{path} is empty")
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{path} has at least {size:,} bytes of text; the limit is {MAX_TEXT_BYTES:,}")


def lines(path: Path) -> io.BufferedReader:
    """The file's bytes, which can be read by line."""
    return io.BufferedReader(pa.input_stream(str(path)))
