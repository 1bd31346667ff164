"""A model that is a Python function, `derivatives(x, u, p)`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hytq import user_code
from hytq.errors import InputError, describe
from hytq.plants import integration, schema

Columns = Mapping[str, np.ndarray]  # a value for each copy, by name


class ForAllCopies:
    """A user's function of dicts of numbers, that gives a dict. It gets arrays if a trial shows that it takes them."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Mapping[str, float]]) -> None:
        self._function, self.takes_arrays = function, False
        self.names = [*function(*map(dict, examples))]
        trial = [
            {name: _locked(x + np.array([0, 0.01, 0.02]) * (abs(x) + 0.1)) for name, x in one.items()}
            for one in examples
        ]
        with suppress(Exception), np.errstate(all="ignore"):
            singly, together = self(trial, self.names, 3), function(*map(dict, trial))
            pairs = zip(singly, (together[name] for name in self.names), strict=True)
            self.takes_arrays = all(np.allclose(one, np.broadcast_to(other, 3), 1e-9, 0, True) for one, other in pairs)

    def __call__(self, arguments: Sequence[Columns], names: Sequence[str], count: int) -> np.ndarray:
        """[names, count]"""
        values = np.empty((len(names), count))
        if self.takes_arrays:
            found = self._function(*map(dict, arguments))
            for row, name in enumerate(names):
                values[row] = found[name]
            return values
        lists = [{name: column.tolist() for name, column in one.items()} for one in arguments]
        for at in range(count):
            try:
                found = self._function(*({name: x[at] for name, x in one.items()} for one in lists))
                values[:, at] = [found[name] for name in names]
            except (ArithmeticError, TypeError, ValueError) as error:
                if isinstance(error, TypeError | ValueError) and not any(x in str(error) for x in ("complex", "math")):
                    raise
                values[:, at] = np.nan  # as NumPy would answer, so that the integrator tries a shorter step
        return values


def _locked(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


class _Known(dict):
    """Names the place of a name that the function asks for and the file lacks."""

    def __init__(self, values: Mapping[str, float], path: Path, tables: str) -> None:
        super().__init__(values)
        self._path, self._tables = path, tables

    def __missing__(self, name: str) -> float:
        raise InputError(
            f"{self._path}: the model reads {name!r}, which is not in {self._tables}; {schema.near(name, self)}"
        )


class Equations:
    """`signals` are the states, and then the outputs."""

    def __init__(self, path: Path, file: schema.PlantFile, inputs: Mapping[str, float]) -> None:
        function, self.states, self.inputs = (
            user_code.load(user_code.anchored(file.model, path.parent)),
            [*file.states],
            [*inputs],
        )
        for name in (name for name, one in file.parameters.items() if one.value is None and one.range is None):
            raise schema.refusal(path, ["parameters", name], "needs a value or a range")
        self.defaults = {
            name: sum(one.range or [0]) / 2 if one.value is None else one.value for name, one in file.parameters.items()
        }
        examples = {name: sum(ends) / 2 for name, ends in file.states.items()}, inputs, self.defaults
        try:
            tables = "[states]", "[actions] or [disturbances]", "[parameters]"
            found = function(*(_Known(one, path, table) for one, table in zip(examples, tables, strict=True)))
            found = {name: float(value) for name, value in found.items()}
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{path}: {file.model} should take (x, u, p) and give a dict of numbers: {describe(error)}"
            ) from error
        for table, names in (("states", file.states), ("measured", file.measured)):
            for name in (name for name in names if name not in found):
                raise schema.unknown(path, [table, name], "is not among what the model returns", found)
        self.function, self.signals = ForAllCopies(function, examples), [*dict.fromkeys([*self.states, *found])]
        self.settable, self.takes_arrays, self.tolerance = self.states, self.function.takes_arrays, file.tolerance

    def copies(self, capacity: int) -> "Integrated":
        return Integrated(self, capacity)


class Integrated:
    def __init__(self, model: Equations, capacity: int) -> None:
        self._model, self._p = model, np.zeros((len(model.defaults), capacity))
        self._x, peaks = np.zeros((2, len(model.states), capacity))
        self._copies = integration.Progress(self._x, peaks, np.zeros(capacity), np.zeros(capacity, bool))

    def start(self, seats: np.ndarray, settings: Sequence[Mapping[str, float]], inputs: np.ndarray) -> np.ndarray:
        for array, names in ((self._x, self._model.states), (self._p, self._model.defaults)):
            for row, name in enumerate(names):
                array[row, seats] = [one[name] for one in settings]
        for array, first in zip(self._copies[1:], (np.abs(self._x[:, seats]), np.inf, False), strict=True):
            array[..., seats] = first
        return self._signals(self._x[:, seats], inputs.T, self._p[:, seats])

    def advance(self, seats: np.ndarray, inputs: np.ndarray, seconds: float) -> np.ndarray:
        model, own = self._model, integration.Progress(*(one.take(seats, axis=-1) for one in self._copies))
        u, p = np.ascontiguousarray(inputs.T), self._p.take(seats, axis=1)

        def rates_of(rows: Any) -> integration.Rates:
            fixed = _named(model.inputs, u[:, rows]), _named(model.defaults, p[:, rows])
            return lambda at: model.function([_named(model.states, at), *fixed], model.states, at.shape[1])

        if model.states:
            integration.advance(rates_of, own, seconds, model.tolerance)
        for array, part in zip(self._copies, own, strict=True):
            array[..., seats] = part
        return self._signals(own.x, u, p)

    def put(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        self._x[self._model.states.index(name), seats] = values

    def _signals(self, x: np.ndarray, u: np.ndarray, p: np.ndarray) -> np.ndarray:
        model = self._model
        if not (outputs := model.signals[len(x) :]):
            return x.T
        arguments = [_named(model.states, x), _named(model.inputs, u), _named(model.defaults, p)]
        with np.errstate(all="ignore"):
            return np.vstack([x, model.function(arguments, outputs, x.shape[1])]).T

    def close(self) -> None:
        pass


def _named(names: Any, rows: np.ndarray) -> Columns:
    return dict(zip(names, np.ascontiguousarray(rows), strict=True))
