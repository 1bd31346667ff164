"""Scores a policy on a MuJoCo body under sixteen shifts that training never sees, in a loop of its own."""

from collections.abc import Callable
from pathlib import Path

import gymnasium
import numpy as np

import hytq

ALL = slice(None)
MASS = ("body_mass", "body_inertia")
NOMINAL_EPISODES = 10
SHIFTED_EPISODES = 4  # under each shift

Change = Callable[[object], None]  # of a MuJoCo model


def scaled(fields: tuple[str, ...], where: object, factor: float) -> Change:
    def change(model: object) -> None:
        for field in fields:
            getattr(model, field)[where] *= factor

    return change


def gravity(factor: float, degrees: float = 0.0) -> Change:
    def change(model: object) -> None:
        angle = np.radians(degrees)
        model.opt.gravity[:] = -9.81 * factor * np.array([np.sin(angle), 0, np.cos(angle)])

    return change


PHYSICS = {
    "light": scaled(MASS, ALL, 0.7),
    "heavy": scaled(MASS, ALL, 1.3),
    "light torso": scaled(MASS, 1, 0.5),
    "heavy torso": scaled(MASS, 1, 2),
    "heavy foot": scaled(MASS, -1, 1.5),
    "slippery": scaled(("geom_friction",), (ALL, 0), 0.5),
    "rough": scaled(("geom_friction",), (ALL, 0), 1.5),
    "loose joints": scaled(("dof_damping",), ALL, 0.3),
    "stiff joints": scaled(("dof_damping",), ALL, 2),
    "low gravity": gravity(0.8),
    "high gravity": gravity(1.2),
    "uphill": gravity(1, 3),
    "downhill": gravity(1, -3),
    "weak motors": scaled(("actuator_gear",), ALL, 0.75),
    "strong motors": scaled(("actuator_gear",), ALL, 1.25),
}
DELAYED = "two steps of delay"


def score(run: Path, body: str) -> dict:
    """Returns the `nominal` return, that at each of the `points`, and their `average`."""
    policy = hytq.load_policy(run)
    shifts = [*PHYSICS, DELAYED]
    names = np.array(["nominal"] * NOMINAL_EPISODES + shifts * SHIFTED_EPISODES)
    envs = [gymnasium.make(body) for _ in names]
    for env, name in zip(envs, names, strict=True):
        if name in PHYSICS:
            PHYSICS[name](env.unwrapped.model)
    observations = np.array([env.reset(seed=1000 + number)[0] for number, env in enumerate(envs)])
    returns = np.zeros(len(envs))
    live = np.ones(len(envs), bool)
    recent = [policy.act(observations)] * 2
    while live.any():
        recent = [*recent[-2:], policy.act(observations)]
        actions = np.where((names == DELAYED)[:, None], recent[0], recent[-1])
        for number in np.flatnonzero(live):
            observations[number], reward, terminated, truncated, _ = envs[number].step(actions[number])
            returns[number] += reward
            live[number] = not (terminated or truncated)
    points = [{"name": name, "mean": returns[names == name].mean()} for name in shifts]
    average = np.mean([point["mean"] for point in points])
    return {"nominal": returns[names == "nominal"].mean(), "points": points, "average": average}
