"""Runs a program in a child process and follows it. The launcher itself loads neither TensorFlow nor Launchpad.

Launchpad takes over signals and may kill its own process, so it cannot share one with a caller.
"""

import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle

from hytq.errors import InputError, RunError
from hytq.launch.job import Channel, Crash, Job, death

Listener = Callable[[dict[str, Any]], None]

CRASHES = 3  # in a row, with no iteration finished between them

# Not `-m`, which would let a user's queue.py in the working folder hide the standard library's.
_ENTRY = "import sys; del sys.path[0]; from hytq.launch.program import main; main()"

# One thread a library: sums then come in one order on any number of cores, and these small fits lose nothing.
_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "4",  # else Reverb's many threads each keep freed memory
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
}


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
            return _run_once(job, token, log, noting_progress, hold)
        except Crash as crash:
            crashes += 1
            if crashes == CRASHES:
                raise RunError(f"{crash}, {CRASHES} times in a row; {log} shows where") from crash
            listen({"kind": "note", "text": f"{crash}; starting again from the last finished iteration"})


def _run_once(job: Job, token: str, log: Path, listen: Listener, hold: Sequence[int]) -> None:
    try:
        output = log.open("ab")
    except OSError as error:
        raise RunError(f"cannot write {log}: {error.strerror}") from error
    reading, writing = os.pipe()
    with output, tempfile.TemporaryDirectory(prefix="hytq-") as scratch, open(reading, "rb", buffering=0) as pipe:
        try:
            order = Path(scratch) / "job"
            order.write_bytes(cloudpickle.dumps((job, Channel(writing, Path(scratch)))))
            # gRPC would send even localhost through a web proxy.
            direct = ",".join(filter(None, ["localhost", job.address.rpartition(":")[0]]))
            paths = os.pathsep.join(path or os.getcwd() for path in sys.path)
            program = subprocess.Popen(
                [sys.executable, "-c", _ENTRY, str(os.getpid()), order],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(writing, *hold),
                start_new_session=True,
                env=os.environ
                | _ENVIRONMENT
                | {"HYTQ_TOKEN": token, "PYTHONPATH": paths, "TMPDIR": scratch, "no_grpc_proxy": direct},
            )
        finally:
            os.close(writing)
        try:
            errors = _follow(program, pipe, listen)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
            program.wait()
            _wait_for_group(program.pid)
    if errors:
        raise (InputError if errors[0]["bad_input"] else Crash if errors[0]["crash"] else RunError)(errors[0]["text"])
    if program.returncode:
        raise death("the program", program.returncode, f"its output is in {log}")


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


def _wait_for_group(group: int) -> None:
    """Gives killed nodes a moment to release the port and the folder."""
    deadline = time.monotonic() + 1
    with suppress(ProcessLookupError):
        while time.monotonic() < deadline:
            os.killpg(group, 0)
            time.sleep(0.02)
