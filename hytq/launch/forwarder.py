"""The way from other hosts to Reverb, which cannot authenticate and so stays on loopback.

The head takes TLS on the run's port and passes it to Reverb. An actor's host offers a private Unix socket, and passes
that to the head. Each end runs on a thread of its launcher.
"""

import asyncio
import os
import socket
import ssl
import tempfile
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from hytq.errors import InputError
from hytq.launch import certificates

HANDSHAKE = 10.0  # seconds for a peer to prove the token
UNPROVEN = 256  # connections that have yet to; one more closes the oldest
SILENCE = 30  # seconds without an answer, after which a link counts as cut
_BLOCK = 1 << 18
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@contextmanager
def at_head(port: int, reverb_port: int, token: str) -> Iterator[None]:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=4096) as listener:
        _keep_alive(listener)  # accepted sockets inherit it
        reverb = partial(asyncio.open_connection, "localhost", reverb_port, limit=_BLOCK)
        with _running(_accept(listener, certificates.context(token, head=True), reverb)):
            yield


@contextmanager
def to_head(address: str, token: str) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yields the address to give Reverb's client, and a check that raises once the head has refused the token."""
    (host, _, port), tls, refused = address.rpartition(":"), certificates.context(token, head=False), threading.Event()

    async def head() -> Streams:
        try:
            opening = asyncio.open_connection(host.strip("[]"), int(port), ssl=tls, limit=_BLOCK)
            reader, writer = await asyncio.wait_for(opening, HANDSHAKE)
        except ssl.SSLCertVerificationError:
            refused.set()
            raise
        _keep_alive(writer.get_extra_info("socket"))
        return reader, writer

    def check() -> None:
        if refused.is_set():
            raise InputError(f"the run at {address} has another token: use the one in its run folder")

    with tempfile.TemporaryDirectory(prefix="hytq-") as folder, socket.socket(socket.AF_UNIX) as listener:
        short = os.open(folder, os.O_RDONLY)  # a socket's path has at most 107 bytes
        try:
            listener.bind(path := f"/proc/{os.getpid()}/fd/{short}/reverb")
            listener.listen(1024)
            with _running(_accept(listener, None, head)):
                yield f"unix:{path}", check
        finally:
            os.close(short)


def _keep_alive(link: Any) -> None:
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    times = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 5, socket.TCP_USER_TIMEOUT: 1000 * SILENCE}
    for option, value in (times | {socket.TCP_NODELAY: 1}).items():
        link.setsockopt(socket.IPPROTO_TCP, option, value)


@contextmanager
def _running(work: Coroutine[Any, Any, None]) -> Iterator[None]:
    stop = threading.Event()

    async def main() -> None:
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # a stranger may not fill the screen
        task = asyncio.create_task(work)
        while not (stop.is_set() or task.done()):
            await asyncio.sleep(0.1)

    (thread := threading.Thread(target=asyncio.run, args=(main(),), daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(5)


async def _accept(
    listener: socket.socket, tls: ssl.SSLContext | None, onward: Callable[[], Awaitable[Streams]]
) -> None:
    loop, tasks, unproven = asyncio.get_running_loop(), set[asyncio.Task](), dict[socket.socket, None]()
    listener.setblocking(False)

    async def serve(link: socket.socket) -> None:
        protocol = asyncio.StreamReaderProtocol(reader := asyncio.StreamReader(_BLOCK))
        try:
            seconds = HANDSHAKE if tls else None
            opening = loop.connect_accepted_socket(lambda: protocol, link, ssl=tls, ssl_handshake_timeout=seconds)
            transport, _ = await opening
        except OSError:
            return
        finally:
            unproven.pop(link, None)
        await _join((reader, asyncio.StreamWriter(transport, protocol, reader, loop)), onward)

    while True:
        try:
            link, _ = await loop.sock_accept(listener)
        except OSError:  # out of descriptors, or the peer has gone
            await asyncio.sleep(0.05)
            continue
        unproven[link] = None
        tasks.add(task := asyncio.create_task(serve(link)))
        task.add_done_callback(tasks.discard)
        if tls and len(unproven) > UNPROVEN:
            del unproven[oldest := next(iter(unproven))]
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        await asyncio.sleep(0)


async def _join(near: Streams, onward: Callable[[], Awaitable[Streams]]) -> None:
    """It keeps trying the far end for as long as gRPC waits, since after a refusal gRPC stays away for seconds."""
    writers, deadline = [near[1]], asyncio.get_running_loop().time() + 20
    try:
        while len(writers) == 1 and asyncio.get_running_loop().time() < deadline:
            try:
                reader, writer = await onward()
                writers.append(writer)
            except (OSError, asyncio.TimeoutError):
                await asyncio.sleep(0.2)
        if len(writers) == 2:
            copies = [asyncio.create_task(_copy(*pair)) for pair in ((near[0], writer), (reader, near[1]))]
            await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for one in writers:
            one.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while block := await reader.read(_BLOCK):
            writer.write(block)
            await writer.drain()
