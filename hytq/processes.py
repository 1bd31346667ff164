"""Worker processes, in which a simulator that hangs, crashes or keeps state cannot harm the caller."""

import ctypes
import math
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from multiprocessing import connection
from typing import Any, Generic, Protocol, TypeVar

from hytq import whereabouts
from hytq.errors import InputError, RunError, describe

Task = TypeVar("Task")
Result = TypeVar("Result")

POLL = 0.2  # seconds between two looks at a worker's count of calls
_PR_SET_PDEATHSIG = 1


class WorkerLost(RunError):
    """A worker process crashed or stopped answering, and is gone."""


class Codec(Protocol):
    """A module that turns values into bytes and back, as `pickle` does."""

    def dumps(self, value: object, /) -> bytes: ...

    def loads(self, message: bytes, /) -> Any: ...


class WorkerProcess(Generic[Task, Result]):
    """A child process that applies `function` to one task at a time.

    It is a fork, so the function may be any closure, and what it stores stays in the child from task to task. Tasks
    and results are pickled. The child is lost if `timeout` seconds pass with no result and no new call to a simulator.
    The kernel kills it when the thread that started it ends.
    """

    def __init__(self, function: Callable[[Task], Result], timeout: float = math.inf) -> None:
        self.timeout = timeout
        self._codec = self._choose_codec()
        self.status: int | None = None  # the exit status, once it is closed
        self._whereabouts = whereabouts.shared_record()
        self._calls = 0
        self._last_heard = time.monotonic()
        self._connection, childs_end = connection.Pipe()
        with childs_end:
            self._pid = self._start(function, childs_end)

    def _choose_codec(self) -> Codec:
        import cloudpickle  # late, since another interpreter imports this module and may lack it

        return cloudpickle

    def _start(self, function: Callable[[Task], Result], childs_end: connection.Connection) -> int:
        parent = os.getpid()
        sys.stdout.flush()
        if child := os.fork():
            return child
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which ends its workers
            os.dup2(2, 1)  # a simulator may print, and the parent's output may be JSON
            sys.stdout = sys.stderr
            whereabouts.use(self._whereabouts)
            serve(function, childs_end, self._codec, parent)
        finally:
            os._exit(0)

    def fileno(self) -> int:
        return self._connection.fileno()

    def submit(self, task: Task) -> None:
        self._last_heard = time.monotonic()
        with suppress(ConnectionError):  # it has died, and `result` will say how
            self._connection.send_bytes(self._codec.dumps(task))

    def is_done(self, wait: float = 0.0) -> bool:
        """Returns whether the task has ended within `wait` seconds. Raises `WorkerLost` if its time is up."""
        if self._connection.poll(min(wait, self.timeout)):
            return True
        whereabouts.note("")  # this process may be a worker too
        calls, place = whereabouts.read(self._whereabouts)
        if calls != self._calls:
            self._calls = calls
            self._last_heard = time.monotonic()
        elif time.monotonic() - self._last_heard > self.timeout:
            self.close()
            advice = "narrow the range, or raise" if place else "raise"
            raise WorkerLost(
                f"the simulator has not answered for {self.timeout:g} s{place}: "
                f"{advice} --actor-timeout if it is only slow"
            )
        return False

    def result(self) -> Result:
        """Waits for the task's result. What the function raises arrives as an `InputError` or a `RunError`."""
        try:
            while not self.is_done(POLL):
                pass
            error_type, answer = self._codec.loads(self._connection.recv_bytes())
        except (EOFError, OSError):
            status = self.close()
            place = whereabouts.read(self._whereabouts)[1]
            raise WorkerLost(f"the simulator crashed{place}: its process {ending(status)}") from None
        except BaseException:  # an answer that is left unread would be taken for the next
            self.close()
            raise
        if error_type:
            raise error_type(answer)
        return answer

    def call(self, task: Task) -> Result:
        self.submit(task)
        return self.result()

    def close(self) -> int:
        """Kills the process and returns its exit status. A process that was already ending keeps its own."""
        if self.status is None:
            os.kill(self._pid, signal.SIGKILL)
            self.status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self._connection.close()
        return self.status


def serve(function: Callable[[Task], object], parents_end: connection.Connection, codec: Codec, parent: int) -> None:
    """Runs in a worker: answers each task with no error and the result, or with an error's type and message."""
    die_with_parent(parent)
    while True:
        try:
            message = parents_end.recv_bytes()
        except (EOFError, ConnectionError):  # the parent is ending
            return
        try:
            answer = codec.dumps([None, function(codec.loads(message))])
        except (InputError, RunError) as error:
            answer = codec.dumps([type(error), str(error)])
        except (Exception, SystemExit) as error:
            answer = codec.dumps([RunError, f"the simulator failed{whereabouts.read()[1]}: {describe(error)}"])
        sys.stdout.flush()
        parents_end.send_bytes(answer)


class WorkerPool(Generic[Task, Result]):
    """Up to `size` worker processes that share a list of tasks. Each starts when it is first needed."""

    def __init__(self, function: Callable[[Task], Result], size: int, timeout: float = math.inf) -> None:
        self._function = function
        self._size = size
        self._timeout = timeout
        self._idle: list[WorkerProcess[Task, Result]] = []

    def map(self, tasks: Iterable[Task]) -> Iterator[Result]:
        """Yields the results in the order of the tasks. The first failure is raised, and ends the tasks under way."""
        waiting = dict(enumerate(tasks))
        running: dict[WorkerProcess[Task, Result], int] = {}
        results: dict[int, Result] = {}
        try:
            for wanted in range(len(waiting)):
                while wanted not in results:
                    while waiting and len(running) < self._size:
                        worker = self._idle.pop() if self._idle else WorkerProcess(self._function, self._timeout)
                        running[worker] = next(iter(waiting))
                        worker.submit(waiting.pop(running[worker]))
                    connection.wait([worker.fileno() for worker in running], POLL)
                    for worker in [worker for worker in running if worker.is_done()]:
                        results[running[worker]] = worker.result()
                        del running[worker]
                        self._idle.append(worker)
                yield results.pop(wanted)
        finally:
            for worker in running:
                worker.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def call_in_worker(function: Callable[[], Result], timeout: float) -> Result:
    """Returns what the function returns in a worker process of its own."""
    worker: WorkerProcess[None, Result] = WorkerProcess(lambda _: function(), timeout)
    with closing(worker):
        return worker.call(None)


def try_in_worker(function: Callable[[], Result], seconds: float, cpu_seconds: float = 0.0) -> Result | None:
    """Returns what the function returns in a worker process, or None if it fails or takes more than `seconds` in all.

    What it prints is dropped. `cpu_seconds`, unless 0, limits its CPU time too.
    """

    def quietly() -> Result:
        whereabouts.use(whereabouts.shared_record())  # its calls go unseen, so they do not extend its time
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        return function()

    with suppress(OSError, InputError, RunError):
        return call_in_worker(quietly, seconds)
    return None


def room_for_workers() -> int:
    """Returns how many workers fit on this process's cores, and in half the memory if each grows as large as it has."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return max(1, min(len(os.sched_getaffinity(0)), memory // 2 // peak))


def die_with_parent(parent: int) -> None:
    """Has the kernel kill this process when `parent` ends, however it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def ending(status: int) -> str:
    """Returns a process's exit status in words."""
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
