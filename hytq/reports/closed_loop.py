"""One episode over time, for each policy: signals, setpoints, limits and actions."""

import numpy as np
from matplotlib.figure import Figure

from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import label, shortened

MOST_SIGNALS, MOST_ACTIONS = 6, 4


def draw(figure: Figure, styles: dict[Entry, dict], test: StressTest) -> None:
    """On the nominal simulator, and at the first entry's worst point."""
    entries = [*styles]
    plant, first = test.simulator.plant, entries[0].scores[0][0].path
    if plant:
        signals, actions = [*plant.file.measured], [*plant.file.actions]
    else:
        signals, actions = ([name for name in first if name.startswith(kind)] for kind in ("observation_", "action_"))
    signals, actions = [*dict.fromkeys([*test.limits.ends, *signals])][:MOST_SIGNALS], actions[:MOST_ACTIONS]
    points, step = [*dict.fromkeys([0, entries[0].worst_point])], plant.file.step if plant else 1
    unit, size = next(
        one for one in (("hours", 3600), ("minutes", 60), ("seconds", 1)) if one[1] * 5 <= max(5, step * test.horizon)
    )
    figure.set_figheight(1.2 + 1.6 * len(signals + actions))
    panels = figure.subplots(len(signals + actions), len(points), sharex=True, sharey="row", squeeze=False)
    for column, point in zip(panels.T, points, strict=True):
        where = f"worst: {label(test.points[point].settings, 3)}" if point else "nominal"
        column[0].set_title(shortened(where, 70), fontsize=9)
        column[-1].set_xlabel(unit if plant else "step")
        for axes, name in zip(column, signals + actions, strict=True):
            for entry in entries:
                path = entry.scores[0][point].path
                times = np.arange(1, len(values := path.get(name, ())) + 1) * (step / size if plant else 1)
                kind = "steps-pre" if name in actions else "default"
                axes.plot(times, values, drawstyle=kind, **styles[entry] | {"marker": "", "linewidth": 1.3})
            if plant and name in plant.tracked:
                wanted = path[f"{name}_setpoint"]
                axes.plot(times, wanted, color="black", linestyle=":", drawstyle="steps-pre", label="setpoint")
            for end in (end for end in test.limits.ends.get(name, ()) if end is not None):
                axes.axhline(end, color="tab:red", linewidth=1, label="limit")
            if not point:
                axes.set_ylabel(shortened(", ".join(filter(None, [name, plant.unit(name) if plant else ""]))))
    named = {text: line for axes in panels[:, 0] for line, text in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(named.values(), named, loc="outside upper center", ncols=min(5, len(named)), frameon=False)
