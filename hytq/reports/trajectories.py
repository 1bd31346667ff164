"""Logged trajectories against simulated ones, before and after a calibration."""

import io
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hytq.files import Output, mark
from hytq.runs.calibration import Calibration

_LINES: dict[str, dict] = {
    "log": {"label": "the log", "color": "black", "marker": ".", "markersize": 5, "linestyle": "none", "zorder": 3},
    "before": {"label": "the simulator as given", "color": "tab:red", "linestyle": "--"},
    "after": {"label": "the simulator, calibrated", "color": "tab:blue", "linewidth": 2},
}


def draw_paths(axes: Axes, paths: dict[str, list[float]]) -> None:
    for name, style in _LINES.items():
        axes.plot(paths[name], **style)
    axes.spines[["top", "right"]].set_visible(False)


def draw(calibration: Calibration, kind: Output = "report") -> bytes:
    """A PNG, with a row of panels a column of the observation and a column of panels a held-out episode."""
    episodes = calibration.trajectories
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():  # a $ in a user's name is a $
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((11, 1.2 + 1.9 * len(episodes[0])), dpi=110, layout="constrained")
        panels = figure.subplots(len(episodes[0]), len(episodes), sharex="col", squeeze=False)
        for column, episode in zip(panels.T, episodes, strict=True):
            for axes, (name, paths) in zip(column, episode.items(), strict=True):
                draw_paths(axes, paths)
                axes.set_ylabel(name[:30])
            column[-1].set_xlabel("step of a held-out episode, under the logged actions")
        figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(buffer := io.BytesIO(), format="png", metadata={"Software": mark(kind)})
    return buffer.getvalue()
