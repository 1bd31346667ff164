"""Rewards and endings for demonstrations that only say where they succeeded."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from hytq.datasets.episodes import successes
from hytq.datasets.messages import counted
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import Rows, episode_numbers
from hytq.errors import InputError
from hytq.simulators import sparse
from hytq.simulators.make import Simulator
from hytq.simulators.sparse import SparseTask
from hytq.spaces import Spaces
from hytq.transitions import Transitions

_DEMONSTRATIONS = 1000  # the most episodes from which those to replay are chosen


def for_logs(
    logs: list[Rows], parts: list[Transitions], spaces: Spaces, simulator: Simulator | None, options: ReadOptions
) -> list[Transitions]:
    """Gives rewards to the transitions of each log that has only marks of success."""
    unpaid = {index: rows for index, rows in enumerate(logs) if "reward" not in rows}
    for rows in unpaid.values():
        if not successes.give_rewards(rows, options):
            raise InputError(f"{rows.source.name} has no rewards, and its successes cannot be brought to another step")
        if len(unpaid) < len(logs) and not simulator:
            raise InputError(
                f"{rows.source.name} has successes but no rewards, and another log has rewards: give --env or "
                "--reward, so that the two agree"
            )
    task = SparseTask()
    if simulator:
        demonstrations = Transitions.concatenate([parts[index] for index in unpaid])
        task = _measured_task(simulator, spaces, demonstrations, options.horizon)
    return [
        _paid(unpaid[index], part, spaces, simulator, task, options) if index in unpaid else part
        for index, part in enumerate(parts)
    ]


def _measured_task(simulator: Simulator, spaces: Spaces, data: Transitions, horizon: int | None) -> SparseTask:
    """Finds what the simulator pays, by replaying some of these episodes. `data` has the extra `success`."""
    ends = np.flatnonzero(data.terminated | data.truncated)[:_DEMONSTRATIONS] + 1
    starts = np.append(0, ends[:-1])
    demonstrations = [
        sparse.Demonstration(observation, data.actions[start:end], any(data.extras["success"][start:end]))
        for observation, start, end in zip(data.columns(data.places[starts]), starts, ends, strict=True)
    ]
    return sparse.measure(simulator, spaces, demonstrations, horizon or int((ends - starts).max()))


def _paid(
    rows: Rows, data: Transitions, spaces: Spaces, simulator: Simulator | None, task: SparseTask, options: ReadOptions
) -> Transitions:
    """Returns one log's transitions with the task's rewards and endings. Its `rows` take the notes on what was done."""
    if simulator and not task.has_goals:
        _refuse_ambiguity(rows, data, task, options.horizon)
    data = _with_endings(rows, data, task, options.horizon)
    if simulator and task.has_goals:
        rows.note(f"it has no rewards, so they are computed from its goals, by {simulator.name}'s compute_reward")
        return replace(data, rewards=_goal_rewards(simulator, spaces, data))

    success_reward = task.success_reward
    basis = "as in the simulator"
    if success_reward is None:
        success_reward = 0.0 if task.step_reward == -1 else 1.0
        basis = "which is assumed; --env takes a simulator's rewards, and --reward computes others"
        if simulator:
            basis = "as in the simulator; the first is assumed, as no replay reached success, and --reward can set it"
    rewards = np.full(len(data), task.step_reward, np.float32)
    failure = ""
    if task.failure_reward not in (None, task.step_reward):
        rewards[data.terminated] = task.failure_reward
        failure = f", one that terminates in failure {task.failure_reward:g}"
    rewards[data.extras["success"]] = success_reward
    rows.note(
        f"it has no rewards, so by {rows.label('success')} a step that succeeds earns {success_reward:g}{failure}, "
        f"and any other {task.step_reward:g}, {basis}"
    )
    return replace(data, rewards=rewards)


def _refuse_ambiguity(rows: Rows, data: Transitions, task: SparseTask, horizon: int | None) -> None:
    success = data.extras["success"]
    at_horizon = data.steps + 1 == horizon
    if success.any() and at_horizon[success].all() and not task.ends_at_success:
        raise rows.error(
            "success",
            f"says which episodes succeeded but not when, and they go on for all {horizon:,} steps, so the simulator's "
            "rewards are unknown: mark each step after which the task is done, or give --reward file.py:callable",
        )
    has_end_flags = rows.source.labels.keys() & {"terminated", "truncated", "done"}
    failed = data.truncated & ~success & ~at_horizon
    if task.failure_reward is not None and failed.any() and not has_end_flags:
        raise rows.error(
            "success",
            f"is false in {counted(failed.sum(), 'episode')} that stop early, and the simulator can terminate in "
            "failure: add a column 'terminated', to tell those that did from those that were given up",
        )


def _with_endings(rows: Rows, data: Transitions, task: SparseTask, horizon: int | None) -> Transitions:
    """Success ends an episode if it does in the simulator. Where that is not known, it does if it does in the log."""
    success = data.extras["success"]
    ends = data.terminated | data.truncated
    terminated = data.terminated
    bootstraps = data.bootstraps
    kept = np.ones(len(data), bool)
    if task.ends_at_success:
        earlier_successes = np.cumsum(success) - success
        episodes = episode_numbers(ends)
        kept = earlier_successes == earlier_successes[episodes.searchsorted(episodes)]
        terminated = terminated | success
        rows.note("success ends an episode, as it does in the simulator")
        if not kept.all():
            rows.note(f"dropped {counted((~kept).sum(), 'row')} after a first success")
    elif task.ends_at_success is False:
        terminated = terminated & ~success
        bootstraps = bootstraps & ~(data.terminated & success & _lacks_successor(data))
        rows.note("an episode goes on after success, as it does in the simulator, so those that stop there are cut off")
    elif (success & ~ends).any():
        rows.note("an episode is taken to go on after success, as it does in the log")
    elif (stops := success & (data.steps + 1 != horizon)).any():
        terminated = terminated | stops
        rows.note("a successful episode is taken to succeed at its last step, and to terminate there")
    data = replace(data, terminated=terminated, truncated=ends & ~terminated, bootstraps=bootstraps | terminated)
    return data if kept.all() else data[kept]


def _lacks_successor(data: Transitions) -> np.ndarray:
    """Marks the last rows that repeat their own observation, since the log has no next one."""
    return (data.terminated | data.truncated) & (data.observations == data.next_observations).all(axis=1)


def _goal_rewards(simulator: Simulator, spaces: Spaces, data: Transitions) -> np.ndarray:
    achieved, desired = map(spaces.observations(data.next_observations).get, sparse.GOAL_KEYS)
    reached_unseen = data.extras["success"] & _lacks_successor(data)
    achieved[reached_unseen] = desired[reached_unseen]
    with closing(simulator.make()) as env:
        return np.asarray(sparse.goal_rewards(env, achieved, desired), np.float32)
