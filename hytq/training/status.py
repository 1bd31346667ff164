"""Keeps the file that `hytq status` reads up to date."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hytq.files import Json
from hytq.runs.folder import RunFolder

STATUS_SECONDS = 2.0


@contextmanager
def keeping_status(folder: RunFolder, status: Callable[[], Json]) -> Iterator[None]:
    stop = threading.Event()

    def write() -> None:
        while not stop.wait(STATUS_SECONDS):
            folder.write_status(status())

    (thread := threading.Thread(target=write, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        folder.write_status(status() | {"ended": True})
