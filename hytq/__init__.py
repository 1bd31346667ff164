"""Reinforcement learning that holds up when the world differs from the simulator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from hytq.errors import InputError, RunError

if TYPE_CHECKING:
    from hytq.api.calibrating import calibrate
    from hytq.api.evaluating import evaluate
    from hytq.api.exporting import export
    from hytq.api.making import make
    from hytq.api.reporting import report
    from hytq.api.sweeping import sweep
    from hytq.api.training import train
    from hytq.runs.folder import load_policy

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "RunError",
    "calibrate",
    "evaluate",
    "export",
    "load_policy",
    "make",
    "report",
    "sweep",
    "train",
]

_HOMES = {
    "calibrate": "hytq.api.calibrating",
    "evaluate": "hytq.api.evaluating",
    "export": "hytq.api.exporting",
    "load_policy": "hytq.runs.folder",
    "make": "hytq.api.making",
    "report": "hytq.api.reporting",
    "sweep": "hytq.api.sweeping",
    "train": "hytq.api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hytq' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


gymnasium.register(
    "hytq/PutOption-v0",
    entry_point="hytq.simulators.tasks.put_option:PutOption",
    vector_entry_point="hytq.simulators.tasks.put_option:PutOptions",
    max_episode_steps=20,
)
gymnasium.register("hytq/Heater-v0", entry_point="hytq.simulators.tasks.heater:Heater", max_episode_steps=48)
gymnasium.register("hytq/CombinationLock-v0", entry_point="hytq.simulators.tasks.lock:make_lock")
