"""Minari data sets, in HDF5, Arrow or Parquet, read without Minari."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from gymnasium import spaces as gym

from hytq.datasets.rows import Nested, RawLog, ReadOptions, check_size, joined, last_rows, leaves, with_successors
from hytq.errors import InputError
from hytq.spaces.storing import space_from_json

_KEYS = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
}
_MASK = "action_mask"  # within `infos`, which have a row an observation
_MAIN = "main_data.hdf5"
Episode = dict[str, Nested]  # by Minari's keys


def local(dataset_id: str) -> Path:
    """Where Minari keeps the data set of this id."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets") / dataset_id


def read_folder(folder: Path, options: ReadOptions) -> RawLog:
    """`folder` is the data set's, or the `data` folder within it."""
    data = folder / "data" if (folder / "data").is_dir() else folder
    if (data / _MAIN).exists():
        with h5py.File(data / _MAIN, "r") as file:
            return read_hdf5(str(folder), file, options)
    metadata = _metadata(data)
    if metadata.get("data_format") not in ("arrow", "parquet"):
        raise InputError(
            f"{folder} is a folder but not a whole Minari data set: expected data/metadata.json, "
            f"with data/{_MAIN} or a folder an episode"
        )
    return _rows(str(folder), metadata, _arrow_episodes(data, metadata["data_format"]), options)


def read_hdf5(name: str, file: h5py.File, options: ReadOptions) -> RawLog:
    """Minari before 0.5 keeps the metadata in the file's attributes."""
    return _rows(name, dict(file.attrs) | _metadata(Path(file.filename).parent), _hdf5_episodes(name, file), options)


def _metadata(data: Path) -> dict[str, Any]:
    path = data / "metadata.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _hdf5_episodes(name: str, file: h5py.File) -> Iterator[tuple[str, Episode]]:
    def loaded(node: h5py.Group | h5py.Dataset) -> Nested:
        if isinstance(node, h5py.Group):
            return {key.removeprefix("_index_"): loaded(part) for key, part in node.items()}
        check_size(f"{name}: {node.name}", node.shape)
        return node[()]

    for number in sorted(int(key[8:]) for key in file if re.fullmatch(r"episode_[0-9]+", key)):
        group = file[f"episode_{number}"]
        paths = {key: key for key in _KEYS.values()} | {_MASK: f"infos/{_MASK}"}
        yield f"episode_{number}", {key: loaded(group[path]) for key, path in paths.items() if path in group}


def _arrow_episodes(data: Path, kind: str) -> Iterator[tuple[str, Episode]]:
    """Each episode is a table of T+1 rows. In all columns but the observations, the last row is padding."""
    read = pyarrow.feather.read_table if kind == "arrow" else lambda path: pyarrow.parquet.ParquetFile(path).read()
    for number in sorted(int(path.name) for path in data.iterdir() if path.name.isdecimal()):
        paths = sorted((data / str(number)).glob(f"[!._]*.{kind}"), key=lambda path: (len(path.name), path.name))
        if not paths:
            raise InputError(f"{data / str(number)} holds no .{kind} file; is the data set cut off?")
        table = pa.concat_tables([read(path) for path in paths])
        columns = {key: table[key].combine_chunks() for key in _KEYS.values() if key in table.column_names}
        episode = {
            key: _from_arrow(column if key == "observations" else column[:-1]) for key, column in columns.items()
        }
        if f"infos.{_MASK}" in (flat := table.flatten()).column_names:
            episode[_MASK] = _from_arrow(flat[f"infos.{_MASK}"].combine_chunks())
        yield f"episode {number}", episode


def _from_arrow(column: pa.Array) -> Nested:
    if isinstance(column, pa.StructArray):
        return {part.name: _from_arrow(values) for part, values in zip(column.type, column.flatten(), strict=True)}
    if isinstance(column, pa.FixedSizeListArray):
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), column.type.list_size)
    return column.to_numpy(zero_copy_only=False)


def _rows(
    name: str, metadata: Mapping[str, Any], episodes: Iterator[tuple[str, Episode]], options: ReadOptions
) -> RawLog:
    spaces = {
        role: _space(name, role, json.loads(metadata[f"{role}_space"])) if f"{role}_space" in metadata else None
        for role in ("observation", "action")
    }
    steps = int(metadata.get("total_steps", 0))
    check_size(name, (steps, *(getattr(spaces["observation"], "shape", None) or ())))
    found: dict[str, list[Nested]] = {field: [] for field in _KEYS}
    masks, lengths, count, size = [], [], 0, 0
    for title, episode in episodes:
        count += 1
        if missing := [key for key in _KEYS.values() if key not in episode]:
            raise InputError(f"{name}: {title} has no {missing[0]!r}")
        if not (length := len(episode["rewards"])):
            continue
        lengths.append(length)
        masks += [episode[_MASK]] if _MASK in episode else []
        for field, key in _KEYS.items():
            values = _decoded(episode[key], spaces["observation"]) if field == "observation" else episode[key]
            for array in leaves(values):
                if len(array) != (expected := length + (field == "observation")):
                    raise InputError(f"{name}: {title} has {len(array):,} {key}; expected {expected:,} for its rewards")
                if array.dtype.kind not in "biuf":
                    raise InputError(f"{name}: the {key} of {title} are not numbers")
            found[field].append(values)
        size += sum(array[1:].size for array in leaves(found["observation"][-1]))
        check_size(f"{name}: 'observations'", (1, size))
    if count < (expected := int(metadata.get("total_episodes", 0))):
        raise InputError(
            f"{name} holds {count:,} episodes; expected {expected:,}, as its metadata says: is it cut off?"
        )
    if not lengths:
        raise InputError(f"{name} holds no steps")
    fields = {field: joined(found.pop(field)) for field in _KEYS}
    fields |= with_successors("observation", fields["observation"], lengths)
    rows = RawLog(name, fields, _KEYS | {"next_observation": "observations"}, ends=last_rows(lengths))
    rows.observation_space, rows.action_space = spaces["observation"], spaces["action"]
    if masks and options.masked:
        if [len(one) for one in masks] != [length + 1 for length in lengths]:
            raise InputError(f"{name}: 'infos/{_MASK}' should have a row for each observation of every episode")
        rows.fields |= with_successors(_MASK, joined(masks), lengths)
    elif masks:
        rows.note(f"it has masks of the allowed actions, as 'infos/{_MASK}'; they are used only with --action-mask")
    if count > len(lengths):
        rows.note(f"episodes dropped for having no steps: {count - len(lengths):,}")
    return rows


def _decoded(values: Nested, space: gym.Space | None) -> Nested:
    """Minari stores a Box of bytes that looks like an image as JPEG, unless it is told not to."""
    if isinstance(values, Mapping) and isinstance(space, gym.Dict | gym.Tuple):
        return {
            key: _decoded(part, space[key] if isinstance(space, gym.Dict) else space[int(key)])
            for key, part in values.items()
        }
    if not (isinstance(space, gym.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)):
        return values
    if values.dtype != object and values[0].size == space.low.size:
        return values
    from matplotlib.image import imread

    return np.stack([imread(io.BytesIO(bytes(frame)), format="jpeg") for frame in values])


def _space(name: str, role: str, content: Mapping[str, Any]) -> gym.Space:
    match content["type"]:
        case "Dict":
            return gym.Dict({key: _space(name, role, part) for key, part in content["subspaces"].items()})
        case "Tuple":
            return gym.Tuple([_space(name, role, part) for part in content["subspaces"]])
        case "MultiBinary":
            return gym.MultiBinary(content["n"])
        case "Box" | "Discrete" | "MultiDiscrete":
            return space_from_json(content)
    raise InputError(f"{name}: '{role}s' include a {content['type']} space; expected spaces of numbers")
