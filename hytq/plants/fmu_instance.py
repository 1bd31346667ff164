"""One running instance of a co-simulation FMU, through FMPy. Its state is never saved or set."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

import fmpy
from fmpy import fmi2, fmi3

from hytq.errors import RunError
from hytq.plants.fmu_description import Description, Scalar

_WARNING = 1  # the worst status with which an FMU goes on
_C_LIBRARY = ctypes.CDLL(None)
_DIVERTING = threading.RLock()  # since all threads have one standard output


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


class _Group(NamedTuple):
    """Variables of one type, which one call sets or gets."""

    kind: str
    buffer: ctypes.Array
    arguments: tuple[object, ...]
    members: list[tuple[str, Scalar, int]]  # each with its place in the buffer


class Port:
    """Some of an FMU's numbers. FMPy's own getters would make these arrays at every call."""

    def __init__(self, description: Description, names: Sequence[str]) -> None:
        version, types = ("fmi3", fmi3) if description.is_fmi3 else ("fmi2", fmi2)
        by_kind: dict[str, list[str]] = {}
        for name in names:
            kind = description.scalars[name].variable.type
            by_kind.setdefault(kind.replace("Enumeration", "Int64" if description.is_fmi3 else "Integer"), []).append(
                name
            )
        self.groups: list[_Group] = []
        self.width = 0  # of all the buffers in a row
        places = {}
        for kind, group_names in by_kind.items():
            offsets: dict[int, int] = {}
            starts: list[float] = []
            members = []
            for name in group_names:
                scalar = description.scalars[name]
                if scalar.variable.valueReference not in offsets:
                    offsets[scalar.variable.valueReference] = len(starts)
                    elements = [scalar._replace(place=place).start or 0.0 for place in range(scalar.size)]
                    starts += map(round, elements) if scalar.is_whole else elements
                members.append((name, scalar, offsets[scalar.variable.valueReference] + scalar.place))
                places[name] = self.width + members[-1][2]
            buffer = (getattr(types, version + kind) * len(starts))(*starts)
            arguments: tuple[object, ...] = (ctypes.c_uint * len(offsets))(*offsets), len(offsets), buffer
            if description.is_fmi3:
                arguments += (len(starts),)
            self.groups.append(_Group(kind, buffer, arguments, members))
            self.width += len(starts)
        self.places = [places[name] for name in names]  # in that row


class Instance:
    """Steps and readings go straight to the library, since FMPy's wrappers cost more than a small model does."""

    def __init__(self, description: Description, folder: str, inputs: Port, outputs: Port) -> None:
        self._description = description
        self._inputs = inputs
        self._fmu = fmpy.instantiate_fmu(folder, description.xml, "CoSimulation")
        self._version = "fmi3" if description.is_fmi3 else "fmi2"
        self._do_step = getattr(self._fmu.dll, f"{self._version}DoStep")
        self._getters = [(getattr(self._fmu.dll, f"{self._version}Get{group.kind}"), group) for group in outputs.groups]
        self._wants_end = fmi3.fmi3Boolean()
        self._step_arguments: tuple[object, ...] = (1,)  # a promise not to go back in time
        if description.is_fmi3:
            answers = fmi3.fmi3Boolean(), self._wants_end, fmi3.fmi3Boolean(), fmi3.fmi3Float64()
            self._step_arguments += tuple(map(ctypes.byref, answers))
        self.time = 0.0

    def reset(self) -> bool:
        """Returns whether the FMU could be reset."""
        with suppress(Exception):
            self._fmu.reset()
            return True
        return False

    def start(self, settings: Mapping[str, float], inputs: Mapping[str, float]) -> None:
        self.time = self._description.experiment("startTime") or 0.0
        experiment = {"startTime": self.time, "tolerance": self._description.experiment("tolerance")}
        self._write(Port(self._description, [*settings]), settings)
        if self._description.is_fmi3:
            self._fmu.enterInitializationMode(**experiment)
        else:
            self._fmu.setupExperiment(**experiment)
            self._fmu.enterInitializationMode()
        self._write(self._inputs, inputs)
        self._fmu.exitInitializationMode()

    def advance(self, inputs: Mapping[str, float], sizes: Sequence[float], readings: list[float]) -> None:
        """Takes substeps of these sizes, and adds the outputs after each to `readings`."""
        self._write(self._inputs, inputs)
        for size in sizes:
            status = self._do_step(self._fmu.component, self.time, size, *self._step_arguments)
            if status > _WARNING or self._wants_end:
                raise RunError("it asked to end the simulation" if self._wants_end else f"its status was {status}")
            self.time += size
            self.read(readings)

    def read(self, readings: list[float]) -> None:
        for getter, group in self._getters:
            if getter(self._fmu.component, *group.arguments) > _WARNING:
                raise RunError("its outputs could not be read")
            readings += group.buffer[:]

    def _write(self, port: Port, values: Mapping[str, float]) -> None:
        for group in port.groups:
            whole = group.members[0][1].is_whole
            for name, scalar, place in group.members:
                if whole and (refusal := scalar.refusal(values[name])):
                    raise RunError(f"{name} {refusal}")
                group.buffer[place] = round(values[name]) if whole else values[name]
            getattr(self._fmu, f"{self._version}Set{group.kind}")(self._fmu.component, *group.arguments)

    def free(self) -> None:
        with suppress(Exception):
            self._fmu.freeInstance()
