"""The tables and the plot of tasks.py, from each task's records."""

from pathlib import Path
from statistics import mean

import numpy as np
from harness import show
from matplotlib.figure import Figure

PLOTTED = {
    "cartpole": "hytq, with no flag",
    "cartpole-none": "with no caution",
    "cartpole-cql": "DiscreteCQL",
    "cartpole-dqn": "DQN",
}
AGAINST = {  # whose time is set against whose
    "cartpole": ["cartpole-dqn", "cartpole-cql"],
    "pendulum-none": ["pendulum-sac"],
    "breakout": ["breakout-dqn"],
    "hopper-100k-none": ["hopper-sac"],
    "ant-100k-none": ["ant-sac"],
    "pendulum-rpq": ["pendulum-td3bc", "pendulum-iql"],
}
SHIFT_LABELS = {"noise": "share of random actions", "force_mag": "motor's force", "length": "pole's half length"}
TIMES = ("seconds", "cpu_seconds")


def listed(values: list[float]) -> str:
    """Returns the mean, and then each seed's value."""
    digits = 2 if max(map(abs, values)) <= 1 else 0
    return f"{mean(values):.{digits or 1}f} ({', '.join(f'{x:.{digits}f}' for x in values)})"


def ratio(runs: list[dict], peer_runs: list[dict], time: str) -> str:
    peer = mean(run[time] for run in peer_runs)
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
    if {"hopper", "hopper-none"} <= results.keys():
        plot_shifts(results["hopper"], results["hopper-none"]).savefig(out / "hopper.png", dpi=100)


def plot_shifts(cautious: list[dict], plain: list[dict]) -> Figure:
    """Draws a body's mean return over the seeds under each shift, hardest last."""

    def returns(runs: list[dict]) -> np.ndarray:
        scores = [run["scores"] for run in runs]
        return np.mean([[score["nominal"], *(point["mean"] for point in score["points"])] for score in scores], axis=0)

    names = np.array(["as simulated", *(point["name"] for point in plain[0]["scores"]["points"])])
    order = [0, *1 + np.argsort(-returns(plain)[1:])]
    places = np.arange(len(order))
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.bar(places - 0.2, returns(cautious)[order], 0.4, color="tab:blue", label="hytq, with no flag")
    axes.bar(places + 0.2, returns(plain)[order], 0.4, color="darkgray", label="with no caution")
    axes.set_xticks(places, names[order], rotation=35, ha="right")
    axes.set(ylabel="return", title="A hopping robot, in worlds that training never saw")
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="upper right")
    return figure


def plot(results: dict[str, list[dict]]) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3, sharey=True), SHIFT_LABELS, strict=True):
        for label, runs in results.items():
            points = [[point for point in run["scores"]["points"] if point["name"] == name] for run in runs]
            returns = np.array([[point["mean"] for point in run] for run in points])
            places = [str(point["value"]) for point in points[0]]
            axes.plot(places, returns.mean(axis=0), marker="o", label=label)
            axes.fill_between(places, returns.min(axis=0), returns.max(axis=0), alpha=0.12)
        axes.set(xlabel=SHIFT_LABELS[name], ylim=(0, 510))
    figure.axes[0].set_ylabel("return (mean and range over seeds)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure
