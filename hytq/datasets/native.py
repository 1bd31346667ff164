"""Writing hytq's own log, which `docs/reference/logs.md` specifies and `formats/npz.py` reads."""

import os
from pathlib import Path

import numpy as np

from hytq import files
from hytq.datasets.logs import Log
from hytq.spaces import Spaces
from hytq.spaces.layout import parts
from hytq.transitions import Transitions

_EXTRAS = {"action_probabilities": "action_probabilities", "mask": "action_masks", "next_mask": "next_action_masks"}


def write_log(path: str | os.PathLike, log: Log) -> None:
    """Writes the native log, with the simulator's own actions."""
    data = log.transitions
    spaces = log.spaces
    content = {
        **_observations("observations", data, data.places, spaces),
        "actions": spaces.simulator_actions(data.actions),
        "rewards": data.rewards,
        **_observations("next_observations", data, data.places + 1, spaces),
        "terminations": data.terminated,
        "truncations": data.truncated,
        "steps": data.steps,
        **{key: data.extras[name] for name, key in _EXTRAS.items() if name in data.extras},
    }
    if not data.bootstraps.all():
        content["bootstraps"] = data.bootstraps
    if log.success is not None:
        content["success"] = log.success
    files.write_arrays(Path(path), "log", {"spaces": spaces.to_json(), "inferred": list(log.inferred)}, content)


def _observations(key: str, data: Transitions, places: np.ndarray, spaces: Spaces) -> files.Arrays:
    """A Dict or Tuple is stored as columns. If only some parts are bytes, the blocks of one type are `key/N`."""
    frames = data.frames.take(places, axis=0)
    if frames.dtype.names:
        return {f"{key}/{number}": frames[part] for number, part in enumerate(frames.dtype.names)}
    return {key: frames if parts(spaces.observation) else spaces.observations(frames)}
