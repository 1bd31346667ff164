"""What a simulator pays for success, found by replaying logged actions on it."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import gymnasium
import numpy as np

from hytq.errors import InputError, describe
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.make import Simulator
from hytq.simulators.masks import offered_mask
from hytq.simulators.separate import successes_in
from hytq.spaces import Spaces

GOAL_KEYS = ("achieved_goal", "desired_goal")  # of a goal task's Dict observation
_STEPS = 1000  # no replay starts after this many steps
_EPISODES = 30


@dataclass(frozen=True, eq=False)
class Demonstration:
    start: np.ndarray  # the first observation, as columns
    actions: np.ndarray  # stored actions
    succeeded: bool


@dataclass(frozen=True)
class SparseTask:
    """A task that pays a fixed reward for each kind of step. None means that no such step was seen."""

    step_reward: float = 0.0
    success_reward: float | None = None
    failure_reward: float | None = None  # for a step that terminates without success
    ends_at_success: bool | None = None
    has_goals: bool = False  # whether `goal_rewards` gives all of its rewards, which need not then be fixed


@dataclass(frozen=True)
class _Step:
    reward: float
    terminated: bool
    success: bool | None  # as the simulator's info says, if it does
    of_a_success: bool  # whether the logged episode succeeded
    follows_goals: bool  # whether `compute_reward` gives this reward


def measure(simulator: Simulator, spaces: Spaces, demonstrations: Sequence[Demonstration], horizon: int) -> SparseTask:
    """Replays some demonstrations, and refuses a simulator whose rewards depend on more than success."""
    with closing(simulator.make(horizon)) as env:
        try:
            steps = list(_replays(env, spaces, demonstrations))
        except Exception as error:
            raise InputError(f"{simulator.name} failed in a replay of the log: {describe(error)}") from error
    ordinary = [step.reward for step in steps if not (step.terminated or step.success)]
    step_reward = ordinary[0] if ordinary else 0.0
    successes = [step for step in steps if _is_success(step, step_reward)]
    others = [step for step in steps if not _is_success(step, step_reward)]
    ends_at_success = all(step.terminated for step in successes) if successes else None
    if steps and all(step.follows_goals for step in steps):
        return SparseTask(ends_at_success=ends_at_success, has_goals=True)

    success_rewards = {step.reward for step in successes}
    failure_rewards = {step.reward for step in others if step.terminated}
    step_rewards = {step.reward for step in others if not step.terminated}
    if step_reward > 0 or max(map(len, (success_rewards, failure_rewards, step_rewards))) > 1:
        rewards = [step.reward for step in steps]
        raise InputError(
            f"the log has successes but no rewards, and {simulator.name} pays for more than success: in a replay, a "
            f"step earned from {min(rewards):.3g} to {max(rewards):.3g}. Log the rewards, compute them with --reward "
            "file.py:callable, or make the simulator pay for success alone"
        )
    success_reward = max(success_rewards, default=None)
    return SparseTask(step_reward, success_reward, max(failure_rewards, default=None), ends_at_success)


def _is_success(step: _Step, step_reward: float) -> bool:
    """Where the simulator does not say, success pays more than other steps, or ends a task in which each step costs."""
    if step.success is not None:
        return step.success
    ends_the_costs = step.terminated and step.of_a_success and step.reward == step_reward and step_reward < 0
    return step.reward > step_reward or ends_the_costs


def _replays(env: gymnasium.Env, spaces: Spaces, demonstrations: Sequence[Demonstration]) -> Iterator[_Step]:
    """After each reset, plays the unplayed demonstration that starts nearest. Every third is a failure, if any is."""
    count = 0
    unplayed: list[Demonstration] = []
    for seed in range(_EPISODES):
        if count >= _STEPS:
            return
        observation, info = env.reset(seed=seed)
        start = spaces.columns([observation])[0].astype(float)
        unplayed = unplayed or list(demonstrations)
        candidates = [demo for demo in unplayed if demo.succeeded == (seed % 3 < 2)] or unplayed
        nearest = candidates[int(np.argmin([np.linalg.norm(demo.start - start) for demo in candidates]))]
        unplayed.remove(nearest)
        for stored, action in zip(nearest.actions, spaces.simulator_actions(nearest.actions), strict=True):
            mask = offered_mask(env, info) if spaces.masked else None
            if mask is not None and not spaces.mask([mask])[0, stored]:
                break
            observation, reward, terminated, truncated, info = env.step(action)
            count += 1
            told = successes_in([info])
            success = None if told is None else bool(told[0])
            follows_goals = _follows_goals(env, observation, float(reward))
            yield _Step(float(reward), bool(terminated), success, nearest.succeeded, follows_goals)
            if terminated or truncated:
                break


def _follows_goals(env: gymnasium.Env, observation: object, reward: float) -> bool:
    """A wrapper may change the rewards that `compute_reward` gives, so each is compared."""
    if not (isinstance(observation, dict) and observation.keys() >= set(GOAL_KEYS)):
        return False
    computed = goal_rewards(env, *([observation[key]] for key in GOAL_KEYS))
    return computed is not None and bool(np.isclose(computed[0], reward))


@at_home
def goal_rewards(env: gymnasium.Env, achieved: Sequence, desired: Sequence) -> np.ndarray | None:
    """Returns the reward of each pair of goals by Gymnasium-Robotics' `compute_reward`, or None if it gives none."""
    try:
        compute_reward = env.get_wrapper_attr("compute_reward")
        return np.array([float(compute_reward(*goals, {})) for goals in zip(achieved, desired, strict=True)])
    except (AttributeError, KeyError, TypeError):  # it has no such method, or one that needs the step's info
        return None
