"""The benchmarks' plants as equations. Time is in seconds."""

import numpy as np


def oven(x, u, p):
    """The task's own steps are explicit, so its sensor has half a step less lag than these equations' state."""
    core = (0.7 * u["power"] - (x["rise"] + p["start"] - u["ambient"])) / 14.494
    lagged = (x["rise"] - x["lagged"]) / 4.481
    return {"rise": core, "lagged": lagged, "sensor": p["start"] + x["lagged"] + 0.5 * lagged}


def tanks(x, u, p):
    """Johansson's four tanks, with the valves in their hard setting."""
    holes = {"h1": 0.071, "h2": 0.057, "h3": 0.071, "h4": 0.057}
    out = {name: hole * np.sqrt(2 * 981 * np.maximum(x[name], 0)) for name, hole in holes.items()}
    a = 3.14 * u["pump1"]
    b = 3.29 * u["pump2"]
    flows = {"h1": out["h3"] + 0.43 * a, "h2": out["h4"] + 0.34 * b, "h3": 0.66 * b, "h4": 0.57 * a}
    rates = {name: (flows[name] - out[name]) / area for name, area in zip(holes, (28, 32, 28, 32), strict=True)}
    return {name: np.minimum(rate, (30 - x[name]) / 5) for name, rate in rates.items()}  # they overflow at 30


def reactor(x, u, p):
    """Henson and Seborg's exothermic stirred tank."""
    burning = x["c"] * 7.2e10 * np.exp(-8750 / x["heat"])
    warming = 350 - x["heat"] + 2.092 * (u["coolant"] - x["heat"]) + 209.2 * burning
    return {"c": (1 - x["c"] - burning) / 60, "heat": warming / 60}


def drum(x, u, p):
    """A surge drum, which integrates: an inflow that is not measured, and a pump behind a lag. All are in percent."""
    return {"L": (u["inflow"] - x["F"]) / p["hold"], "F": (u["pump"] - x["F"]) / p["lag"]}


def pipe(x, u, p):
    """A mixing loop. Its valve's heat reaches the tank through a pipe, whose dead time is in the plant file."""
    return {"T": (u["inlet"] + p["K"] * u["valve"] - x["T"]) / p["tau"]}


def vessel(x, u, p):
    """A slow heater in a room whose temperature is measured."""
    return {"T": (1.2 * u["power"] + u["room"] - x["T"]) / 400}


def drive(x, u, p):
    """The positioning drive of the EMPS benchmark: a mass with viscous and dry friction."""
    friction = p["viscous"] * x["speed"] + p["dry"] * np.tanh(x["speed"] / 1e-3)
    return {"qm": x["speed"], "speed": (35.15065188 * u["vir"] - friction - p["offset"]) / p["mass"]}
