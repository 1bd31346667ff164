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
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from contextlib import closing, contextmanager, suppress
from functools import partial

from hytq.errors import InputError
from hytq.launch import certificates

HANDSHAKE = 10.0  # seconds for a peer to prove the token
UNPROVEN = 256  # connections that have yet to; one more closes the oldest
SILENCE = 30  # seconds without an answer, after which a link counts as cut
GRPC_PATIENCE = 20.0  # seconds for which gRPC waits for a connection to answer
_BLOCK = 1 << 18
_TCP_OPTIONS = {
    socket.TCP_KEEPIDLE: 5,
    socket.TCP_KEEPINTVL: 5,
    socket.TCP_USER_TIMEOUT: 1000 * SILENCE,
    socket.TCP_NODELAY: 1,
}

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Connect = Callable[[], Awaitable[Streams]]


@contextmanager
def at_head(port: int, reverb_port: int, token: str) -> Iterator[None]:
    """Passes connections to `port` that prove the token on to Reverb, until the block ends."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=4096) as listener:
        _keep_alive(listener)  # accepted sockets inherit it
        reverb = partial(asyncio.open_connection, "localhost", reverb_port, limit=_BLOCK)
        with _forwarding(listener, certificates.context(token, head=True), reverb):
            yield


@contextmanager
def to_head(address: str, token: str) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yields the address to give Reverb's client, and a check that raises once the head has refused the token."""
    host, _, port = address.rpartition(":")
    tls = certificates.context(token, head=False)
    refused = threading.Event()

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
            path = f"/proc/{os.getpid()}/fd/{short}/reverb"
            listener.bind(path)
            listener.listen(1024)
            with _forwarding(listener, None, head):
                yield f"unix:{path}", check
        finally:
            os.close(short)


def _keep_alive(link: socket.socket) -> None:
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _TCP_OPTIONS.items():
        link.setsockopt(socket.IPPROTO_TCP, option, value)


@contextmanager
def _forwarding(listener: socket.socket, tls: ssl.SSLContext | None, connect: Connect) -> Iterator[None]:
    """Joins each connection to the listener with a new one from `connect`, on a thread, until the block ends."""
    stop: futures.Future[None] = futures.Future()

    async def main() -> None:
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # a stranger may not fill the screen
        accepting = asyncio.create_task(_accept(listener, tls, connect))
        await asyncio.wrap_future(stop)
        accepting.cancel()

    thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set_result(None)
        thread.join(5)


async def _accept(listener: socket.socket, tls: ssl.SSLContext | None, connect: Connect) -> None:
    loop = asyncio.get_running_loop()
    tasks = set()  # which would otherwise be collected as garbage
    unproven: list[socket.socket] = []  # oldest first
    listener.setblocking(False)

    async def serve(link: socket.socket) -> None:
        reader = asyncio.StreamReader(_BLOCK)
        protocol = asyncio.StreamReaderProtocol(reader)
        try:
            transport, _ = await loop.connect_accepted_socket(
                lambda: protocol, link, ssl=tls, ssl_handshake_timeout=HANDSHAKE if tls else None
            )
        finally:
            if link in unproven:
                unproven.remove(link)
        await _join(reader, asyncio.StreamWriter(transport, protocol, reader, loop), connect)

    while True:
        try:
            link, _ = await loop.sock_accept(listener)
        except OSError:  # out of descriptors, or the peer has gone
            await asyncio.sleep(0.05)
            continue
        unproven.append(link)
        task = asyncio.create_task(serve(link))
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        if tls and len(unproven) > UNPROVEN:
            with suppress(OSError):
                unproven.pop(0).shutdown(socket.SHUT_RDWR)
        await asyncio.sleep(0)


async def _join(near_reader: asyncio.StreamReader, near_writer: asyncio.StreamWriter, connect: Connect) -> None:
    """Copies both ways between a connection and a new one to the far end, until either closes."""
    with closing(near_writer):
        far_reader, far_writer = await asyncio.wait_for(_keep_trying(connect), GRPC_PATIENCE)
        with closing(far_writer):
            copies = _copy(near_reader, far_writer), _copy(far_reader, near_writer)
            await asyncio.wait([*map(asyncio.create_task, copies)], return_when=asyncio.FIRST_COMPLETED)


async def _keep_trying(connect: Connect) -> Streams:
    """Hides refusals, since after one gRPC stays away for seconds."""
    while True:
        with suppress(OSError, asyncio.TimeoutError):
            return await connect()
        await asyncio.sleep(0.2)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while block := await reader.read(_BLOCK):
            writer.write(block)
            await writer.drain()
