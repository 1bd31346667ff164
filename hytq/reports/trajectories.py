"""Logged trajectories against simulated ones, before and after a calibration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hytq.outputs import Output
from hytq.reports.canvas import WIDTH, png, styled
from hytq.runs.calibration import Calibration


def draw_paths(axes: Axes, paths: dict[str, list[float]]) -> None:
    """Draws one signal. A value of None is a gap."""
    log, before, after = (np.array(paths[name], float) for name in ("log", "before", "after"))
    axes.plot(log, ".", color="black", markersize=3, zorder=3, label="the log")
    axes.plot(before, "--", color="tab:red", label="the simulator as given")
    axes.plot(after, color="tab:blue", linewidth=2, label="the simulator, calibrated")
    if held_out := paths.get("held_out"):
        shade = axes.fill_between(
            range(len(held_out)), 0, 1, [flag > 0 for flag in held_out], transform=axes.get_xaxis_transform()
        )
        shade.set(color="tab:orange", alpha=0.15, linewidth=0, label="held out from the fit")
    known = log[np.isfinite(log)]
    if len(known) and (room := 2 * np.ptp(known)):  # a replay that runs away would flatten the log
        axes.set_ylim(*np.clip(axes.get_ylim(), known.min() - room, known.max() + room))
    axes.spines[["top", "right"]].set_visible(False)


@styled()
def draw(calibration: Calibration, kind: Output = "report") -> bytes:
    """Returns a PNG with a row of panels for each logged signal."""
    episodes = calibration.trajectories
    figure = Figure((WIDTH, 1.2 + 1.9 * len(episodes[0])))
    panels = figure.subplots(len(episodes[0]), len(episodes), sharex="col", squeeze=False)
    for column, episode in zip(panels.T, episodes, strict=True):
        for axes, (name, paths) in zip(column, episode.items(), strict=True):
            draw_paths(axes, paths)
            axes.set_ylabel(name[:30])
        column[-1].set_xlabel("rows of the log, its runs end to end; the simulators get only the logged actions")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return png(figure, kind)
