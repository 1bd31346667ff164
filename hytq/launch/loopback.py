"""Keeping a Reverb server off the network. It binds every interface, and has no setting for that."""

import os
import socket
from contextlib import suppress

from hytq.errors import RunError


def confine(port: int) -> None:
    """Ties this process's sockets that listen on the port to the loopback device."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # it is no socket, or has closed since
            link = socket.socket(fileno=descriptor)
            try:
                listens = link.family != socket.AF_UNIX and link.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if listens and link.getsockname()[1] == port:
                    _bind_to_loopback(link)
            finally:
                link.detach()


def _bind_to_loopback(listener: socket.socket) -> None:
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    except OSError as error:
        raise RunError(f"cannot keep Reverb to this machine ({error.strerror}), which takes Linux 5.7") from error
