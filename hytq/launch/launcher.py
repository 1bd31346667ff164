"""Runs a program in a child process and follows it. The launcher itself loads neither TensorFlow nor Launchpad.

Launchpad takes over signals and may kill its own process, so it cannot share one with a caller.
"""

import json
import os
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import cloudpickle

from hytq.errors import InputError, RunError
from hytq.launch.job import Channel, Crash, Job, death
from hytq.launch.signals import orderly_end

Listener = Callable[[dict[str, Any]], None]

CRASHES = 3  # in a row, with no iteration finished between them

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
}


class Program:
    """The program's process. It starts at once and is given its job later, so its imports overlap the caller's work."""

    def __init__(self) -> None:
        with ExitStack() as held:
            self._scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="hytq-")))
            reading, self._writing = os.pipe()
            self._pipe = held.enter_context(open(reading, "rb", buffering=0))
            self._socket, theirs = socket.socketpair()
            held.enter_context(self._socket)
            self._early = held.enter_context(tempfile.TemporaryFile())  # its output before it has a log
            with theirs, open(self._writing, "wb"):
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _ENTRY, str(os.getpid()), str(theirs.fileno()), self._scratch],
                    stdin=subprocess.DEVNULL,
                    stdout=self._early,
                    stderr=self._early,
                    pass_fds=(self._writing, theirs.fileno()),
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
            self._give(job, token, [output.fileno(), *hold])
            errors = _follow(self._process, self._pipe, listen)
            if self._process.returncode and not errors:
                self._early.seek(0)
                shutil.copyfileobj(self._early, output)
        if errors:
            cause = next((error for error in errors if error["death"]), errors[0])
            raise (InputError if cause["bad_input"] else Crash if cause["crash"] else RunError)(cause["text"])
        if self._process.returncode:
            raise death("the program", self._process.returncode, f"its output is in {log}")

    def _give(self, job: Job, token: str, descriptors: list[int]) -> None:
        # gRPC would send even localhost through a web proxy.
        environment = self._environment() | {"HYTQ_TOKEN": token, "no_grpc_proxy": "localhost"}
        with (self._scratch / "job").open("wb") as order:
            cloudpickle.dump((_paths(), environment), order)  # a simulator's import may have changed either
            cloudpickle.dump((job, Channel(self._writing, self._scratch)), order)
        with suppress(ConnectionError):  # it has died, and its status will say so
            socket.send_fds(self._socket, [b"."], descriptors)

    def _environment(self) -> dict[str, str]:
        own = {"PYTHONPATH": os.pathsep.join(_paths()), "TMPDIR": str(self._scratch)}
        # By default TensorFlow takes all of a GPU's memory, which leaves none for the other runs of a sweep.
        return {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ, **_ENVIRONMENT, **own}

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # Killed nodes hold the port and the folder for a moment, and let go of the pipe with them.
        with selectors.DefaultSelector() as selector:
            selector.register(self._pipe, selectors.EVENT_READ)
            while selector.select(1) and self._pipe.read(65536):
                pass


_early: ContextVar[Program | None] = ContextVar("early", default=None)


@contextmanager
def head_start() -> Iterator[None]:
    """Starts the program's process now, for the next `run_program` in the block. An inner block shares the outer's."""
    with orderly_end(), closing(_early.get() or Program()) as program:
        _early.set(program)
        try:
            yield
        finally:
            _early.set(None)


def take_program() -> Program:
    program = _early.get() or Program()
    _early.set(None)
    return program


def run_program(job: Job, token: str, log: Path, listen: Listener, hold: Sequence[int] = ()) -> None:
    """Returns when the program has finished, and leaves no process behind. It inherits the descriptors in `hold`.

    A program that crashes is started again, and goes on from the last finished iteration.
    """
    crashes = 0

    def noting_progress(event: dict[str, Any]) -> None:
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


def _follow(program: subprocess.Popen, pipe: Any, listen: Listener) -> list[dict[str, Any]]:
    errors = []
    for event in _events(program, pipe):
        if event["kind"] == "error":
            errors.append(event)
        else:
            listen(event)
    with suppress(subprocess.TimeoutExpired):
        program.wait(5)
    return errors


def _events(program: subprocess.Popen, pipe: Any) -> Iterator[dict[str, Any]]:
    """Ends with the program, even if a simulator's own child still holds the pipe. Silence yields ticks."""
    pending = b""
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while True:
            ended = program.poll() is not None
            if selector.select(0 if ended else 0.2):
                if not (chunk := pipe.read(65536)):
                    return
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)
            elif ended:
                return
            else:
                yield {"kind": "tick"}
