"""The four control tasks as plant files: trained with no flag, and scored on classes that training never sees."""

import shutil
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from typing import Annotated

import control_tasks
import numpy as np
import typer
from harness import ROOT, hytq, remembered, show, timed

from hytq import evaluate, export, load_policy, make
from hytq.policies.sensors import NOISY
from hytq.runs.folder import RunFolder

app = typer.Typer()
TASKS = ("lab", "oven", "tanks", "reactor")
LIMITED = [
    "--limit=T1=:50",
    "--uncertain=loss=3.3:4.94",
    "--uncertain=gain1=0.00568:0.00852",
    "--uncertain=lag=15:22.5",
]
BOARD = ("loss", "coupling", "gain1", "gain2", "lag")
STEPPING = """
#include "policy.h"
static policy_state state;
int main(void) {
    float seen[] = {%s}, action[POLICY_OUTPUTS];
    int bad = 0;
    policy_reset(&state);
    for (long t = 0; t < 1000000; t++) {
        for (int i = 0; i < %d; i++) seen[i] += t %% 2 ? 0.01f : -0.01f; /* or the sensors would be stuck */
        bad |= policy_step(&state, seen, action);
    }
    return bad;
}
"""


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
    tasks: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(TASKS)}; or lab-limited.")] = None,
    seeds: int = 5,
    first: int = 0,
    out: Path = ROOT / "runs" / "control",
) -> None:
    known, rows = vars(control_tasks), []

    def measure(task, seed, run):
        shutil.rmtree(run, ignore_errors=True)
        name, flags = task.partition("-")[0], LIMITED * task.endswith("limited")
        seconds = hytq(
            "train",
            f"--env={ROOT}/benchmarks/plants/{name}.toml",
            *flags,
            f"--seed={seed}",
            "--actors=1",
            f"--out={run}",
        )
        folder, kind = RunFolder(run), known[name.title()]
        scores = {"policy": scored(kind, load_policy(run)), "pid": scored(kind, folder.read_run().base)}
        return scores | {"seconds": seconds, "outcome": folder.read_outcome()}

    for task in tasks or TASKS:
        for seed in range(first, first + seeds):
            found = remembered(out / f"{task}-{seed}.json", measure, task, seed, out / f"{task}-{seed}")
            stages = ", ".join(f"{x:.1f}" for x in found["outcome"]["returns"].values())
            cells = (f"{found[who][at]:.1f}" for at in (0, 1) for who in ("policy", "pid"))
            rows.append([task, seed, *cells, stages, f"{found['seconds']:.0f}"])
    show(["Task", "Seed", "Return", "PID's", "Travel", "PID's", "Each stage, on the file", "Seconds"], rows)


@app.command()
def files(episodes: int = 1000) -> None:
    """Each class's own PID on the class, and on the plant file."""
    known, rows = vars(control_tasks), []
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


def board_file(model, folder):
    shutil.copyfile(model, Path(folder, "Board.fmu"))
    return shutil.copy(ROOT / "benchmarks" / "plants" / "board.toml", folder)


@app.command()
def board(model: Path, log: Path, out: Path = ROOT / "runs" / "board") -> None:
    """The lab's FMU with its real log, with the textbook's values, and with the true ones. Lab scores each."""
    out.mkdir(parents=True, exist_ok=True)
    plant, lab, rows = board_file(model, out), control_tasks.Lab, []
    known = {"textbook": (10, 10, 0.01, 0.0075, 10), "true": (4.12, 14.19, 0.0071, 0.0029, 18.75)}
    arms = {name: map("--env-arg={}={}".format, BOARD, values) for name, values in known.items()}

    def measure(run, flags):
        shutil.rmtree(run, ignore_errors=True)
        seconds = hytq("train", f"--env={plant}", *flags, f"--out={run}")
        return {"return": scored(lab, load_policy(run))[0], "seconds": seconds}

    for name, flags in ({"real": [f"--real={log}"]} | arms).items():
        found = remembered(out / f"{name}.json", measure, out / name, flags)
        rows.append([name, f"{found['return']:.1f}", f"{found['seconds']:.0f}"])
    show(["Trained on", "Return", "Seconds"], rows)


@app.command()
def exports(run: Path) -> None:
    """A plant's policy in C: its size for a Cortex-M4, a step beside onnxruntime's, and the guard's false alarms."""
    import onnxruntime

    def output(*command):
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

    with tempfile.TemporaryDirectory() as folder:
        told = export(run, f"{folder}/policy.c")
        export(run, f"{folder}/policy.onnx")
        seen = make(RunFolder(run).read_run().config.env).reset(seed=0)[0]
        sensors = np.count_nonzero(load_policy(run).sensors[NOISY])
        Path(folder, "main.c").write_text(STEPPING % (", ".join(map(str, seen)), sensors))
        target = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "--specs=nosys.specs"]
        output("arm-none-eabi-gcc", "-Os", *target, "-Wl,--gc-sections", "policy.c", "main.c", "-lm", "-o", "m4")
        output("arm-none-eabi-gcc", "-Os", *target, "-c", "policy.c")
        sizes = [[*map(int, output("arm-none-eabi-size", one).split()[6:9])] for one in ("policy.o", "m4")]
        output("cc", "-O2", "policy.c", "main.c", "-lm")
        options, feed = onnxruntime.SessionOptions(), {"observation": seen[None], "h": np.zeros(1, int)}
        options.intra_op_num_threads, feed["memory"] = 1, np.zeros((1, load_policy(run).memory_size), np.float32)
        session = onnxruntime.InferenceSession(f"{folder}/policy.onnx", options)
        in_c = timed([f"{folder}/a.out"])["cpu_seconds"]
        in_onnx = 100 * timeit.timeit(lambda: session.run(None, feed), timer=time.process_time, number=10_000)
    trips = evaluate(run, vary={}, episodes=1000)["nominal_point"]["guard_trips"]
    rows = [["Flash, as printed", told["flash"]], ["Flash of policy.o", sum(sizes[0][:2])]]
    rows += [["Flash of a whole program", sum(sizes[1][:2])], ["RAM, as printed", told["ram"]]]
    rows += [["RAM of that program, less its stack", sum(sizes[1][1:])], ["Trips in 1,000 episodes", 1000 * trips]]
    show(["", "Measured"], [*rows, ["µs a step in C", f"{in_c:.2f}"], ["µs in onnxruntime", f"{in_onnx:.1f}"]])


@app.command()
def fmu(model: Path) -> None:
    """Microseconds of a step of the lab's FMU: in FMPy's bare loop, and in an actor's batch of 16."""
    import fmpy

    from hytq.simulators.batches import open_seats
    from hytq.simulators.make import Simulator

    folder = tempfile.TemporaryDirectory()
    simulator, steps = Simulator(str(plant := board_file(model, folder.name))), 2000
    model, seats = simulator.plant.model, np.arange(16)
    bare = fmpy.instantiate_fmu(model.folder, model.description.xml, "CoSimulation")
    inputs, outputs = (
        [model.description.scalars[name].variable.valueReference for name in one]
        for one in (model.inputs, model.signals)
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
