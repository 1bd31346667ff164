"""Calibration on real logs beside a SciPy fit, and on made-up plants. docs/calibration.md has the figures."""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gymnasium
import numpy as np
import typer
from harness import ROOT, show
from scipy.optimize import least_squares

import hytq
from hytq import user_code

app = typer.Typer()


def scipy_fit(model, ranges, first, fit, test, seconds):
    """The held-out error of least squares on a free run. A log is (inputs by name, readings by name, counted rows)."""
    derivatives = user_code.load(f"{ROOT}/examples/{model}.py:derivatives")

    def errors(values, log, step):
        (inputs, readings, rows), p = log, dict(zip(ranges, values, strict=True))
        x, found = first(p, readings), []
        for t in range(len(next(iter(readings.values()))) - 1):
            for _ in range(6):
                rates = derivatives(x, {name: one[t] for name, one in inputs.items()}, p)
                x = {name: x[name] + step / 6 * rates[name] for name in x}
            found.append([x[name] - one[t + 1] for name, one in readings.items()])
        return np.ravel(found[rows])

    start, low, high = np.array([*ranges.values()]).T
    best = least_squares(errors, start, bounds=(low, high), x_scale=start, args=(fit, seconds[0])).x
    return np.sqrt(np.mean(errors(best, test, seconds[1]) ** 2))


@app.command()
def real(folder: Path) -> None:
    """FOLDER holds lab_1s.txt, lab_3s.txt and building.csv."""

    def lab(step):
        _, q1, q2, t1, t2 = np.loadtxt(folder / f"lab_{step}s.txt", delimiter=",", skiprows=1).T[:5].tolist()
        return {"Q1": q1, "Q2": q2, "room": [20.4] * len(q1)}, {"T1": t1, "T2": t2}, slice(None)

    def row(name, peer, **settings):
        began, found = time.monotonic(), hytq.calibrate(**settings)
        ours = [np.sqrt(np.mean([one[stage] ** 2 for one in found["error"].values()])) for stage in ("before", "after")]
        return [name, *(f"{x:.2f}" for x in (*ours, peer)), f"{time.monotonic() - began:.0f}"]

    def ranges(plant):
        from hytq.plants.plant import load

        return {name: (one.value, *one.range) for name, one in load(plant).file.parameters.items()}

    rows, plant = [], f"{ROOT}/examples/lab.toml"
    for fit, test in ((3, 1), (1, 3)):
        cold = dict.fromkeys(("H1", "H2", "T1", "T2"), 20.4)
        peer = scipy_fit("lab", ranges(plant), lambda *_, cold=cold: cold, lab(fit), lab(test), (fit, test))
        logs = {"real": folder / f"lab_{fit}s.txt", "test": folder / f"lab_{test}s.txt"}
        rows.append(row(f"lab_{fit}s, tested on lab_{test}s", peer, env=plant, **logs))
    plant = f"{ROOT}/examples/building.toml"
    heat, inside, outside = np.loadtxt(folder / "building.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3)).T.tolist()
    cut = (len(heat) - 1) - len(heat) // 4
    logs = [({"Ph": heat, "Ta": outside}, {"Ti": inside}, own) for own in (slice(cut), slice(cut, None))]

    def first(p, readings):
        return {"Ti": inside[0], "Tr": 18.1, "Te": p["wall"]}

    peer = scipy_fit("building", ranges(plant) | {"wall": (17, 12, 22)}, first, *logs, (3600, 3600))
    rows.append(row("building, its last quarter held out", peer, env=plant, real=folder / "building.csv"))
    show(["Log", "As given", "Calibrated", "SciPy", "Seconds"], rows)


class Lagged(gymnasium.Env):
    """A hidden core that a noisy sensor follows. `draught` is process noise, and `offset` a fault of the sensor."""

    observation_space, action_space = gymnasium.spaces.Box(-99, 99, (1,)), gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, gain=1.0, loss=0.1, lag=0.3, noise=0.1, draught=0.0, offset=0.0):
        self._physics = gain, loss, lag, noise, draught, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._core = self._sensor = 0.0
        return self._seen(self.np_random.standard_normal()), {}

    def step(self, action):
        (gain, loss, lag, _, draught, _), (push, blur) = self._physics, self.np_random.standard_normal(2).tolist()
        self._core += gain * float(action[0]) - loss * self._core + draught * push
        self._sensor += lag * (self._core - self._sensor)
        return self._seen(blur), 0.0, False, False, {}

    def _seen(self, blur):
        return np.float32([self._sensor + self._physics[3] * blur + self._physics[5]])


RANGES = {"gain": (0.2, 4.0), "loss": (0.02, 0.25), "lag": (0.21, 0.95)}


def step_test(seed, rows=400, **settings):
    env, rng = Lagged(**settings), np.random.default_rng([seed, 1])
    actions = np.repeat(rng.random(rows), rng.integers(3, 25, rows))[:rows]
    readings = [env.reset(seed=seed)[0], *(env.step([one])[0] for one in actions)][:-1]
    return {"time": np.arange(rows), "observation": np.ravel(readings), "action": actions}


def made_up(seed):
    rng = np.random.default_rng([seed, 2])
    truth = {"gain": rng.uniform(0.5, 2), "loss": rng.uniform(0.05, 0.2), "lag": rng.uniform(0.3, 0.6)}
    return truth, {"noise": rng.uniform(0.05, 0.3), "draught": rng.uniform(0.02, 0.08) * (seed % 2)}


@app.command()
def plants(count: int = 100, first: int = 0) -> None:
    """Plants with a hidden state and sensor noise. Every other one has process noise too."""
    tally, scores = Counter(), {name: [] for name in RANGES}
    for seed in range(first, first + count):
        truth, noise = made_up(seed)
        common = {"env": Lagged, "horizon": 400, "columns": {"time": "time"}}
        log = step_test(seed, **truth, **noise)
        found = hytq.calibrate(real=log, env_args=noise, uncertain=RANGES, **common)
        for name, one in found["parameters"].items():
            tally[f"the interval of {name} holds the truth"] += one["low"] <= truth[name] <= one["high"]
            scores[name].append((one["value"] - truth[name]) / ((one["high"] - one["low"]) / 2 / 1.96))
        right = hytq.calibrate(real=log, env_args=truth | noise, **common)
        tally["a right simulator is called wrong"] += not right["matches"]
        off = {"offset": 3 * next(iter(right["error"].values()))["noise"]}
        tally["one that is off by three times the noise is called right"] += hytq.calibrate(
            real=log, env_args=truth | noise | off, **common
        )["matches"]
    widths = [
        [f"the width of {name}'s, over what the spread needs", f"{1 / np.std(x):.2f}"] for name, x in scores.items()
    ]
    show([f"Of {count}", "Measured"], [*map(list, tally.items()), *widths])


@app.command()
def drift(count: int = 100) -> None:
    """`calibrate --run` on new logs from inside a run's family, and with one parameter 30% outside it."""
    family, tally = {"gain": (0.9, 1.1), "loss": (0.09, 0.11)}, Counter()
    with tempfile.TemporaryDirectory() as run:
        quick = {"horizon": 10, "iterations": 1, "fit_steps": 1, "divergence": "none", "progress": False}
        hytq.train(run, env=Lagged, uncertain=family, **quick)
        for seed in range(count):
            rng = np.random.default_rng([seed, 3])
            inside = {name: rng.uniform(*ends) for name, ends in family.items()}
            name, above = [*family][seed % 2], seed % 4 < 2
            outside = inside | {name: family[name][above] * (1.3 if above else 0.7)}
            for label, truth in (("false alarms", inside), ("caught", outside)):
                found = hytq.calibrate(run=run, env=Lagged, real=step_test(seed, **truth), columns={"time": "time"})
                tally[label] += found["drift"]["drifted"]
    show([f"Of {count}", "Measured"], [*map(list, tally.items())])


if __name__ == "__main__":
    app()
