"""`.npz` files: hytq's own log, and other tools' arrays."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq import files
from hytq.datasets.encoding import observations
from hytq.datasets.formats import arrays
from hytq.datasets.rows import OBSERVATIONS, Nested, RawLog, ReadOptions, nest
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.spaces.layout import leaves

_MAX_TEXT_BYTES = 400_000_000  # in one array


def read(path: Path, options: ReadOptions) -> RawLog:
    with zipfile.ZipFile(path) as archive:
        members = {
            one.removesuffix(".npy"): _Member(archive, one) for one in archive.namelist() if one.endswith(".npy")
        }
        metadata = _metadata(path, members.pop("metadata", None))
        rows = arrays.read(str(path), nest(members, "/"), replace(options, columns={}) if metadata else options)
    if "spaces" in metadata:  # version 2 only added keys and types, so that version 1 reads as it is
        spaces, inferred = Spaces.from_json(metadata["spaces"]), metadata.get("inferred", ())
        rows.observation_space = None if "observation" in inferred else spaces.observation
        rows.action_space = None if "action" in inferred else spaces.action
        rows.action_bins, rows.action_names = spaces.action_bins, spaces.action_names
        if spaces.action_names:
            rows.fields["action"] = spaces.stored_actions(rows.fields["action"])
        if isinstance(spaces.observation, gym.Dict | gym.Tuple):  # by part, as a simulator may order them otherwise
            for name in rows.fields.keys() & OBSERVATIONS:
                rows.fields[name] = _by_part(spaces.observation, _leaf_arrays(rows.fields[name], spaces))
    return rows


def _leaf_arrays(stored: Nested, spaces: Spaces) -> Iterator[np.ndarray]:
    """An array for each innermost space, in order."""
    blocks = [stored[key] for key in sorted(stored, key=int)] if isinstance(stored, Mapping) else [stored]
    for leaf in leaves(spaces.observation):
        width = math.prod(leaf.shape or ())
        yield blocks[0][:, :width].astype(leaf.dtype, copy=False).reshape(len(blocks[0]), *(leaf.shape or ()))
        blocks[:1] = [blocks[0][:, width:]] if blocks[0].shape[1] > width else []


def _by_part(space: gym.Space, values: Iterator[np.ndarray]) -> Nested:
    parts = observations.parts(space)
    return {key: _by_part(part, values) for key, part in parts.items()} if parts else next(values)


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

    @property
    def dtype(self) -> np.dtype:
        return self.header()[2]

    def __array__(self) -> np.ndarray:
        where = f"{self._archive.filename}: {self._name.removesuffix('.npy')!r}"
        if self.dtype.hasobject:
            raise InputError(f"{where} is pickled, which hytq never loads; expected a rectangular array of numbers")
        if self.dtype.kind in "USV" and (size := math.prod(self.shape) * self.dtype.itemsize) > _MAX_TEXT_BYTES:
            raise InputError(f"{where} holds {size:,} bytes of text; the limit is {_MAX_TEXT_BYTES:,}")
        try:
            with self._archive.open(self._name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise InputError(f"{where} is damaged or cut off") from error


def _metadata(path: Path, member: _Member | None) -> dict[str, Any]:
    """What `write_log` recorded. Another tool's `metadata` is passed over."""
    if member is None or member.dtype.kind != "U" or '"hytq-' not in (text := str(np.asarray(member))):
        return {}
    content = json.loads(text)
    if content["format"] != "hytq-log":
        raise InputError(f"{path} is a {content['format']} file; expected a log")
    if (version := content["version"]) > (latest := files.VERSIONS["log"]):
        raise InputError(f"{path} has format version {version}, and this hytq reads up to {latest}: upgrade hytq")
    return content
