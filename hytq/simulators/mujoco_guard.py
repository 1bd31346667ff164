"""MuJoCo answers a diverged simulation by putting the model back at rest and going on. Here that is a failure."""

import sys
from typing import Any

import gymnasium

from hytq.errors import RunError


def mujoco_model(env: gymnasium.Env) -> Any:
    """Returns the simulator's MjModel, or None."""
    model = vars(env.unwrapped).get("model")
    mujoco = sys.modules.get("mujoco")
    return model if mujoco and isinstance(model, mujoco.MjModel) else None


class FailsOnDivergence(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        kinds = sys.modules["mujoco"].mjtWarning
        diverged = slice(int(kinds.mjWARN_BADQPOS), int(kinds.mjWARN_BADQACC) + 1)  # BADQVEL lies between
        self._counts = vars(env.unwrapped)["data"].warning.number[diverged]  # a view

    def step(self, action: object) -> tuple:
        result = self.env.step(action)
        if self._counts.any():
            self._counts[:] = 0
            raise RunError("MuJoCo's simulation diverged and reset itself, so this episode has no true return")
        return result


def guarded(env: gymnasium.Env) -> gymnasium.Env:
    return FailsOnDivergence(env) if mujoco_model(env) is not None and "data" in vars(env.unwrapped) else env
