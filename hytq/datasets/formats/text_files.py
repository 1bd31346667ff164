"""Reading the bytes of a text log, which may be compressed."""

from pathlib import Path

import pyarrow as pa

from hytq.datasets.rows import MAX_ROWS
from hytq.errors import InputError

MAX_TEXT_BYTES = 4_000_000_000
COMPRESSED = (".gz", ".bz2", ".zst")


def read_text(path: Path) -> bytes:
    """Returns the file as UTF-8. Bytes of another encoding become U+FFFD, and matter only in a cell that is used."""
    content = bytearray()
    size = path.stat().st_size
    with pa.input_stream(str(path)) as stream:
        while size <= MAX_TEXT_BYTES and (block := stream.read(1 << 24)):
            content += block
            size = max(size, len(content))
    if size > MAX_TEXT_BYTES:
        raise InputError(f"{path} has at least {size:,} bytes of text; the limit is {MAX_TEXT_BYTES:,}")
    if b"\0" in content[:8]:
        raise InputError(f"{path} is not UTF-8 text: save it in UTF-8")
    if not content or content.isspace():
        raise InputError(f"{path} is empty")
    check_count(path, content.count(b"\n"), MAX_ROWS, "lines")
    return content if content.isascii() else content.decode("utf-8-sig", "replace").encode()  # type: ignore[return-value]


def check_count(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{path} has over {limit:,} {what}, which is the limit")
