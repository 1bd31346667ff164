"""Who may use a run: the lock on its folder, and the token that seals its messages."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hytq import files
from hytq.errors import InputError

HEAD_LOCK = ".head-lock"  # held for the learner, which under Slurm is on another host than the command
LOCK_SECONDS = 2.0  # to wait for a lock, since the nodes of a run that was just killed take a moment to go


@contextmanager
def locked(folder: Path, name: str = ".lock") -> Iterator[int]:
    """Makes the folder and keeps other runs out. Yields the lock's descriptor, for child processes to inherit."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()):  # in a folder that holds other things, the private files guard themselves
            folder.chmod(0o700)
        lock = (folder / name).open("ab")
    except OSError as error:
        raise InputError(f"cannot use {folder} as a run folder: {error.strerror}") from error
    with lock:
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise InputError(f"{folder} is in use by a run that is still going")
            time.sleep(0.05)
        yield lock.fileno()


def token(folder: Path) -> str:
    """Returns the key that seals the run's messages: `HYTQ_TOKEN`, or a file that only its owner can read."""
    if given := os.environ.get("HYTQ_TOKEN", "").strip():
        return given
    path = folder / "token"
    if not path.exists():
        files.write_bytes(path, secrets.token_hex(32).encode() + b"\n", files.PRIVATE)
    return read_token(path)


def read_token(path: Path) -> str:
    try:
        if path.stat().st_mode & 0o077:
            raise InputError(f"others can read the token in {path}: run chmod 600 on it")
        token = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read the token {path}: {error.strerror}") from error
    if not token:
        raise InputError(f"the token file {path} is empty")
    return token
