"""The settings that follow the machine: its cores and its memory."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from hytq.config.defaults import filled
from hytq.config.plan import HytqPlan, Plan
from hytq.config.request import Config
from hytq.config.settings import Fitting
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.transitions import Transitions

COPIES_OF_A_ROW = 3  # Reverb's, the learner's, and one more while the learner's store grows
PARTS = 16  # of --memory: the oldest rows go in parts of at most this share
MOST_ACTORS = 16  # by default
SIDE_BY_SIDE = 4  # clusters that can run at once: two of the cautious learner, and two of the plain one
WIDE = 256  # hidden units from which a product of matrices gains from more threads


class StepCost(NamedTuple):
    """Seconds of one step of a simulator."""

    wall: float
    cpu: float


def cores() -> int:
    return len(os.sched_getaffinity(0))


def gigabytes() -> float:
    """Of the machine, or of the container or job if that has less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    group = Path("/sys/fs/cgroup", Path("/proc/self/cgroup").read_text().strip().rpartition(":")[2].lstrip("/"))
    for path in (folder / "memory.max" for folder in (group, *group.parents)):
        if path.exists() and (text := path.read_text().strip()).isdecimal():
            limits.append(int(text))
    return min(limits) / 1e9


def threads(plan: Plan) -> int:
    """It never follows the number of actors, since the order of a sum may follow it."""
    wide = isinstance(plan.fitting, Fitting) and plan.fitting.width >= WIDE
    return cores() if wide or plan.model == "cnn" else 1


def actors(cost: StepCost, steps: int, tickets: int) -> int:
    """One, unless an iteration keeps it busy for a second. Then enough to fill the cores that the learner leaves."""
    if cost.wall * steps < 1:
        return 1
    return min(tickets, MOST_ACTORS, math.floor(max(1, cores() - 1) * max(1, cost.wall / max(cost.cpu, 1e-9))))


def with_memory(config: Config, plan: HytqPlan, spaces: Spaces, log: Transitions) -> tuple[Config, list[str]]:
    """The config with its bound on the online data, checked against the most that an iteration could collect."""
    room = gigabytes() - 2 * sum(array.nbytes for array in log.arrays().values()) / 1e9
    if config.memory and config.memory > room and config.launch != "slurm":
        raise InputError(f"beside the log, this machine has {max(room, 0):.3g} GB: lower --memory, or shorten the log")
    steps = plan.collection.iteration_steps
    each = COPIES_OF_A_ROW * Transitions.empty(spaces).row_bytes * steps / 1e9
    memory = config.memory or float(f"{max(room, 0.2) / 2:.2g}")
    if each > memory:
        size = "--lanes" if plan.continuing_slots else "--episodes"
        raise InputError(
            f"one iteration's rows may take {each:.3g} GB, and --memory is {memory:g}: raise it, or lower {size}"
        )
    notes = []
    if each * plan.schedule.planned_steps / steps > memory:
        notes.append(
            f"if every episode runs to the horizon, the online data fills --memory {memory:g} (GB) after "
            f"{int(memory / each)} iterations; fits then leave out the oldest rows"
        )
    return filled(config, memory=memory), notes
