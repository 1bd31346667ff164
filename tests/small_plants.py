"""Plant files that are quick to train on."""

import re
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import fmpy
import numpy as np

from hytq.control.pid_loops import plant_memory
from hytq.plants.batch import PlantBatch
from hytq.plants.episodes import Given
from hytq.plants.plant import load
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.guarded import Guarded

MODEL = """
def derivatives(x, u, p):
    return {"core": (p["gain"] * u["power"] - (x["core"] - u["room"])) / 8, "T": (x["core"] - x["T"]) / 3}
"""
OVEN = """
model = "oven.py:derivatives"
step = 1.0
horizon = 30
parameters.gain = 0.7
states = { core = 20, T = 20 }
actions.power = { low = 0, high = 100, unit = "%", move_cost = 0.01 }
measured.T = { unit = "°C", noise = 0.1, setpoint = [35, 55], hold = 15 }
disturbances.room = { range = [18, 22] }
"""
SENSORS = np.float32([[-40, -40], [150, 150], [10, 10], [70, 70], [0, 0]])  # valid, trained, and not noisy


def oven(folder, *changes, model=MODEL):
    """`changes` are pairs of old and new text."""
    text = OVEN
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "oven.py").write_text(model)
    (folder / "oven.toml").write_text(text)
    return folder / "oven.toml"


def regulator(path):
    """For the oven: a guarded policy that departs a little from a PID."""
    gains = np.float32([[4], [0.3], [2], [30], [0.5], [-1e30], [1e30], [0.8]])
    base, rng = replace(plant_memory(load(path)), pairs=np.array([[0], [1]]), gains=gains), np.random.default_rng(0)
    weights = networks.first_weights("mlp", rng, base.wide, 8, 1) | {"head": 0.02 * rng.normal(size=(8, 1))}
    inner = ActorPolicy(base.wide, None, Function.stationary("mlp", weights, Standardiser.identity(base.wide)))
    return Guarded(base.spaces, None, (base.over(inner),), SENSORS, base.fallback, 20)


def written(folder, model, text):
    """A plant file whose model is the function `f` of this source."""
    (folder / "model.py").write_text(model)
    (folder / "plant.toml").write_text(f'model = "model.py:f"\n{text}')
    return folder / "plant.toml"


def batch_of(path, settings):
    """A batch with a seat for each dict of arguments."""
    plant = load(path)
    batch = PlantBatch(plant, Given({}), plant.spaces, plant.file.horizon, lambda: None, len(settings))
    batch.simulators = [Given(arguments) for arguments in settings]
    return batch


def compiled_fmu(folder, name, description, option, platform="linux64"):
    """Builds NAME.fmu from plant_files/NAME.c. The functions of FMI 2 that the source lacks do nothing."""
    source = (Path(__file__).with_name("plant_files") / f"{name}.c").read_text()
    asked = set(re.findall(r"['\"](fmi2[A-Z]\w+)['\"]", Path(fmpy.fmi2.__file__).read_text()))
    source += "".join(f"int {call}(void) {{ return OK; }}\n" for call in asked if f"{call}(" not in source)
    library = folder / f"{name}.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", option, "-xc", "-", "-lm", "-o", library], input=source, text=True, check=True
    )
    with zipfile.ZipFile(folder / f"{name}.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", description)
        archive.write(library, f"binaries/{platform}/{name}.{'so' if platform == 'linux64' else 'dll'}")
