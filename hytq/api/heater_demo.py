"""The demo's story: a wrong simulator and a small CSV go in; out come what was wrong, and a policy that works."""

import csv
import io
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hytq import files
from hytq.api.training import train
from hytq.reports.trajectories import draw_paths
from hytq.runs.calibration import Calibration
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator
from hytq.simulators.stepping.batches import open_batch
from hytq.simulators.stepping.rollout import Chooser, Episodes, Moment, following, rollout
from hytq.simulators.tasks.heater import COMFORT, HOURS_A_STEP, OPEN

ENV, STEPS = "hytq/Heater-v0", 48
TRUTH = {"loss": 0.135, "power": 3.0}  # the simulator has 0.1 and 6
RANGES = {"loss": (0.05, 0.3), "power": (2.0, 8.0)}
COLUMNS = {"time": "time", "observation": "room,outside,hour", "action": "heater", "reward": "reward"}
SETTINGS: dict[str, Any] = {"env": ENV, "divergence": "none", "iterations": 4, "episodes": 64, "fit_steps": 150}
DAYS, SCORED_DAYS = 8, 200
THERMOSTAT, OURS = "the old thermostat", "simulator + log as --real"
_COLOURS = ("tab:gray", "tab:red", "tab:orange", "tab:blue")


def run_heater_demo(out: Path, say: Callable[[str], None]) -> tuple[Calibration, dict[str, float]]:
    """What was wrong, and each controller's return in the true room. All its files go in `out`."""
    say(f"Logging {DAYS} days of a room that loses more heat than its simulator, and has half of its heater dead")
    _write_csv(log := out / "plant.csv", _on_plant(_thermostat, DAYS, seed=0, exploration=0.1))
    runs: dict[str, tuple[str, dict[str, Any]]] = {
        "simulator alone": ("simulator", {}),
        "simulator + log as --data": ("data", {"data": log, "columns": COLUMNS, "offline_share": 0.05}),
        OURS: ("real", {"real": log, "columns": COLUMNS, "uncertain": RANGES}),
    }
    controllers: dict[str, Chooser] = {THERMOSTAT: _thermostat}
    for label, (name, own) in runs.items():
        say(f"Training on the {label}")
        controllers[label] = following(train(out / name, resume=True, progress=False, **SETTINGS, **own))
    days = {label: _on_plant(choose, SCORED_DAYS, seed=1) for label, choose in controllers.items()}
    calibration: Any = RunFolder(out / "real").read_run().calibration
    with files.output(out / "story.png", "report") as file:
        _plot(calibration, days).savefig(file, format="png", dpi=110, metadata={"Software": files.mark("report")})
    return calibration, {label: float(episodes.returns.mean()) for label, episodes in days.items()}


def _thermostat(now: Moment) -> np.ndarray:
    """Full power whenever the room is too cold, day and night."""
    return 2 * (now.columns[:, 0] < COMFORT)


def _on_plant(choose: Chooser, days: int, **options: Any) -> Episodes:
    plant = Simulator(ENV, TRUTH)
    with closing(open_batch(plant, plant.describe().spaces, STEPS)) as batch:
        return rollout(batch, choose, episodes=days, horizon=STEPS, **options)


def _write_csv(path: Path, days: Episodes) -> None:
    """As a building's controller would export it: a day in each week, with two decimals."""
    rows, text = days.recorded, io.StringIO()
    table = csv.writer(text)
    table.writerow(["time", "room", "outside", "hour", "heater", "reward"])
    for row, (room, outside, hour) in enumerate(rows.observations.tolist()):
        time = datetime(2024, 1, 8) + timedelta(weeks=row // STEPS, hours=hour)
        table.writerow([time, f"{room:.2f}", f"{outside:.2f}", hour, rows.actions[row], f"{rows.rewards[row]:.2f}"])
    content = text.getvalue().encode()
    with files.output(path, "log", overwrite=path.is_file() and path.read_bytes() == content) as file:
        file.write(content)


def _plot(calibration: Calibration, days: dict[str, Episodes]) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_paths(left, calibration.trajectories[0]["room"])
    found = calibration.summary["parameters"]
    changes = ", ".join(f"{name} {one['value'] / one['nominal'] - 1:+.0%}" for name, one in found.items())
    left.set(title=f"What was wrong: {changes}", ylabel="room, °C", xlabel="half hours, on rows held out from the fit")
    left.legend(frameon=False)
    _draw_days(right, days)
    return figure


def _draw_days(axes: Axes, days: dict[str, Episodes]) -> None:
    for (label, episodes), colour in zip(days.items(), _COLOURS, strict=True):
        room, cost = episodes.recorded.observations[:, 0].reshape(-1, STEPS).mean(axis=0), -episodes.returns.mean()
        width = 2.5 if label == OURS else 1.2
        axes.plot(np.arange(STEPS) * HOURS_A_STEP, room, color=colour, linewidth=width, label=f"{label}: {cost:.0f}")
    axes.plot(OPEN, [COMFORT] * 2, color="black", linestyle=":", label="wanted while people are in")
    axes.set(title="Each policy in the true room", xlabel="hour", ylim=(3, None), xticks=range(0, 25, 4))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, title="a day's cost, in energy and cold", loc=(0.38, 0.01), fontsize=9)
