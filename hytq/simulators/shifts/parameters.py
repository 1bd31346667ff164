"""What can be varied in a simulator, by name, and the checks on the values."""

import difflib
import inspect
import numbers
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields, replace
from typing import Any

import gymnasium
import numpy as np

from hytq import user_code
from hytq.config.ranges import FAULTS, OWN
from hytq.errors import InputError
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.make import LARGEST, Simulator, no_exit
from hytq.simulators.shifts import mujoco_names, paths
from hytq.simulators.shifts.perturb import Shifted

_REAL_FAULTS = ("noise", "observation_noise", "breakdown")


class Parameters:
    """The settings of a simulator and where each stands. `flag` is what the user named them with."""

    def __init__(self, simulator: Simulator, flag: str = "--vary") -> None:
        self.base = Shifted(**{one.name: getattr(simulator, one.name) for one in fields(Simulator)})
        self._flag, self.spaces = flag, simulator.describe().spaces
        self.outer = (*FAULTS, "correction") if simulator.wrap else FAULTS  # the settings that are not its own
        self._arguments, self._physics, self.attributes, self._shared = _survey(simulator)

    def nominal(self, name: str) -> Any:
        if name in self.outer:
            return getattr(self.base, name)
        own, known = name.removeprefix(OWN), self._physics | self.attributes | self._arguments
        if own not in known:
            close = difflib.get_close_matches(own, [*known, *FAULTS], n=3)
            choices = [name for name, value in known.items() if isinstance(value, numbers.Number)]
            near = f"did you mean {' or '.join(map(repr, close))}?"
            advice = near if close else f"try {', '.join([*choices[:12], *FAULTS])}"
            raise InputError(f"{self._flag}: {self.base.name} has no argument or attribute {own!r}; {advice}")
        return known[own]

    def signed(self, name: str, ends: tuple[float, float]) -> float | None:
        """A number's nominal value. MuJoCo's gravity has the sign that the user writes."""
        nominal, own = self.nominal(name), name.removeprefix(OWN)
        gravity = own == mujoco_names.GRAVITY and own in self.shifted({name: ends[1]}).physics
        return None if nominal is None else float(np.copysign(nominal, ends[1] or -1) if gravity else nominal)

    def nudged(self) -> list[dict[str, float]]:
        """Settings that each change one of the simulator's real numbers by a hundredth."""
        known = self._physics | (self._arguments if self._arguments else self.attributes)
        return [{f"{OWN}{name}": 1.01 * x} for name, x in known.items() if isinstance(x, float) and x][:8]

    @property
    def offers_masks(self) -> bool:
        return replace(self.base, action_mask=None).describe().spaces.masked

    def whole(self, name: str) -> bool:
        """Whether the setting stands at a whole number, written as one."""
        if user_code.is_plant(self.base.env) and name not in self.outer:
            return False
        return name not in _REAL_FAULTS and isinstance(self.nominal(name), int | np.integer)

    def shifted(self, settings: Mapping[str, Any]) -> Shifted:
        """The simulator with these settings. Nothing is built."""
        faults: dict[str, Any] = {}
        args, attributes, physics = {}, {}, {}
        for name, value in settings.items():
            nominal, own = self.nominal(name), name.removeprefix(OWN)
            try:
                _check_kind(nominal, value)
                if name in self.outer:
                    faults[name] = _checked_fault(name, value)
                elif own in self._arguments:
                    args[own] = value
                elif own in self.attributes:
                    attributes[own] = np.array(value) if isinstance(nominal, np.ndarray) else value
                else:
                    physics[own] = mujoco_names.checked(own, value)
            except InputError as error:
                raise InputError(f"{self._flag} {name} {error}") from None
        changes: dict[str, Any] = {
            "args": {**self.base.args, **args},
            "attributes": attributes,
            "physics": physics,
            **faults,
        }
        changes["label"] = ", ".join(
            f"{name}={f'{x:.6g}' if isinstance(x, float) else x}" for name, x in settings.items()
        )
        return replace(self.base, shared=self._shared, rebuilds=bool(args or attributes), **changes)

    def checked(self, settings: Mapping[str, Any]) -> Shifted:
        """The simulator with these settings, tried once so that a wrong value shows before any episode."""
        shifted = self.shifted(settings)
        if shifted.rebuilds and not user_code.is_plant(shifted.env) and not shifted.describe().spaces.fits(self.spaces):
            raise InputError(f"{self._flag} {', '.join(settings)} changes the simulator's observations or actions")
        for name in _overwritten(shifted) if shifted.attributes or shifted.physics else ():
            raise InputError(f"{self._flag} {name} would do nothing: the simulator's reset overwrites it")
        return shifted


@at_home
def _survey(simulator: Simulator) -> tuple[dict[str, Any], dict[str, float], dict[str, Any], tuple[str, ...]]:
    """Its arguments, MuJoCo's parameters, its attributes, and those among them that instances have in common."""
    if plant := simulator.plant:
        return plant.arguments | dict(simulator.args), {}, {}, ()
    with no_exit(), closing(simulator.bare()) as env:
        arguments, physics, found = (
            _arguments(simulator, env),
            mujoco_names.values(env),
            [*paths.settings(env.unwrapped)],
        )
    attributes, inner = {name: x for name, x, _ in found}, {name: holder for name, _, holder in found if "." in name}
    del env, found
    if not inner:
        return arguments, physics, attributes, ()
    with no_exit(), closing(simulator.bare()) as env:
        shared = tuple(name for name, _, holder in paths.settings(env.unwrapped) if inner.get(name) is holder)
    return arguments, physics, attributes, shared


@at_home
def _overwritten(shifted: Shifted) -> list[str]:
    with no_exit(), closing(shifted.bare()) as env:
        physics = mujoco_names.values(env)
        env.reset(seed=0)
        lost = [name for name in shifted.physics if mujoco_names.values(env)[name] != physics[name]]
        own = shifted.attributes.items()
        return lost + [name for name, value in own if not np.array_equal(paths.read(env.unwrapped, name), value)]


def _arguments(simulator: Simulator, env: gymnasium.Env) -> dict[str, Any]:
    """The arguments that the simulator's maker names, or passes on to its class, with their present values."""
    maker: Any = simulator.env
    registered: dict[str, Any] = {}
    if user_code.is_reference(maker):
        maker = user_code.load(maker)
    elif isinstance(maker, str):
        module, _, name = maker.rpartition(":")
        if module in ("envpool", "gym") or (spec := gymnasium.registry.get(name) or env.spec) is None:
            return dict(simulator.args)
        entry, registered = spec.entry_point or spec.vector_entry_point, spec.kwargs
        maker = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    parameters = list(inspect.signature(maker).parameters.values())
    if any(one.kind is one.VAR_KEYWORD for one in parameters):
        parameters = [*inspect.signature(type(env.unwrapped).__init__).parameters.values(), *parameters][1:]
    named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    defaults = {one.name: None if one.default is one.empty else one.default for one in named}
    return defaults | registered | dict(simulator.args)


def _check_kind(nominal: Any, value: Any) -> None:
    """Python would take true for 1, and the text "False" for true."""
    if isinstance(nominal, bool | np.bool_):
        if value not in (0, 1):
            raise InputError(f"takes true or false, not {value!r}")
    elif isinstance(nominal, numbers.Number) and (isinstance(value, bool) or not isinstance(value, numbers.Number)):
        raise InputError(f"takes numbers, not {value!r}")
    if isinstance(value, int | float) and not abs(value) <= LARGEST:
        raise InputError(f"takes finite numbers within ±{LARGEST:.2g}, the range of float32")


def _checked_fault(name: str, value: float) -> float:
    if name not in _REAL_FAULTS:
        if value < 0 or value % 1:
            raise InputError(f"takes whole numbers from 0, not {value}")
        return int(value)
    if value < 0 or (value > 1 and name != "observation_noise"):
        limits = "deviations of 0 or more" if name == "observation_noise" else "probabilities from 0 to 1"
        raise InputError(f"takes {limits}, not {value}")
    return float(value)
