"""Runs a program in a child process and follows it. The launcher itself loads neither TensorFlow nor Launchpad.

Launchpad takes over signals and may kill its own process, so it cannot share one with a caller.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import cloudpickle

from hytq.errors import RunError
from hytq.launch.job import Crash, Death, Event, Job, Listener, death, error_of
from hytq.launch.signals import orderly_end

CRASHES = 3  # in a row, with no iteration finished between them
TICK = 0.2  # seconds of silence after which a listener is sent a tick
_LONGEST_EVENT = 1 << 17  # bytes

# Not `-m`, which would let a user's queue.py in the working folder hide the standard library's.
_ENTRY = "import sys; del sys.path[0]; from hytq.launch.entry import main; main()"

# One thread a library, so that sums come in one order on any number of cores. The learner then takes the job's.
_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "4",  # else Reverb's many threads each keep freed memory
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "no_grpc_proxy": "localhost",  # else gRPC sends even that through a web proxy
}


class Program:
    """The program's process. It starts at once and is given its job later, so its imports overlap the caller's work."""

    def __init__(self) -> None:
        with ExitStack() as held:
            self._scratch = held.enter_context(tempfile.TemporaryDirectory(prefix="hytq-"))
            self._early_output = held.enter_context(tempfile.TemporaryFile())  # from before it has a log
            self._socket, programs_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            held.enter_context(self._socket)
            with programs_end:
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _ENTRY, str(os.getpid()), str(programs_end.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self._early_output,
                    stderr=self._early_output,
                    pass_fds=[programs_end.fileno()],
                    start_new_session=True,
                    env=self._environment(),
                )
            held.callback(self._kill)
            self._held = held.pop_all()

    def close(self) -> None:
        """Leaves no process and no temporary file."""
        self._held.close()

    def run(self, job: Job, token: str, log: Path, listen: Listener, hold: Sequence[int]) -> None:
        try:
            output = log.open("ab")
        except OSError as error:
            raise RunError(f"cannot write {log}: {error.strerror}") from error
        with output:
            self._send(job, token, [output.fileno(), *hold])
            errors = []
            for event in self._events():
                if event["kind"] == "error":
                    errors.append(error_of(event))
                else:
                    listen(event)
            if errors:
                raise max(errors, key=lambda error: isinstance(error, Death))  # the first, unless a death explains it
            if status := self._process.wait():
                self._early_output.seek(0)
                shutil.copyfileobj(self._early_output, output)
                raise death("the program", status, f"its output is in {log}")

    def _send(self, job: Job, token: str, descriptors: list[int]) -> None:
        """Sends the job in a file that has no name, since it holds the token."""
        with open(os.memfd_create("job"), "w+b") as order:
            # A simulator's import may have changed the path or the environment since the process started.
            cloudpickle.dump((_paths(), self._environment() | {"HYTQ_TOKEN": token}), order)
            cloudpickle.dump(job, order)
            order.seek(0)
            with suppress(ConnectionError):  # it has died, and its status will say so
                socket.send_fds(self._socket, [b"."], [order.fileno(), *descriptors])

    def _events(self) -> Iterator[Event]:
        """Yields events until the program ends, even if a simulator's own child then still holds the socket."""
        while True:
            ended = self._process.poll() is not None
            message = self._receive(0 if ended else TICK)
            if message:
                yield json.loads(message)
            elif ended or message == b"":
                return
            else:
                yield {"kind": "tick"}

    def _receive(self, seconds: float) -> bytes | None:
        """Returns the next message, an empty one if every node has gone, or None if the time is up."""
        self._socket.settimeout(seconds)
        try:
            return self._socket.recv(_LONGEST_EVENT)
        except (TimeoutError, BlockingIOError):
            return None
        except ConnectionResetError:  # it died before it had read its job
            return b""

    def _environment(self) -> dict[str, str]:
        places = {"PYTHONPATH": os.pathsep.join(_paths()), "TMPDIR": self._scratch}
        # By default TensorFlow takes all of a GPU's memory, which leaves none for the other runs of a sweep.
        return {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ, **_ENVIRONMENT, **places}

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        while self._receive(1):  # killed nodes hold the port and the folder for as long as the socket
            pass


_started_early: ContextVar[Program | None] = ContextVar("started_early", default=None)


@contextmanager
def head_start() -> Iterator[None]:
    """Starts the program's process now, for the next `run_program` in the block. An inner block shares the outer's."""
    with orderly_end(), closing(take_program()) as program:
        _started_early.set(program)
        try:
            yield
        finally:
            _started_early.set(None)


def take_program() -> Program:
    """Returns the program that has a head start, or else a new one."""
    program = _started_early.get() or Program()
    _started_early.set(None)
    return program


def run_program(job: Job, token: str, log: Path, listen: Listener, hold: Sequence[int] = ()) -> None:
    """Returns when the program has finished, and leaves no process behind. It inherits the descriptors in `hold`.

    A program that crashes is started again, and goes on from the last finished iteration.
    """
    crashes = 0

    def noting_progress(event: Event) -> None:
        nonlocal crashes
        if event["kind"] == "progress":
            crashes = 0
        listen(event)

    while True:
        try:
            with closing(take_program()) as program:
                return program.run(job, token, log, noting_progress, hold)
        except Crash as crash:
            crashes += 1
            if crashes == CRASHES:
                raise RunError(f"{crash}, {CRASHES} times in a row; {log} shows where") from crash
            listen({"kind": "note", "text": f"{crash}; starting again from the last finished iteration"})


def _paths() -> list[str]:
    return [path or os.getcwd() for path in sys.path]
