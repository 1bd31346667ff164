"""A model that is a co-simulation FMU of FMI 2 or 3, through FMPy. Its state is never saved or set."""

import math
import re
import shutil
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ctypes import c_uint
from pathlib import Path
from typing import Any, NamedTuple

import fmpy
import numpy as np
from fmpy import fmi2, fmi3

from hytq import whereabouts
from hytq.errors import InputError, RunError, describe
from hytq.plants import schema
from hytq.plants.model import Stretch

MOST_OUTPUTS = 32  # that are read beside the measured signals, for limits and rewards
_EXPORT = "export it for co-simulation, with FMI 2 or 3 and a binary for 64-bit Linux"


class Scalar(NamedTuple):
    """A variable, or one element of an array, which is named as in y[1]."""

    variable: Any
    place: int
    size: int

    @property
    def start(self) -> float | None:
        words = str(self.variable.start).replace("true", "1").replace("false", "0").split()
        return None if self.variable.start is None else float(words[self.place % len(words)])

    @property
    def unit(self) -> str | None:
        return self.variable.unit or getattr(self.variable.declaredType, "unit", None)


def described(path: Path) -> tuple[Any, dict[str, Scalar]]:
    """The FMU's description, and its numbers by name."""
    try:
        description, platforms = fmpy.read_model_description(path, validate=False), fmpy.supported_platforms(path)
    except Exception as error:
        raise InputError(f"cannot read {path} as an FMU: {getattr(error, 'strerror', None) or error}") from error
    if description.coSimulation is None or description.fmiVersion.startswith("1"):
        raise InputError(f"{path} is for {'FMI 1' if description.coSimulation else 'model exchange alone'}: {_EXPORT}")
    if fmpy.platform not in platforms:
        raise InputError(f"{path} has {'only ' + ', '.join(platforms) if platforms else 'no binary'}: {_EXPORT}")
    scalars = {}
    for variable in description.modelVariables:
        if variable.type not in ("String", "Binary", "Clock"):
            size = math.prod(shape := variable.shape or ())
            for place, index in enumerate(np.ndindex(*shape)):
                suffix = f"[{','.join(str(at + 1) for at in index)}]" * bool(index)
                scalars[variable.name + suffix] = Scalar(variable, place, size)
    return description, scalars


def plain_unit(unit: str) -> str:
    unit = re.sub(r"[\s.·*()^]", "", unit).replace("°", "deg").replace("²", "2").replace("³", "3")
    return {"C": "degC", "F": "degF", "percent": "%", "sec": "s"}.get(unit, unit)


class Fmu:
    takes_arrays = False

    def __init__(self, path: Path, file: schema.PlantFile, inputs: Mapping[str, float]) -> None:
        self.path, self.inputs = path.parent / Path(file.model).expanduser(), [*inputs]
        self.description, self.scalars = described(self.path)
        self.settable: list[str] = []
        self.step = file.step
        kinds = {name: one.variable.causality for name, one in self.scalars.items()}
        starts = {name: one.start for name, one in self.scalars.items() if one.variable.variability != "constant"}
        self.defaults = {name: x for name, x in starts.items() if kinds[name] == "parameter" and x is not None}
        taken = [name for name in kinds if kinds[name] == "input"]
        for table, known, what in (
            ("parameters", self.defaults, "a parameter"),
            ("states", [name for name, x in starts.items() if x is not None], "a variable with a start"),
            ("actions", taken, "an input"),
            ("disturbances", taken, "an input"),
            ("measured", kinds, "a variable"),
        ):
            for name, entry in getattr(file, table).items():
                if name not in known:
                    raise schema.unknown(path, [table, name], f"is not {what} of {self.path.name}", known)
                own, given = self.scalars[name].unit, getattr(entry, "unit", None)
                if own and given and plain_unit(own) != plain_unit(given):
                    raise schema.refusal(
                        path, [table, name, "unit"], f"is {given!r}, and the FMU has {own!r}; hytq converts none"
                    )
        self.defaults |= {name: one.value for name, one in file.parameters.items() if one.value is not None}
        outputs = [name for name in kinds if kinds[name] == "output"][:MOST_OUTPUTS]
        self.signals = [*dict.fromkeys([*file.measured, *outputs])]
        self.folder = fmpy.extract(self.path)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self.instances = 0  # in this process

    def reads(self, name: str) -> bool:
        return name in self.scalars

    def copies(self, capacity: int) -> "Instances":
        return Instances(self)


class _Port:
    """Some of an FMU's numbers, which are set or read with one call for each type."""

    def __init__(self, model: Fmu, names: Sequence[str]) -> None:
        self._newer, self._count = model.description.fmiVersion.startswith("3"), len(names)
        groups: dict[str, tuple[dict[int, int], list[Any], list[tuple[int, int]]]] = {}
        for at, one in enumerate(map(model.scalars.__getitem__, names)):
            kind = one.variable.type.replace("Enumeration", "Int64" if self._newer else "Integer")
            offsets, values, places = groups.setdefault(kind, ({}, [], []))
            if (reference := one.variable.valueReference) not in offsets:
                offsets[reference] = len(values)
                values += [_typed(kind)(one._replace(place=place).start or 0) for place in range(one.size)]
            places.append((at, offsets[reference] + one.place))
        version, types = ("fmi3", fmi3) if self._newer else ("fmi2", fmi2)
        self._groups: list[tuple[str, str, list[Any], list[tuple[int, int]], Any]] = []
        for kind, (offsets, values, places) in groups.items():  # FMPy's own getters make these arrays at every call
            buffer = (getattr(types, version + kind) * len(values))(*values)
            arguments = [(c_uint * len(offsets))(*offsets), len(offsets), buffer, *[len(values)] * self._newer]
            self._groups.append((f"{version}Set{kind}", f"{version}Get{kind}", arguments, places, _typed(kind)))

    def write(self, instance: Any, given: Sequence[float]) -> None:
        for setter, _, arguments, places, typed in self._groups:
            for at, place in places:
                arguments[2][place] = typed(given[at])
            getattr(instance, setter)(instance.component, *arguments)

    def read(self, instance: Any) -> list[float]:
        found = [0.0] * self._count
        for _, getter, arguments, places, _ in self._groups:
            getattr(instance, getter)(instance.component, *arguments)
            for at, place in places:
                found[at] = arguments[2][place]
        return found


def _typed(kind: str) -> Any:
    return float if kind in ("Real", "Float64", "Float32") else (lambda x: x >= 0.5) if kind == "Boolean" else round


class Instances:
    """One for each seat."""

    def __init__(self, model: Fmu) -> None:
        self._model, self._newer = model, model.description.fmiVersion.startswith("3")
        self._inputs, self._outputs = _Port(model, model.inputs), _Port(model, model.signals)
        self._open: dict[int, Any] = {}
        self._times: dict[int, float] = {}
        self._values: dict[int, list[float]] = {}
        self._labels: dict[int, str] = {}

    def start(self, seats: np.ndarray, settings: Sequence[Mapping[str, float]], inputs: np.ndarray) -> np.ndarray:
        rows, model = [], self._model
        for seat, own, given in zip(seats.tolist(), settings, inputs.tolist(), strict=True):
            changed = {
                name: x
                for name, x in own.items()
                if name in model.scalars and name not in model.inputs and x != model.scalars[name].start
            }
            self._times[seat], self._labels[seat] = 0, ", ".join(f"{name}={x:.6g}" for name, x in changed.items())
            whereabouts.note(self._labels[seat])
            try:
                instance = self._fresh(seat)
                _Port(model, [*changed]).write(instance, [*changed.values()])
                if not self._newer:
                    instance.setupExperiment(startTime=0.0)
                instance.enterInitializationMode()
                self._inputs.write(instance, given)
                instance.exitInitializationMode()
                self._values[seat] = self._outputs.read(instance)
                rows.append(self._values[seat])
            except Exception as error:
                raise self._failure(seat, "to start", error) from error
        return np.array(rows, float)

    def _fresh(self, seat: int) -> Any:
        model = self._model
        if seat in self._open:
            with suppress(Exception):  # one that cannot be reset is made anew
                self._open[seat].reset()
                return self._open[seat]
            self._free(seat)
        if model.instances and model.description.coSimulation.canBeInstantiatedOnlyOncePerProcess:
            raise RunError("it allows one instance a process")
        self._open[seat] = fmpy.instantiate_fmu(model.folder, model.description, "CoSimulation")
        model.instances += 1
        return self._open[seat]

    def advance(self, seats: np.ndarray, inputs: np.ndarray, seconds: np.ndarray) -> Stretch:
        rows = []
        before = np.array([self._values[seat] for seat in seats.tolist()], float)
        for seat, given, span in zip(seats.tolist(), inputs.tolist(), seconds.tolist(), strict=True):
            instance = self._open[seat]
            whereabouts.note(self._labels[seat])
            try:
                self._inputs.write(instance, given)
                answer = instance.doStep(self._times[seat], span)
                if self._newer and answer[1]:
                    raise RunError("it asked to end the simulation")
                self._values[seat] = self._outputs.read(instance)
                rows.append(self._values[seat])
            except Exception as error:
                raise self._failure(seat, f"a step at {self._times[seat]:g} s", error) from error
            self._times[seat] += span
        after = np.array(rows, float)
        return Stretch(after, lambda: (np.minimum(before, after), np.maximum(before, after)))

    def drift(self, seats: np.ndarray, settings: Sequence[Mapping[str, float]], inputs: np.ndarray) -> np.ndarray:
        before = self.start(seats, settings, inputs)
        return self.advance(seats, inputs, np.full(len(seats), self._model.step)).values - before

    def put(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        raise NotImplementedError("an FMU's state is never set")

    def _failure(self, seat: int, what: str, error: Exception) -> RunError:
        self._free(seat)
        settings = f" with {self._labels[seat]}" * bool(self._labels[seat])
        return RunError(f"{self._model.path.name} failed {what}{settings}: {describe(error)}")

    def _free(self, seat: int) -> None:
        if instance := self._open.pop(seat, None):
            self._model.instances -= 1
            with suppress(Exception):
                instance.freeInstance()

    def close(self) -> None:
        for seat in [*self._open]:
            self._free(seat)
