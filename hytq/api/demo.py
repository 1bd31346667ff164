"""The demo's first part: from a log and a simulator, a robust and an ordinary policy for a put option."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hytq import outputs
from hytq.api.evaluating import evaluate
from hytq.api.training import train
from hytq.datasets.logs import Log
from hytq.datasets.native import write_log
from hytq.policies.scripted import idle
from hytq.rollout.runner import LocalRunner
from hytq.rollout.task import Task
from hytq.rollout.tickets import Exploration, Options
from hytq.scenarios import Scenarios
from hytq.simulators.make import Simulator

ENV = "hytq/PutOption-v0"
RISE_PROBABILITIES = [0.5, 0.6, 0.7, 0.8]  # that the price rises; the policies train on the first
POLICIES: dict[str, tuple[str, dict]] = {
    "HyTQ (TV, λ = 3)": ("hytq", {"divergence": "tv", "lam": 3}),
    "Hy-Q (not robust)": ("hyq", {"divergence": "none"}),
}
SETTINGS: dict = {"share_steps": False, "iterations": 4, "episodes": 512, "fit_steps": 200}


def run_demo(out: Path, say: Callable[[str], None]) -> dict[str, list[float]]:
    """Each policy's mean returns at the `RISE_PROBABILITIES`. Writes the log, runs and `returns.png` under `out`."""
    say("Collecting a log from a trader who mostly holds")
    write_log(out / "log.npz", _trader_log())
    returns = {}
    for label, (name, robustness) in POLICIES.items():
        say(f"Training {label}")
        train(out / name, resume=True, env=ENV, data=out / "log.npz", **SETTINGS, **robustness)
        points = evaluate(out / name, vary={"p_up": RISE_PROBABILITIES}, episodes=20_000)["points"]
        returns[label] = [point["mean"] for point in points]
    with outputs.output(out / "returns.png", "report") as file:
        _plot(returns).savefig(file, format="png", dpi=110, metadata={"Software": outputs.mark("report")})
    return returns


def _trader_log() -> Log:
    simulator = Simulator(ENV)
    description = simulator.describe()
    spaces = description.spaces
    scenarios = Scenarios.nominal(4000, np.random.default_rng(0))
    with LocalRunner(Task(simulator, spaces, description.horizon(None))) as runner:  # the trader mostly holds
        order = runner.start(idle(spaces), scenarios, Options(rows=True), Exploration.of(len(scenarios), uniform=0.2))
        return Log(runner.gather(order).recorded, spaces)


def _plot(returns: dict[str, list[float]]) -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for (label, values), colour in zip(returns.items(), ("tab:blue", "black"), strict=True):
        axes.plot(RISE_PROBABILITIES, values, marker="o", color=colour, label=label)
    axes.set(
        xlabel=f"probability that the price rises (trained at {RISE_PROBABILITIES[0]})",
        ylabel="mean return",
        xticks=RISE_PROBABILITIES,
    )
    axes.set(title="Put option: return as the market shifts", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure
