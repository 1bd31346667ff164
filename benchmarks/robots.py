"""Robots with a sparse reward, and a scripted expert for each. They need the packages of `demonstrations.txt`."""

import warnings
from collections.abc import Callable

import gymnasium
import numpy as np

FETCH = "fetch"
META_WORLD = ["assembly", "pick-place", "box-close", "stick-pull"]


class MetaWorld(gymnasium.Env):
    """Pays 1 at success, and ends there. It shows the hand, two objects and the goal, all placed anew each episode."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (21,))
    action_space = gymnasium.spaces.Box(-1, 1, (4,))

    def __init__(self, task: str) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS

        # Meta-World has no public way to draw fresh positions, rather than one of fifty stored sets.
        self._env = env = ALL_V3_ENVIRONMENTS[f"{task}-v3"]()
        env._partially_observable = False
        env._freeze_rand_vec = False
        env._set_task_called = True
        env.seeded_rand_vec = True
        env.__dict__.pop("sawyer_observation_space", None)  # which was cached with the goal hidden

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.seed(int(self.np_random.integers(2**31)))
        return _shown(self._env.reset()[0]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        observation, _, _, _, info = self._env.step(action)
        success = bool(info["success"])
        return _shown(observation), float(success), success, False, {"is_success": success}


def _shown(observation: np.ndarray) -> np.ndarray:
    """Leaves out the middle of Meta-World's observation, which repeats the step before."""
    return np.float32([*observation[:18], *observation[-3:]])


def make(task: str) -> gymnasium.Env:
    if task == FETCH:
        return gymnasium.make("gymnasium_robotics:FetchPickAndPlace-v4")
    return gymnasium.wrappers.TimeLimit(MetaWorld(task), 200)


def expert(task: str) -> Callable[..., np.ndarray]:
    if task == FETCH:
        return _pick_and_place
    from metaworld.policies import ENV_POLICY_MAP

    script = ENV_POLICY_MAP[f"{task}-v3"]()

    def act(observation: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that its gains saturate the actions
            return script.get_action(np.concatenate([observation[:18], observation]))

    return act


def _pick_and_place(observation: dict[str, np.ndarray]) -> np.ndarray:
    """Moves above the block, comes down, grips it, and carries it to the goal."""
    block = observation["observation"][3:6]
    to_block = observation["observation"][6:9]
    opening = observation["observation"][9:11].sum()
    if np.linalg.norm(to_block) < 0.02 and opening < 0.06:
        return np.append(10 * (observation["desired_goal"] - block), -1)
    if np.linalg.norm(to_block[:2]) > 0.015:
        return np.append(10 * np.add(to_block, [0, 0, 0.05]), 1)
    return np.append(10 * to_block, 1 if np.linalg.norm(to_block) > 0.012 else -1)
