"""Shifted simulators: other constructor arguments, other physical attributes, and faults that suit any simulator."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from hytq.errors import InputError
from hytq.simulators.make import Simulator
from hytq.simulators.shifts import mujoco_names
from hytq.simulators.shifts.pinning import pinned


@dataclass(frozen=True)
class Shifted(Simulator):
    """A simulator with some settings changed, and with faults. `Faulty` applies the faults other than `noise`."""

    attributes: Mapping[str, Any] = field(default_factory=dict)
    physics: Mapping[str, float] = field(default_factory=dict)  # by MuJoCo's names
    rebuilds: bool = False  # whether it shifts something that the constructor reads
    observation_noise: float = 0.0
    action_delay: int = 0
    breakdown: float = 0.0
    correction: int = 0  # which member of the `wrap` acts

    def make(self, horizon: int | None = None) -> gymnasium.Env:
        env = super().make(horizon)
        return self.remade(env, horizon) if self.attributes else self._set(env)

    def remade(self, env: gymnasium.Env, horizon: int | None = None) -> gymnasium.Env:
        """This simulator in place of `env`, which has other values of the same settings. It needs a reset."""
        if self.rebuilds:
            env.close()
            with pinned(type(env.unwrapped), self.attributes):
                env = _assigned(super().make(horizon), self.attributes)
        return self._set(env)

    def _set(self, env: Any) -> gymnasium.Env:
        if self.wrap:
            env.correction = self.correction
        return mujoco_names.assigned(env, self.physics)

    @property
    def vectorised(self) -> bool:
        if self.physics or not super().vectorised:
            return False
        with closing(super().make_vector(1, 1)) as env:
            return all(hasattr(env.unwrapped, name) for name in self.attributes)

    def make_vector(self, count: int, horizon: int) -> VectorEnv:
        with closing(super().make_vector(1, 1)) as env, pinned(type(env.unwrapped), self.attributes):
            return _assigned(super().make_vector(count, horizon), self.attributes)


def _assigned(env: Any, attributes: Mapping[str, Any]) -> Any:
    for name, value in attributes.items():
        try:
            setattr(env.unwrapped, name, value)
        except AttributeError as error:
            raise InputError(f"the simulator does not let {name} be set") from error
    return env
