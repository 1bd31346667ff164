"""What can be varied in a simulator, by name, and the checks on the values."""

import difflib
import inspect
import numbers
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from hytq import user_code
from hytq.config.ranges import FAULTS, OWN, share_of
from hytq.errors import InputError
from hytq.perturbations import KINDS, Channels
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.make import LARGEST, Simulator, no_exit
from hytq.simulators.shifts import mujoco_names, paths
from hytq.simulators.shifts.channels import channels_of, errors_of, is_error, nominal_error
from hytq.simulators.shifts.paths import Value
from hytq.simulators.shifts.perturb import Shifted

Settings = Mapping[str, Value]  # by the names that --vary takes

_GENERAL = tuple(dict.fromkeys([*FAULTS, *KINDS]))  # the names that every simulator has


class _Survey(NamedTuple):
    arguments: dict[str, Value]
    physics: dict[str, float]  # MuJoCo's parameters
    attributes: dict[str, Value]
    shared: tuple[str, ...] = ()  # the attributes that instances have in common


class Parameters:
    """The settings of a simulator and where each stands. `flag` is what the user named them with.

    A name with `*` stands for all the numbers that it matches, and its value is one factor for them all. `NAME.2` is
    an element of a list. A value such as "120%" is a share of the nominal one.
    """

    def __init__(self, simulator: Simulator, flag: str = "--vary") -> None:
        self.base = Shifted.of_simulator(simulator)
        self.spaces = simulator.describe().spaces
        self._flag = flag
        self._survey = _Survey(*_survey(simulator))  # a guest returns a plain tuple
        self.attributes = self._survey.attributes
        self._known: dict[str, Any] = self._survey.physics | self.attributes | self._survey.arguments
        self._faults = ["noise", "breakdown"]
        if simulator.wrap:
            self._faults.append("correction")

    @cached_property
    def _channels(self) -> Channels:
        return channels_of(self.base, self.spaces)

    def is_general(self, name: str) -> bool:
        """Whether hytq applies this setting itself. Most such names give way to a simulator's own of the same name."""
        return name in (*FAULTS, *self._faults) or (is_error(name) and name not in self._known)

    def nominal(self, name: str) -> Any:
        if name in self._faults:
            return getattr(self.base, name)
        if self.is_general(name):
            return nominal_error(name)
        name = name.removeprefix(OWN)
        if name in self._known:
            return self._known[name]
        if "*" in name and self.matches(name):
            return 1.0
        if name in self._elements:
            return self._elements[name]
        if close := difflib.get_close_matches(name, [*self._known, *_GENERAL], n=3):
            advice = f"did you mean {' or '.join(map(repr, close))}?"
        else:
            choices = [name for name, value in self._known.items() if isinstance(value, numbers.Number)]
            advice = f"try {', '.join([*choices[:12], *_GENERAL])}"
        raise InputError(f"{self._flag}: {self.base.name} has no argument or attribute {name!r}; {advice}")

    @cached_property
    def _elements(self) -> dict[str, Value]:
        """The entries of the settings that are flat lists."""
        elements: dict[str, Value] = {}
        for name, value in self._known.items():
            is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
            if is_list and len(value) <= paths.WIDTH:
                elements |= {f"{name}.{index}": entry for index, entry in enumerate(value) if np.isscalar(entry)}
        return elements

    def matches(self, pattern: str) -> dict[str, Value]:
        """Returns the numbers that a name with `*` stands for, with their nominal values."""
        candidates = (self._known | self._elements).items()
        return {name: value for name, value in candidates if fnmatchcase(name, pattern) and _is_number(value)}

    def signed(self, name: str, ends: tuple[float, float]) -> float | None:
        """Returns a number's nominal value. MuJoCo's gravity has the sign that the user writes."""
        nominal = self.nominal(name)
        if nominal is None:
            return None
        if mujoco_names.GRAVITY in self.shifted({name: ends[1]}).physics:
            return float(np.copysign(nominal, ends[1] or -1))
        return float(nominal)

    def nudged(self, factor: float = 1.01) -> list[dict[str, float]]:
        """Returns settings that each multiply one of the simulator's real numbers by the factor."""
        known = self._survey.physics | (self._survey.arguments or self.attributes)
        return [{OWN + name: factor * value} for name, value in known.items() if isinstance(value, float) and value][:8]

    @property
    def offers_masks(self) -> bool:
        return replace(self.base, action_mask=None).describe().spaces.masked

    def whole(self, name: str) -> bool:
        """Whether the setting stands at a whole number, written as one."""
        if self.is_general(name):
            return name == "correction" or name.startswith("action_delay")
        return not user_code.is_plant(self.base.env) and isinstance(self.nominal(name), int | np.integer)

    def absolute(self, name: str, value: Value) -> Value:
        """Returns the value itself, or for one such as "120%" that share of the nominal value."""
        nominal = self.nominal(name)
        if (share := share_of(value)) is None or isinstance(nominal, str):
            return value
        if not _is_number(nominal) or not nominal:
            raise InputError(f"{self._flag} {name} stands at {nominal!r}, so {value} of it says nothing: give a number")
        return _scaled(nominal, share)

    def shifted(self, settings: Settings) -> Shifted:
        """Returns the simulator with these settings. Nothing is built."""
        faults: dict[str, Value] = {}
        errors = {}
        changes: dict[str, Value] = {}  # of the simulator's own settings
        for name, given in sorted(settings.items(), key=lambda item: "*" not in item[0]):
            value = self.absolute(name, given)
            nominal = self.nominal(name)
            with self._blaming(name):
                _check_kind(nominal, value)
                if name in self._faults:
                    faults[name] = _checked_fault(name, value)
                elif self.is_general(name):
                    errors[name] = value
                else:
                    self._change(changes, name.removeprefix(OWN), value)
        args = {name: changes.pop(name) for name in self._survey.arguments if name in changes}
        attributes = {name: changes.pop(name) for name in self.attributes if name in changes}
        with self._blaming():
            faults["errors"] = errors_of(errors, self._channels, self.spaces) if errors else None
        return replace(
            self.base,
            args={**self.base.args, **args},
            attributes=attributes,
            physics=changes,
            shared=self._survey.shared,
            rebuilds=bool(args or attributes),
            label=", ".join(f"{name}={_shown(value)}" for name, value in settings.items()),
            **faults,
        )

    def _change(self, changes: dict[str, Value], name: str, value: Value) -> None:
        """Adds to `changes` the new value of each whole setting that this name touches."""
        if "*" in name:
            for match, nominal in self.matches(name).items():
                self._change(changes, match, _scaled(nominal, value))
        elif name not in self._known:
            name, _, index = name.rpartition(".")
            entries = [*changes.get(name, self._known[name])]
            entries[int(index)] = value
            kind = type(self._known[name])
            changes[name] = np.array(entries) if kind is np.ndarray else kind(entries)
        elif name in self._survey.arguments:
            changes[name] = value
        elif name in self.attributes:
            changes[name] = np.array(value) if isinstance(self.attributes[name], np.ndarray) else value
        else:
            changes[name] = mujoco_names.checked(name, value)

    @contextmanager
    def _blaming(self, *names: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(" ".join([self._flag, *names, str(error)])) from None

    def checked(self, settings: Settings) -> Shifted:
        """Returns the simulator with these settings, tried once so that a wrong value shows before any episode."""
        shifted = self.shifted(settings)
        if shifted.rebuilds and not user_code.is_plant(shifted.env) and not shifted.describe().spaces.fits(self.spaces):
            raise InputError(f"{self._flag} {', '.join(settings)} changes the simulator's observations or actions")
        if (shifted.attributes or shifted.physics) and (lost := _overwritten(shifted)):
            raise InputError(f"{self._flag} {lost[0]} would do nothing: the simulator's reset overwrites it")
        return shifted


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _scaled(nominal: float, factor: float) -> float:
    """A setting that is an integer stays one where the product is whole."""
    product = float(f"{nominal * factor:.12g}")
    return int(product) if isinstance(nominal, int | np.integer) and product.is_integer() else product


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


@at_home
def _survey(simulator: Simulator) -> _Survey:
    if plant := simulator.plant:
        return _Survey(plant.arguments | dict(simulator.args), {}, {})
    with no_exit(), closing(simulator.bare()) as env:
        settings = [*paths.settings(env.unwrapped)]
        survey = _Survey(_arguments(simulator, env), mujoco_names.values(env), {name: x for name, x, _ in settings})
    holders = {name: holder for name, _, holder in settings if "." in name}
    del env, settings  # one instance at a time
    if not holders:
        return survey
    with no_exit(), closing(simulator.bare()) as env:
        shared = tuple(name for name, _, holder in paths.settings(env.unwrapped) if holders.get(name) is holder)
    return survey._replace(shared=shared)


@at_home
def _overwritten(shifted: Shifted) -> list[str]:
    """Returns the changed settings that a reset changes again."""
    with no_exit(), closing(shifted.bare()) as env:
        before = mujoco_names.values(env)
        env.reset(seed=0)
        after = mujoco_names.values(env)
        lost = [name for name in shifted.physics if after[name] != before[name]]
        attributes = shifted.attributes.items()
        return lost + [name for name, value in attributes if not np.array_equal(paths.read(env.unwrapped, name), value)]


def _arguments(simulator: Simulator, env: gymnasium.Env) -> dict[str, Value]:
    """Returns the arguments that the simulator's maker names, or passes on to its class, with their present values."""
    maker: Any = simulator.env
    registered = {}
    if user_code.is_reference(maker):
        maker = user_code.load(maker)
    elif isinstance(maker, str):
        module, _, name = maker.rpartition(":")
        spec = gymnasium.registry.get(name) or env.spec
        if module in ("envpool", "gym") or spec is None:
            return dict(simulator.args)
        entry = spec.entry_point or spec.vector_entry_point
        maker = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        registered = spec.kwargs
    parameters = [*inspect.signature(maker).parameters.values()]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        parameters = [*inspect.signature(type(env.unwrapped).__init__).parameters.values(), *parameters][1:]
    defaults = {
        parameter.name: None if parameter.default is parameter.empty else parameter.default
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }
    return defaults | registered | dict(simulator.args)


def _check_kind(nominal: object, value: object) -> None:
    """Python would take true for 1, and the text "False" for true."""
    if isinstance(nominal, bool | np.bool_):
        if value not in (0, 1):
            raise InputError(f"takes true or false, not {value!r}")
    elif isinstance(nominal, numbers.Number) and not _is_number(value):
        raise InputError(f"takes numbers, not {value!r}")
    if isinstance(value, int | float) and not abs(value) <= LARGEST:
        raise InputError(f"takes finite numbers within ±{LARGEST:.2g}, the range of float32")


def _checked_fault(name: str, value: float) -> float:
    if name == "correction":
        if value < 0 or value % 1:
            raise InputError(f"takes whole numbers from 0, not {value}")
        return int(value)
    if not 0 <= value <= 1:
        raise InputError(f"takes probabilities from 0 to 1, not {value}")
    return float(value)
