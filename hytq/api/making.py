"""`hytq.make`."""

import os

import gymnasium

from hytq import user_code
from hytq.errors import InputError
from hytq.plants.env import PlantEnv
from hytq.plants.plant import load


def make(path: str | os.PathLike, /, **parameters: float) -> gymnasium.Env:
    """Returns the plant file as a Gymnasium simulator.

    `parameters` replace its parameters, starts, disturbances and dead times by name.
    """
    if not user_code.is_plant(str(path)):
        raise InputError(f"hytq.make takes a plant file, FILE.toml, not {path}")
    return PlantEnv(load(str(path)), parameters, None, None)
