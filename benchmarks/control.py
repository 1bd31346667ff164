"""Six control tasks as plant files: trained with no flag, and scored on classes that training never sees."""

import shutil
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from typing import Annotated, NamedTuple

import control_tasks
import numpy as np
import typer
from harness import HYTQ, ROOT, hytq, remembered, show, timed

from hytq import evaluate, export, load_policy, make
from hytq.policies.sensors import NOISY
from hytq.runs.folder import RunFolder

app = typer.Typer()
TASKS = ("lab", "oven", "tanks", "reactor", "pipe", "drum")
LIMITED = [
    "--limit=T1=:50",
    "--uncertain=loss=3.3:4.94",
    "--uncertain=gain1=0.00568:0.00852",
    "--uncertain=lag=15:22.5",
]
FLAGS = {"lab-limited": LIMITED, "pipe": [f"--real={ROOT}/benchmarks/plants/pipe.csv"]}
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


class Shift(NamedTuple):
    """What goes wrong between the controller and the plant."""

    gain: float = 1.0  # on each action's distance from its lower bound
    load: float = 0.0  # a share of each action's range, which is added from a third of the episode on
    delay: int = 0  # in steps


EXACT = Shift()
SHIFTS = {
    "Exact": EXACT,
    "Gain 0.85": Shift(gain=0.85),
    "Gain 1.15": Shift(gain=1.15),
    "Load −10%": Shift(load=-0.1),
    "Load +10%": Shift(load=0.1),
    "Delay +1": Shift(delay=1),
}


def played(kind, policy, shift=EXACT, seeds=range(100, 200), horizons=1):
    """Returns the rewards [steps, episodes], the readings and the actions. Past one horizon, the setpoints stay."""
    envs = [kind() for _ in seeds]
    episode = policy.for_episode(0)
    low, high = kind.action_space.low, kind.action_space.high
    seen = [env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)]
    rewards, readings, actions = [], [], []
    for h in range(horizons * kind.steps):
        readings.append(np.array(seen)[:, : policy.spaces.num_columns])
        actions.append(episode.act(readings[-1]))
        loaded = h >= (kind.steps // 3 if horizons == 1 else kind.steps)
        applied = low + shift.gain * (actions[max(0, h - shift.delay)] - low) + loaded * shift.load * (high - low)
        for env in envs if horizons > 1 else ():
            env.t = 0
        seen, paid, *_ = zip(*(env.step(action) for env, action in zip(envs, applied, strict=True)), strict=True)
        rewards.append(paid)
    return np.array(rewards), np.array(readings), np.array(actions)


def scored(kind, policy):
    """The mean return."""
    return float(played(kind, policy)[0].sum(axis=0).mean())


def offsets(kind, policy, load):
    """Each episode's mean error in each loop, over the last quarter of two horizons under a load."""
    readings = played(kind, policy, Shift(load=load), range(20), horizons=3)[1][-kind.steps // 2 :]
    measured, setpoints = policy.regulator.pairs
    return np.abs((readings[..., measured] - readings[..., setpoints]).mean(axis=0))


def beside_its_pid(kind, run):
    """The returns of a run's policy and its PID under each shift, and the offsets that each leaves after a load."""
    policy, pid = load_policy(run), RunFolder(run).read_run().base
    result = {}
    for name, shift in SHIFTS.items():
        ours, theirs = (played(kind, controller, shift)[0].sum(axis=0) for controller in (policy, pid))
        error = 2 * (ours - theirs).std(ddof=1) / np.sqrt(len(ours))
        result[name] = {"policy": ours.mean(), "pid": theirs.mean(), "error": error}
    ours, theirs = (np.array([offsets(kind, controller, load) for load in (-0.1, 0.1)]) for controller in (policy, pid))
    removed = theirs <= np.median(theirs) * 3 + 1e-9  # a load may well saturate an actuator
    return result | {"offset": {"policy": float(ours[removed].max()), "pid": float(theirs[removed].max())}}


@app.command()
def train(
    tasks: Annotated[list[str] | None, typer.Argument(help=f"Default: {', '.join(TASKS)}; or lab-limited.")] = None,
    seeds: int = 3,
    first: int = 0,
    out: Path = ROOT / "runs" / "control",
) -> None:
    """Each cell has the policy's figure, and then the PID's. A star marks a gain within the noise, or a loss."""

    def measure(task, seed, run):
        shutil.rmtree(run, ignore_errors=True)
        name = task.partition("-")[0]
        plant = f"--env={ROOT}/benchmarks/plants/{name}.toml"
        command = [*HYTQ, "train", plant, *FLAGS.get(task, ()), f"--seed={seed}", "--actors=1", f"--out={run}"]
        return timed(command) | beside_its_pid(getattr(control_tasks, name.title()), run)

    def cell(figures):
        star = "*" if figures["policy"] - figures["pid"] <= figures.get("error", -np.inf) else ""
        return f"{figures['policy']:.4g} / {figures['pid']:.4g}{star}"

    rows = []
    for task in tasks or TASKS:
        for seed in range(first, first + seeds):
            result = remembered(out / f"{task}-{seed}.json", measure, task, seed, out / f"{task}-{seed}")
            cells = [cell(result[name]) for name in (*SHIFTS, "offset")]
            rows.append([task, seed, *cells, f"{result['cpu_seconds']:.0f}"])
    show(["Task", "Seed", *SHIFTS, "Largest offset", "CPU seconds"], rows)


@app.command()
def files(episodes: int = 1000) -> None:
    """Each class's own PID on the class, and on the plant file."""
    known, rows = vars(control_tasks), []
    for task in map(str.lower, control_tasks.GAINS):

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
        return {"return": scored(lab, load_policy(run)), "seconds": seconds}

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

    from hytq.simulators.batches import open_slots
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
    alone, batch = time.process_time() - began, open_slots(simulator, simulator.plant.spaces, steps, lambda: None, 16)
    batch.reset(seats)
    actions, began = np.full((16, make(plant).action_space.shape[0]), 50.0), time.process_time()
    for _ in range(steps):
        batch.step(seats, actions)
    show(["FMPy", "hytq"], [[f"{1e6 * x / steps:.1f}" for x in (alone, (time.process_time() - began) / 16)]])


if __name__ == "__main__":
    app()
