"""Calling a simulator in a fork with a time-out, so that one which hangs, crashes or keeps state costs nothing."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

from hytq.processes import die_with_parent

T = TypeVar("T")


def in_fork(function: Callable[[], T], seconds: float, cpu_seconds: float = 0.0) -> T | None:
    """What the function returns, or None if it raises, crashes or runs out of time. What it prints is dropped.

    `cpu_seconds`, unless 0, limits its CPU time too.
    """
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours, theirs, suppress(OSError, EOFError):
        parent = os.getpid()
        if not (child := os.fork()):
            die_with_parent(parent)
            _answer(function, cpu_seconds, theirs)
        try:
            theirs.close()
            return ours.recv() if ours.poll(seconds) else None
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    return None


def _answer(function: Callable[[], object], cpu_seconds: float, caller: Connection) -> NoReturn:
    try:
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        caller.send(function())
    finally:
        os._exit(0)
