"""The tables and the plot of tasks.py, from each task's records."""

from pathlib import Path
from statistics import mean

import numpy as np
from harness import show
from matplotlib.figure import Figure

PLOTTED = {
    "cartpole": "HyTQ",
    "cartpole-none": "the same, not robust",
    "cartpole-cql": "DiscreteCQL",
    "cartpole-dqn": "DQN",
}
AGAINST = {  # whose time is set against whose
    "cartpole": ["cartpole-dqn", "cartpole-cql"],
    "pendulum": ["pendulum-sac"],
    "breakout": ["breakout-dqn"],
    "hopper": ["hopper-sac"],
    "pendulum-rpq": ["pendulum-td3bc", "pendulum-iql"],
}
TIMES = ("seconds", "cpu_seconds")


def listed(values: list[float]) -> str:
    """Returns the mean, and then each seed's value."""
    digits = 2 if max(map(abs, values)) <= 1 else 0
    return f"{mean(values):.{digits or 1}f} ({', '.join(f'{x:.{digits}f}' for x in values)})"


def ratio(runs: list[dict], peer_runs: list[dict], time: str) -> str:
    peer = mean(run.get("scaled", run)[time] for run in peer_runs)
    return f"{mean(run[time] for run in runs):.0f} / {peer:.0f} = {mean(run[time] for run in runs) / peer:.3f}"


def report(results: dict[str, list[dict]], out: Path) -> None:
    rows = []
    for task, runs in results.items():
        nominal = listed([run["scores"]["nominal"] for run in runs])
        shift = listed([run["scores"]["average"] for run in runs]) if runs[0]["scores"]["points"] else ""
        steps = [run["series"].get("steps/simulator", [0]) for run in runs]
        online = f"{max(x[-1] for x in steps):,.0f} in {max(map(len, steps))} iterations" if steps[0][-1] else ""
        rows.append([task, nominal, shift, *(listed([run[time] for run in runs]) for time in TIMES), online])
    show(["Task", "Nominal return", "Under shifts", "Seconds", "CPU seconds", "Most simulator steps"], rows)
    if pairs := [(task, peer) for task in AGAINST for peer in AGAINST[task] if {task, peer} <= results.keys()]:
        rows = [[task, peer, *(ratio(results[task], results[peer], time) for time in TIMES)] for task, peer in pairs]
        show(["Task", "Peer", "Seconds", "CPU seconds"], rows)
    if shown := {label: results[task] for task, label in PLOTTED.items() if task in results}:
        plot(shown).savefig(out / "cartpole.png", dpi=100)


def plot(results: dict[str, list[dict]]) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3, sharey=True), ("noise", "force_mag", "length"), strict=True):
        for label, runs in results.items():
            points = [[point for point in run["scores"]["points"] if point["name"] == name] for run in runs]
            returns = np.array([[point["mean"] for point in run] for run in points])
            places = [str(point["value"]) for point in points[0]]
            axes.plot(places, returns.mean(axis=0), marker="o", label=label)
            axes.fill_between(places, returns.min(axis=0), returns.max(axis=0), alpha=0.12)
        axes.set(xlabel=name, ylim=(0, 510))
    figure.axes[0].set_ylabel("return (mean and range over seeds)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
