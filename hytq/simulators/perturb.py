"""Shifted simulators: other constructor arguments, other physical attributes, and faults that suit any simulator."""

import difflib
import inspect
import numbers
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from hytq import user_code
from hytq.errors import InputError
from hytq.simulators.batches import Batch, Outcome
from hytq.simulators.make import Simulator

FAULTS = ("noise", "observation_noise", "action_delay", "breakdown")
OWN = "env."  # before a name, asks for the simulator's own setting where a fault has the same name
_PLAIN = (numbers.Number, np.bool_, str, list, tuple, np.ndarray)
_PINNING = threading.RLock()


@dataclass(frozen=True)
class Shifted(Simulator):
    """A simulator with some attributes changed, and with faults. `Faulty` applies the faults other than `noise`."""

    attributes: Mapping[str, Any] = field(default_factory=dict)
    observation_noise: float = 0.0
    action_delay: int = 0
    breakdown: float = 0.0

    def make(self, horizon: int | None = None) -> gymnasium.Env:
        env = super().make(horizon)
        if not self.attributes:
            return env
        with closing(env), _pinned(type(env.unwrapped), self.attributes):
            return _assigned(super().make(horizon), self.attributes)

    @property
    def vectorised(self) -> bool:
        if not super().vectorised:
            return False
        with closing(super().make_vector(1, 1)) as env:
            return all(hasattr(env.unwrapped, name) for name in self.attributes)

    def make_vector(self, count: int, horizon: int) -> VectorEnv:
        with closing(super().make_vector(1, 1)) as env, _pinned(type(env.unwrapped), self.attributes):
            return _assigned(super().make_vector(count, horizon), self.attributes)


class _Pin:
    """Stands in for an attribute while a simulator is built. In this thread the constructor sees the new value,
    whatever it assigns, so all that it derives from the attribute follows."""

    def __init__(self, kind: type, name: str, value: Any) -> None:
        self._name, self._value, self._thread = name, value, threading.get_ident()
        self._default = getattr(kind, name, None)

    def __get__(self, instance: Any, owner: type) -> Any:
        if threading.get_ident() == self._thread:
            return self._value
        return self._default if instance is None else vars(instance).get(self._name, self._default)

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value


@contextmanager
def _pinned(kind: type, attributes: Mapping[str, Any]) -> Iterator[None]:
    with _PINNING, ExitStack() as stack:
        for name, value in attributes.items():
            if not inspect.isdatadescriptor(getattr(kind, name, None)):  # a property's setter does its own deriving
                stack.enter_context(mock.patch.object(kind, name, _Pin(kind, name, value), create=True))
        for owner in kind.__mro__:
            init = vars(owner).get("__init__")
            if inspect.isfunction(init) and attributes.keys() & inspect.signature(init).parameters.keys():
                stack.enter_context(mock.patch.object(owner, "__init__", _given(init, attributes)))
        yield


def _given(init: Callable[..., None], attributes: Mapping[str, Any]) -> Callable[..., None]:
    """The constructor, taking the new values for its own arguments of those names, which a factory may not pass on."""
    signature, thread = inspect.signature(init), threading.get_ident()

    def overridden(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        if threading.get_ident() == thread:
            call.arguments.update({name: attributes[name] for name in signature.parameters if name in attributes})
        init(*call.args, **call.kwargs)

    return overridden


def _assigned(env: Any, attributes: Mapping[str, Any]) -> Any:
    for name, value in attributes.items():
        try:
            setattr(env.unwrapped, name, value)
        except AttributeError as error:
            raise InputError(f"--vary {name}: the simulator does not let it be set") from error
    return env


class Dials:
    """What can be varied in a simulator, and where each setting stands."""

    def __init__(self, simulator: Simulator) -> None:
        self.base = Shifted(**vars(simulator))
        with closing(simulator.make()) as env:
            self._arguments = _arguments(simulator, env)
            found = {}
            for name in (name for name in dir(env.unwrapped) if not name.startswith("_") and name != "np_random_seed"):
                with suppress(Exception):  # a property may need an episode to have run
                    found[name] = getattr(env.unwrapped, name)
        self._attributes = {name: value for name, value in found.items() if isinstance(value, _PLAIN)}

    def nominal(self, name: str) -> Any:
        if name in FAULTS:
            return getattr(self.base, name)
        own, known = name.removeprefix(OWN), self._attributes | self._arguments
        if own not in known:
            close = difflib.get_close_matches(own, [*known, *FAULTS], n=1)
            choices = [name for name, value in known.items() if isinstance(value, numbers.Number)]
            advice = f"did you mean {close[0]!r}?" if close else f"try {', '.join([*choices[:12], *FAULTS])}"
            raise InputError(f"--vary: {self.base.name} has no argument or attribute {own!r}; {advice}")
        return known[own]

    def turned(self, settings: Mapping[str, Any]) -> Shifted:
        """The simulator with these settings, tried once so that a wrong value shows before any episode."""
        faults: dict[str, Any] = {}
        args, attributes = dict(self.base.args), {}
        for name, value in settings.items():
            nominal, own = self.nominal(name), name.removeprefix(OWN)
            if isinstance(nominal, numbers.Number) and not isinstance(value, numbers.Number):
                raise InputError(f"--vary {name} takes numbers, not {value!r}")
            if name in FAULTS:
                faults[name] = _checked_fault(name, value)
            elif own in self._arguments:
                args[own] = value
            else:
                attributes[own] = np.array(value) if isinstance(nominal, np.ndarray) else value
        shifted = replace(self.base, args=args, attributes=attributes, **faults)
        if not shifted.describe().spaces.fits(self.base.describe().spaces):
            raise InputError(f"--vary {', '.join(settings)} changes the simulator's observations or actions")
        with closing(shifted.make()) as env:
            env.reset(seed=0)
            for name, value in attributes.items():
                if not np.array_equal(getattr(env.unwrapped, name), value):
                    raise InputError(f"--vary {name} would do nothing: the simulator's reset overwrites it")
        return shifted


def _arguments(simulator: Simulator, env: gymnasium.Env) -> dict[str, Any]:
    """The arguments that the simulator's maker names, or passes on to its class, with their present values."""
    maker: Any = simulator.env
    registered: dict[str, Any] = {}
    if user_code.is_reference(maker):
        maker = user_code.load(maker)
    elif isinstance(maker, str) and env.spec is not None:
        entry, registered = env.spec.entry_point, env.spec.kwargs
        maker = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    parameters = list(inspect.signature(maker).parameters.values())
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        parameters = [*inspect.signature(type(env.unwrapped).__init__).parameters.values(), *parameters][1:]
    named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    defaults = {one.name: None if one.default is one.empty else one.default for one in named}
    return defaults | registered | dict(simulator.args)


def _checked_fault(name: str, value: float) -> float:
    if name == "action_delay":
        if value < 0 or value % 1:
            raise InputError(f"--vary action_delay takes whole numbers of steps, not {value}")
        return int(value)
    if value < 0 or (value > 1 and name != "observation_noise"):
        limits = "deviations of 0 or more" if name == "observation_noise" else "chances from 0 to 1"
        raise InputError(f"--vary {name} takes {limits}, not {value}")
    return float(value)


class Faulty:
    """A batch with a shifted simulator's faults.

    - `observation_noise` σ: the policy sees each continuous value plus N(0, σ²), and each discrete one replaced by a
      uniform one with chance σ.
    - `action_delay` d: an action takes effect d steps late. Until then the first one is held.
    - `breakdown` p: after each step, with chance p, the episode ends and is paid `fail_reward` for each step left.
    """

    def __init__(self, batch: Batch, faults: Shifted, horizon: int, fail_reward: float) -> None:
        self.spaces, self.capacity = batch.spaces, batch.capacity
        self._batch, self._faults, self._horizon, self._fail_reward = batch, faults, horizon, fail_reward

    def reset(self, seeds: np.ndarray) -> np.ndarray:
        self._rng, self._count, self._h = np.random.default_rng([1, *seeds[:4]]), len(seeds), 0
        self._pending: deque[np.ndarray] = deque(maxlen=min(self._faults.action_delay, self._horizon) + 1)
        return self._seen(self._batch.reset(seeds), np.arange(len(seeds)))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        self._pending.append(np.repeat(actions[:1], self._count, axis=0))
        self._pending[-1][live] = actions
        columns, rewards, terminated, truncated = self._batch.step(live, self._pending[0][live])
        self._h += 1
        broken = (self._rng.random(self._count)[live] < self._faults.breakdown) & ~(terminated | truncated)
        rewards = rewards + broken * self._fail_reward * (self._horizon - self._h)
        return self._seen(columns, live), rewards, terminated | broken, truncated

    def masks(self, live: np.ndarray) -> np.ndarray:
        return self._batch.masks(live)

    def _seen(self, columns: np.ndarray, live: np.ndarray) -> np.ndarray:
        if not (sigma := self._faults.observation_noise):
            return columns
        shape, sizes = (self._count, len(self.spaces.sizes)), self.spaces.sizes  # drawn for ended episodes too
        blurred = columns + sigma * self._rng.standard_normal(shape)[live]
        chance, pick = self._rng.random((2, *shape))[:, live]
        misread = np.where(chance < sigma, self.spaces.starts + np.floor(pick * sizes), columns)
        return np.where(sizes > 0, misread, blurred).astype(np.promote_types(columns.dtype, np.float32))

    def close(self) -> None:
        self._batch.close()
