"""Returns over a grid of two names, a panel a policy."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import figure, shortened

_MOST_TICKS = 6


class _Side:
    """One name's values as cells 0, 1, 2, …, in rising order if they are numbers."""

    def __init__(self, name: str, values: list[Any]) -> None:
        self.name = name
        self._numeric = all(isinstance(one, numbers.Real) and not isinstance(one, bool) for one in values)
        self.values = sorted(values) if self._numeric else values

    def place(self, value: Any) -> float:
        """Between the cells if need be, and NaN beyond them."""
        if self._numeric and isinstance(value, numbers.Real):
            return float(np.interp(float(value), self.values, range(len(self.values)), math.nan, math.nan))
        return next((at for at, one in enumerate(self.values) if np.array_equal(one, value)), math.nan)

    def extent(self, entry: Entry, nominal: Any) -> list[float]:
        """The edges of the trained range, which takes in the whole of an outermost cell."""
        low, high = entry.family.get(self.name, (nominal, nominal))
        if not (self._numeric and isinstance(low, numbers.Real)) or low > self.values[-1] or high < self.values[0]:
            return [math.nan] * 2
        return [
            -0.5 if low <= self.values[0] else self.place(low),
            len(self.values) - 0.5 if high >= self.values[-1] else self.place(high),
        ]

    def ticks(self) -> tuple[np.ndarray, list[str]]:
        count = len(self.values)
        cells = np.linspace(0, count - 1, count if count <= _MOST_TICKS else 4).round().astype(int)
        return cells, [
            shortened(f"{self.values[at]:.3g}" if self._numeric else str(self.values[at]), 12) for at in cells
        ]


def draw(entries: Sequence[Entry], test: StressTest, width: float) -> Figure:
    across, up = (_Side(*axis) for axis in test.axes.items())
    cells = [[side.values.index(point.settings[side.name]) for point in test.points[1:]] for side in (up, across)]
    means = np.array([entry.means.mean(axis=0)[1:] for entry in entries])
    columns = 2 if len(entries) == 4 else min(len(entries), 3)
    rows = math.ceil(len(entries) / columns)
    drawing = Figure((width, (5.5, 4.4, 3.4)[columns - 1] * rows), dpi=130, layout="constrained")
    for index, entry in enumerate(entries):
        axes, grid = drawing.add_subplot(rows, columns, index + 1), np.zeros((len(up.values), len(across.values)))
        grid[tuple(cells)] = means[index]
        image = axes.imshow(grid, origin="lower", aspect="auto", vmin=means.min(), vmax=means.max())
        _mark(axes, entry, test, across, up)
    drawing.colorbar(image, ax=drawing.axes, label="mean return", aspect=20 * rows, pad=0.02)
    return drawing


def _mark(axes: Axes, entry: Entry, test: StressTest, *sides: _Side) -> None:
    style: Any = {"markersize": 10, "markeredgecolor": "black", "color": "white", "scalex": False, "scaley": False}
    axes.plot(*(side.place(test.nominal_values[side.name]) for side in sides), "o", **style)
    axes.plot(*(side.place(test.points[entry.worst_point].settings[side.name]) for side in sides), "X", **style)
    if entry.family:
        (left, right), (bottom, top) = (side.extent(entry, test.nominal_values[side.name]) for side in sides)
        frame = Rectangle((left, bottom), right - left, top - bottom, fill=False, color="red", linewidth=2, zorder=3)
        axes.add_artist(frame).set(clip_on=False, in_layout=False)
    for axis, side in zip((axes.xaxis, axes.yaxis), sides, strict=True):
        axis.set_ticks(*side.ticks())
        axis.set_label_text(side.name)
    axes.grid(False)
    axes.yaxis.label.set_rotation(0 if len(sides[1].name) < 3 else 90)
    role = ", randomised" if entry.family and entry.runs[0].config.tail == 1 else ""
    axes.set_title(f"{shortened(entry.name, 20)}{role}: worst {figure(entry.worst)}", fontsize=10)
