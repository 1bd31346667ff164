"""A building: the air indoors, a radiator that warms it, and a wall between it and the weather.

Running this file writes building.csv, a made-up log of a month.
"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np


def derivatives(x, u, p):
    """The parameters are rates an hour."""
    hourly = {
        "Ti": p["a"] * (x["Te"] - x["Ti"]) + p["b"] * (x["Tr"] - x["Ti"]),
        "Tr": p["c"] * (x["Ti"] - x["Tr"]) + p["g"] * u["Ph"],
        "Te": p["d"] * (x["Ti"] - x["Te"]) + p["e"] * (u["Ta"] - x["Te"]),
    }
    return {name: rate / 3600 for name, rate in hourly.items()}


if __name__ == "__main__":
    import hytq

    rng, hours = np.random.default_rng(0), np.arange(720)
    weather = 4 - 3 * np.cos(2 * np.pi * (hours - 3) / 24) + 4 * np.sin(hours / 55)
    truth, state = (
        {"a": 0.17, "b": 0.56, "c": 0.46, "g": 0.0128, "d": 0.0225, "e": 0.0038},
        {"Ti": 18, "Tr": 18, "Te": 17},
    )
    with open("building.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["time", "Ph", "Ti", "Ta"])
        for hour, outside in zip(hours.tolist(), weather.round(1), strict=True):
            reading = state["Ti"] + 0.1 * rng.standard_normal()
            heat = 90 * (reading < (21 if 6 <= hour % 24 < 20 else 17))
            table.writerow([datetime(2025, 1, 1) + timedelta(hours=hour), heat, round(reading, 2), outside])
            plant = hytq.make(Path(__file__).with_suffix(".toml"), Ta=outside, **truth, **state)
            plant.reset(seed=0)
            info = plant.step([heat])[-1]
            state = {name: info[name] for name in state}
