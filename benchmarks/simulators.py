"""What hytq adds to a simulator's own cost: memory for its copies, and time for each step.

python benchmarks/simulators.py
"""

import subprocess
import tempfile
import time
import timeit
from contextlib import suppress

import gymnasium
import numpy as np
import psutil

from hytq.policies.scripted import idle
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Exploration, Positions
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator

STEPS = 200


class Tables(gymnasium.Wrapper):
    """FrozenLake, holding 200 MB."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("FrozenLake-v1"))
        self.tables = np.ones(200_000_000 // 8)


def peak_memory(command: list[str]) -> float:
    """The most gigabytes that the command's processes held together. Pages that forks share count once."""
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                everyone = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in everyone))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(process.returncode)
    return peak / 1e9


def step_microseconds(episodes: int) -> list[float]:
    """A step of Pendulum by itself, and in the rollout loop with exploration and recording but no network."""
    simulator = Simulator("Pendulum-v1")
    env, actions = simulator.make(), np.zeros((episodes, 1), np.float32)

    def bare() -> None:
        for _ in range(episodes):
            env.reset(seed=0)
            for _ in range(STEPS):
                env.step(actions[0])

    spaces = simulator.describe().spaces
    positions = Positions.at_start(Scenarios.nominal(episodes, np.random.default_rng(0)))
    with LocalRunner(Task(simulator, spaces, STEPS)) as runner:

        def looped() -> None:
            runner.gather(runner.issue(idle(spaces), positions, STEPS, Exploration.of(episodes, uniform=0.1)))

        best = [min(timeit.repeat(one, timer=time.process_time, repeat=5, number=1)) for one in (bare, looped)]
    return [round(seconds / episodes / STEPS * 1e6, 1) for seconds in best]


if __name__ == "__main__":
    from harness import HYTQ, show  # only here, since actors import this file for its simulator

    show(["episodes at once", "µs a step, bare", "in the loop"], [[n, *step_microseconds(n)] for n in (1, 4, 64)])
    with tempfile.TemporaryDirectory() as out:
        flags = f"--env {__file__}:Tables --episodes 128 --iterations 2 --actors 1".split()
        peak = peak_memory([*HYTQ, "train", *flags, "--out", f"{out}/run"])
    print(f"peak memory with a simulator of 200 MB a copy: {peak:.2f} GB")
