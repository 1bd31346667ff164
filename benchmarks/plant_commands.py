"""The CPU seconds of `calibrate` and `export` on small and large inputs, as a command and as a call in Python."""

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from gymnasium.spaces import Box, Discrete
from harness import HYTQ, ROOT, show, timed
from scipy.signal import lfilter

import hytq
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.discrete import GreedyPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.runs.folder import RunFolder
from hytq.spaces import Spaces

MODEL = """
def derivatives(x, u, p):
    return {"core": (p["gain"] * u["power"] - x["core"]) / p["lag"], "T": (x["core"] - x["T"]) / p["sensor_lag"]}
"""
PLANT = """
model = "kiln.py:derivatives"
step = 1.0
horizon = 100
states = { core = 0, T = 0 }
actions.power = { low = 0, high = 100 }
measured.T = { noise = 0.2, setpoint = 50 }
[parameters]
gain = { value = 1, range = [0.2, 3] }
lag = { value = 20, range = [12, 100] }
sensor_lag = { value = 3, range = [1, 10] }
"""


def kiln(folder: Path, rows: int) -> dict:
    """Writes a plant with a hidden core, and a log of it."""
    rng = np.random.default_rng(0)
    power = np.repeat(rng.uniform(0, 100, rows // 40), 40)
    core, sensor = np.exp(-1 / 30), np.exp(-1 / 5)
    readings = lfilter([0, 0.8 * (1 - core) * 30 / 25], [1, -core], power)
    readings -= lfilter([0, 0.8 * (1 - sensor) * 5 / 25], [1, -sensor], power)
    table = np.column_stack([np.arange(rows), power, readings + rng.normal(0, 0.2, rows)])
    np.savetxt(folder / "log.csv", table, "%.2f", ",", header="time,power,T", comments="")
    (folder / "kiln.py").write_text(MODEL)
    (folder / "kiln.toml").write_text(PLANT)
    return {"env": folder / "kiln.toml", "real": folder / "log.csv"}


def random_network(spaces: Spaces, outputs: int, width: int, steps: int) -> Function:
    rng = np.random.default_rng(0)
    first = networks.first_weights("mlp", rng, spaces, width, outputs)
    weights = {name: rng.normal(0, 0.1, (steps, *np.shape(x))).astype(np.float32) for name, x in first.items()}
    return Function("mlp", weights, np.arange(steps), Standardiser.identity(spaces))


def humanoid(folder: Path) -> Path:
    spaces = Spaces(Box(-10, 10, (348,)), Box(-1, 1, (17,)))
    RunFolder(folder).write_policy(ActorPolicy(spaces, None, random_network(spaces, 17, 512, 1)))
    return folder


def network_for_each_step(folder: Path) -> Path:
    spaces = Spaces(Box(-10, 10, (8,)), Discrete(4))
    RunFolder(folder).write_policy(GreedyPolicy(spaces, 200, random_network(spaces, 4, 128, 200)))
    return folder


def stored_oven(folder: Path) -> Path:
    return ROOT / "tests/fixtures/runs/version-3/plant"


def measure(command: str, *arguments: Path, **settings: object) -> list[str]:
    """The call is timed after its imports, which the command pays for."""
    flags = [f"--{name}={value}" for name, value in settings.items()]
    whole = timed([*HYTQ, command, *arguments, *flags])["cpu_seconds"]
    function = getattr(hytq, command)
    began = sum(os.times()[:4])
    function(*arguments, **settings)
    return [f"{whole:.1f}", f"{sum(os.times()[:4]) - began:.1f}"]


def main(commands: list[str]) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "calibrate" in commands:
            for count in (400, 200_000):
                rows.append([f"calibrate, {count:,} rows", *measure("calibrate", **kiln(folder, count))])
        if "export" in commands:
            for make in (stored_oven, humanoid, network_for_each_step):
                run = make(folder / make.__name__)
                for suffix in ("onnx", "c"):
                    out = folder / f"policy.{suffix}"
                    rows.append([f"export, {make.__name__}, as .{suffix}", *measure("export", run, out=out)])
    show(["Job", "Command", "Python"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["calibrate", "export"])
