"""The demo's second part: a wrong model and a small CSV go in, and out come its faults and a better controller."""

import csv
import io
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hytq import outputs
from hytq.api.making import make
from hytq.api.training import train
from hytq.config.limits import Limits
from hytq.control.pid_tuning import tuned
from hytq.evaluation.comparison import compare
from hytq.evaluation.evaluator import Player
from hytq.evaluation.scoring import Score
from hytq.evaluation.stress import StressTest
from hytq.reports.trajectories import draw_paths
from hytq.runs.calibration import Calibration
from hytq.runs.folder import RunFolder
from hytq.simulators import tasks
from hytq.simulators.make import Simulator

PLANT = str(Path(tasks.__file__).with_name("room.toml"))
STEPS = 96
HOURS_A_STEP = 0.25
TRUTH = {"loss": 0.135, "power": 5.0, "lag": 1.2}  # the simulator has 0.1, 10 and 0.3
DAYS = 4
SCORED_DAYS = 200
SETTINGS: dict[str, Any] = {"env": PLANT, "search_steps": 3_000_000}
_COLOURS = ("tab:red", "tab:gray", "tab:blue")


def run_heater_demo(out: Path, say: Callable[[str], None]) -> tuple[Calibration, dict[str, float]]:
    """What was wrong, and each controller's return in the true room. All its files go in `out`."""
    say(f"Logging {DAYS} days of a room that loses more heat than its simulator, and has a weaker, slower radiator")
    _write_log(log := out / "plant.csv")
    say("Calibrating the simulator, tuning a PID on it, and training a policy on top")
    policy = train(out / "real", resume=True, progress=False, real=log, **SETTINGS)
    run: Any = RunFolder(out / "real").read_run()
    controllers = {
        "a PID tuned on the simulator as given": tuned(Simulator(PLANT), {}, Limits({}), 0.01, STEPS),
        "a PID tuned on the calibrated one": run.base,
        "the policy": policy,
    }
    test = StressTest(Simulator(PLANT, TRUTH), STEPS, vary={}, episodes=SCORED_DAYS)
    entries = compare(test, [[Player(policy, name=name)] for name, policy in controllers.items()])
    days = {entry.name: entry.scores[0][0] for entry in entries}
    with outputs.output(out / "story.png", "report") as file:
        _plot(run.calibration, days).savefig(file, format="png", dpi=110, metadata={"Software": outputs.mark("report")})
    return run.calibration, {label: score.mean for label, score in days.items()}


def _write_log(path: Path) -> None:
    """Of an on/off thermostat that is set back at night, as a building's controller would export it."""
    state = {"room": 17.0, "radiator": 0.0}
    rng = np.random.default_rng(0)
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["time", "room", "outside", "heat"])
    for hour in np.arange(0, 24 * DAYS, HOURS_A_STEP).tolist():
        reading = state["room"] + 0.15 * rng.normal()
        outside = round(3 - 3 * np.cos(np.pi * (hour - 3) / 12), 1)
        heat = 100 * (reading < (21 if 6 <= hour % 24 < 20 else 16))
        table.writerow([datetime(2024, 1, 8) + timedelta(hours=hour), f"{reading:.2f}", outside, heat])
        with make(PLANT, outside=outside, **TRUTH, **state) as room:
            room.reset(seed=0)
            state = {name: x for name, x in room.step([heat])[-1].items() if name in state}
    content = text.getvalue().encode()
    with outputs.output(path, "log", overwrite=path.is_file() and path.read_bytes() == content) as file:
        file.write(content)


def _plot(calibration: Calibration, days: dict[str, Score]) -> Figure:
    figure = Figure(figsize=(11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_paths(left, calibration.trajectories[0]["room"])
    parameters = calibration.summary["parameters"]
    changes = ", ".join(f"{name} {fit['value'] / fit['nominal'] - 1:+.0%}" for name, fit in parameters.items())
    left.set(title=f"What was wrong: {changes}", ylabel="room, °C", xlabel="quarter hours of the log")
    left.set_ylim(None, 1.3 * max(filter(None, calibration.trajectories[0]["room"]["before"])))
    left.legend(frameon=False, loc="upper left", fontsize=9, ncols=2)
    _draw_day(right, days)
    return figure


def _draw_day(axes: Axes, days: dict[str, Score]) -> None:
    hours = np.arange(1, STEPS + 1) * HOURS_A_STEP
    for (label, score), colour in zip(days.items(), _COLOURS, strict=True):
        axes.plot(hours, score.path["room"], color=colour, label=f"{label}: {-score.mean:.1f}")
    axes.plot(hours, score.path["room_setpoint"], color="black", linestyle=":", drawstyle="steps-pre", label="setpoint")
    axes.set(title="One day in the true room", xlabel="hour", xticks=range(0, 25, 4))
    axes.set_ylim(axes.get_ylim()[0] - 2, None)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, title=f"mean cost of {SCORED_DAYS} days", loc="lower right", fontsize=9)
