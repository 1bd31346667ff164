"""One episode over time, for each policy: signals, setpoints, limits and actions."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import label, shortened
from hytq.reports.canvas import WIDTH

MOST_SIGNALS = 6
MOST_ACTIONS = 4


def draw(styles: Mapping[Entry, dict], test: StressTest) -> Figure:
    """Draws each entry in its style, on the nominal simulator and at the first entry's worst point."""
    first = next(iter(styles))
    plant = test.simulator.plant
    signals = [name for name in first.scores[0][0].path if name.startswith("observation_")]
    actions = [name for name in first.scores[0][0].path if name.startswith("action_")]
    if plant:
        signals = list(plant.file.measured)
        actions = list(plant.file.actions)
    names = list(dict.fromkeys([*test.limits.ends, *signals]))[:MOST_SIGNALS] + actions[:MOST_ACTIONS]
    points = sorted({0, first.worst_point})
    unit, step = _time_unit(plant.file.step, test.horizon) if plant else ("step", 1)

    figure = Figure((WIDTH, 1.2 + 1.6 * len(names)))
    panels = figure.subplots(len(names), len(points), sharex=True, sharey="row", squeeze=False)
    lines = {}  # for the legend, by name
    for column, point in zip(panels.T, points, strict=True):
        where = label(test.points[point].settings, 3)
        column[0].set_title(shortened(f"worst: {where}" if point else where, 70), fontsize=9)
        column[-1].set_xlabel(unit)
        for axes, name in zip(column, names, strict=True):
            for entry, style in styles.items():
                path = entry.scores[0][point].path
                values = path.get(name, ())
                times = step * np.arange(1, len(values) + 1)
                (line,) = axes.plot(times, values, **style)
                line.set(marker="", linewidth=1.3, drawstyle="steps-pre" if name in actions else "default")
                lines[f" {shortened(entry.name)}"] = line  # a legend would drop a name that starts with _
            if plant and name in plant.tracked:
                (lines["setpoint"],) = axes.step(times, path[f"{name}_setpoint"], ":", color="black")
            for end in test.limits.ends.get(name, ()):
                if end is not None:
                    lines["limit"] = axes.axhline(end, color="tab:red", linewidth=1)
    for axes, name in zip(panels[:, 0], names, strict=True):
        axes.set_ylabel(shortened(f"{name}, {plant.unit(name)}" if plant and plant.unit(name) else name))
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=5)
    return figure


def _time_unit(seconds: float, horizon: int) -> tuple[str, float]:
    """Returns the largest unit of which an episode lasts five or more, and a step's length in it."""
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds * horizon >= 5 * size:
            return unit, seconds / size
    return "seconds", seconds
