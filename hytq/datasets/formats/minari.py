"""Minari data sets, in HDF5, Arrow or Parquet, read without Minari."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from gymnasium import spaces as gym

from hytq.datasets.encoding.observations import named_parts
from hytq.datasets.formats import layouts
from hytq.datasets.messages import Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import Declared, Nested, check_size, each
from hytq.datasets.tables.table import Table, load_array
from hytq.errors import InputError
from hytq.spaces.storing import space_from_json

_STEP_KEYS = ("actions", "rewards", "terminations", "truncations")
_STATE_KEYS = {"observations": "observations", "action_masks": "infos/action_mask"}  # these have T+1 rows an episode
_MAIN = "main_data.hdf5"


def read(folder: Path, options: ReadOptions) -> Iterator[Table]:
    """`folder` is the data set's, or the `data` folder within it."""
    data = folder / "data" if (folder / "data").is_dir() else folder
    metadata = _metadata(data)
    if (data / _MAIN).exists():
        with h5py.File(data / _MAIN, "r") as file:
            yield table_of_hdf5(str(folder), file)
    elif metadata.get("data_format") in ("arrow", "parquet"):
        numbers = sorted(int(path.name) for path in data.iterdir() if path.name.isdecimal())
        episodes = (_arrow_episode(data / str(number), metadata["data_format"]) for number in numbers)
        yield _table(str(folder), metadata, episodes, len(numbers))
    else:
        raise InputError(
            f"{folder} is a folder but not a whole Minari data set, with data/metadata.json and its episodes, nor one "
            "of LeRobot's, with meta/info.json"
        )


def table_of_hdf5(name: str, file: h5py.File) -> Table:
    """Minari before 0.5 keeps the metadata in the file's attributes."""
    numbers = sorted(int(key.removeprefix("episode_")) for key in file if re.fullmatch(r"episode_[0-9]+", key))
    paths = {key: key for key in _STEP_KEYS} | _STATE_KEYS
    groups = (file[f"episode_{number}"] for number in numbers)
    episodes = (
        {key: load_array(name, key, group[path]) for key, path in paths.items() if path in group} for group in groups
    )
    return _table(name, dict(file.attrs) | _metadata(Path(file.filename).parent), episodes, len(numbers))


def _metadata(data: Path) -> dict:
    path = data / "metadata.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _arrow_episode(folder: Path, kind: str) -> layouts.Arrays:
    """An episode is a table of T+1 rows, whose last row is padding but for the observation and its mask."""
    paths = sorted(folder.glob(f"[!._]*.{kind}"), key=lambda path: (len(path.name), path.name))
    if not paths:
        raise InputError(f"{folder} holds no .{kind} file; is the data set cut off?")
    table = pa.concat_tables(map(pyarrow.feather.read_table if kind == "arrow" else pyarrow.parquet.read_table, paths))
    episode = {key: _from_arrow(table[key].combine_chunks()[:-1]) for key in _STEP_KEYS}
    episode["observations"] = _from_arrow(table["observations"].combine_chunks())
    if "infos.action_mask" in table.flatten().column_names:
        episode["action_masks"] = _from_arrow(table.flatten()["infos.action_mask"].combine_chunks())
    return episode


def _from_arrow(column: pa.Array) -> Nested:
    if isinstance(column, pa.StructArray):
        return {part.name: _from_arrow(values) for part, values in zip(column.type, column.flatten(), strict=True)}
    if isinstance(column, pa.FixedSizeListArray):
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), column.type.list_size)
    return column.to_numpy(zero_copy_only=False)


def _table(name: str, metadata: Mapping, episodes: Iterator[layouts.Arrays], count: int) -> Table:
    expected = int(metadata.get("total_episodes", 0))
    if count < expected:
        raise InputError(
            f"{name} holds {count:,} episodes; expected {expected:,}, as its metadata says: is it cut off?"
        )
    roles = [role for role in ("observation", "action") if f"{role}_space" in metadata]
    spaces = {role: _space(name, json.loads(metadata[f"{role}_space"])) for role in roles}
    observation = spaces.get("observation")
    check_size(name, (int(metadata.get("total_steps", 0)), *(getattr(observation, "shape", None) or ())))

    def paired(episode: layouts.Arrays) -> layouts.Arrays:
        episode["observations"] = _decoded(episode["observations"], observation)
        for key in _STATE_KEYS.keys() & episode.keys():
            episode[f"next_{key}"] = each(lambda array: array[1:], episode[key])
            episode[key] = each(lambda array: array[:-1], episode[key])
        return episode

    arrays = layouts.end_to_end(name, map(paired, episodes))
    return Table.of(Source(name, kind="array"), arrays, Declared(observation, spaces.get("action")))


def _decoded(values: Nested, space: gym.Space | None) -> Nested:
    """Minari stores a Box of bytes that looks like an image as JPEG, unless it is told not to."""
    if isinstance(values, Mapping):
        return {key: _decoded(part, named_parts(space).get(key)) for key, part in values.items()}
    is_image = isinstance(space, gym.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)
    if not is_image or (values.dtype != object and values[0].size == space.low.size):  # type: ignore[union-attr]
        return values
    from matplotlib.image import imread

    return np.stack([imread(io.BytesIO(bytes(frame)), format="jpeg") for frame in values])


def _space(name: str, content: Mapping) -> gym.Space:
    match content["type"]:
        case "Dict":
            return gym.Dict({key: _space(name, part) for key, part in content["subspaces"].items()})
        case "Tuple":
            return gym.Tuple([_space(name, part) for part in content["subspaces"]])
        case "MultiBinary":
            return gym.MultiBinary(content["n"])
        case "Box" | "Discrete" | "MultiDiscrete":
            return space_from_json(content)
    raise InputError(f"{name} has a {content['type']} space; expected spaces of numbers")
