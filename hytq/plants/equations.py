"""A model that is a Python function, `derivatives(x, u, p)`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from hytq import user_code
from hytq.errors import InputError, describe
from hytq.plants import integration, schema
from hytq.plants.functions import TRIAL_COPIES, Columns, ForAllCopies, Reading, spread
from hytq.plants.model import Ranges, Settings, Stretch, as_slice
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

    def __init__(self, path: Path, file: schema.PlantFile, inputs: Ranges) -> None:
        """`inputs` gives the range of each action and disturbance."""
        reference = user_code.anchored(file.model, path.parent)
        function = user_code.load(reference)
        self.states = [*file.states]
        self.inputs = [*inputs]
        self.actions = file.actions
        self.tolerance = file.tolerance
        self.defaults = {}
        for name, parameter in file.parameters.items():
            if parameter.value is None and parameter.range is None:
                raise schema.refusal(path, ["parameters", name], "needs a value or a range")
            self.defaults[name] = parameter.nominal
        middles = [{name: sum(ends) / 2 for name, ends in ranges.items()} for ranges in (file.states, inputs)]
        examples = [*middles, self.defaults]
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
        self.failure = ""
        parameters = {name: table.range or [table.nominal] * 2 for name, table in file.parameters.items()}
        rng = np.random.default_rng(0)
        trial = [spread(ranges, rng) for ranges in (file.states, inputs, parameters)]
        self.function = ForAllCopies(file.model, function, self.signals, trial)
        self.nonnegative = [at for at, name in enumerate(self.states) if self._ends_at_zero(name, *trial)]
        self.takes_arrays = self.function.takes_arrays
        self._reading = Reading(reference, examples)

    def _ends_at_zero(self, state: str, x: Columns, u: Columns, p: Columns) -> bool:
        """Returns whether the rates are defined with this state at 0 and not just below, as under a square root."""
        defined = []
        with suppress(Exception), np.errstate(all="ignore"):
            for value in (0.0, -1e-30):
                moved = {**x, state: np.full(TRIAL_COPIES, value)}
                defined.append(np.isfinite(self.function([moved, u, p], self.states, TRIAL_COPIES)).all(axis=0))
            return bool((defined[0] & ~defined[1]).any())
        return False

    def reads(self, name: str) -> bool:
        return name in self._reading

    def copies(self, capacity: int) -> "Integrated":
        return Integrated(self, capacity)


class Integrated:
    """`Copies` of the equations. Within it, each array has the copies along its last axis."""

    def __init__(self, model: Equations, capacity: int) -> None:
        self._model = model
        self._p = np.zeros((len(model.defaults), capacity))
        x, origins, scales = np.zeros((3, len(model.states), capacity))
        self._progress = integration.Progress(x, origins, scales, np.zeros(capacity), np.zeros(capacity, bool))

    def start(self, seats: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        x = _rows(self._model.states, settings)
        p = _rows(self._model.defaults, settings)
        self._p[:, seats] = p
        for array, first in zip(self._progress, (x, x, 0, np.inf, False), strict=True):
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

        def rates_of(rows: integration.Rows) -> integration.Rates:
            return partial(self._rates, _named(model.inputs, u[:, rows]), _named(model.defaults, p[:, rows]))

        def outputs(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self._evaluate(model.outputs, self._in_domain(x), u.take(rows, axis=1), p.take(rows, axis=1))

        def extremes() -> tuple[np.ndarray, np.ndarray]:
            lowest, highest = peaks.extremes(values)
            return self._in_domain(lowest.T).T, highest

        peaks = Peaks((len(model.signals), len(seats)), outputs if model.outputs else None)
        if model.states:
            with np.errstate(all="ignore"):
                failed = integration.advance(rates_of, progress, seconds, model.tolerance, model.nonnegative, peaks.add)
                stuck = np.flatnonzero(failed)
                if len(stuck):
                    model.failure = self._explain(rates_of(stuck[:1]), progress.x[:, stuck[:1]])
                    progress.x[:, stuck] = np.nan
            progress.x[:] = self._in_domain(progress.x)
        stored = as_slice(seats)
        for array, part in zip(self._progress, progress, strict=True):
            array[..., stored] = part
        values = np.vstack([progress.x, self._evaluate(model.outputs, progress.x, u, p)]).T
        return Stretch(values, extremes)

    def _rates(self, u: Columns, p: Columns, x: np.ndarray) -> np.ndarray:
        """A state that has fallen to the edge of its domain stays there until its rate turns, as an empty tank does."""
        model = self._model
        rates = model.function([_named(model.states, self._in_domain(x)), u, p], model.states, x.shape[1])
        for at in model.nonnegative:
            np.maximum(rates[at], 0, out=rates[at], where=x[at] <= 0)
        return rates

    def _in_domain(self, x: np.ndarray) -> np.ndarray:
        if self._model.nonnegative:
            x = x.copy()
            x[self._model.nonnegative] = np.maximum(x[self._model.nonnegative], 0)
        return x

    def _explain(self, rates: integration.Rates, x: np.ndarray) -> str:
        """Returns why the one copy with these states could not be integrated any further."""
        nudges = np.diag(1e-4 * (np.abs(x[:, 0]) + 1e-4))[..., None]
        at_edge = [not np.isfinite([rates(x + nudge), rates(x - nudge)]).all() for nudge in nudges]
        states = [f"{name} = {value:.6g}" for name, value in zip(self._model.states, x[:, 0], strict=True)]
        if any(at_edge) and np.abs(x).max() < 1e30:
            return (
                f"the equations have no finite rates past {', '.join(compress(states, at_edge))}: "
                "keep their terms in range there, as np.sqrt(np.maximum(a - b, 0)) does"
            )
        return (
            f"the equations cannot be integrated past {', '.join(states[:12])}: "
            "a state grows without bound, or a rate switches to and fro, as np.sign does where np.tanh would not"
        )

    def put(self, seats: np.ndarray, name: str, values: np.ndarray) -> None:
        at = self._model.states.index(name)
        x, origins, scales, *_ = self._progress
        x[at, seats] = values
        origins[at, seats] = np.where(scales[at, seats] > 0, origins[at, seats], values)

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
