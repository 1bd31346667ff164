"""Logged trajectories against simulated ones, before and after a calibration."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hytq.files import Output, mark
from hytq.runs.calibration import Calibration

_LINES: dict[str, dict] = {
    "log": {"label": "the log", "color": "black", "marker": ".", "markersize": 3, "linestyle": "none", "zorder": 3},
    "before": {"label": "the simulator as given", "color": "tab:red", "linestyle": "--"},
    "after": {"label": "the simulator, calibrated", "color": "tab:blue", "linewidth": 2},
}


def draw_paths(axes: Axes, paths: dict[str, list[float]]) -> None:
    for name, style in _LINES.items():
        axes.plot(np.array(paths[name], float), **style)
    if held := paths.get("held_out"):
        shade: Any = {"color": "tab:orange", "alpha": 0.15, "linewidth": 0, "label": "held out from the fit"}
        axes.fill_between(range(len(held)), 0, 1, [x > 0 for x in held], transform=axes.get_xaxis_transform(), **shade)
    known = np.array([x for x in paths["log"] if x is not None] or [0])
    if (room := 2 * np.ptp(known)) > 0:  # a replay that runs away would flatten the log
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, known.min() - room), min(high, known.max() + room))
    axes.spines[["top", "right"]].set_visible(False)


def draw(calibration: Calibration, kind: Output = "report") -> bytes:
    """A PNG, with a row of panels a column of the observation."""
    episodes = calibration.trajectories
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():  # a $ in a user's name is a $
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((11, 1.2 + 1.9 * len(episodes[0])), dpi=110, layout="constrained")
        panels = figure.subplots(len(episodes[0]), len(episodes), sharex="col", squeeze=False)
        for column, episode in zip(panels.T, episodes, strict=True):
            for axes, (name, paths) in zip(column, episode.items(), strict=True):
                draw_paths(axes, paths)
                axes.set_ylabel(name[:30])
            column[-1].set_xlabel("rows of the log, its runs end to end; the simulators get only the logged actions")
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": mark(kind)})
    return buffer.getvalue()
