"""Jobs spread over the machine's cores, once that is worth starting processes."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress

from threadpoolctl import threadpool_limits

from hytq.processes import Result, WorkerPool, room_for_workers

WORTHWHILE = 1.0  # seconds of work left
TIMEOUT = 60.0  # seconds for one call to a simulator in a worker


def run_jobs(jobs: Sequence[Callable[[], Result]], spread: bool = True) -> Generator[Result, None, None]:
    """Yields what each job returns, in order. The results are the same on any number of cores.

    A worker may fail where this process would not, which may hold the only licence. So whatever fails in a worker is
    done again here, and raises its error if that is the job's own.
    """
    workers = room_for_workers() if spread else 1
    started = time.monotonic()
    done = 0
    with threadpool_limits(1):  # BLAS may round differently with more
        while workers > 1 and done < len(jobs) - 1:
            yield jobs[done]()
            done += 1
            if (time.monotonic() - started) / done * (len(jobs) - done) > WORTHWHILE:
                pool = WorkerPool[int, Result](lambda index: jobs[index](), workers, TIMEOUT)
                with closing(pool), suppress(Exception):
                    for result in pool.map(range(done, len(jobs))):
                        yield result
                        done += 1
                break
        for job in jobs[done:]:
            yield job()
