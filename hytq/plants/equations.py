"""A model that is a Python function, `derivatives(x, u, p)`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from hytq import user_code
from hytq.errors import InputError, describe
from hytq.plants import integration, schema
from hytq.plants.functions import Columns, ForAllCopies, Reading
from hytq.plants.model import Settings, Stretch
from hytq.plants.peaks import Peaks


class _Known(dict):
    """A dict that names the place of a name that the function asks for and the file lacks."""

    def __init__(self, values: Mapping[str, float], path: Path, tables: str) -> None:
        super().__init__(values)
        self._path = path
        self._tables = tables

    def __missing__(self, name: str) -> float:
        raise InputError(
            f"{self._path}: the model reads {name!r}, which is not in {self._tables}; {schema.near(name, self)}"
        )


class Equations:
    """A `Model` whose `signals` are the states, and then the outputs."""

    def __init__(self, path: Path, file: schema.PlantFile, inputs: Mapping[str, float]) -> None:
        reference = user_code.anchored(file.model, path.parent)
        function = user_code.load(reference)
        self.states = [*file.states]
        self.inputs = [*inputs]
        self.tolerance = file.tolerance
        self.defaults = {}
        for name, parameter in file.parameters.items():
            if parameter.value is None and parameter.range is None:
                raise schema.refusal(path, ["parameters", name], "needs a value or a range")
            self.defaults[name] = parameter.nominal
        examples = {name: sum(ends) / 2 for name, ends in file.states.items()}, inputs, self.defaults
        try:
            tables = "[states]", "[actions] or [disturbances]", "[parameters]"
            results = function(*(_Known(values, path, table) for values, table in zip(examples, tables, strict=True)))
            results = {name: float(value) for name, value in results.items()}
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{path}: {file.model} should take (x, u, p) and give a dict of numbers: {describe(error)}"
            ) from error
        for table, names in (("states", file.states), ("measured", file.measured)):
            for name in names:
                if name not in results:
                    raise schema.unknown(path, [table, name], "is not among what the model returns", results)
        self.outputs = [name for name in results if name not in file.states]
        self.signals = self.states + self.outputs
        self.settable = self.states
        self.function = ForAllCopies(function, examples)
        self.takes_arrays = self.function.takes_arrays
        self._reading = Reading(reference, examples)

    def reads(self, name: str) -> bool:
        return name in self._reading

    def copies(self, capacity: int) -> "Integrated":
        return Integrated(self, capacity)


class Integrated:
    """`Copies` of the equations. Within it, each array has the copies along its last axis."""

    def __init__(self, model: Equations, capacity: int) -> None:
        self._model = model
        self._p = np.zeros((len(model.defaults), capacity))
        x, scales = np.zeros((2, len(model.states), capacity))
        self._progress = integration.Progress(x, scales, np.zeros(capacity), np.zeros(capacity, bool))

    def start(self, seats: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        x = _rows(self._model.states, settings)
        p = _rows(self._model.defaults, settings)
        self._p[:, seats] = p
        for array, first in zip(self._progress, (x, np.abs(x), np.inf, False), strict=True):
            array[..., seats] = first
        return np.vstack([x, self._evaluate(self._model.outputs, x, inputs.T, p)]).T

    def drift(self, seats: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        states = self._model.states
        return self._evaluate(states, _rows(states, settings), inputs.T, _rows(self._model.defaults, settings)).T

    def advance(self, seats: np.ndarray, inputs: np.ndarray, seconds: np.ndarray) -> Stretch:
        model = self._model
        progress = integration.Progress(*(array.take(seats, axis=-1) for array in self._progress))
        u = np.ascontiguousarray(inputs.T)
        p = self._p.take(seats, axis=1)

        def rates_of(rows: np.ndarray) -> integration.Rates:
            held = _named(model.inputs, u.take(rows, axis=1)), _named(model.defaults, p.take(rows, axis=1))
            return lambda x: model.function([_named(model.states, x), *held], model.states, x.shape[1])

        def outputs(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self._evaluate(model.outputs, x, u.take(rows, axis=1), p.take(rows, axis=1))

        peaks = Peaks((len(model.signals), len(seats)), outputs if model.outputs else None)
        if model.states:
            integration.advance(rates_of, progress, seconds, model.tolerance, peaks.add)
        for array, part in zip(self._progress, progress, strict=True):
            array[..., seats] = part
        values = np.vstack([progress.x, self._evaluate(model.outputs, progress.x, u, p)]).T
        return Stretch(values, lambda: peaks.extremes(values))

    def put(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        self._progress.x[self._model.states.index(name), seats] = values

    def _evaluate(self, names: Sequence[str], x: np.ndarray, u: np.ndarray, p: np.ndarray) -> np.ndarray:
        if not names:
            return np.empty((0, x.shape[1]))
        model = self._model
        arguments = [_named(model.states, x), _named(model.inputs, u), _named(model.defaults, p)]
        with np.errstate(all="ignore"):
            return model.function(arguments, names, x.shape[1])

    def close(self) -> None:
        pass


def _rows(names: Iterable[str], settings: Sequence[Settings]) -> np.ndarray:
    return np.array([[values[name] for values in settings] for name in names], float).reshape(-1, len(settings))


def _named(names: Iterable[str], rows: np.ndarray) -> Columns:
    return dict(zip(names, np.ascontiguousarray(rows), strict=True))
