"""Calls to one function, spread over the machine's cores once that is worth starting processes.

The processes are fresh interpreters, not forks, so the caller may have TensorFlow loaded. They do not run its main
module again, so it may be a notebook or a script with no guard.
"""

import os
import pickle
import resource
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

import cloudpickle
import loky
from threadpoolctl import threadpool_limits

from hytq.processes import die_with_parent

WORTHWHILE = 5.0  # seconds of work left; a process takes about one to start

Task = TypeVar("Task")
Result = TypeVar("Result")
_function: Any = None  # in a worker


class Cores(Generic[Task, Result]):
    """Gives the results that the caller's own process would.

    A new process can differ from the caller, which may have changed a module's variable or hold the only licence. So
    the workers are kept only if they repeat the caller's results for `probes`. Whatever fails in a worker, or cannot
    be sent to one, is done by the caller, which then raises the error if it is the task's own.
    """

    def __init__(self, function: Callable[[Task], Result], probes: Sequence[Task], spread: bool) -> None:
        self._function = function
        self._probes = probes
        self._workers = loky.cpu_count() if spread else 1
        self._pool: loky.ProcessPoolExecutor | None = None
        self._threads = threadpool_limits(1)  # BLAS may round differently with more

    def map(self, tasks: Sequence[Task]) -> Iterator[Result]:
        done = 0
        started = time.monotonic()
        while done < len(tasks):
            left = len(tasks) - done
            slow = done > 0 and left > 1 and (time.monotonic() - started) / done * left > WORTHWHILE
            if self._pool is None and not (slow and self._workers > 1):
                yield self._function(tasks[done])
                done += 1
                continue
            try:
                for result in self._started(left).map(_call, tasks[done:]):
                    yield result
                    done += 1
            except Exception:
                self._stop()

    def _started(self, tasks: int) -> loky.ProcessPoolExecutor:
        if self._pool is None:
            order = (os.getpid(), cloudpickle.dumps(self._function))
            self._pool = loky.ProcessPoolExecutor(
                min(self._workers, tasks, _room()), initializer=_begin, initargs=order
            )
            theirs = self._pool.map(_call, self._probes)
            if [*map(self._function, self._probes)] != [*theirs]:
                raise ChildProcessError("a new process gives other results")
        return self._pool

    def _stop(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = None
        self._workers = 1

    def close(self) -> None:
        self._stop()
        self._threads.restore_original_limits()


def _room() -> int:
    """How many processes fit in half the machine's memory, if each grows as large as this one has."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, memory // 2 // (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10))


def _begin(parent: int, function: bytes) -> None:
    global _function
    die_with_parent(parent)
    os.dup2(2, 1)  # a simulator may print, and the caller's output may be JSON
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller ends its workers
    with suppress(Exception):  # the probes then fail, with no traceback on the user's screen
        _function = pickle.loads(function)
    threadpool_limits(1)


def _call(task: Any) -> Any:
    return _function(task)
