"""Calibration on real logs beside a SciPy fit, and on made-up plants. docs/benchmarks.md has the figures."""

import math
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
from scipy.io import loadmat
from scipy.optimize import least_squares
from scipy.signal import lfilter

import hytq
from hytq import user_code

app = typer.Typer()


def scipy_fit(model, ranges, first, fit, test, seconds):
    """Returns the held-out error of least squares on a free run.

    A log is its inputs by name, its readings by name, and the rows that count.
    """
    derivatives = user_code.load(f"{ROOT}/examples/{model}.py:derivatives")

    def errors(values, log, step):
        inputs, readings, rows = log
        p = dict(zip(ranges, values, strict=True))
        x = first(p, readings)
        residuals = []
        for t in range(len(next(iter(readings.values()))) - 1):
            for _ in range(6):
                rates = derivatives(x, {name: series[t] for name, series in inputs.items()}, p)
                x = {name: x[name] + step / 6 * rates[name] for name in x}
            residuals.append([x[name] - series[t + 1] for name, series in readings.items()])
        return np.ravel(residuals[rows])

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
        began = time.monotonic()
        errors = hytq.calibrate(**settings)["error"].values()
        ours = [np.sqrt(np.mean([error[stage] ** 2 for error in errors])) for stage in ("before", "after")]
        return [name, *(f"{x:.2f}" for x in (*ours, peer)), f"{time.monotonic() - began:.0f}"]

    def ranges(plant):
        from hytq.plants.plant import load

        return {name: (entry.value, *entry.range) for name, entry in load(plant).file.parameters.items()}

    rows = []
    plant = f"{ROOT}/examples/lab.toml"
    for fit, test in ((3, 1), (1, 3)):
        cold = dict.fromkeys(("H1", "H2", "T1", "T2"), 20.4)
        peer = scipy_fit("lab", ranges(plant), lambda *_, cold=cold: cold, lab(fit), lab(test), (fit, test))
        logs = {"real": folder / f"lab_{fit}s.txt", "test": folder / f"lab_{test}s.txt"}
        rows.append(row(f"lab_{fit}s, tested on lab_{test}s", peer, env=plant, **logs))
    plant = f"{ROOT}/examples/building.toml"
    heat, inside, outside = np.loadtxt(folder / "building.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3)).T.tolist()
    cut = (len(heat) - 1) - len(heat) // 4
    logs = [({"Ph": heat, "Ta": outside}, {"Ti": inside}, part) for part in (slice(cut), slice(cut, None))]

    def first(p, readings):
        return {"Ti": inside[0], "Tr": 18.1, "Te": p["wall"]}

    peer = scipy_fit("building", ranges(plant) | {"wall": (17, 12, 22)}, first, *logs, (3600, 3600))
    rows.append(row("building, its last quarter held out", peer, env=plant, real=folder / "building.csv"))
    show(["Log", "As given", "Calibrated", "SciPy", "Seconds"], rows)


class Lagged(gymnasium.Env):
    """A hidden core that a noisy sensor follows. `draught` is process noise, and `offset` a fault of the sensor."""

    observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    action_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, gain=1.0, loss=0.1, lag=0.3, noise=0.1, draught=0.0, offset=0.0):
        self._physics = gain, loss, lag, draught
        self._noise = noise
        self._offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._core = self._sensor = 0.0
        return self._seen(self.np_random.standard_normal()), {}

    def step(self, action):
        gain, loss, lag, draught = self._physics
        push, normal = self.np_random.standard_normal(2).tolist()
        self._core += gain * float(action[0]) - loss * self._core + draught * push
        self._sensor += lag * (self._core - self._sensor)
        return self._seen(normal), 0.0, False, False, {}

    def _seen(self, normal):
        return np.float32([self._sensor + self._noise * normal + self._offset])


RANGES = {"gain": (0.2, 4.0), "loss": (0.02, 0.25), "lag": (0.21, 0.95)}


def step_test(seed, rows=400, **settings):
    env = Lagged(**settings)
    rng = np.random.default_rng([seed, 1])
    actions = np.repeat(rng.random(rows), rng.integers(3, 25, rows))[:rows]
    readings = [env.reset(seed=seed)[0], *(env.step([action])[0] for action in actions)][:-1]
    return {"time": np.arange(rows), "observation": np.ravel(readings), "action": actions}


def made_up(seed):
    rng = np.random.default_rng([seed, 2])
    truth = {"gain": rng.uniform(0.5, 2), "loss": rng.uniform(0.05, 0.2), "lag": rng.uniform(0.3, 0.6)}
    return truth, {"noise": rng.uniform(0.05, 0.3), "draught": rng.uniform(0.02, 0.08) * (seed % 2)}


@app.command()
def plants(count: int = 100, first: int = 0) -> None:
    """Plants with a hidden state and sensor noise. Every other one has process noise too."""
    tally = Counter()
    scores = {name: [] for name in RANGES}
    for seed in range(first, first + count):
        truth, noise = made_up(seed)
        common = {"env": Lagged, "horizon": 400, "columns": {"time": "time"}}
        log = step_test(seed, **truth, **noise)
        summary = hytq.calibrate(real=log, env_args=noise, uncertain=RANGES, **common)
        for name, fit in summary["parameters"].items():
            tally[f"the interval of {name} holds the truth"] += fit["low"] <= truth[name] <= fit["high"]
            scores[name].append((fit["value"] - truth[name]) / ((fit["high"] - fit["low"]) / 2 / 1.96))
        right = hytq.calibrate(real=log, env_args=truth | noise, **common)
        tally["a right simulator is called wrong"] += not right["matches"]
        off = {"offset": 3 * next(iter(right["error"].values()))["noise"]}
        biased = hytq.calibrate(real=log, env_args=truth | noise | off, **common)
        tally["one that is off by three times the noise is called right"] += biased["matches"]
    widths = [
        [f"the width of {name}'s, over what the spread needs", f"{1 / np.std(x):.2f}"] for name, x in scores.items()
    ]
    show([f"Of {count}", "Measured"], [*map(list, tally.items()), *widths])


INTEGRATING = """
model = "model.py:{kind}"
step = 1.0
horizon = 100
[parameters]
gain = {{ value = 1, range = [0.1, 10] }}
bias = {{ value = 0, range = [-0.5, 0.5] }}
{more}
[actions]
u = {{ low = -5, high = 5 }}
[measured]
y = {{ setpoint = 0, noise = {noise} }}
"""
MODELS = """
def tank(x, u, p):
    return {"y": 0.05 * p["gain"] * (u["u"] - p["bias"])}
def lagged(x, u, p):
    return {"y": 0.05 * x["v"], "v": (p["gain"] * (u["u"] - p["bias"]) - x["v"]) / p["lag"]}
def cart(x, u, p):
    return {"y": 0.1 * x["v"], "v": 0.1 * p["gain"] * (u["u"] - p["bias"])}
"""
TABLES = {
    "tank": "[states]\ny = [-1, 1]",
    "lagged": "lag = { value = 5, range = [1, 30] }\n[states]\ny = [-1, 1]\nv = [-1, 1]",
    "cart": "[states]\ny = [-1, 1]\nv = [-1, 1]",
}


def under_feedback(seed, rows=800):
    """Returns the kind, the gain, the sensor's noise and the log of an integrating plant under a PID.

    The setpoint steps, and a load that the model lacks wanders slowly. The PID sees only the noisy sensor.
    """
    rng = np.random.default_rng([seed, 4])
    kind = [*TABLES][seed % 3]
    gain = np.exp(rng.uniform(np.log(0.4), np.log(4)))
    bias = rng.uniform(-0.2, 0.2)
    lag = rng.uniform(3, 10)
    noise = np.exp(rng.uniform(np.log(0.002), np.log(0.03)))
    load_size = rng.uniform(0, 0.3)
    lasting = rng.uniform(0.9, 0.995)
    gains = {"tank": (2, 0.05, 0), "lagged": (1.2, 0.015, 3), "cart": (1, 0.015, 16)}[kind]
    proportional, integral, derivative = np.array(gains) * rng.uniform(0.7, 1.3) / gain
    setpoints = np.repeat(rng.uniform(-1, 1, rows), rng.integers(30, 100, rows))[:rows]
    y = v = load = total = slope = last = 0.0
    log = []
    for setpoint in setpoints:
        seen = y + noise * rng.standard_normal()
        slope += 0.5 * (seen - last - slope)
        total += setpoint - seen
        last = seen
        u = float(np.clip(proportional * (setpoint - seen) + integral * total - derivative * slope, -5, 5))
        log.append((u, seen))
        load = lasting * load + load_size * np.sqrt(1 - lasting**2) * rng.standard_normal()
        push = gain * (u - bias) + load
        if kind == "tank":
            y += 0.05 * push
        elif kind == "lagged":
            fade = np.exp(-1 / lag)
            y = y + 0.05 * (push + (v - push) * lag * (1 - fade))
            v = push + (v - push) * fade
        else:
            y = y + 0.1 * v + 0.005 * push
            v = v + 0.1 * push
    return kind, gain, noise, dict(zip("uy", np.array(log).T, strict=True))


def scipy_gain(kind, log):
    """Returns the gain by least squares on a free run, with its start fitted too."""

    def errors(values):
        gain, bias, lag, y, v = values
        push = gain * (log["u"][:-1] - bias)
        fade = np.exp(-1 / lag)
        speeds = {"tank": push, "lagged": lfilter([1 - fade], [1, -fade], push), "cart": 2 * (v + 0.1 * push.cumsum())}
        return y + 0.05 * speeds[kind].cumsum() - log["y"][1:]

    return least_squares(errors, [1, 0, 5, 0, 0], bounds=([0.1, -0.5, 1, -1, -1], [10, 0.5, 30, 1, 1])).x[0]


@app.command()
def integrating(count: int = 100, first: int = 0) -> None:
    """Tanks, lagged tanks and carts, each logged under feedback for 800 rows."""
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(MODELS)
        for seed in range(first, first + count):
            kind, gain, noise, log = under_feedback(seed)
            plant = Path(folder, "plant.toml")
            plant.write_text(INTEGRATING.format(kind=kind, more=TABLES[kind], noise=noise))
            summary = hytq.calibrate(env=plant, real=log)
            fit = summary["parameters"]["gain"]
            tally["the gain is within 10%"] += abs(fit["value"] / gain - 1) <= 0.1
            tally["its interval holds the truth"] += fit["low"] <= gain <= fit["high"]
            tally["it is identified"] += fit["identified"]
            tally["a misfit is left"] += bool(summary["misfit"])
            tally["SciPy's fit of a free run is within 10%"] += abs(scipy_gain(kind, log) / gain - 1) <= 0.1
    show([f"Of {count}", "Measured"], [*map(list, tally.items())])


@app.command()
def million() -> None:
    """A million rows of a heater, which loses 40% of its power after 600,000."""
    rng = np.random.default_rng(0)
    rows = 10**6
    fade = np.exp(-20 / 400)
    power = np.repeat(rng.integers(0, 101, rows // 50), 50)
    air = 20 + lfilter([0, 1 - fade], [1, -fade], np.where(np.arange(rows) < 600_000, 1.2, 0.72) * power)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(HEATER)
        Path(folder, "plant.toml").write_text(HEATER_FILE)
        table = np.column_stack([20 * np.arange(rows), power, air + rng.normal(0, 0.3, rows)])
        np.savetxt(Path(folder, "log.csv"), table, "%.2f", ",", header="time,power,T", comments="")
        began = sum(os.times()[:4])
        summary = hytq.calibrate(env=Path(folder, "plant.toml"), real=Path(folder, "log.csv"))
    print(f"{sum(os.times()[:4]) - began:.0f} CPU seconds.", *summary["verdict"])


HEATER = """
def derivatives(x, u, p):
    return {"T": (20 + p["gain"] * u["power"] - x["T"]) / p["lag"]}
"""
HEATER_FILE = """
model = "model.py:derivatives"
step = 20.0
horizon = 60
parameters = { gain = { value = 1, range = [0.2, 3] }, lag = { value = 300, range = [50, 1500] } }
states = { T = 20 }
actions = { power = { low = 0, high = 100 } }
measured = { T = { noise = 0.3, setpoint = [50, 80] } }
"""


@app.command()
def drive(folder: Path) -> None:
    """FOLDER holds emps.mat and emps_pulses.mat. SciPy fits the same free run, with four Euler steps a row."""
    began = sum(os.times()[:4])
    logs = [folder / "emps.mat", folder / "emps_pulses.mat"]
    summary = hytq.calibrate(env=ROOT / "benchmarks/plants/drive.toml", real=logs[0], test=logs[1])
    seconds = sum(os.times()[:4]) - began

    def errors(values, log):
        mass, viscous, dry, offset = values.tolist()
        positions = log["qm"].ravel()
        place = float(positions[0])
        speed = 0.0
        path = []
        for volts in log["vir"].ravel()[:-1].tolist():
            for _ in range(4):
                force = 35.15065188 * volts - viscous * speed - dry * math.tanh(speed / 1e-3) - offset
                place = place + 2.5e-4 * speed
                speed = speed + 2.5e-4 * force / mass
            path.append(place)
        return positions[1:] - path

    fit, test = map(loadmat, logs)
    bounds = [40, 50, 2, -10], [200, 400, 50, 10]
    best = least_squares(
        errors, [70, 120, 10, 0.5], bounds=bounds, x_scale=[70, 120, 10, 3], diff_step=1e-3, args=[fit]
    )
    ours = np.array([entry["value"] for entry in summary["parameters"].values()])
    sizes = summary["error"]["qm"]["after"], *(np.sqrt(np.mean(errors(x, test) ** 2)) for x in (ours, best.x))
    show(
        ["As reported", "The same values, replayed here", "SciPy", "CPU seconds"],
        [[*(f"{size:.4f}" for size in sizes), f"{seconds:.0f}"]],
    )


@app.command()
def drift(count: int = 100) -> None:
    """`calibrate --run` on new logs from inside a run's family, and with one parameter 30% outside it."""
    family = {"gain": (0.9, 1.1), "loss": (0.09, 0.11)}
    tally = Counter()
    with tempfile.TemporaryDirectory() as run:
        quick = {"horizon": 10, "iterations": 1, "fit_steps": 1, "divergence": "none", "progress": False}
        hytq.train(run, env=Lagged, uncertain=family, **quick)
        for seed in range(count):
            rng = np.random.default_rng([seed, 3])
            inside = {name: rng.uniform(*ends) for name, ends in family.items()}
            name = [*family][seed % 2]
            above = seed % 4 < 2
            outside = inside | {name: family[name][above] * (1.3 if above else 0.7)}
            for label, truth in (("false alarms", inside), ("caught", outside)):
                summary = hytq.calibrate(run=run, env=Lagged, real=step_test(seed, **truth), columns={"time": "time"})
                tally[label] += summary["drift"]["drifted"]
    show([f"Of {count}", "Measured"], [*map(list, tally.items())])


if __name__ == "__main__":
    app()
