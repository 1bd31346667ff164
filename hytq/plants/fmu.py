"""A model that is a co-simulation FMU of FMI 2 or 3."""

import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import fmpy
import numpy as np
from numpy.typing import ArrayLike

from hytq import whereabouts
from hytq.errors import RunError, describe
from hytq.plants import fmu_description, schema, substeps
from hytq.plants.fmu_instance import Instance, Port, Readings, last_lines, printing_to
from hytq.plants.model import Ranges, Settings, Stretch, middles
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
        self.inputs = Port(description, [*inputs])
        self.actions = {name: _with_levels(action, scalars[name]) for name, action in file.actions.items()}
        outputs = [name for name in description.named("output") if not scalars[name].is_alias]
        self.signals = [*dict.fromkeys([*file.measured, *outputs[:MOST_OUTPUTS]])]
        self.outputs = Port(description, self.signals)
        self.settable: list[str] = []
        starts = {name: scalars[name].start for name in description.named("parameter")}
        self.defaults = {name: start for name, start in starts.items() if start is not None}
        self.defaults |= {name: table.value for name, table in file.parameters.items() if table.value is not None}
        self.trial_inputs = _trial_inputs(inputs, min(file.horizon, substeps.TRIAL_STEPS))
        self.schedules: dict[tuple, Schedule] = {}  # by the settings that were changed
        self.folder = fmpy.extract(description.path)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    @property
    def fixed_schedule(self) -> Schedule | None:
        """The file's, or that of an FMU which takes steps of one size only, and names a size that fits."""
        if self.file.substeps:
            return Schedule(self.file.substeps)
        size = self.description.internal_step or self.description.default_step
        if size and not self.description.varies_its_step and fmu_description.divides(size, self.file.step):
            return Schedule(round(self.file.step / size))
        return None

    def changed(self, settings: Settings) -> dict[str, float]:
        """Returns the parameters and starts that differ from the FMU's own."""
        scalars = self.description.scalars
        names = [name for name in settings if name in scalars and name not in self.inputs.names]
        return {name: settings[name] for name in names if settings[name] != scalars[name].start}

    def table(self, readings: ArrayLike) -> np.ndarray:
        """Returns the signals that are in some readings of the outputs, [readings, signals]."""
        return np.array(readings, float).reshape(-1, self.outputs.width)[:, self.outputs.places]

    def reads(self, name: str) -> bool:
        return name in self.description.scalars

    def copies(self, capacity: int) -> "Instances":
        return Instances(self)


def _trial_inputs(inputs: Ranges, steps: int) -> list[Settings]:
    """Returns the inputs for each step of a trial. They swing between the ends of their ranges, at odd times."""
    swings = np.cumsum(np.random.default_rng(0).random((steps, len(inputs))) < 0.25, axis=0)
    return [{name: inputs[name][1 - count % 2] for name, count in zip(inputs, row, strict=True)} for row in swings]


def _with_levels(action: schema.Action, scalar: fmu_description.Scalar) -> schema.Action:
    """Gives an integer input its whole values as levels, unless the action's other keys do not fit them."""
    if not action.levels and (levels := scalar.levels(*action.ends)):
        with suppress(ValueError):
            return schema.Action(**action.model_dump(exclude={"low", "high", "levels"}), levels=levels)
    return action


class Instances:
    """`Copies` of an FMU."""

    def __init__(self, model: Fmu) -> None:
        self._model = model
        self._copies: dict[int, Copy] = defaultdict(partial(Copy, model))
        self._printed = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._printed.close)

    def start(self, slots: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        return self._model.table(self._each(Copy.start, slots, inputs, map(self._model.changed, settings)))

    def drift(self, slots: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        before = self.start(slots, settings, inputs)
        return self.advance(slots, inputs, np.full(len(slots), self._model.file.step)).values - before

    def advance(self, slots: np.ndarray, inputs: np.ndarray, seconds: np.ndarray) -> Stretch:
        model = self._model
        paths = self._each(Copy.advance, slots, inputs, seconds.tolist())

        def extremes() -> tuple[np.ndarray, np.ndarray]:
            firsts = np.cumsum([0, *map(len, paths[:-1])]) // model.outputs.width
            signals = model.table(np.concatenate(paths))
            return np.minimum.reduceat(signals, firsts), np.maximum.reduceat(signals, firsts)

        return Stretch(model.table([path[-model.outputs.width :] for path in paths]), extremes)

    def _each(self, method: Callable, slots: np.ndarray, inputs: np.ndarray, arguments: Iterable) -> list[Readings]:
        """Calls a method of each slot's copy with its inputs and one more argument, and explains a failure."""
        results = []
        with printing_to(self._printed):
            for slot, row, argument in zip(slots.tolist(), inputs.tolist(), arguments, strict=True):
                copy = self._copies[slot]
                try:
                    results.append(method(copy, dict(zip(self._model.inputs.names, row, strict=True)), argument))
                except Exception as error:
                    message = f"{copy.failure}: {error if isinstance(error, RunError) else describe(error)}"
                    if printed := last_lines(self._printed):
                        message += f". It last printed: {printed}"
                    copy.instance.free()
                    raise RunError(message) from error
        return results

    def put(self, slots: np.ndarray, name: str, values: np.ndarray) -> None:
        raise NotImplementedError("an FMU's state is never set")

    def close(self) -> None:
        with printing_to(self._printed):
            for copy in self._copies.values():
                copy.instance.free()


class Copy:
    """The FMU of one slot. Before an episode's first step, it lends its instance to any trial of substeps."""

    def __init__(self, model: Fmu) -> None:
        self._model = model
        self.instance = Instance(model.description, model.folder, model.inputs, model.outputs)

    def start(self, inputs: Settings, changed: Settings) -> Readings:
        """Begins an episode with the settings that are not the FMU's own."""
        self._first_inputs = inputs
        self._changed = changed
        self._label = ", ".join(f"{name}={value:.6g}" for name, value in changed.items())
        self._schedule: Schedule | None = None
        self._doing = "to start"
        whereabouts.note(self._label)
        return self.instance.start(changed, inputs)

    def advance(self, inputs: Settings, seconds: float) -> Readings:
        """Returns the readings at the start and after each substep."""
        if not self._schedule:
            self._doing = "its trial"
            self._schedule = self._model.fixed_schedule or self._settled_schedule(self._changed)
        whereabouts.note(self._label)
        return self.instance.advance(inputs, self._schedule, self._model.file.step, seconds)

    @property
    def failure(self) -> str:
        doing = f"a step at {self.instance.time:g} s" if self._schedule else self._doing
        message = f"{self._model.description.path.name} failed {doing}"
        return f"{message} with {self._label}" if self._label else message

    def _settled_schedule(self, changed: Settings) -> Schedule:
        """Returns the substeps for these settings: those of the file's own settings, or finer if a trial asks."""
        model = self._model
        key = tuple(changed.items())
        if key not in model.schedules:
            nominal = model.changed(model.defaults | middles(model.file.states))
            setpoints = np.array([sensor.setpoint or [np.nan] * 2 for sensor in model.file.measured.values()]).T
            trial = substeps.Trial(partial(self._play_trial, changed), model.file.tolerance, setpoints)
            with np.errstate(all="ignore"):
                if changed == nominal:
                    schedule = substeps.first_schedule(trial, model.description.varies_its_step)
                else:
                    schedule = substeps.settle(trial, self._settled_schedule(nominal))
            if len(model.schedules) >= MOST_SCHEDULES:
                model.schedules.clear()
            model.schedules[key] = schedule
            self.instance.start(self._changed, self._first_inputs)
        return model.schedules[key]

    def _play_trial(self, changed: Settings, schedule: Schedule, steps: int) -> np.ndarray:
        model = self._model
        measured = len(model.file.measured)
        results = []
        try:
            self.instance.start(changed, model.trial_inputs[0])
            for inputs in model.trial_inputs[:steps]:
                whereabouts.note(self._label)
                readings = self.instance.advance(inputs, schedule, model.file.step, model.file.step)
                path = model.table(readings)[:, :measured]
                results.append([path[-1], path.min(axis=0), path.max(axis=0)])
        except Exception:
            self.instance.free()
        return np.reshape(results, (-1, 3, measured))
