"""The report's plots, each as the bytes of a PNG file."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from hytq.config.ranges import share_of
from hytq.evaluation.axes import are_numbers
from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.verdict import Verdict
from hytq.evaluation.wording import shortened
from hytq.files import Json
from hytq.reports import closed_loop, heat_map
from hytq.reports.canvas import panels, png, styled

_MARKERS = "osD^vPX"
_MOST_MAPS = 9
_STEPS = "steps/simulator"
# The learning curves, each with the tags that may hold it in a run's history, the best first.
_CURVES = {
    "greedy return": ("return/greedy", "return/validation"),
    "greedy success": ("success/greedy",),
    "return while exploring": ("return/training",),
    "return over the family's tail": ("return/tail",),
    "robust value": ("value/robust",),
}
_MOST_CURVES = 9


class Figures:
    """A policy keeps its colour from plot to plot. The baseline is black, the choice is bold, and a rival is dashed."""

    def __init__(self, entries: Sequence[Entry], verdict: Verdict | None = None) -> None:
        self._entries = entries
        self._verdict = verdict
        self._baseline = verdict and verdict.baseline
        self._choice = verdict and verdict.choice
        self._learners = [entry for entry in entries if entry.runs and not entry.runs[0].config.only_searches]
        self._styles: dict[Entry, dict] = {
            entry: {
                "color": "black" if entry is self._baseline else f"C{index}",
                "marker": _MARKERS[index % len(_MARKERS)],
                "markersize": 4.5,
                "linewidth": 2.4 if entry in (self._baseline, self._choice) else 1.2,
                "linestyle": "--" if entry.rival else "-",
            }
            for index, entry in enumerate(entries)
        }

    @styled()
    def closed_loop(self, test: StressTest, first: Entry) -> bytes:
        """Draws one policy beside the baseline and the rivals."""
        shown = [first, *(entry for entry in self._entries if entry.rival or entry is self._baseline)]
        return png(closed_loop.draw({entry: self._styles[entry] for entry in shown}, test))

    @styled()
    def heat_map(self, test: StressTest) -> bytes | None:
        """Draws a grid of two settings. Of many policies, it shows the yardsticks and then the best."""
        if not len(test.axes) == len(test.points[-1].settings) == 2:
            return None

        def rank(entry: Entry) -> tuple[bool, float]:
            return entry in (self._baseline, self._choice) or entry.rival or not entry.family, entry.worst

        best = sorted(self._entries, key=rank, reverse=True)[:_MOST_MAPS]
        return png(heat_map.draw([entry for entry in self._entries if entry in best], test))

    def shift(self, test: StressTest) -> bytes | None:
        return self._plot(test.axes, lambda axes, name: self._shift(axes, name, test), self._entries, share_y=True)

    def trade_off(self) -> bytes | None:
        return self._plot(["worst point", "average under shift"], self._trade_off, self._entries)

    def learning(self) -> bytes | None:
        reports = [report for entry in self._learners for run in entry.runs for report in run.history]
        tags = {tag for report in reports for tag in report}
        curves = {title: choices for title, choices in _CURVES.items() if tags.intersection(choices)}
        curves |= {tag: (tag,) for tag in sorted(tags) if tag.startswith(("loss/", "coverage/"))}
        shown = list(curves)[:_MOST_CURVES]
        return self._plot(shown, lambda axes, title: self._learning(axes, title, curves[title]), self._learners)

    def rows(self) -> bytes | None:
        return self._plot(["offline", "online"], self._rows, self._learners)

    @styled()
    def _plot(
        self, names: Iterable[str], draw: Callable[[Axes, str], None], entries: Sequence[Entry], share_y: bool = False
    ) -> bytes | None:
        """Draws a panel for each name, over a legend of the entries. With none of either, there is no plot."""
        names = list(names)
        if not (names and entries):
            return None
        figure, every_axes = panels(len(names), share_y)
        figure.set_figheight(figure.get_figheight() + 0.06 * len(entries))
        for axes, name in zip(every_axes, names, strict=True):
            draw(axes, name)
        handles = [Line2D([], [], **self._styles[entry]) for entry in entries]
        legend = figure.legend(handles, ["-"] * len(handles), loc="outside lower center", ncols=4)
        for text, entry in zip(legend.get_texts(), entries, strict=True):
            text.set_text(shortened(entry.name))  # set late, since a legend would drop a name that starts with _
        return png(figure)

    def _band(
        self, axes: Axes, entry: Entry, x: np.ndarray, mean: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> None:
        """Draws the entry's line within a band, or a bar where there is only one value."""
        style = self._styles[entry]
        axes.plot(x, mean, **style, markevery=max(1, len(x) // 10))
        if len(x) > 1:
            axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
        else:
            axes.vlines(x, low, high, color=style["color"])

    def _shift(self, axes: Axes, name: str, test: StressTest) -> None:
        values = test.axes[name]
        nominal = test.nominal_values[name]
        is_grid = len(test.points[-1].settings) > 1
        groups = [
            [index for index, point in enumerate(test.points) if (name, value) in point.settings.items()]
            for value in values
        ]
        shares = [share for value in values if (share := share_of(value)) is not None]
        if len(shares) == len(values):
            values = shares
            axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        numeric = are_numbers(values)
        comparable = are_numbers([nominal]) if numeric else isinstance(nominal, bool | str)
        if comparable and not is_grid and nominal not in values:
            values = [nominal, *values]
            groups = [[0], *groups]
        if numeric:
            groups = [groups[index] for index in np.argsort(values)]
            values = sorted(values)
        x = np.array(values, float) if numeric else np.arange(len(values))

        for entry, style in self._styles.items():
            if test.searches:
                marks = np.repeat(x, [len(group) for group in groups])
                means = entry.means.mean(axis=0)[[index for group in groups for index in group]]
                axes.plot(marks, means, **style)[0].set(linestyle="none", alpha=0.7)
            else:
                estimates = map(entry.over, groups)
                self._band(axes, entry, x, *np.transpose([(mean.mean, mean.low, mean.high) for mean in estimates]))
        if numeric:
            if comparable:
                axes.axvline(nominal, color="grey", linestyle=":")
            for trained in {entry.family[name] for entry in self._entries if name in entry.family}:
                axes.axvspan(*trained, color="grey", alpha=0.12, linewidth=0, zorder=0)
        if not numeric:
            axes.set_xticks(x, [shortened(str(value)) for value in values])
        elif len(x) <= 6 and 0 < 15 * x[0] < x[-1] and nominal != 0:
            axes.set_xscale("log")
            axes.set_xticks(x, [f"{value:g}" for value in values])
            axes.minorticks_off()
        axes.set(xlabel=f"{name}, averaged over the grid" if is_grid and not test.searches else name)
        axes.set(ylabel="mean return")

    def _trade_off(self, axes: Axes, measure: str) -> None:
        def place(entry: Entry) -> tuple[float, float]:
            return entry.nominal, entry.worst if measure == "worst point" else entry.average

        for entry, style in self._styles.items():
            look = {"color": style["color"], "marker": style["marker"]}
            for seed in entry.seeds:
                axes.scatter(*place(seed), s=14, alpha=0.4, **look)
            axes.scatter(*place(entry), s=60, **look)
        if self._choice:
            axes.scatter(*place(self._choice), s=260, facecolors="none", edgecolors="black")
        if self._verdict and math.isfinite(self._verdict.floor):
            axes.axvline(self._verdict.floor, color="grey", linestyle="--")
        axes.margins(0.1)
        axes.set(xlabel="nominal return", ylabel=measure)

    def _learning(self, axes: Axes, title: str, tags: Sequence[str]) -> None:
        """Draws against the simulator's steps, or against the iteration if some run has learned from a log alone."""
        shown = {
            entry: [_curve(run.history, tags) for run in entry.runs if _curve(run.history, tags)]
            for entry in self._learners
        }
        has_steps = all(_STEPS in report for curves in shown.values() for curve in curves for report, _ in curve)
        clock = _STEPS if has_steps else "iteration"
        for entry, curves in shown.items():
            if curves:
                seeds = [np.transpose([(report[clock], value) for report, value in curve]) for curve in curves]
                # Seeds report at different steps. One that has ended keeps its last value.
                x = np.unique(np.concatenate([times for times, _ in seeds]))
                x = x[x >= max(times[0] for times, _ in seeds)]
                values = np.array([np.interp(x, *seed) for seed in seeds])
                self._band(axes, entry, x, values.mean(axis=0), values.min(axis=0), values.max(axis=0))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel="steps of the simulator" if has_steps else "iteration", title=title, xlim=(0, None))

    def _rows(self, axes: Axes, source: str) -> None:
        most = 0.0
        for entry in self._learners:
            parts = (rows for run in entry.runs for rows in (run.online() if source == "online" else [run.offline()]))
            steps = np.concatenate([np.zeros(0, int), *(rows.steps for rows in parts)])
            counts = np.bincount(steps, minlength=entry.runs[0].policy.horizon or 1) / len(entry.runs)
            axes.plot(counts, **self._styles[entry], markevery=max(1, len(counts) // 10))
            most = max(most, counts.max())
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set(xlabel="step h", ylabel="rows", ylim=(0, 1.05 * most or 1))
        axes.set(title=source if most else f"no {source} rows")


def _curve(history: Sequence[Json], tags: Sequence[str]) -> list[tuple[Json, float]]:
    """Returns each report that has one of the tags, with the value of the first that it has."""
    return [
        (report, next(report[tag] for tag in tags if tag in report)) for report in history if report.keys() & set(tags)
    ]
