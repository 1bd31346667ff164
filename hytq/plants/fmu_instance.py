"""One running instance of a co-simulation FMU, through FMPy. Its state is never saved or set."""

import ctypes
import os
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import fmpy
from fmpy import fmi2, fmi3

from hytq.errors import RunError
from hytq.plants.fmu_description import Description, Scalar
from hytq.plants.model import Settings
from hytq.plants.substeps import Schedule, sizes

_WARNING = 1  # the worst status with which an FMU goes on
_C_LIBRARY = ctypes.CDLL(None)
_DIVERTING = threading.RLock()  # since all threads have one standard output
_INSTANCES: Counter[str] = Counter()  # in this process, by the folder of the FMU

Readings = list[float]  # one or more readings of a `Port`, end to end


@contextmanager
def printing_to(file: IO[bytes]) -> Iterator[None]:
    """Sends what native code or Python prints to the file, in place of what that held before."""
    with _DIVERTING:
        _flush()
        if file.tell():
            file.seek(0)
            file.truncate()
        standard_output = os.dup(1)
        os.dup2(file.fileno(), 1)
        try:
            yield
        finally:
            _flush()
            os.dup2(standard_output, 1)
            os.close(standard_output)


def last_lines(file: IO[bytes]) -> str:
    """Returns the end of what was printed to the file, on one line."""
    _flush()
    text = os.pread(file.fileno(), 1000, max(0, file.tell() - 1000)).decode(errors="replace")
    return " ".join(" ".join(text.splitlines()[-3:]).split())


def _flush() -> None:
    sys.stdout.flush()
    _C_LIBRARY.fflush(None)


class _Group:
    """Variables of one type, which one call sets or gets. An array is passed whole, whichever elements are named."""

    def __init__(self, description: Description, kind: str, scalars: Mapping[str, Scalar]) -> None:
        module, version = (fmi3, "fmi3") if description.is_fmi3 else (fmi2, "fmi2")
        self.getter = f"{version}Get{kind}"
        self.setter = f"{version}Set{kind}"
        self.scalars = scalars
        offsets = {}
        starts: list[float] = []
        for reference, scalar in {scalar.variable.valueReference: scalar for scalar in scalars.values()}.items():
            offsets[reference] = len(starts)
            elements = [scalar._replace(place=place).start or 0.0 for place in range(scalar.size)]
            starts += map(round, elements) if scalar.is_whole else elements
        self.places = {name: offsets[scalar.variable.valueReference] + scalar.place for name, scalar in scalars.items()}
        self.buffer = (getattr(module, version + kind) * len(starts))(*starts)
        self.arguments = [(ctypes.c_uint * len(offsets))(*offsets), len(offsets), self.buffer]
        if description.is_fmi3:
            self.arguments.append(len(starts))


class Port:
    """Some of an FMU's numbers. FMPy's own getters would make their arrays at every call."""

    def __init__(self, description: Description, names: Sequence[str]) -> None:
        by_kind: dict[str, dict[str, Scalar]] = defaultdict(dict)
        for name in names:
            scalar = description.scalars[name]
            kind = scalar.variable.type.replace("Enumeration", "Int64" if description.is_fmi3 else "Integer")
            by_kind[kind][name] = scalar
        self.names = names
        self.groups = [_Group(description, kind, scalars) for kind, scalars in by_kind.items()]
        self.width = 0  # of one reading, which is all the buffers in a row
        places: dict[str, int] = {}
        for group in self.groups:
            places |= {name: self.width + place for name, place in group.places.items()}
            self.width += len(group.buffer)
        self.places = [places[name] for name in names]  # in a reading


class Instance:
    """It exists from its first start until it is freed, and is reset for each other start.

    Steps and readings go straight to the library, since FMPy's wrappers cost more than a small model does.
    """

    def __init__(self, description: Description, folder: str, inputs: Port, outputs: Port) -> None:
        self._description = description
        self._folder = folder
        self._inputs = inputs
        self._outputs = outputs
        self._fmu: Any = None
        self._wants_end = fmi3.fmi3Boolean()
        self._step_arguments: list[object] = [1]  # a promise not to go back in time
        if description.is_fmi3:
            answers = fmi3.fmi3Boolean(), self._wants_end, fmi3.fmi3Boolean(), fmi3.fmi3Float64()
            self._step_arguments += map(ctypes.byref, answers)

    def start(self, settings: Settings, inputs: Settings) -> Readings:
        description = self._description
        try:
            self._fmu.reset()
        except Exception:  # there is none yet, or it cannot be reset
            self.free()
            self._instantiate()
        self.time = description.experiment("startTime") or 0.0
        self._owed = 0.0  # the seconds by which rounding to the FMU's own step has left it behind
        experiment = {"startTime": self.time, "tolerance": description.experiment("tolerance")}
        self._write(Port(description, [*settings]), settings)
        if description.is_fmi3:
            self._fmu.enterInitializationMode(**experiment)
        else:
            self._fmu.setupExperiment(**experiment)
            self._fmu.enterInitializationMode()
        self._write(self._inputs, inputs)
        self._fmu.exitInitializationMode()
        self._latest: Readings = []
        self._read(self._latest)
        return self._latest

    def _instantiate(self) -> None:
        xml = self._description.xml
        if _INSTANCES[self._folder] and xml.coSimulation.canBeInstantiatedOnlyOncePerProcess:
            raise RunError("it allows one instance a process")
        self._fmu = fmpy.instantiate_fmu(self._folder, xml, "CoSimulation")
        _INSTANCES[self._folder] += 1
        self._do_step = getattr(self._fmu.dll, "fmi3DoStep" if self._description.is_fmi3 else "fmi2DoStep")
        self._getters = [(getattr(self._fmu.dll, group.getter), group) for group in self._outputs.groups]

    def advance(self, inputs: Settings, schedule: Schedule, step: float, seconds: float) -> Readings:
        """Holds the inputs for so many seconds of a step. Returns the readings at the start and after each substep."""
        quantum = self._description.internal_step if self._description.varies_its_step else step / schedule.per_step
        if quantum:
            due = seconds + self._owed
            seconds = round(due / quantum) * quantum
            self._owed = due - seconds
        self._write(self._inputs, inputs)
        path = [*self._latest]
        for size in sizes(schedule, step, seconds, quantum):
            status = self._do_step(self._fmu.component, self.time, size, *self._step_arguments)
            if status > _WARNING or self._wants_end:
                raise RunError("it asked to end the simulation" if self._wants_end else f"its status was {status}")
            self.time += size
            self._read(path)
        self._latest = path[-self._outputs.width :]
        return path

    def _read(self, readings: Readings) -> None:
        for getter, group in self._getters:
            if getter(self._fmu.component, *group.arguments) > _WARNING:
                raise RunError("its outputs could not be read")
            readings += group.buffer[:]

    def _write(self, port: Port, values: Settings) -> None:
        for group in port.groups:
            for name, scalar in group.scalars.items():
                if refusal := scalar.refusal(values[name]):
                    raise RunError(f"{name} {refusal}")
                group.buffer[group.places[name]] = round(values[name]) if scalar.is_whole else values[name]
            getattr(self._fmu, group.setter)(self._fmu.component, *group.arguments)

    def free(self) -> None:
        if self._fmu:
            _INSTANCES[self._folder] -= 1
            with suppress(Exception):
                self._fmu.freeInstance()
        self._fmu = None
        self._wants_end.value = False
