"""Calling a simulator in a fork, so that one which hangs, crashes or keeps state cannot harm the caller."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from hytq import whereabouts
from hytq.errors import InputError, RunError, describe
from hytq.processes import die_with_parent, ending

T = TypeVar("T")


def in_fork(function: Callable[[], T], seconds: float, cpu_seconds: float = 0.0) -> T | None:
    """What the function returns, or None if it raises, crashes or runs out of time. What it prints is dropped.

    `cpu_seconds`, unless 0, limits its CPU time too.
    """

    def quietly() -> T:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        return function()

    with suppress(OSError, EOFError), _forked(quietly) as (_, answers):
        return answers.recv() if answers.poll(seconds) else None
    return None


def watched(function: Callable[[], T], seconds: float) -> T:
    """What the function returns or raises. A crash is an error, as are `seconds` with no new call to a simulator."""
    board = whereabouts.board()

    def telling() -> tuple[Any, Exception | None]:
        whereabouts.use(board)
        try:
            return function(), None
        except (InputError, RunError) as error:
            return None, error
        except (Exception, SystemExit) as error:
            return None, RunError(f"the simulator failed{whereabouts.read()[1]}: {describe(error)}")
        finally:
            sys.stdout.flush()

    with _forked(telling) as (child, answers):
        calls, moved = 0, time.monotonic()
        while not answers.poll(0.2):
            whereabouts.note("")  # in case this process is watched too
            if (now := whereabouts.read(board))[0] != calls:
                calls, moved = now[0], time.monotonic()
            elif time.monotonic() - moved > seconds:
                advice = "narrow the range, or raise --actor-timeout if it is only slow"
                raise RunError(f"the simulator has not answered for {seconds:g} s{now[1]}: {advice}")
        try:
            result, error = answers.recv()
        except EOFError:
            end: Any = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            status = end.si_status if end.si_code == os.CLD_EXITED else -end.si_status
            raise RunError(f"the simulator crashed{whereabouts.read(board)[1]}: its process {ending(status)}") from None
    if error:
        raise error
    return result


@contextmanager
def _forked(function: Callable[[], object]) -> Iterator[tuple[int, Connection]]:
    (ours, theirs), parent = multiprocessing.Pipe(duplex=False), os.getpid()
    sys.stdout.flush()
    with ours, theirs:
        if not (child := os.fork()):
            try:
                die_with_parent(parent)
                theirs.send(function())
            finally:
                os._exit(0)
        try:
            theirs.close()
            yield child, ours
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
