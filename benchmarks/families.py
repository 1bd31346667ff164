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
    grid, repeats = {name: np.linspace(*ends, 10).tolist() for name, ends in settings["uncertain"].items()}, None
    if family == "hopper":  # equal points are scored once
        frictions = grid["geom.floor.friction"]
        equal = sum(one < FOOT for one in frictions)
        grid["geom.floor.friction"], repeats = frictions[equal - 1 :], np.repeat([equal] + [1] * (10 - equal), 10)
    points = hytq.evaluate(run, vary=grid, grid=True, episodes=10)["points"]
    means = [point["mean"] for point in points]
    return {
        "worst": min(means),
        "average": float(np.average(means, weights=repeats)),
        "steps": scalars(run)["steps/simulator"][-1],
    }


def main(
    families: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(FAMILIES)}.")] = None,
    arm: Annotated[list[str] | None, typer.Option(help=f"Repeatable. Default: {', '.join(ARMS)}.")] = None,
    seeds: int = 3,
    out: Path = ROOT / "runs" / "families",
) -> None:
    rows = []
    for family in families or FAMILIES:
        for one in arm or ARMS:
            runs = enumerate(out / family / f"{one}-{seed}" for seed in range(seeds))
            found = [remembered(run.with_suffix(".json"), measure, family, one, seed, run) for seed, run in runs]
            cells = ([result[key] for result in found] for key in ("worst", "average"))
            listed = [f"{mean(values):.0f} ({', '.join(f'{x:.0f}' for x in values)})" for values in cells]
            rows.append([family, one, *listed, f"{max(result['steps'] for result in found):,.0f}"])
    show(["Family", "Arm", "Worst point", "Average", "Most steps"], rows)


if __name__ == "__main__":
    typer.run(main)
