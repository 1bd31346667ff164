"""Calls to one function, spread over the machine's cores once that is worth starting processes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Generic

from threadpoolctl import threadpool_limits

from hytq.processes import Result, Task, WorkerPool, room_for_workers

WORTHWHILE = 1.0  # seconds of work left
TIMEOUT = 60.0  # seconds for one call to a simulator in a worker


class Cores(Generic[Task, Result]):
    """Gives the results that the caller's own process would.

    A worker may fail where the caller would not, which may hold the only licence. So whatever fails in a worker is done
    by the caller, which then raises the error if it is the task's own.
    """

    def __init__(self, function: Callable[[Task], Result], spread: bool) -> None:
        self._function = function
        size = room_for_workers()
        self._may_spread = spread and size > 1
        self._pool = WorkerPool(function, size, TIMEOUT)
        self._threads = threadpool_limits(1)  # BLAS may round differently with more

    def map(self, tasks: Sequence[Task]) -> Iterator[Result]:
        done = 0
        started = time.monotonic()
        while done < len(tasks):
            if self._may_spread and (time.monotonic() - started) * (len(tasks) - done) > WORTHWHILE * done > 0:
                self._may_spread = False
                with suppress(Exception):
                    for result in self._pool.map(tasks[done:]):
                        yield result
                        done += 1
                    self._may_spread = True
            else:
                yield self._function(tasks[done])
                done += 1

    def close(self) -> None:
        self._pool.close()
        self._threads.restore_original_limits()
