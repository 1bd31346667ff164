"""Returns over a grid of two settings, with a panel for each policy."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hytq.evaluation.axes import Value, are_numbers
from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import figure, shortened
from hytq.reports.canvas import panels

_MOST_TICKS = 6


class _Side:
    """One setting's values as cells 0, 1, 2, …, in rising order if they are numbers."""

    def __init__(self, name: str, test: StressTest) -> None:
        self.name = name
        self.nominal = test.nominal_values[name]
        self.values = test.axes[name]
        self._numeric = are_numbers(self.values)
        if self._numeric:
            self.values = sorted(self.values)
        self.cells = [self.values.index(point.settings[name]) for point in test.points[1:]]

    def place(self, value: Value) -> float:
        """Returns where a value lies: between the cells if need be, and at NaN beyond them."""
        if self._numeric and are_numbers([value]):
            return float(np.interp(value, self.values, range(len(self.values)), math.nan, math.nan))
        return next((cell for cell, other in enumerate(self.values) if np.array_equal(other, value)), math.nan)

    def trained_edges(self, entry: Entry) -> Sequence[float]:
        """Returns the edges of the range that the entry was trained on. They take in all of an outermost cell."""
        low, high = entry.family.get(self.name, (self.nominal, self.nominal))
        if not (self._numeric and are_numbers([low])) or low > self.values[-1] or high < self.values[0]:
            return math.nan, math.nan
        return (
            -0.5 if low <= self.values[0] else self.place(low),
            len(self.values) - 0.5 if high >= self.values[-1] else self.place(high),
        )

    def label(self, axis: Axis) -> None:
        count = len(self.values)
        cells = np.linspace(0, count - 1, count if count <= _MOST_TICKS else 4).round().astype(int)
        texts = [f"{value:.3g}" if self._numeric else str(value) for value in self.values]
        axis.set_ticks(cells, [shortened(texts[cell], 12) for cell in cells])
        axis.set_label_text(self.name)


def draw(entries: Sequence[Entry], test: StressTest) -> Figure:
    across, up = (_Side(name, test) for name in test.axes)
    grids = np.zeros((len(entries), len(up.values), len(across.values)))
    grids[:, up.cells, across.cells] = [entry.means.mean(axis=0)[1:] for entry in entries]
    drawing, every_axes = panels(len(entries))
    for axes, entry, grid in zip(every_axes, entries, grids, strict=True):
        image = axes.imshow(grid, origin="lower", aspect="auto", vmin=grids.min(), vmax=grids.max())
        axes.autoscale(False)
        axes.grid(False)
        for marker, settings in (("o", test.nominal_values), ("X", test.points[entry.worst_point].settings)):
            place = across.place(settings[across.name]), up.place(settings[up.name])
            axes.plot(*place, marker, markersize=10, markeredgecolor="black", color="white")
        if entry.family:
            left, right = across.trained_edges(entry)
            bottom, top = up.trained_edges(entry)
            frame = Rectangle((left, bottom), right - left, top - bottom, fill=False, color="red", linewidth=2)
            axes.add_artist(frame).set(zorder=3, clip_on=False, in_layout=False)
        across.label(axes.xaxis)
        up.label(axes.yaxis)
        role = ", randomised" if entry.family and entry.runs[0].plan.tail == 1 else ""
        axes.set_title(f"{shortened(entry.name, 20)}{role}: worst {figure(entry.worst)}", fontsize=10)
    drawing.colorbar(image, ax=every_axes, label="mean return", pad=0.02)
    return drawing
