"""How long a step of a simulator takes."""

import time
from contextlib import closing

import numpy as np

from hytq.config.machine import StepCost
from hytq.processes import try_in_worker
from hytq.simulators.make import Simulator
from hytq.simulators.separate import SeparateBatch
from hytq.spaces import Spaces

PATIENCE = 2.0  # seconds


def step_cost(simulator: Simulator, spaces: Spaces, horizon: int) -> StepCost:
    """Times a step in a worker process, so that a simulator that crashes or hangs is left for the actors to report."""
    return try_in_worker(lambda: _timed(simulator, spaces, horizon), PATIENCE) or StepCost(PATIENCE, PATIENCE)


def _timed(simulator: Simulator, spaces: Spaces, horizon: int) -> StepCost:
    slot = np.zeros(1, int)
    costs = []
    with closing(SeparateBatch(simulator, spaces, horizon, lambda: None)) as batch:
        for _ in range(3):
            batch.reset(slot)
            middle = np.full((1, spaces.action_size) if spaces.continuous else 1, 0.5)
            actions = spaces.uniform_actions(middle, batch.masks(slot) if spaces.masked else None)
            wall = time.perf_counter()
            cpu = time.process_time()
            batch.step(slot, actions)
            costs.append(StepCost(time.perf_counter() - wall, time.process_time() - cpu))
    best = min(costs)
    return best._replace(cpu=best.wall) if simulator.python else best  # its CPU time is another process's
