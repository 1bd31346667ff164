"""The examples' families, each beside domain randomisation and the nominal simulator. See docs/benchmarks.md.

Every arm has the same budget of steps, validation included. A finished run is not repeated.
"""

from pathlib import Path
from statistics import mean
from typing import Annotated

import numpy as np
import typer
from harness import ROOT, remembered, scalars, show

import hytq
from hytq.config.reading import gather

FAMILIES = {"cartpole": 300_000, "inverted-pendulum": 300_000, "hopper": 2_000_000}  # the steps that each may take
ARMS = {
    "example": {},
    "tail-1": {"tail": 1},
    "nominal": {"uncertain": {}, "tail": None},
    "no-history": {"history": 1},
}
FOOT = 2.0  # the friction of Hopper's foot, below which the floor's changes nothing


def measure(family: str, arm: str, seed: int, run: Path) -> dict[str, float]:
    settings = gather(ROOT / "examples" / f"{family}-family.toml", {})
    hytq.train(run, seed=seed, resume=True, progress=False, step_budget=FAMILIES[family], **settings | ARMS[arm])
    grid = {name: np.linspace(*ends, 10).tolist() for name, ends in settings["uncertain"].items()}
    repeats = None
    if family == "hopper":  # equal points are scored once
        frictions = grid["geom.floor.friction"]
        equal = sum(friction < FOOT for friction in frictions)
        grid["geom.floor.friction"] = frictions[equal - 1 :]
        repeats = np.repeat([equal] + [1] * (10 - equal), 10)
    points = hytq.evaluate(run, vary=grid, grid=True, episodes=10)["points"]
    means = [point["mean"] for point in points]
    return {
        "worst": min(means),
        "average": float(np.average(means, weights=repeats)),
        "steps": scalars(run)["steps/simulator"][-1],
    }


def listed(values: list[float]) -> str:
    """Returns the mean, and then each seed's value."""
    return f"{mean(values):.0f} ({', '.join(f'{value:.0f}' for value in values)})"


def main(
    families: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(FAMILIES)}.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help=f"Repeatable. Default: {', '.join(ARMS)}.")] = None,
    seeds: int = 3,
    out: Path = ROOT / "runs" / "families",
) -> None:
    rows = []
    for family in families or FAMILIES:
        for name in arm or ARMS:
            results = []
            for seed in range(seeds):
                run = out / family / f"{name}-{seed}"
                results.append(remembered(run.with_suffix(".json"), measure, family, name, seed, run))
            worst = listed([result["worst"] for result in results])
            average = listed([result["average"] for result in results])
            rows.append([family, name, worst, average, f"{max(result['steps'] for result in results):,.0f}"])
    show(["Family", "Arm", "Worst point", "Average", "Most steps"], rows)


if __name__ == "__main__":
    typer.run(main)
