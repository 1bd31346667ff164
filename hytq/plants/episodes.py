"""What befalls a plant in an episode: its start, noise, setpoints and disturbances. All follow from the seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hytq.plants.plant import Plant
from hytq.runs.calibration import Series


class Recipe(Protocol):
    """What an episode reads of a `Simulator`."""

    @property
    def args(self) -> Mapping[str, float]: ...
    @property
    def series(self) -> Series | None: ...
    @property
    def label(self) -> str: ...


@dataclass(frozen=True)
class Given:
    """A recipe that stands by itself."""

    args: Mapping[str, float]
    series: Series | None = None
    label: str = ""


def draw_episode(plant: Plant, seed: int, recipe: Recipe, steps: int) -> tuple[dict[str, float], np.ndarray]:
    """Returns the settings, and a script with a row for each step: the noise, the setpoints and the disturbances.

    Unless it plays a log's disturbances, a longer script begins with the rows of a shorter one.
    """
    file = plant.file
    rng = np.random.default_rng([seed, 0])
    drawn = {name: rng.uniform(low, high) for name, (low, high) in plant.drawn.items()}
    settings = {**plant.arguments, **drawn, **recipe.args}
    logged = recipe.series.segment(rng, steps) if recipe.series else {}

    noise = np.random.default_rng([seed, 1]).standard_normal((steps, len(file.measured)))
    columns = [noise[:, at] * sensor.noise for at, sensor in enumerate(file.measured.values())]
    for sensor, shares in zip(plant.tracked.values(), rng.random((steps, len(plant.tracked))).T, strict=True):
        low, high = sensor.setpoint or (0, 0)
        columns.append(_held(low + (high - low) * shares, sensor.hold or steps))
    for at, (name, disturbance) in enumerate(file.disturbances.items()):
        if name in logged and name not in recipe.args:
            columns.append(logged[name])
        elif disturbance.hold and name not in recipe.args:
            low, high = plant.drawn[name]
            loads = np.random.default_rng([seed, 2, at]).uniform(low, high, steps)
            columns.append(_held(loads, disturbance.hold))
        else:
            columns.append(np.full(steps, settings[name]))
    return settings, np.array(columns).T


def _held(values: np.ndarray, hold: int) -> np.ndarray:
    """Holds each value for `hold` steps, until there are as many steps as values."""
    return values[np.arange(len(values)) // hold]
