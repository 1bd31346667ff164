"""Tasks of dm_control with each action held for two steps, as in the published results."""

import os
from functools import partial

import gymnasium
import numpy as np

os.environ.setdefault("MUJOCO_GL", "disable")


class HeldTwice(gymnasium.Wrapper):
    def step(self, action: np.ndarray) -> tuple:
        _, first_reward, *_ = self.env.step(action)
        observation, reward, *rest = self.env.step(action)
        return observation, first_reward + reward, *rest


def make(domain: str, task: str) -> gymnasium.Env:
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    return gymnasium.wrappers.TimeLimit(HeldTwice(DmControlCompatibilityV0(suite.load(domain, task))), 500)


walker_run = partial(make, "walker", "run")
cheetah_run = partial(make, "cheetah", "run")
finger_turn_hard = partial(make, "finger", "turn_hard")
