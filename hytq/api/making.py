"""`hytq.make`."""

import os
from typing import Any

import gymnasium

from hytq.errors import InputError
from hytq.plants.batch import PlantEnv
from hytq.plants.plant import load


def make(path: str | os.PathLike, /, **parameters: Any) -> gymnasium.Env:
    """The plant file as a Gymnasium simulator. `parameters` replace its parameters, starts and disturbances by name."""
    if not str(path).endswith(".toml"):
        raise InputError(f"hytq.make takes a plant file, FILE.toml, not {path}")
    return PlantEnv(load(str(path)), parameters, None, None)
