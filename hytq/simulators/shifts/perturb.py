"""Shifted simulators: other constructor arguments, other physical attributes, and faults that suit any simulator."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import gymnasium
from gymnasium.vector import VectorEnv

from hytq.perturbations import Errors
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.make import Simulator
from hytq.simulators.shifts import mujoco_names, paths
from hytq.simulators.shifts.pinning import pinned, pinned_at_reset

Instance = TypeVar("Instance", gymnasium.Env, VectorEnv)


@dataclass(frozen=True)
class Shifted(Simulator):
    """A simulator with some settings changed, and with faults. `rollout.perturbed` applies the faults."""

    attributes: Mapping[str, paths.Value] = field(default_factory=dict)
    physics: Mapping[str, float] = field(default_factory=dict)  # by MuJoCo's names
    shared: tuple[str, ...] = ()  # attributes inside a dict or an object that every instance has in common
    rebuilds: bool = False  # whether it shifts something that the constructor reads
    breakdown: float = 0.0
    correction: int = 0  # which member of the `wrap` acts
    errors: Errors | None = None  # of its actuators and sensors, as for one episode

    @classmethod
    def of_simulator(cls, simulator: Simulator) -> "Shifted":
        """Returns the same simulator, with nothing changed."""
        if isinstance(simulator, cls):
            return simulator
        return cls(**{part.name: getattr(simulator, part.name) for part in fields(simulator)})

    @property
    def has_faults(self) -> bool:
        """Whether it differs in a way that only `rollout.perturbed` applies."""
        return bool(self.noise or self.breakdown or self.errors)

    def make(self, horizon: int | None = None) -> gymnasium.Env:
        return self._corrected(super().make(horizon))

    def bare(self, horizon: int | None = None) -> gymnasium.Env:
        env = super().bare(horizon)
        if self.attributes:
            return self._rebuilt(env, horizon)
        mujoco_names.assign(env, self.physics)
        return env

    def remade(self, env: gymnasium.Env, former: Simulator, horizon: int | None = None) -> gymnasium.Env:
        former = self.of_simulator(former)
        if not (self.rebuilds or former.rebuilds) and former.physics.keys() <= self.physics.keys():
            mujoco_names.assign(env, self.physics)
            return self._corrected(env)
        if self.python or self.wrap or self.series or not self.attributes:
            return super().remade(env, former, horizon)
        return self._rebuilt(env, horizon)

    def _rebuilt(self, env: gymnasium.Env, horizon: int | None) -> gymnasium.Env:
        """Returns a new instance with these attributes. `env`, which it closes, shows which class to pin them on."""
        env.close()
        with pinned(type(env.unwrapped), self._plain):
            env = pinned_at_reset(self._assigned(super().bare(horizon)), self.attributes)
        mujoco_names.assign(env, self.physics)
        return env

    def _corrected(self, env: Any) -> gymnasium.Env:
        if self.wrap:
            env.correction = self.correction
        return env

    @at_home
    def has_vector_form(self) -> bool:
        if self.physics or self._plain.keys() != self.attributes.keys() or not super().has_vector_form():
            return False
        with closing(super().bare_vector(1, 1)) as env:
            return all(hasattr(env.unwrapped, name) for name in self.attributes)

    def bare_vector(self, count: int, horizon: int) -> VectorEnv:
        with closing(super().bare_vector(1, 1)) as env, pinned(type(env.unwrapped), self.attributes):
            return self._assigned(super().bare_vector(count, horizon))

    @property
    def _plain(self) -> dict[str, object]:
        return {name: value for name, value in self.attributes.items() if "." not in name}

    def _assigned(self, env: Instance) -> Instance:
        for name, value in self.attributes.items():
            paths.assign(env.unwrapped, name, value, name in self.shared)
        return env
