"""The learner's speed: on two cores, with many actions, and with collection overlapping it."""

import hashlib
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import typer

app = typer.Typer()


class Knobs(gymnasium.Env):
    """Twelve steps that pay for the last dial's position. Each keeps a core busy for `work` seconds."""

    observation_space = gymnasium.spaces.Box(0, 1, (4,))

    def __init__(self, sizes: list[int], work: float = 0.0) -> None:
        self.action_space = gymnasium.spaces.MultiDiscrete(sizes)
        self._work = work

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self.np_random.random(4, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        until = time.thread_time() + self._work
        while time.thread_time() < until:
            pass
        return self.np_random.random(4, np.float32), float(action[-1]), False, False, {}


def seconds(sizes: list[int], work: float = 0.0, **settings: object) -> dict[str, list[float]]:
    from harness import scalars

    import hytq

    with tempfile.TemporaryDirectory() as out:
        task = {"env": f"{__file__}:Knobs", "env_args": {"sizes": sizes, "work": work}, "horizon": 12}
        hytq.train(out, lam=100, progress=False, **task, **{"episodes": 32} | settings)
        return scalars(Path(out))


def time_rounds(count: int, rounds: int) -> tuple[float, float, str]:
    """Returns the median wall and CPU seconds of a round on `count` cores, and a digest of the learner's state.

    It needs a new process, in which TensorFlow has yet to start its threads.
    """
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS=str(count))
    from hytq.config.defaults import for_hytq
    from hytq.config.plan import hytq_plan
    from hytq.config.request import Config
    from hytq.config.settings import LearnerSettings
    from hytq.learner.buffer import ReplayBuffer, Sampling
    from hytq.learner.factory import make_learner
    from hytq.learner.fitting import xla
    from hytq.learner.state import LearnerState
    from hytq.spaces import Spaces
    from hytq.transitions import Transitions

    xla.configure()
    rng = np.random.default_rng(0)
    size = 100_000
    frames = rng.standard_normal((size + 1, 11), np.float32)
    actions = rng.uniform(-1, 1, (size, 3)).astype(np.float32)
    never = np.zeros(size, bool)
    rows = Transitions.of(frames[:-1], actions, frames[1:, 0], frames[1:], never, never, np.arange(size) % 1000, ~never)
    buffer = ReplayBuffer(rows[:0]).with_sampling(Sampling(recency=3, lookahead=3))
    buffer.append(rows)
    spaces = Spaces(gymnasium.spaces.Box(-np.inf, np.inf, (11,)), gymnasium.spaces.Box(-1, 1, (3,)))
    config = Config(horizon=1000, model="mlp", share_steps=True, divergence="none")
    plan = hytq_plan(for_hytq(config, spaces, 1000, lambda: 16))
    learner = make_learner(spaces, LearnerSettings(plan.fitting, None, terminates=True), LearnerState())
    marks = []
    for _ in range(1 + rounds):
        learner.update(buffer, 13, plan.robustness(0), 0.5, rng, upcoming=13)
        marks.append([time.perf_counter(), time.process_time()])
    wall, cpu = np.median(np.diff(marks, axis=0), axis=0)
    state = b"".join(array.tobytes() for array in learner.state.to_arrays().values())
    return wall, cpu, hashlib.sha256(state).hexdigest()[:8]


@app.command()
def cores(rounds: int = 40) -> None:
    """A round of 13 backups with Hopper's spaces, with the drawing of its rows, on one core and on two."""
    from harness import show

    rows = []
    for count in (1, 2):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            wall, cpu, digest = pool.apply(time_rounds, (count, rounds))
        rows.append([count, f"{1000 * wall:.1f}", f"{1000 * cpu:.1f}", digest])
    show(["Cores", "Wall (ms)", "CPU (ms)", "The state's digest"], rows)


@app.command()
def actions() -> None:
    """An iteration on 384 new rows: the first, which compiles, and the median of the next nine."""
    for sizes in ([27], [10, 10, 27]):
        first, *rest = seconds(sizes, overlap=False)["time/iteration"]
        print(f"{np.prod(sizes)} actions: {first:.2f} s, then {np.median(rest):.2f} s")


@app.command()
def overlap() -> None:
    """The median iteration, with a simulator that takes as long as the fit."""
    fit = np.median(seconds([4], fit_steps=1500, iterations=4, overlap=False)["time/fit"][1:])
    for lagged in (False, True):
        found = seconds([4], fit / 384, fit_steps=1500, iterations=8, overlap=lagged)
        whole, parts = np.median(np.diff(found["time/elapsed"])[1:]), ("time/fit", "time/simulator")
        print(
            f"overlap {lagged}: {whole:.2f} s;", ", ".join(f"{tag} {np.median(found[tag][2:]):.2f} s" for tag in parts)
        )


if __name__ == "__main__":
    app()
