"""MuJoCo's warnings. It answers a diverged simulation by putting the model back at rest, which here is a failure."""

import importlib.util
import sys
from functools import cache
from typing import Any

import gymnasium

from hytq.errors import RunError


def show_warnings_once(env_id: object) -> None:
    """Takes over MuJoCo's warnings if it is in use. It would repeat each, and write MUJOCO_LOG.TXT."""
    spec = gymnasium.registry.get(env_id) if isinstance(env_id, str) else None
    if sys.modules.get("mujoco") or (spec and "mujoco" in str(spec.entry_point) and importlib.util.find_spec("mujoco")):
        import mujoco

        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(_show)


@cache
def _show(text: str) -> None:
    print(f"MuJoCo: {text}", file=sys.stderr)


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
