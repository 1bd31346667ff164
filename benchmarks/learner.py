"""The learner's speed: with many actions, and with collection overlapping it."""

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
        self.action_space, self._work = gymnasium.spaces.MultiDiscrete(sizes), work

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
