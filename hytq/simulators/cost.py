"""How long a step of a simulator takes."""

import multiprocessing
import os
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import numpy as np

from hytq.config.machine import StepCost
from hytq.simulators.make import Simulator
from hytq.simulators.stepping.separate import SeparateBatch
from hytq.spaces import Spaces

PATIENCE = 2.0  # seconds


def step_cost(simulator: Simulator, spaces: Spaces, horizon: int) -> StepCost:
    """Timed in a child process, so that a simulator that crashes or hangs is left for the actors to report."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            _report(simulator, spaces, horizon, theirs)
        finally:
            os._exit(0)
    theirs.close()
    cost = StepCost(PATIENCE, PATIENCE)
    with ours, suppress(EOFError):
        cost = ours.recv() if ours.poll(PATIENCE) else cost
    os.kill(child, 9)
    os.waitpid(child, 0)
    return cost


def _report(simulator: Simulator, spaces: Spaces, horizon: int, pipe: Connection) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    only, costs = np.zeros(1, int), []
    with closing(SeparateBatch(simulator, spaces, horizon, lambda: None)) as batch:
        for _ in range(3):
            batch.reset(only)
            middle = np.full((1, spaces.action_size) if spaces.continuous else 1, 0.5)
            actions = spaces.uniform_actions(middle, batch.masks(only) if spaces.masked else None)
            wall, cpu = time.perf_counter(), time.process_time()
            batch.step(only, actions)
            costs.append(StepCost(time.perf_counter() - wall, time.process_time() - cpu))
        pipe.send(min(costs))
