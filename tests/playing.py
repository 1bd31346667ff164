"""Episodes of a simulator, played in this process."""

import numpy as np

from hytq.policies.policy import Policy
from hytq.policies.scripted import Choosing, idle
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Exploration, Options
from hytq.scenarios import Scenarios


def play_rows(simulator, episodes, horizon, policy=None, *, seed=0, exploring=None, options=None, **task):
    """Returns the `Result` of some episodes, with their rows.

    `episodes` is their number or their points. `policy` may be a function of a `Moment`. By default it acts uniformly.
    `exploring` and `options` hold arguments of `Exploration.of` and `Options`, and `task` those of `Task`.
    """
    spaces = simulator.describe().spaces
    points = np.zeros((episodes, 0)) if isinstance(episodes, int) else np.array(episodes, float)
    if policy is None:
        policy = idle(spaces)
        exploring = {"uniform": 1}
    elif not isinstance(policy, Policy):
        policy = Choosing(spaces, None, policy)
    scenarios = Scenarios.at(points, np.random.default_rng(seed))
    exploration = Exploration.of(len(points), **exploring or {})
    with LocalRunner(Task(simulator, spaces, horizon, **task)) as runner:
        return runner.gather(runner.start(policy, scenarios, Options(**{"rows": True} | (options or {})), exploration))
