"""What a run shows of itself: greedy returns between validations, and who waits for whom."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hytq.config.modes import NoBudget
from hytq.config.plan import HytqPlan
from hytq.runs.folder import RunFolder

SHIFT = 0.1  # the action noise of `return/shifted`
STATUS_SECONDS = 2.0


def monitored_episodes(plan: HytqPlan, scalars: dict[str, Any], spent: float, length: float) -> int:
    """How many greedy episodes of about `length` steps to play, with the shift and without. `spent` steps have been."""
    room = plan.monitor * scalars["steps/simulator"] - spent
    count = int(min(16, room / (2 * length)))
    if count >= 2:
        return count
    return 2 if room > 0 and isinstance(plan.budget, NoBudget) else 0


def greedy_scalars(result: Any) -> dict[str, float]:
    """Of a result of greedy episodes. A number in `info` is given as its mean over the steps that had it."""
    trials = result.trials
    returns = {"return/greedy": float(trials.returns.mean()), "return/greedy_deviation": float(trials.returns.std())}
    known = {name: means[np.isfinite(means)] for name, means in [*trials.info.items()][:100]}
    info = {f"info/{name}": float(means.mean()) for name, means in known.items() if len(means)}
    return returns | {"episode/length": float(trials.lengths.mean())} | info


@contextmanager
def keeping_status(folder: RunFolder, status: Callable[[], dict[str, Any]]) -> Iterator[None]:
    stop = threading.Event()

    def write() -> None:
        while not stop.wait(STATUS_SECONDS):
            folder.write_status(status())

    (thread := threading.Thread(target=write, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        folder.write_status(status() | {"ended": True})


class IdleShares:
    """Of the time since they were last asked for."""

    def __init__(self) -> None:
        self._last = np.array([time.monotonic(), 0, 0])

    def __call__(self, waited: float, busy: float) -> dict[str, float]:
        now = np.array([time.monotonic(), waited, busy])
        seconds, waited, busy = now - self._last
        self._last = now
        return {"idle/learner": min(1.0, waited / seconds), "idle/actors": float(np.clip(1 - busy / seconds, 0, 1))}
