"""Is a limit that is called met really kept? Made-up plants, judged by a simulator and a search of this file's own.

A plant has one to three lags, often a dead time, sometimes an integrator, load steps, and one to twelve uncertain
parameters. Its limit lies near the peak of the best PI in a grid, with its setpoints free or held to their lower half.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from harness import ROOT, remembered, show

import hytq
from hytq.runs.folder import RunFolder

HORIZON = 80
HOLD = 40
SUBSTEPS = 5
RISK = 0.01
MODEL = """
import numpy as np

def derivatives(x, u, p):
    gain, load = {gain}, {load}
    rates, inflow = {{}}, u["u"] - 0.5
    for name, lag in {lags}:
        rates[name] = (inflow - x[name]) / lag
        inflow = x[name]
    rates["y"] = (gain * inflow + load * u["d"] - {leak} * (x["y"] - 0.5)) / ({tau})
    return rates
"""


@dataclass
class MadeUp:
    """Each parameter p0, p1, … lies between 0 and 1, and scales one coefficient: evenly, or through a hump."""

    number: int

    def __post_init__(self):
        rng = np.random.default_rng([self.number, 1])
        self.size = int(rng.integers(1, 13))
        self.leak = int(rng.random() > 0.3)
        self.noise = rng.choice([0.001, 0.003, 0.01])
        self.start = (0.35, rng.uniform(0.45, 0.6))
        self.delay = rng.uniform(0.5, 5) * (rng.random() < 0.6) * np.array([0.7, 1.3])  # its range, which p0 covers
        usual = {"gain": rng.uniform(0.8, 2), "load": rng.uniform(0.03, 0.2), "tau": rng.uniform(5, 20)}
        usual |= {f"lag{at}": rng.uniform(1, 5) for at in range(rng.integers(3))}
        self.terms = {name: f"{value:.4g}" for name, value in usual.items()}
        self.scaling = [f"p{at}" for at in range(int(self.delay.any()), self.size)]
        for name in self.scaling:
            size = rng.choice([-1, 1]) * rng.uniform(0.2, 0.8) / np.sqrt(self.size)
            hump = f"np.exp(-((p['{name}'] - {rng.uniform(0.2, 0.8):.3f}) / {rng.uniform(0.05, 0.3):.3f}) ** 2)"
            shape = hump if rng.random() < 0.3 else f"p['{name}']"
            self.terms[rng.choice([*usual])] += f" * (1 + {size:.3f} * ({shape} - 0.5))"
        self.lags = [name for name in usual if name.startswith("lag")]

    def write(self, folder, limit):
        lags = f"[{', '.join(f'({name!r}, {self.terms[name]})' for name in self.lags)}]"
        (folder / "model.py").write_text(MODEL.format(**self.terms, lags=lags, leak=self.leak))
        delay = f", delay.range = {self.delay.tolist()}" if self.delay.any() else ""
        lines = ['model = "model.py:derivatives"', "step = 1.0", f"horizon = {HORIZON}"]
        lines += [f"parameters.{name}.range = [0.0, 1.0]" for name in self.scaling]
        lines += [f"states.y = {[*self.start]}", *(f"states.{name} = 0" for name in self.lags)]
        lines += [f"actions.u = {{ low = 0, high = 1, start = 0.5, fallback = 0, move_cost = 0.02{delay} }}"]
        lines += [f"measured.y = {{ noise = {self.noise}, setpoint = [0.4, 0.6], hold = {HOLD}, max = {limit} }}"]
        lines += ["disturbances.d = { range = [-1, 1], hold = 30 }"]
        (folder / "plant.toml").write_text("\n".join(lines))
        return folder / "plant.toml"

    def peaks(self, act, points, rng, shared=1):
        """Returns each episode's highest y, by Runge-Kutta. Each block of `shared` points has the same random draws."""
        count = len(points)
        rows = np.arange(len(points))

        def drawn(draw, *arguments):
            return np.repeat(draw(*arguments, count // shared), shared)

        scope = {"np": np, "p": {f"p{at}": values for at, values in enumerate(points.T)}}
        term = {name: eval(text, scope) for name, text in self.terms.items()}
        delay = SUBSTEPS * (self.delay[0] + np.ptp(self.delay) * points[:, 0])
        whole = delay.astype(int)
        part = delay % 1
        line = np.full((SUBSTEPS * (HORIZON + 8), count), 0.5)
        x = np.vstack([np.zeros((len(self.lags), count)), drawn(rng.uniform, *self.start)])

        def rates(x, push, load):
            inflows = [push - 0.5, *x[:-1]]
            lagged = [(inflows[at] - x[at]) / term[name] for at, name in enumerate(self.lags)]
            net = term["gain"] * inflows[-1] + term["load"] * load - self.leak * (x[-1] - 0.5)
            return np.array([*lagged, net / term["tau"]]) / SUBSTEPS

        peaks = x[-1]
        for h in range(HORIZON):
            if not h % HOLD:
                setpoint = drawn(rng.uniform, 0.4, 0.6)
            if not h % 30:
                load = drawn(rng.uniform, -1, 1)
            now = SUBSTEPS * (h + 8)
            line[now : now + SUBSTEPS] = act(x[-1] + drawn(rng.normal, 0, self.noise), setpoint)
            for at in range(now, now + SUBSTEPS):
                push = (1 - part) * line[at - whole, rows] + part * line[at - whole - 1, rows]
                a = rates(x, push, load)
                b = rates(x + a / 2, push, load)
                c = rates(x + b / 2, push, load)
                x = x + (a + 2 * b + 2 * c + rates(x + c, push, load)) / 6
                peaks = np.maximum(peaks, x[-1])
        return peaks

    def worst_peaks(self, controller, rng, episodes=2000):
        """Returns the peaks of fresh episodes at the worst point that the cross-entropy method finds."""
        points = rng.uniform(-0.3, 1.3, (96, self.size)).clip(0, 1)
        for _ in range(8):
            peaks = self.peaks(controller(), np.tile(points, (24, 1)), rng, len(points)).reshape(24, -1)
            elite = points[np.argsort(-np.sort(peaks, axis=0)[-3:].mean(axis=0))[:12]]
            fresh = rng.normal(elite.mean(axis=0), 1.3 * elite.std(axis=0) + 0.02, (84, self.size))
            points = np.vstack([elite, fresh.clip(0, 1)])
        return self.peaks(controller(), np.tile(points[0], (episodes, 1)), rng)


def pi(gain, time, ceiling):
    state = {"integral": 0.5}

    def act(reading, setpoint):
        error = np.minimum(setpoint, ceiling) - reading
        wanted = state["integral"] + gain * error
        state["integral"] = state["integral"] + gain / time * error * ((wanted > 0) & (wanted < 1))
        return wanted.clip(0, 1)

    return act


def lowest_peak(plant, ceiling, rng):
    """Returns what 999 episodes in 1,000 stay below at the worst point, under the best PI of a grid."""
    grid = np.array([(gain, time) for gain in (0.3, 0.6, 1.2, 2.5, 5, 10) for time in (6, 15, 40, 80)])
    points = np.repeat(rng.uniform(-1, 2, (256, plant.size)).clip(0, 1), len(grid), axis=0)
    peaks = plant.peaks(pi(*np.tile(grid, (256, 1)).T, ceiling), points, rng, len(grid)).reshape(256, -1)
    best = grid[np.quantile(peaks, 0.99, axis=0).argmin()]
    return float(np.quantile(plant.worst_peaks(lambda: pi(*best, ceiling), rng), 0.999))


def measure(number, folder, search_steps):
    plant = MadeUp(number)
    rng = np.random.default_rng([number, 2])
    following = lowest_peak(plant, 1, rng)
    held_in = lowest_peak(plant, 0.5, rng)
    limit = round(float(rng.choice([following, held_in])) + rng.uniform(-0.02, 0.02), 4)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        hytq.train(folder / "run", env=plant.write(folder, limit), search_steps=search_steps, actors=1, progress=False)
    except hytq.RunError as error:
        if not any(words in str(error) for words in ("not shown to keep", "no policy can keep")):
            raise
    result = {"keepable": min(following, held_in) <= limit, "met": False, "parameters": plant.size}
    if not (outcome := RunFolder(folder / "run").read_outcome()):
        return result
    policy = hytq.load_policy(folder / "run")

    def controller():
        episode = policy.for_episode(0)
        return lambda *seen: episode.act(np.transpose(seen))[:, 0]

    broken = float((plant.worst_peaks(controller, rng) > limit).mean())
    return result | {"met": outcome["limits"]["y"]["met"], "broken": broken, "handed_over": outcome["handed_over"]}


def main(
    plants: int = 200,
    first: Annotated[int, typer.Option(help="The method was set on the plants below 50.")] = 50,
    search_steps: Annotated[int, typer.Option(help="Of each run. The default search is 60 times as long.")] = 300_000,
    out: Path = ROOT / "runs" / "limits",
) -> None:
    numbers = range(first, first + plants)
    results = [
        remembered(out / f"{number}.json", measure, number, out / str(number), search_steps) for number in numbers
    ]
    met, keepable = ([result for result in results if result[key]] for key in ("met", "keepable"))
    rows = [["Called met", f"{len(met)} of {len(results)}"]]
    rows += [
        [f"Of those, broken in more than {share:.0%} of episodes", sum(result["broken"] > share for result in met)]
        for share in (2 * RISK, RISK)
    ]
    rows += [["The most that one of those breaks it", f"{max(result['broken'] for result in met):.2%}"]]
    rows += [["Called met, of those that a PI keeps", f"{sum(x['met'] for x in keepable)} of {len(keepable)}"]]
    show(["", "Plants"], rows)


if __name__ == "__main__":
    typer.run(main)
