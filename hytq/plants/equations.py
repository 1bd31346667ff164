"""A model that is a Python function, `derivatives(x, u, p)`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from hytq.plants import integration, schema
from hytq.plants.functions import TRIAL_COPIES, Columns, Table, UserFunction
from hytq.plants.model import Ranges, Settings, Stretch, as_slice, middles, tabulate
from hytq.plants.peaks import Peaks


class Equations:
    """A `Model` whose `signals` are the states, and then the outputs."""

    failure = ""

    def __init__(self, path: Path, file: schema.PlantFile, inputs: Ranges) -> None:
        """`inputs` gives the range of each action and disturbance."""
        self.states = self.settable = [*file.states]
        self.inputs = [*inputs]
        self.actions = file.actions
        self.tolerance = file.tolerance
        self.defaults = {}
        for name, parameter in file.parameters.items():
            if parameter.value is None and parameter.range is None:
                raise schema.refusal(path, ["parameters", name], "needs a value or a range")
            self.defaults[name] = parameter.nominal
        tables = [
            Table("[states]", file.states, middles(file.states)),
            Table("[actions] or [disturbances]", inputs, middles(inputs)),
            Table("[parameters]", {name: table.ends for name, table in file.parameters.items()}, self.defaults),
        ]
        self.function = UserFunction(path, file.model, tables, "take (x, u, p) and give a dict of numbers")
        results = self.function.results
        for table in ("states", "measured"):
            for name in getattr(file, table):
                if name not in results:
                    raise schema.unknown(path, [table, name], "is not among what the model returns", results)
        self.outputs = [name for name in results if name not in file.states]
        self.signals = self.states + self.outputs
        self.nonnegative = [at for at, name in enumerate(self.states) if self._ends_at_zero(name)]
        self.takes_arrays = self.function.takes_arrays

    def _ends_at_zero(self, state: str) -> bool:
        """Returns whether the rates are defined with this state at 0 and not just below, as under a square root."""
        x, u, p = self.function.trial

        def are_defined(value: float) -> np.ndarray:
            moved = {**x, state: np.full(TRIAL_COPIES, value)}
            return np.isfinite(self.function([moved, u, p], self.states, TRIAL_COPIES)).all(axis=0)

        with suppress(Exception), np.errstate(all="ignore"):
            return bool((are_defined(0.0) & ~are_defined(-1e-30)).any())
        return False

    def reads(self, name: str) -> bool:
        return self.function.reads(name)

    def copies(self, capacity: int) -> "Integrated":
        return Integrated(self, capacity)


class Integrated:
    """`Copies` of the equations. Within it, each array has the copies along its last axis."""

    def __init__(self, model: Equations, capacity: int) -> None:
        self._model = model
        self._p = np.zeros((len(model.defaults), capacity))
        x, origins, scales = np.zeros((3, len(model.states), capacity))
        self._progress = integration.Progress(x, origins, scales, np.zeros(capacity), np.zeros(capacity, bool))

    def start(self, slots: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        x = tabulate(settings, self._model.states)
        p = tabulate(settings, self._model.defaults)
        self._p[:, slots] = p
        for array, first in zip(self._progress, (x, x, 0, np.inf, False), strict=True):
            array[..., slots] = first
        return np.vstack([x, self._evaluate(self._model.outputs, x, inputs.T, p)]).T

    def drift(self, slots: np.ndarray, settings: Sequence[Settings], inputs: np.ndarray) -> np.ndarray:
        states = self._model.states
        return self._evaluate(states, tabulate(settings, states), inputs.T, tabulate(settings, self._model.defaults)).T

    def advance(self, slots: np.ndarray, inputs: np.ndarray, seconds: np.ndarray) -> Stretch:
        model = self._model
        progress = integration.Progress(*(array.take(slots, axis=-1) for array in self._progress))
        u = np.ascontiguousarray(inputs.T)
        p = self._p.take(slots, axis=1)

        def rates_of(rows: integration.Rows) -> integration.Rates:
            return partial(self._rates, _named(model.inputs, u[:, rows]), _named(model.defaults, p[:, rows]))

        def outputs(x: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self._evaluate(model.outputs, self._in_domain(x), u.take(rows, axis=1), p.take(rows, axis=1))

        def extremes() -> tuple[np.ndarray, np.ndarray]:
            lowest, highest = peaks.extremes(values)
            return self._in_domain(lowest.T).T, highest

        peaks = Peaks((len(model.signals), len(slots)), outputs if model.outputs else None)
        if model.states:
            with np.errstate(all="ignore"):
                failed = integration.advance(rates_of, progress, seconds, model.tolerance, model.nonnegative, peaks.add)
                stuck = np.flatnonzero(failed)
                if len(stuck):
                    model.failure = self._explain(rates_of(stuck[:1]), progress.x[:, stuck[:1]])
                    progress.x[:, stuck] = np.nan
            progress.x[:] = self._in_domain(progress.x)
        stored = as_slice(slots)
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

    def put(self, slots: np.ndarray, name: str, values: np.ndarray) -> None:
        at = self._model.states.index(name)
        x, origins, scales, *_ = self._progress
        x[at, slots] = values
        origins[at, slots] = np.where(scales[at, slots] > 0, origins[at, slots], values)

    def _evaluate(self, names: Sequence[str], x: np.ndarray, u: np.ndarray, p: np.ndarray) -> np.ndarray:
        if not names:
            return np.empty((0, x.shape[1]))
        model = self._model
        arguments = [_named(model.states, x), _named(model.inputs, u), _named(model.defaults, p)]
        with np.errstate(all="ignore"):
            return model.function(arguments, names, x.shape[1])

    def close(self) -> None:
        pass


def _named(names: Iterable[str], rows: np.ndarray) -> Columns:
    return dict(zip(names, np.ascontiguousarray(rows), strict=True))
