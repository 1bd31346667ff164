"""`.npz` files: hytq's own log, and other tools' arrays. `docs/data.md` specifies the former."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces as gym

from hytq import files
from hytq.datasets import arrays
from hytq.datasets.rows import RawLog, nest
from hytq.errors import InputError
from hytq.spaces import Spaces

if TYPE_CHECKING:
    from hytq.datasets.logs import Log


def write_log(path: str | os.PathLike, log: "Log") -> None:
    """Writes the native log, with the simulator's own actions. A Dict or Tuple observation is stored as columns."""
    data, spaces = log.transitions, log.spaces

    def shaped(columns: np.ndarray) -> np.ndarray:
        if isinstance(spaces.observation, gym.Box):
            return columns.reshape(len(columns), *spaces.observation.shape)
        return columns if isinstance(spaces.observation, gym.Dict | gym.Tuple) else spaces.observations(columns)

    content = {
        "observations": shaped(data.observations),
        "actions": spaces.simulator_actions(data.actions),
        "rewards": data.rewards,
        "next_observations": shaped(data.next_observations),
        "terminations": data.terminated,
        "truncations": data.truncated,
        "steps": data.steps,
    }
    if not data.bootstraps.all():
        content["bootstraps"] = data.bootstraps
    if data.action_probabilities is not None:
        content["action_probabilities"] = data.action_probabilities
    files.write_arrays(Path(path), "log", {"spaces": spaces.to_json(), "inferred": list(log.inferred)}, content)


def read(path: Path, columns: Mapping[str, str]) -> RawLog:
    with zipfile.ZipFile(path) as archive:
        members = {
            one.removesuffix(".npy"): _Member(archive, one) for one in archive.namelist() if one.endswith(".npy")
        }
        metadata = _metadata(path, members.pop("metadata", None))
        rows = arrays.read(str(path), nest(members, "/"), {} if metadata else columns)
    if "spaces" in metadata:
        spaces, inferred = Spaces.from_json(metadata["spaces"]), metadata.get("inferred", ())
        rows.observation_space = None if "observation" in inferred else spaces.observation
        rows.action_space = None if "action" in inferred else spaces.action
        rows.action_bins = spaces.action_bins
        if isinstance(spaces.observation, gym.Dict | gym.Tuple):  # by part, as a simulator may order them otherwise
            for name in {"observation", "next_observation"} & rows.fields.keys():
                rows.fields[name] = arrays.load(str(path), name, spaces.observations(rows.fields[name]))
    return rows


class _Member:
    """An array in an archive. Its shape comes from its header, so that a log can be refused unread."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive, self._name = archive, name

    def header(self) -> tuple[tuple[int, ...], bool, np.dtype]:
        with self._archive.open(self._name) as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            return (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(file)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.header()[0]

    def __array__(self) -> np.ndarray:
        where = f"{self._archive.filename}: {self._name.removesuffix('.npy')!r}"
        if self.header()[2].hasobject:
            raise InputError(f"{where} is pickled, which hytq never loads; expected a rectangular array of numbers")
        try:
            with self._archive.open(self._name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise InputError(f"{where} is damaged or cut off") from error


def _metadata(path: Path, member: _Member | None) -> dict[str, Any]:
    """What `write_log` recorded. Another tool's `metadata` is passed over."""
    if member is None or member.header()[2].kind != "U" or '"hytq-' not in (text := str(np.asarray(member))):
        return {}
    content = json.loads(text)
    if content["format"] != "hytq-log":
        raise InputError(f"{path} is a {content['format']} file; expected a log")
    if (version := content["version"]) > (latest := files.VERSIONS.get("log", 1)):
        raise InputError(f"{path} has format version {version}, and this hytq reads up to {latest}: upgrade hytq")
    return content
