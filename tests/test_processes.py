"""Worker processes, and a pool of them."""

import os
import time
from contextlib import closing

import psutil
import pytest

from hytq import whereabouts
from hytq.errors import InputError, RunError
from hytq.processes import WorkerLost, WorkerPool, call_in_worker, try_in_worker


def call_for_ever():
    while True:
        whereabouts.note("")


@pytest.mark.parametrize("failure", [lambda: time.sleep(60), call_for_ever, lambda: os._exit(1), lambda: 1 / 0])
def test_a_fork_that_fails_gives_nothing(failure):
    assert (try_in_worker(lambda: [1], 30), try_in_worker(failure, 0.1)) == ([1], None)


def test_calls_to_a_simulator_keep_a_worker_alive():
    def slow():
        for _ in range(30):
            whereabouts.note("")
            time.sleep(0.05)
        return "done"

    assert call_in_worker(slow, 1.0) == "done"


def test_a_pool_keeps_the_order_of_its_tasks_and_its_workers():
    def nap(seconds):
        time.sleep(seconds)
        return seconds, os.getpid()

    with closing(WorkerPool(nap, 2)) as pool:
        results = [*pool.map([0.2, 0.0, 0.01]), *pool.map([0.02, 0.03])]
    assert [seconds for seconds, _ in results] == [0.2, 0.0, 0.01, 0.02, 0.03]
    assert len({pid for _, pid in results} - {os.getpid()}) == 2


def refuse():
    raise InputError("no such gear")


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (refuse, InputError, "^no such gear$"),
        (lambda: 1 / 0, RunError, "failed at mass=2: ZeroDivisionError"),
        (lambda: os._exit(7), WorkerLost, "crashed at mass=2: its process exited with status 7"),
        (lambda: time.sleep(60), WorkerLost, "has not answered for 1 s at mass=2"),
    ],
)
def test_a_pool_names_a_failure_and_leaves_no_process(failure, kind, words):
    def work(task):
        whereabouts.note("mass=2")
        return failure() if task else task

    before = set(psutil.Process().children())
    with closing(WorkerPool(work, 2, timeout=1)) as pool:
        with pytest.raises(kind, match=words):
            list(pool.map([0, 1, 1]))
        assert list(pool.map([0])) == [0]
    assert set(psutil.Process().children()) <= before
