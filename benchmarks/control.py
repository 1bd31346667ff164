"""The four control tasks as plant files: trained with no flag, and scored on classes that training never sees.

CLASSES is a Python file with Gymnasium classes Lab, Oven, Tanks and Reactor, and their tuned `Pid`.
"""

import runpy
import shutil
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from harness import ROOT, hytq, remembered, show

from hytq import load_policy, make
from hytq.runs.folder import RunFolder

app = typer.Typer()
TASKS = ("lab", "oven", "tanks", "reactor")
LIMITED = [
    "--limit=T1=:50",
    "--uncertain=loss=3.3:4.94",
    "--uncertain=gain1=0.00568:0.00852",
    "--uncertain=lag=15:22.5",
]


def scored(kind, policy, seeds=range(100, 130)):
    """The mean return, and the actuators' mean travel."""
    envs, episode = [kind() for _ in seeds], policy.for_episode(0)
    seen, total, actions = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)], 0, []
    for _ in range(kind.steps):
        actions.append(episode.act(np.array(seen)[:, : policy.spaces.num_columns]))
        seen, rewards, *_ = zip(*(env.step(one) for env, one in zip(envs, actions[-1], strict=True)), strict=True)
        total += np.mean(rewards)
    return float(total), float(np.abs(np.diff(actions, axis=0)).sum() / len(envs))


@app.command()
def train(
    classes: Path,
    tasks: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(TASKS)}; or lab-limited.")] = None,
    seeds: int = 5,
    first: int = 0,
    out: Path = ROOT / "runs" / "control",
) -> None:
    known, rows = runpy.run_path(str(classes)), []

    def measure(task, seed, run):
        shutil.rmtree(run, ignore_errors=True)
        name, flags = task.partition("-")[0], LIMITED * task.endswith("limited")
        seconds = hytq("train", f"--env={ROOT}/benchmarks/plants/{name}.toml", *flags, f"--seed={seed}", f"--out={run}")
        folder, kind = RunFolder(run), known[name.title()]
        scores = {"policy": scored(kind, load_policy(run)), "pid": scored(kind, folder.read_run().base)}
        return scores | {"seconds": seconds, "outcome": folder.read_outcome()}

    for task in tasks or TASKS:
        for seed in range(first, first + seeds):
            found = remembered(out / f"{task}-{seed}.json", measure, task, seed, out / f"{task}-{seed}")
            stages = ", ".join(f"{x:.1f}" for x in found["outcome"]["returns"].values())
            cells = (f"{found[who][at]:.1f}" for at in (0, 1) for who in ("policy", "pid"))
            rows.append([task, seed, *cells, stages, f"{found['seconds']:.0f}"])
    show(["Task", "Seed", "Return", "PID's", "Travel", "PID's", "On the file: learner, search, PID", "Seconds"], rows)


@app.command()
def files(classes: Path, episodes: int = 1000) -> None:
    """Each class's own PID on the class, and on the plant file."""
    from hytq import evaluate

    known, rows = runpy.run_path(str(classes)), []
    for task in TASKS:

        class Controller:
            def __call__(self, seen, name=task.title()):  # noqa: B008
                self.pid = getattr(self, "pid", None) or known["Pid"](name, seen)
                return self.pid(seen)

        points = [
            evaluate(Controller, env=env, horizon=known[task.title()].steps, vary={}, episodes=episodes)[
                "nominal_point"
            ]
            for env in (known[task.title()], f"{ROOT}/benchmarks/plants/{task}.toml")
        ]
        rows.append([task, *(f"{one['mean']:.2f} ± {one['high'] - one['mean']:.2f}" for one in points)])
    show(["Task", "On the class", "On the file"], rows)


@app.command()
def fmu(plant: Path) -> None:
    """Microseconds of a step of an FMU plant: in FMPy's bare loop, and in an actor's batch of 16."""
    import time

    import fmpy

    from hytq.simulators.make import Simulator
    from hytq.simulators.stepping.batches import open_seats

    simulator, steps = Simulator(str(plant)), 2000
    model, seats = simulator.plant.model, np.arange(16)
    bare = fmpy.instantiate_fmu(model.folder, model.description, "CoSimulation")
    inputs, outputs = (
        [model.scalars[name].variable.valueReference for name in one] for one in (model.inputs, model.signals)
    )
    bare.setupExperiment(), bare.enterInitializationMode(), bare.exitInitializationMode()
    began = time.process_time()
    for t in range(steps):
        bare.setReal(inputs, [50.0] * len(inputs)), bare.doStep(3.0 * t, 3.0), bare.getReal(outputs)
    alone, batch = time.process_time() - began, open_seats(simulator, simulator.plant.spaces, steps, lambda: None, 16)
    batch.reset(seats)
    actions, began = np.full((16, make(plant).action_space.shape[0]), 50.0), time.process_time()
    for _ in range(steps):
        batch.step(seats, actions)
    show(["FMPy", "hytq"], [[f"{1e6 * x / steps:.1f}" for x in (alone, (time.process_time() - began) / 16)]])


if __name__ == "__main__":
    app()
