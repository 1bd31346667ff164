"""Tabular RPQ's robust suboptimality against the size of its log, beside the theorem's 1/√N."""

from pathlib import Path

import numpy as np
import typer
from harness import ROOT, show
from matplotlib.figure import Figure

from hytq.config.settings import Guarding, Robustness, Table
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.learner.rpq import Rpq
from hytq.simulators.make import Simulator
from hytq.spaces import sample
from hytq.transitions import Transitions

SIZES = [100, 300, 1_000, 3_000, 10_000, 30_000, 100_000]
GAMMA, LAM, BACKUPS = 0.9, 0.5, 80


def uniform_log(model: Model, size: int, rng: np.random.Generator) -> Transitions:
    """Independent rows, uniform over states and actions, as the theorem assumes."""
    states, actions = (rng.integers(count, size=size) for count in model.probabilities.shape[:2])
    at = states, actions, sample(model.probabilities[states, actions], rng.random(size))
    columns = [x[:, None].astype(np.float32) for x in (states, model.successors[at])]
    rewards, never = model.rewards[at].astype(np.float32), np.zeros(size, bool)
    return Transitions.of(
        columns[0],
        actions.astype(np.int32),
        rewards,
        columns[1],
        model.terminated[at],
        never,
        np.ones(size, np.int32),
        ~never,
    )


def main(seeds: int = 10, plot: Path = ROOT / "docs" / "images" / "rpq-rate.png") -> None:
    lake = Simulator("FrozenLake-v1", {"success_rate": 0.6})
    model, spaces = Model.of(lake), lake.describe().spaces
    best = solve(model, None, GAMMA, "chi2", LAM).value
    settings = Table(shrink=False), Robustness("chi2", LAM, GAMMA), Guarding(False, 1)
    gaps = np.zeros((len(SIZES), seeds))
    for row, seed in np.ndindex(gaps.shape):
        algorithm = Rpq(spaces, uniform_log(model, SIZES[row], np.random.default_rng([seed, row])), *settings, seed, {})
        algorithm.iterate(range(BACKUPS))
        probabilities = algorithm.policy().distribution(np.arange(16.0)[:, None], 0)
        gaps[row, seed] = max(0, best - solve(model, None, GAMMA, "chi2", LAM, policy=probabilities[None]).value)
    means = gaps.mean(axis=1)
    show(
        ["Rows", "Mean gap", "Worst gap"],
        [[n, f"{g.mean():.5f}", f"{g.max():.5f}"] for n, g in zip(SIZES, gaps, strict=True)],
    )
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.loglog(SIZES, np.where(means > 1e-9, means, np.nan), marker="o", label=f"RPQ, mean of {seeds} seeds")
    axes.loglog(SIZES, means[0] * np.sqrt(SIZES[0] / np.array(SIZES)), "k--", label="1/√N, through the first point")
    axes.set(xlabel="rows in the log, N", ylabel=f"robust suboptimality (optimum {best:.3f})")
    axes.legend(frameon=False)
    figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    typer.run(main)
