"""Exported C in service, on plants that are written here apart from their files: cold starts, outages and setpoints.

Each plant is trained with no flag. In each upset, the policy's C is set beside the C of the run's own PID.
"""

import ctypes
import shutil
import subprocess
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import typer
from harness import ROOT, hytq, show

from hytq import export
from hytq.runs.folder import RunFolder

PLANTS = ROOT / "benchmarks" / "plants"
OUTAGES = (1, 4, 10, 36, 100, 3000)  # in steps


class Drum:
    limits = (20, 80)
    noise = 0.3
    tolerance = 1.0
    settling = 400
    flags = ()
    starts = (50, 22, 78, 0)
    setpoints = (50, 30, 70)
    weathers = (50, 36, 62, 85)

    def __init__(self, start, inflow):
        self.value = start
        self._flow = 50
        self._inflow = inflow
        self.shown = []

    def step(self, pump):
        for _ in range(10):
            self._flow += 0.5 * (pump - self._flow) / 15
            self.value += 0.5 * (self._inflow - self._flow) / 120


class Pipe:
    limits = (-np.inf, 68)
    noise = 0.1
    tolerance = 0.5
    settling = 400
    flags = (f"--real={PLANTS}/pipe.csv",)
    starts = (45, 20, 5, 66)
    setpoints = (50, 30, 40, 60, 65)
    weathers = (20,)

    def __init__(self, start, inlet):
        self.value = start
        self._inlet = inlet
        self.shown = []
        self._pipe = deque([max(0, start - inlet) / 0.62] * 8)

    def step(self, valve):
        self._pipe.append(valve)
        steady = self._inlet + 0.62 * self._pipe.popleft()
        self.value = steady + (self.value - steady) * np.exp(-5 / 60)


class Vessel:
    limits = (40, np.inf)
    noise = 0.1
    tolerance = 0.5
    settling = 4000
    flags = ("--search-steps=6000000",)
    starts = (65, 10)
    setpoints = (75, 45, 100)
    weathers = (15, -15, 45)

    def __init__(self, start, room):
        self.value = start
        self.shown = [room]

    def step(self, power):
        steady = 1.2 * power + self.shown[0]
        self.value = steady + (self.value - steady) * np.exp(-5 / 400)


@dataclass
class Compiled:
    library: ctypes.CDLL

    @classmethod
    def of(cls, run):
        export(run, run / "policy.c", overwrite=True)
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "policy.c", "-lm", "-o", "policy.so"], cwd=run, check=True)
        return cls(ctypes.CDLL(run / "policy.so"))

    def path(self, plant, setpoints, outage=range(0), seed=0):
        """Returns the plant's signal at each step."""
        state = np.zeros(10_000)
        action = np.zeros(1, np.float32)
        values = []
        self.library.policy_reset(state.ctypes)
        for h, noise in enumerate(np.random.default_rng(seed).normal(0, plant.noise, len(setpoints))):
            seen = np.float32([np.nan if h in outage else plant.value + noise, setpoints[h], *plant.shown])
            self.library.policy_step(state.ctypes, seen.ctypes, action.ctypes)
            plant.step(float(action[0]))
            values.append(plant.value)
        return np.array(values)


def with_the_pid_alone(run, copy):
    shutil.rmtree(copy, ignore_errors=True)
    folder = RunFolder(shutil.copytree(run, copy))
    folder.write_policy(replace(folder.read_policy(), members=(folder.read_run().base,)))
    return copy


def upsets(kind):
    for weather in kind.weathers:
        for setpoint in kind.setpoints:
            yield from ((start, weather, setpoint, 0) for start in kind.starts)
            yield from ((kind.starts[0], weather, setpoint, steps) for steps in OUTAGES)


def count_failures(kind, policy, pid):
    """Counts the upsets, those that end off the setpoint, and those that break a limit which the PID keeps."""
    offsets = []
    worse = 0
    for start, weather, setpoint, steps in upsets(kind):
        outage = range(kind.settling, kind.settling + steps)
        length = 2 * kind.settling + 10 * steps
        paths = [controller.path(kind(start, weather), [setpoint] * length, outage) for controller in (policy, pid)]
        ours, theirs = (((path < kind.limits[0]) | (path > kind.limits[1])).any() for path in paths)
        offsets.append(abs(paths[0][-50:].mean() - setpoint))
        worse += ours and not theirs
        if offsets[-1] > kind.tolerance or ours > theirs:
            print(
                f"{kind.__name__}: {start=}, {weather=}, {setpoint=}, outage={steps}: off by {offsets[-1]:.2f}, {ours=}"
            )
    return len(offsets), sum(offset > kind.tolerance for offset in offsets), f"{max(offsets):.2f}", worse


def main(seeds: int = 3, first: int = 0, out: Path = ROOT / "runs" / "service") -> None:
    rows = []
    notes = []
    for seed in range(first, first + seeds):
        for kind in (Drum, Pipe, Vessel):
            run = out / f"{kind.__name__.lower()}-{seed}"
            if not RunFolder(run).read_outcome():
                plant = f"--env={PLANTS}/{kind.__name__.lower()}.toml"
                hytq("train", plant, *kind.flags, f"--seed={seed}", "--actors=1", f"--out={run}")
            policy = Compiled.of(run)
            pid = Compiled.of(with_the_pid_alone(run, run.with_name(f"{run.name}-pid")))
            rows.append([kind.__name__, seed, *count_failures(kind, policy, pid)])
            notes += special_cases(kind, policy, run)
    show(["Plant", "Seed", "Upsets", "Off the setpoint", "Largest offset", "Limits that only the PID keeps"], rows)
    print(*notes, sep="\n")


def special_cases(kind, policy, run):
    if kind is Drum:
        peak = policy.path(Drum(50, 62), [50] * 600, range(200, 236))[200:].max()
        yield f"{run.name}: the level peaks at {peak:.1f} after an outage of 180 s at an inflow of 62"
    if kind is Pipe:
        draws = np.random.default_rng(0).uniform([30, 40, 40], [60, 60, 60], (1000, 3))
        peaks = [policy.path(Pipe(x[0], 20), np.repeat(x[1:], 100), seed=at).max() for at, x in enumerate(draws)]
        delay = RunFolder(run).read_run().calibration.values["valve.delay"]
        yield f"{run.name}: a dead time of {delay:.2f} s; {np.sum(np.greater(peaks, 68))} of 1,000 episodes pass 68"


if __name__ == "__main__":
    typer.run(main)
