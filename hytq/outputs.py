"""The files that users name with --out. hytq replaces one only if it wrote it, or is told to."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from hytq.errors import InputError
from hytq.files import atomic, reading

Output = Literal["export", "report", "calibration", "log", "plant"]

# How an output of each kind starts, where it does not hold its `mark`. A log cannot be made again, so none is known.
_SIGNATURES = {
    "report": rb"<!doctype html>.*<title>hytq report|policy,run,algo,divergence,level,seed,",
    "calibration": rb"# For `hytq train --config`\.",
}
_HEAD = 1024  # bytes in which a mark or a signature is looked for
# An export holds this, and `sealed` puts a checksum of the whole in place of the zeros, so that any edit shows.
SEAL = "Written by hytq, which replaces it only while it is unchanged. Checksum 0000000000000000"


@contextmanager
def output(path: Path, kind: Output, overwrite: bool = False, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yields an `atomic` file at a place that the user named, subject to `check_outputs`."""
    check_outputs([path], kind, overwrite)
    with atomic(path, mode) as file:
        yield file


def check_outputs(paths: Iterable[Path], kind: Output, overwrite: bool = False) -> None:
    """Refuses to replace any file but hytq's own output of the same kind. Call it before long work, too."""
    for path in filter(os.path.lexists, paths):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is {'a folder' if path.is_dir() else 'not a plain file'}: choose another --out")
        if not (overwrite or is_free(path, kind)):
            why = ", and is not as this hytq wrote it" if kind == "export" else ""
            raise InputError(f"{path} already exists{why}: choose another --out, or add --overwrite to replace it")


def sealed(content: bytes) -> bytes:
    """Fills in the checksum of an export that holds `SEAL`, or makes it anew."""
    opening = SEAL.rstrip("0").encode()
    before, _, rest = content.partition(opening)
    after = rest[len(SEAL) - len(opening) :]
    return before + opening + hashlib.sha256(before + after).hexdigest()[:16].encode() + after


def mark(kind: Output) -> str:
    """Returns the text by which hytq knows its own output. It goes in an early comment, or a PNG's `Software`."""
    return f"Written by hytq, which replaces it with its next {kind}"


def is_free(path: Path, kind: Output) -> bool:
    """Returns whether nothing is there, or only an empty file or hytq's own output of this kind."""
    if kind == "export" and path.is_file():
        with reading(path):
            content = path.read_bytes()
        return not content or content == sealed(content)
    if kind not in _SIGNATURES or not path.is_file():
        return not os.path.lexists(path)
    with reading(path), path.open("rb") as file:
        head = file.read(_HEAD)
    return not head or mark(kind).encode() in head or bool(re.match(_SIGNATURES[kind], head, re.DOTALL))
