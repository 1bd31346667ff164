"""Calling a simulator in a fork, so that one which hangs, crashes or keeps state cannot harm the caller."""

import mmap
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TypeVar

from hytq import whereabouts
from hytq.errors import InputError, RunError, describe
from hytq.processes import die_with_parent, ending

T = TypeVar("T")

POLL = 0.2  # seconds between looks at the fork's count of calls


def watched(function: Callable[[], T], seconds: float) -> T:
    """What the function returns or raises. A crash is an error, as are `seconds` with no new call to a simulator."""
    board = whereabouts.board()
    parent = os.getpid()
    answers, answering = multiprocessing.Pipe(duplex=False)
    sys.stdout.flush()
    with answers, answering:
        child = os.fork()
        if child == 0:
            try:
                die_with_parent(parent)
                whereabouts.use(board)
                answering.send(_outcome(function))
            finally:
                os._exit(0)
        try:
            answering.close()
            _wait(answers, board, seconds)
            outcome = answers.recv()
        except EOFError:
            outcome = None
        finally:
            os.kill(child, signal.SIGKILL)  # one that is already ending keeps its own status
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if outcome is None:
        raise RunError(f"the simulator crashed{whereabouts.read(board)[1]}: its process {ending(status)}")
    result, error = outcome
    if error:
        raise error
    return result


def in_fork(function: Callable[[], T], seconds: float, cpu_seconds: float = 0.0) -> T | None:
    """What the function returns, or None if it raises, crashes or runs out of time. What it prints is dropped.

    `cpu_seconds`, unless 0, limits its CPU time too.
    """

    def quietly() -> T:
        whereabouts.use(whereabouts.board())  # its calls go unseen, so that `seconds` limits the whole
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        return function()

    with suppress(OSError, InputError, RunError):
        return watched(quietly, seconds)
    return None


def _outcome(function: Callable[[], T]) -> tuple[T | None, Exception | None]:
    try:
        return function(), None
    except (InputError, RunError) as error:
        return None, error
    except (Exception, SystemExit) as error:
        return None, RunError(f"the simulator failed{whereabouts.read()[1]}: {describe(error)}")
    finally:
        sys.stdout.flush()


def _wait(answers: Connection, board: mmap.mmap, seconds: float) -> None:
    """Returns once the fork has answered or ended."""
    calls_seen = 0
    deadline = time.monotonic() + seconds
    while not answers.poll(min(POLL, seconds)):
        whereabouts.note("")  # in case this process is watched too
        calls, place = whereabouts.read(board)
        if calls != calls_seen:
            calls_seen = calls
            deadline = time.monotonic() + seconds
        elif time.monotonic() > deadline:
            advice = "narrow the range, or raise --actor-timeout if it is only slow"
            raise RunError(f"the simulator has not answered for {seconds:g} s{place}: {advice}")
