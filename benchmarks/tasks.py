"""Trains and scores every method on seeds 0 to 4, and prints the tables of docs/benchmarks.md.

A finished run is kept in the output folder and not repeated. Times are of the whole command.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean
from threading import Lock
from typing import Annotated

import numpy as np
import typer
from harness import ROOT, hytq, scalars, show, timed
from matplotlib.figure import Figure

from hytq import evaluate
from hytq.config.request import Config
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import GreedyPolicy
from hytq.runs.folder import Run, RunFolder
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions


def example(name: str) -> str:
    return f"--config={ROOT / 'examples' / name}.toml"


LOCK = "--env=hytq/CombinationLock-v0"
LOGS = {  # the flags of `hytq data collect`
    "cliff": ["--env=CliffWalking-v1", "--horizon=50", "--episodes=100"],
    "occupancy": [LOCK, "--policy=occupancy", "--episodes=2000"],
    "trajectory": [LOCK, "--policy=trajectory", "--episodes=10000"],
    "acrobot": ["--env=Acrobot-v1", "--episodes=20"],
    "lunarlander": ["--env=LunarLander-v3", "--episodes=100"],
}
METHODS = {  # the log, and the flags of `hytq train`
    "cartpole": ("public", [example("cartpole")]),
    "cartpole-none": ("public", [example("cartpole"), "--divergence=none"]),
    "cartpole-offline-only": ("public", [example("cartpole"), "--offline-share=1"]),
    "cartpole-online-only": (None, [example("cartpole")]),
    "cartpole-defaults": ("public", ["--env=CartPole-v1"]),
    "cartpole-defaults-none": ("public", ["--env=CartPole-v1", "--divergence=none"]),
    "cartpole-rpq-none": ("public", [example("cartpole-rpq"), "--divergence=none"]),
    "cartpole-rpq": ("public", [example("cartpole-rpq")]),
    "cartpole-rpq-no-slip": ("public", [example("cartpole-rpq"), "--slip=0"]),
    "cartpole-prorl": ("public", [example("cartpole-prorl")]),
    "cartpole-dqn": ("public", []),
    "cartpole-cql": ("public", []),
    "cliff": ("cliff", ["--env=CliffWalking-v1", "--horizon=50"]),
    "lock-occupancy": ("occupancy", [example("lock")]),
    "lock-trajectory": ("trajectory", [example("lock")]),
    "acrobot": ("acrobot", [example("acrobot")]),
    "lunarlander": ("lunarlander", [example("lunarlander")]),
}
PLOTTED = {
    "cartpole": "HyTQ (KL)",
    "cartpole-none": "the same, not robust",
    "cartpole-cql": "DiscreteCQL",
    "cartpole-dqn": "DQN",
}
_COLLECTING = Lock()


def train_peer(python: Path, name: str, seed: int, log: Path, run: Path) -> float:
    """Trains in the peers' environment, and stores the Q-network as a run, so that `evaluate` scores it."""
    run.mkdir(parents=True, exist_ok=True)
    seconds = timed(
        [python, ROOT / "benchmarks" / "peers.py", name, seed, log, run / "network.npz"], OMP_NUM_THREADS="1"
    )
    spaces, folder = Simulator("CartPole-v1").describe().spaces, RunFolder(run)
    config = Config(env="CartPole-v1", horizon=500, gamma=0.99, divergence="none", model="mlp")
    folder.create(Run(config, spaces, {}), Transitions.empty(spaces))
    q = Function.stationary("mlp", dict(np.load(run / "network.npz")), Standardiser.identity(spaces))
    folder.write_policy(GreedyPolicy(spaces, None, q))
    return seconds


def measure(method: str, seed: int, out: Path, public: Path, peers: Path) -> dict:
    run, record = out / method / str(seed), out / method / f"{seed}.json"
    if record.exists():
        return json.loads(record.read_text())
    log_name, flags = METHODS[method]
    log = public if log_name == "public" else out / f"{log_name}.npz"
    with _COLLECTING:
        if log_name in LOGS and not log.exists():
            hytq("data", "collect", *LOGS[log_name], f"--out={log}")
    if flags:
        result = {
            "seconds": hytq("train", *flags, *([f"--data={log}"] if log_name else []), f"--seed={seed}", f"--out={run}")
        }
        result |= {
            "lam": RunFolder(run).read_run().config.lam,
            "series": {tag: x for tag, x in scalars(run).items() if "_by_h" not in tag},
        }
    else:
        result = {"seconds": train_peer(peers, method.partition("-")[2], seed, log, run), "series": {}}
    scoring = {"env": "CartPole-v1"} if method.startswith("cartpole") else {"vary": {}}
    result["scores"] = evaluate(run, episodes=100, **scoring)
    (run / "offline.npz").unlink()  # a copy of the log, a gigabyte for the lock
    record.write_text(json.dumps(result))
    return result


def listed(values: list[float]) -> str:
    """The mean, then each seed's value."""
    digits = 2 if max(map(abs, values)) <= 1 else 0
    return f"{mean(values):.{digits or 1}f} ({', '.join(f'{x:.{digits}f}' for x in values)})"


def overhead(series: dict[str, list[float]]) -> float:
    """The share of an iteration spent outside fitting and the simulator, from the second iteration on."""
    whole = np.diff(series["time/elapsed"])
    return float(1 - (np.add(series["time/fit"], series["time/simulator"])[1:]).sum() / whole.sum())


def report(results: dict[str, list[dict]], out: Path) -> None:
    rows = []
    for method, runs in results.items():
        nominal, seconds = [run["scores"]["nominal"] for run in runs], [run["seconds"] for run in runs]
        shift = listed([run["scores"]["average"] for run in runs]) if method.startswith("cartpole") else ""
        steps = [run["series"].get("tables/online_rows", [0]) for run in runs]
        online = f"{max(x[-1] for x in steps):,.0f} in {max(map(len, steps))} iterations" if steps[0][-1] else ""
        rows.append([method, listed(nominal), shift, listed(seconds), online])
    show(["Method", "Nominal return", "Shift score", "Seconds", "Most online steps"], rows)
    for method, runs in results.items():
        if "tv/capped_share" in runs[0]["series"]:
            print(
                f"{method}: λ",
                [run["lam"] for run in runs],
                "capped",
                [round(run["series"]["tv/capped_share"][-1], 3) for run in runs],
            )
    if "cartpole" in results:
        print(
            "cartpole: outside fitting and the simulator",
            [f"{overhead(run['series']):.1%}" for run in results["cartpole"]],
        )
    if shown := {label: results[method] for method, label in PLOTTED.items() if method in results}:
        plot(shown).savefig(out / "cartpole.png", dpi=100)


def plot(results: dict[str, list[dict]]) -> Figure:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 3, sharey=True), ("noise", "force_mag", "length"), strict=True):
        for label, runs in results.items():
            points = [[point for point in run["scores"]["points"] if point["name"] == name] for run in runs]
            returns, places = (
                np.array([[point["mean"] for point in run] for run in points]),
                [str(p["value"]) for p in points[0]],
            )
            axes.plot(places, returns.mean(axis=0), marker="o", label=label)
            axes.fill_between(places, returns.min(axis=0), returns.max(axis=0), alpha=0.12)
        axes.set(xlabel=name, ylim=(0, 510))
    figure.axes[0].set_ylabel("return (mean and range over seeds)")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def main(
    log: Annotated[Path, typer.Option(exists=True, help="The public CartPole log.")],
    methods: Annotated[list[str] | None, typer.Argument(help=f"Default: all of {', '.join(METHODS)}.")] = None,
    out: Path = ROOT / "runs" / "bench",
    peers: Path = ROOT / ".peers" / "bin" / "python",
    seeds: int = 5,
    jobs: int = 2,
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(jobs) as pool:
        pending = {
            name: [pool.submit(measure, name, seed, out, log, peers) for seed in range(seeds)]
            for name in methods or METHODS
        }
    report({name: [future.result() for future in futures] for name, futures in pending.items()}, out)


if __name__ == "__main__":
    typer.run(main)
