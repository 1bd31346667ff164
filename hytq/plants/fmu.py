"""A model that is a co-simulation FMU of FMI 2 or 3."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fmpy
import numpy as np

from hytq import whereabouts
from hytq.errors import RunError, describe
from hytq.plants import fmu_description, schema, substeps
from hytq.plants.fmu_instance import Instance, Port, last_lines, printing_to
from hytq.plants.model import Ranges, Settings, Stretch
from hytq.plants.substeps import Schedule

MOST_OUTPUTS = 32  # that are read beside the measured signals, for limits and rewards
MOST_SCHEDULES = 10_000  # that are remembered


class Fmu:
    """A `Model` whose `signals` are the measured variables, and then the other outputs."""

    takes_arrays = False
    failure = ""

    def __init__(self, path: Path, file: schema.PlantFile, inputs: Ranges) -> None:
        description = fmu_description.read(path.parent / Path(file.model).expanduser())
        fmu_description.check(path, file, description)
        scalars = description.scalars
        self.description = description
        self.file = file
        self.inputs = [*inputs]
        self.actions = {name: _with_levels(action, scalars[name]) for name, action in file.actions.items()}
        outputs = [name for name in description.named("output") if not scalars[name].is_alias]
        self.signals = [*dict.fromkeys([*file.measured, *outputs[:MOST_OUTPUTS]])]
        self.settable: list[str] = []
        starts = {name: scalars[name].start for name in description.named("parameter")}
        self.defaults = {name: start for name, start in starts.items() if start is not None}
        self.defaults |= {name: table.value for name, table in file.parameters.items() if table.value is not None}
        self.trial_inputs = self._trial_inputs(inputs)
        self.schedules: dict[tuple[tuple[str, float], ...], Schedule] = {}  # by the settings that were changed
        self.instances = 0  # in this process
        self.folder = fmpy.extract(description.path)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def _trial_inputs(self, inputs: Ranges) -> list[dict[str, float]]:
        """Returns the inputs for each step of a trial. They swing between the ends of their ranges, at odd times."""
        rng = np.random.default_rng(0)
        steps = min(self.file.horizon, substeps.TRIAL_STEPS)
        swings = np.cumsum(rng.random((steps, len(inputs))) < 0.25, axis=0)
        return [{name: inputs[name][1 - count % 2] for name, count in zip(inputs, row, strict=True)} for row in swings]

    @property
    def varies_its_step(self) -> bool:
        return self.description.xml.coSimulation.canHandleVariableCommunicationStepSize

    @property
    def fixed_schedule(self) -> Schedule | None:
        """The file's, or that of an FMU which takes steps of one size only, and names a size that fits."""
        if self.file.substeps:
            return Schedule(self.file.substeps)
        size = self.description.internal_step or self.description.default_step
        if size and not self.varies_its_step and math.isclose(self.file.step / size, round(self.file.step / size)):
            return Schedule(round(self.file.step / size))
        return None

    def changed(self, settings: Settings) -> dict[str, float]:
        """Returns the parameters and starts that differ from the FMU's own."""
        scalars = self.description.scalars
        names = [name for name in settings if name in scalars and name not in self.inputs]
        return {name: settings[name] for name in names if settings[name] != scalars[name].start}

    def reads(self, name: str) -> bool:
        return name in self.description.scalars

    def copies(self, capacity: int) -> "Instances":
        return Instances(self)


def _with_levels(action: schema.Action, scalar: fmu_description.Scalar) -> schema.Action:
    """Gives an integer input its whole values as levels, unless the action's other keys do not fit them."""
    if not action.levels and (levels := scalar.levels(*action.ends)):
        with suppress(ValueError):
            return schema.Action(**action.model_dump(exclude={"low", "high", "levels"}), levels=levels)
    return action


@dataclass
class _Seat:
    instance: Instance
    changed: Mapping[str, float]  # the settings that are not the FMU's own
    label: str  # the same, for messages
    first_inputs: Mapping[str, float]
    readings: list[float]  # the latest
    schedule: Schedule | None = None  # it is chosen at the first step
    owed: float = 0.0  # the seconds by which rounding to the FMU's own step has left it behind


class Instances:
    """`Copies` of an FMU."""

    def __init__(self, model: Fmu) -> None:
        self._model = model
        self._inputs = Port(model.description, model.inputs)
        self._outputs = Port(model.description, model.signals)
        self._seats: dict[int, _Seat] = {}
        self._printed = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._printed.close)

    def start(self, seats: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        readings = []
        with printing_to(self._printed):
            for seat, values, row in zip(seats.tolist(), settings, inputs.tolist(), strict=True):
                changed = self._model.changed(values)
                try:
                    self._start(seat, changed, dict(zip(self._model.inputs, row, strict=True)))
                except Exception as error:
                    raise self._failure(seat, "to start", _label(changed), error) from error
                readings += self._seats[seat].readings
        return self._signals(readings)

    def drift(self, seats: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        before = self.start(seats, settings, inputs)
        return self.advance(seats, inputs, np.full(len(seats), self._model.file.step)).values - before

    def advance(self, seats: np.ndarray, inputs: np.ndarray, seconds: np.ndarray) -> Stretch:
        paths = []
        with printing_to(self._printed):
            for seat, row, span in zip(seats.tolist(), inputs.tolist(), seconds.tolist(), strict=True):
                state = self._seats[seat]
                try:
                    schedule = state.schedule or self._schedule(seat, state.changed)
                    if self._seats.get(seat) is not state:  # the trials have used its instance
                        state = self._start(seat, state.changed, state.first_inputs)
                    state.schedule = schedule
                    paths.append(self._advance(state, schedule, dict(zip(self._model.inputs, row, strict=True)), span))
                except Exception as error:
                    what = f"a step at {state.instance.time:g} s" if state.schedule else "its trial"
                    raise self._failure(seat, what, state.label, error) from error

        def extremes() -> tuple[np.ndarray, np.ndarray]:
            firsts = np.cumsum([0, *map(len, paths[:-1])]) // self._outputs.width
            signals = self._signals(np.concatenate(paths))
            return np.minimum.reduceat(signals, firsts), np.maximum.reduceat(signals, firsts)

        return Stretch(self._signals([path[-self._outputs.width :] for path in paths]), extremes)

    def put(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        raise NotImplementedError("an FMU's state is never set")

    def close(self) -> None:
        with printing_to(self._printed):
            for seat in [*self._seats]:
                self._free(seat)

    def _schedule(self, seat: int, changed: Mapping[str, float]) -> Schedule:
        """Returns the substeps for these settings: those of the file's own settings, or finer if a trial asks."""
        model = self._model
        if fixed := model.fixed_schedule:
            return fixed
        key = tuple(changed.items())
        if key not in model.schedules:
            nominal = model.changed(model.defaults | {name: sum(ends) / 2 for name, ends in model.file.states.items()})
            setpoints = np.array([sensor.setpoint or [np.nan] * 2 for sensor in model.file.measured.values()]).T
            trial = substeps.Trial(partial(self._play_trial, seat, changed), model.file.tolerance, setpoints)
            with np.errstate(all="ignore"):
                if changed == nominal:
                    schedule = substeps.first_schedule(trial, model.varies_its_step)
                else:
                    schedule = substeps.settle(trial, self._schedule(seat, nominal))
            if len(model.schedules) >= MOST_SCHEDULES:
                model.schedules.clear()
            model.schedules[key] = schedule
        return model.schedules[key]

    def _play_trial(self, seat: int, changed: Mapping[str, float], schedule: Schedule, steps: int) -> np.ndarray:
        model = self._model
        measured = len(model.file.measured)
        results = []
        try:
            state = self._start(seat, changed, model.trial_inputs[0])
            for inputs in model.trial_inputs[:steps]:
                path = self._signals(self._advance(state, schedule, inputs, model.file.step))[:, :measured]
                results.append([path[-1], path.min(axis=0), path.max(axis=0)])
        except Exception:
            self._free(seat)
        return np.reshape(results, (-1, 3, measured))

    def _start(self, seat: int, changed: Mapping[str, float], inputs: Mapping[str, float]) -> _Seat:
        model = self._model
        label = _label(changed)
        whereabouts.note(label)
        if seat in self._seats and self._seats[seat].instance.reset():
            instance = self._seats[seat].instance
        else:
            self._free(seat)
            if model.instances and model.description.xml.coSimulation.canBeInstantiatedOnlyOncePerProcess:
                raise RunError("it allows one instance a process")
            instance = Instance(model.description, model.folder, self._inputs, self._outputs)
            model.instances += 1
        self._seats[seat] = _Seat(instance, changed, label, inputs, [])
        instance.start(changed, inputs)
        instance.read(self._seats[seat].readings)
        return self._seats[seat]

    def _advance(self, state: _Seat, schedule: Schedule, inputs: Mapping[str, float], seconds: float) -> list[float]:
        """Returns the readings at the start and after each substep, in one row."""
        model = self._model
        step = model.file.step
        quantum = model.description.internal_step if model.varies_its_step else step / schedule.per_step
        if quantum:
            due = seconds + state.owed
            seconds = round(due / quantum) * quantum
            state.owed = due - seconds
        whereabouts.note(state.label)
        path = [*state.readings]
        state.instance.advance(inputs, substeps.sizes(schedule, step, seconds, quantum), path)
        state.readings = path[-self._outputs.width :]
        return path

    def _signals(self, readings: Sequence[object] | np.ndarray) -> np.ndarray:
        return np.array(readings, float).reshape(-1, self._outputs.width)[:, self._outputs.places]

    def _failure(self, seat: int, what: str, label: str, error: Exception) -> RunError:
        message = f"{self._model.description.path.name} failed {what}"
        if label:
            message += f" with {label}"
        message += f": {error if isinstance(error, RunError) else describe(error)}"
        if printed := last_lines(self._printed):
            message += f". It last printed: {printed}"
        self._free(seat)
        return RunError(message)

    def _free(self, seat: int) -> None:
        if state := self._seats.pop(seat, None):
            self._model.instances -= 1
            state.instance.free()


def _label(changed: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:.6g}" for name, value in changed.items())
