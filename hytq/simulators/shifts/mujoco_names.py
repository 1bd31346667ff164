"""The parameters of a MuJoCo model, by name."""

import sys
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from hytq.errors import InputError
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.mujoco_guard import mujoco_model

GRAVITY = "gravity"
_SCALED = ".scaled_mass"  # a mass that takes the inertia with it, as a denser body of the same shape would


def values(env: gymnasium.Env) -> dict[str, float]:
    """Returns each parameter's value. A simulator that is not MuJoCo's has none."""
    if (model := mujoco_model(env)) is None:
        return {}
    parameters = {name: float(cells[0]) for name, cells in _cells(model).items()}
    return parameters | {GRAVITY: -float(np.linalg.norm(model.opt.gravity))}


def checked(name: str, value: float) -> float:
    if name.endswith((".mass", _SCALED)) and value <= 0:
        raise InputError(f"takes masses above 0, not {value}")
    if name.endswith((".friction", ".damping")) and value < 0:
        raise InputError(f"takes values of 0 or more, not {value}")
    return float(value)


@at_home
def assign(env: gymnasium.Env, physics: Mapping[str, float]) -> None:
    """Changes the model in place."""
    if not physics:
        return
    mujoco = sys.modules["mujoco"]
    model = mujoco_model(env)
    cells = _cells(model)
    with np.errstate(invalid="ignore"):  # the first is kept, so that a copy's earlier episodes leave no rounding
        per_mass = vars(env.unwrapped).setdefault("_inertia_per_mass", model.body_inertia / model.body_mass[:, None])
    for name, value in physics.items():
        if name == GRAVITY:  # a strength, since users write the earth's both as 9.81 and as −9.81
            pull = model.opt.gravity
            pull[:] = abs(value) * (pull / np.linalg.norm(pull) if pull.any() else np.array([0, 0, -1]))
        else:
            if name.endswith(_SCALED):
                body = model.body(name.removeprefix("body.").removesuffix(_SCALED))
                body.inertia[:] = value * per_mass[body.id]
            cells[name][:] = value
    mujoco.mj_setConst(model, mujoco.MjData(model))  # what the compiler derived from the masses and gears


def _cells(model: Any) -> dict[str, np.ndarray]:
    """Returns views of the model's arrays. An actuator with no name goes by that of its joint."""
    bodies = [*map(model.body, range(1, model.nbody))]
    cells = {f"body.{body.name}{_SCALED}": body.mass for body in bodies if body.mass[0]}
    cells |= {f"body.{body.name}.mass": body.mass for body in bodies}
    cells |= {f"geom.{geom.name}.friction": geom.friction[:1] for geom in map(model.geom, range(model.ngeom))}
    cells |= {f"joint.{joint.name}.damping": joint.damping for joint in map(model.joint, range(model.njnt))}
    for actuator in map(model.actuator, range(model.nu)):
        on_joint = actuator.trntype[0] == int(sys.modules["mujoco"].mjtTrn.mjTRN_JOINT)
        name = actuator.name or (model.joint(actuator.trnid[0]).name if on_joint else "")
        cells.setdefault(f"actuator.{name}.gear", actuator.gear[:1])
    return {name: view for name, view in cells.items() if ".." not in name}
