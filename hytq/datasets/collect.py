"""Making a log by rolling out a policy on a simulator."""

from contextlib import closing
from pathlib import Path

import numpy as np

from hytq.datasets import lock_sets
from hytq.datasets.logs import Log
from hytq.datasets.messages import brief
from hytq.errors import InputError, RunError, describe
from hytq.notes import warning
from hytq.policies.arrays import rows_of
from hytq.policies.controllers.controller import Controller, is_controller
from hytq.policies.policy import Policy
from hytq.policies.scripted import Choosing, idle
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Exploration, Options
from hytq.runs.folder import load_policy
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator
from hytq.simulators.tasks.lock import CombinationLock
from hytq.spaces import Spaces
from hytq.transitions import Transitions

_LOCK_SETS = {"occupancy": lock_sets.occupancy, "trajectory": lock_sets.trajectory}


def collect(
    simulator: Simulator,
    policy: str,
    *,
    episodes: int,
    horizon: int | None = None,
    exploration: float = 0.0,
    seed: int = 0,
) -> Log:
    """Records episodes of "random", a run folder, a controller's file, or the lock's "occupancy" or "trajectory".

    With probability `exploration`, a uniform action replaces the policy's. The log holds every action's probability,
    except for continuous actions, and for a controller or a mixture, where an observation does not determine it.
    """
    if episodes < 1:
        raise InputError(f"--episodes should be at least 1, not {episodes}")
    description = simulator.describe()
    spaces = description.spaces
    notes = set(description.notes)
    if policy in _LOCK_SETS:
        if exploration:
            raise InputError(f"--policy {policy} sets its own random actions and takes no --exploration")
        return Log(_lock_set(simulator, policy, episodes, horizon, seed), spaces)
    if policy == "random":
        player = idle(spaces)
        exploration = 1.0
    elif is_controller(policy):
        player = _controller(policy, simulator, spaces, notes)
    else:
        player = _trained(policy, spaces, horizon)
    horizon = description.horizon(horizon or player.horizon)

    scenarios = Scenarios.nominal(episodes, np.random.default_rng(seed))
    with LocalRunner(Task(simulator, spaces, horizon)) as runner:
        try:
            order = runner.start(player, scenarios, Options(rows=True), Exploration.of(episodes, uniform=exploration))
            result = runner.gather(order)
        except (InputError, RunError):
            raise
        except Exception as error:
            raise RunError(f"{simulator.name} failed: {describe(error)}") from error
    rows = result.recorded.with_extras(explored=None)
    if not spaces.continuous and player.tabulates and player.components == (player,):
        rows = rows.with_extras(action_probabilities=_probabilities(rows, player, exploration))
    success = None
    if not np.isnan(result.trials.success).all():  # it is known by episode, and is marked on the last row
        success = np.repeat(result.trials.success == 1, result.trials.lengths) & (rows.terminated | rows.truncated)
    return Log(rows, spaces, [*sorted(notes), *result.notes], success=success)


def _controller(reference: str, simulator: Simulator, spaces: Spaces, notes: set[str]) -> Policy:
    controller = Controller(reference)
    if controller.masked and simulator.action_mask is False:
        raise InputError(f"{reference} asks for the allowed actions: leave out --no-action-mask")
    clipped = warning(f"actions of {reference} were clipped to the bounds")
    return Choosing(spaces, None, controller.chooser(spaces, lambda: notes.add(clipped)))


def _lock_set(simulator: Simulator, name: str, count: int, horizon: int | None, seed: int) -> Transitions:
    with closing(simulator.make()) as env:
        if not isinstance(lock := env.unwrapped, CombinationLock):
            raise InputError(f"--policy {name} is for hytq/CombinationLock-v0, not {simulator.name}")
        if horizon is not None and horizon > lock.horizon:
            raise InputError(f"this lock has {lock.horizon} steps; for more, use --env-arg horizon={horizon}")
        return _LOCK_SETS[name](lock, count, horizon or lock.horizon, simulator.noise, np.random.default_rng(seed))


def _trained(folder: str, spaces: Spaces, horizon: int | None) -> Policy:
    if not (path := Path(folder).expanduser()).is_dir():
        raise InputError(
            f"--policy takes random, a run folder, file.py:callable, FILE.onnx, occupancy or trajectory, not {folder}"
        )
    policy = load_policy(path)
    if not policy.spaces.fits(spaces):
        raise InputError(
            f"the policy in {folder} is for {brief(policy.spaces.observation)} and {brief(policy.spaces.action)}; "
            f"the simulator has {brief(spaces.observation)} and {brief(spaces.action)}"
        )
    if policy.spaces.masked and not spaces.masked:
        raise InputError(f"the policy in {folder} was trained to keep to masks, and this simulator gives none")
    if horizon and policy.horizon and horizon > policy.horizon:
        raise InputError(f"the policy in {folder} acts for {policy.horizon} steps, fewer than --horizon {horizon}")
    return policy


def _probabilities(rows: Transitions, policy: Policy, exploration: float) -> np.ndarray:
    """Returns the probability that each action had in each row, [N, actions]."""
    mask = rows.extras.get("mask")
    allowed = np.ones((len(rows), policy.spaces.num_actions), bool) if mask is None else mask
    probabilities = allowed / allowed.sum(axis=1, keepdims=True, dtype=np.float32)
    if exploration < 1:
        by_step = np.split(np.argsort(rows.steps, kind="stable"), np.cumsum(np.bincount(rows.steps))[:-1])
        for h, at_h in enumerate(by_step):
            columns = rows.columns(rows.places[at_h])
            chosen = policy.distribution(columns, h if policy.horizon else 0, rows_of(mask, at_h))
            probabilities[at_h] = (1 - exploration) * chosen + exploration * probabilities[at_h]
    return probabilities
