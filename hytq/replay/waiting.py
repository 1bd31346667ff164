"""Bounded waits on calls that cannot be interrupted.

With its server gone, a Reverb call hangs and ignores signals. So each runs on a daemon thread, and the caller waits.
"""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar

T = TypeVar("T")

TICK = 0.25  # seconds


def in_background(call: Callable[[], T]) -> "futures.Future[T]":
    future: futures.Future[T] = futures.Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def wait_for(call: Callable[[], T], tick: Callable[[float], None]) -> T:
    """Returns the call's result. Meanwhile `tick` is told the seconds waited, and may raise to give up."""
    start = time.monotonic()
    future = in_background(call)
    while not futures.wait([future], TICK).done:
        tick(time.monotonic() - start)
    return future.result()
