"""Keeping a port to one run. Reverb sets SO_REUSEPORT, so two servers would otherwise share one without an error."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from hytq.errors import InputError


@contextmanager
def reserved(port: int | None) -> Iterator[tuple[int, int]]:
    """Yields the port, a free one if None, and a descriptor that holds it against other runs while it is open."""
    for attempt in range(1 if port else 20, 0, -1):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                with socket.create_server(("", port or 0)) as probe:
                    number = probe.getsockname()[1]
                    claim.bind(f"\0hytq-port-{number}")  # an abstract name, which the kernel frees with its holder
            except OSError as error:
                if attempt > 1:
                    continue
                raise InputError(f"cannot use port {port or ''}: {os.strerror(error.errno or 0)}") from error
            yield number, claim.fileno()
            return
