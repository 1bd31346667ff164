"""The report's plots, each as PNG bytes."""

import io
import math
import numbers
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.verdict import Verdict
from hytq.evaluation.wording import shortened
from hytq.files import mark
from hytq.reports import closed_loop, heat_map

_STYLE: Any = {
    "text.parse_math": False,  # a $ in a user's name is a $
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
    "font.size": 10,
}
_MARKERS = "osD^vPX"
_FIRST_TAGS = ("return/training", "return/validation", "return/tail", "value/robust")
_BOOKKEEPING = ("iteration", "time", "tables", "throughput", "actors", "lam")
_WIDTH = 11.0
_MOST_MAPS = 9


class Figures:
    """Each policy keeps its colour from plot to plot. The first baseline is black, a recommended one is bold,
    and a rival is dashed."""

    def __init__(self, entries: Sequence[Entry], verdict: Verdict | None) -> None:
        self._entries, self._verdict = entries, verdict
        self._trained = [entry for entry in entries if entry.runs and not entry.runs[0].config.only_searches]
        self._styles: dict[Entry, dict[str, Any]] = {}
        baseline = verdict.baseline if verdict else None
        for index, entry in enumerate(entries):
            bold = verdict is not None and (entry is baseline or entry is verdict.choice)
            colour = "black" if entry is baseline else matplotlib.colormaps["tab10"](index % 10)
            marker = _MARKERS[index % len(_MARKERS)]
            line = {"linewidth": 2.4 if bold else 1.2, "linestyle": "--" if entry.rival else "-"}
            self._styles[entry] = {"color": colour, "marker": marker, "markersize": 4.5, **line}

    def shift(self, test: StressTest) -> bytes:
        return self._png(
            list(test.axes), lambda axes, name: self._shift(axes, test, name), self._entries, one_scale=True
        )

    def map(self, test: StressTest) -> bytes | None:
        """For a grid of two names. Of many policies, it shows the yardsticks and then the best."""
        if len(test.axes) != 2 or len(test.points[-1].settings) != 2:
            return None
        named = [self._verdict.baseline, self._verdict.choice] if self._verdict else []
        ranked = sorted(self._entries, key=lambda one: (not (one in named or one.rival or not one.family), -one.worst))
        with _styled():
            return _saved(heat_map.draw([one for one in self._entries if one in ranked[:_MOST_MAPS]], test, _WIDTH))

    def closed_loop(self, test: StressTest, first: Entry | None = None) -> bytes:
        """Of one policy, its baseline and the rivals."""
        first, baseline = first or self._entries[0], self._verdict and self._verdict.baseline
        shown = [first, *(one for one in self._entries if one is not first and (one.rival or one is baseline))]
        with _styled():
            styles = {one: self._styles[one] | {"label": f" {shortened(one.name)}"} for one in shown}
            closed_loop.draw(figure := Figure((_WIDTH, 1), dpi=110, layout="constrained"), styles, test)
            return _saved(figure)

    def trade_off(self) -> bytes:
        return self._png(["worst point", "average under shift"], self._trade_off, self._entries)

    def learning(self) -> bytes | None:
        tags = {tag for entry in self._entries for run in entry.runs for row in run.history for tag in row}
        others = sorted(tag for tag in tags - set(_FIRST_TAGS) if tag.split("/")[0] not in _BOOKKEEPING)
        shown = [*(tag for tag in _FIRST_TAGS if tag in tags), *others][:12]
        return self._png(shown, self._learning, self._trained) if shown else None

    def rows(self) -> bytes | None:
        return self._png(["offline", "online"], self._rows, self._trained) if self._trained else None

    def _png(
        self,
        panels: Sequence[str],
        draw: Callable[[Axes, str], None],
        entries: Sequence[Entry],
        one_scale: bool = False,
    ) -> bytes:
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows, legend_rows = math.ceil(len(panels) / columns), math.ceil(len(entries) / 4)
        with _styled():
            height = (3.8 if rows == 1 else 2.8 * rows) + 0.25 * legend_rows
            figure = Figure((_WIDTH, height), dpi=130, layout="constrained")
            for index, panel in enumerate(panels):
                shared = figure.axes[0] if one_scale and index else None
                draw(figure.add_subplot(rows, columns, index + 1, sharey=shared), panel)
            handles = [Line2D([], [], **self._styles[entry]) for entry in entries]
            legend = figure.legend(handles, ["-"] * len(handles), loc="outside lower center", ncols=4, frameon=False)
            for text, entry in zip(legend.get_texts(), entries, strict=True):
                text.set_text(shortened(entry.name))  # set late: a legend may drop labels that start with _
            return _saved(figure)

    def _shift(self, axes: Axes, test: StressTest, name: str) -> None:
        values, nominal = list(test.axes[name]), test.nominal_values[name]
        places = [
            [
                index
                for index, point in enumerate(test.points)
                if name in point.settings and point.settings[name] == value
            ]
            for value in values
        ]
        grid = len(test.points[-1].settings) > 1
        numeric = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
        if not grid and isinstance(nominal, numbers.Real if numeric else bool | str) and nominal not in values:
            values, places = [nominal, *values], [[0], *places]
        x = np.array(values, float) if numeric else np.arange(len(values))
        order = x.argsort()
        for entry, style in self._styles.items():
            if test.searches:
                marks = [(x[place], entry.means[:, index].mean()) for place in order for index in places[place]]
                axes.plot(*zip(*marks, strict=True), **style)[0].set(linestyle="none", alpha=0.7)
                continue
            rows = [entry.over(places[place]) for place in order]
            mean, low, high = ([row[key] for row in rows] for key in ("mean", "low", "high"))
            axes.plot(x[order], mean, **style)
            if len(x) > 1:
                axes.fill_between(x[order], low, high, color=style["color"], alpha=0.13, linewidth=0)
            else:
                axes.vlines(x, low, high, color=style["color"])
        if numeric and isinstance(nominal, numbers.Real):
            axes.axvline(float(nominal), color="grey", linestyle=":")
        for trained in {one.family[name] for one in self._entries if numeric and name in one.family}:
            axes.axvspan(*trained, color="grey", alpha=0.12, linewidth=0, zorder=0)
        if not numeric or (len(x) <= 6 and x.min() > 0 and x.max() > 15 * x.min() and nominal != 0):
            axes.set_xscale("log" if numeric else "linear")
            axes.set_xticks(x, [shortened(f"{value:g}" if numeric else str(value)) for value in values])
            axes.minorticks_off()
        axes.set(xlabel=f"{name}, averaged over the grid" if grid and not test.searches else name, ylabel="mean return")

    def _trade_off(self, axes: Axes, measure: str) -> None:
        key = measure.split()[0]
        for entry, style in self._styles.items():
            look = {"color": style["color"], "marker": style["marker"]}
            x, y = ([result[name] for result in entry.results] for name in ("nominal", key))
            axes.scatter(x, y, 14, alpha=0.4, **look)
            axes.scatter(entry.nominal, getattr(entry, key), 60, **look)
            if self._verdict and entry is self._verdict.choice:
                axes.scatter(entry.nominal, getattr(entry, key), 260, facecolors="none", edgecolors="black")
        if self._verdict and math.isfinite(self._verdict.floor):
            axes.axvline(self._verdict.floor, color="grey", linestyle="--")
        axes.margins(0.1)
        axes.set(xlabel="nominal return", ylabel=measure)

    def _learning(self, axes: Axes, tag: str) -> None:
        for entry, style in self._styles.items():
            values: dict[int, list[float]] = {}
            for row in (row for run in entry.runs for row in run.history if tag in row):
                values.setdefault(row["iteration"], []).append(row[tag])
            x = sorted(values)
            mean, low, high = ([reduce(values[one]) for one in x] for reduce in (np.mean, np.min, np.max))
            axes.plot(x, mean, **style, markevery=max(1, len(x) // 10))
            axes.fill_between(x, low, high, color=style["color"], alpha=0.13, linewidth=0)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="iteration", title=tag)

    def _rows(self, axes: Axes, source: str) -> None:
        most = 0.0
        for entry in self._trained:
            style = self._styles[entry]
            parts = (part for run in entry.runs for part in (run.online() if source == "online" else [run.offline()]))
            steps = np.concatenate([np.zeros(0, int), *(part.steps for part in parts)])
            counts = np.bincount(steps, minlength=entry.runs[0].policy.horizon or 1) / len(entry.runs)
            axes.plot(counts, **style, markevery=max(1, len(counts) // 10))
            most = max(most, counts.max())
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(
            xlabel="step h", ylabel="rows", ylim=(0, 1.05 * most or 1), title=source if most else f"no {source} rows"
        )


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's tables show such names in full
        yield


def _saved(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": mark("report")})
    return buffer.getvalue()
