"""`.npz` files: hytq's own log, and other tools' arrays."""

import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from gymnasium import spaces as gym

from hytq import files
from hytq.datasets.encoding import observations
from hytq.datasets.formats import layouts
from hytq.datasets.messages import Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import Declared, Nested, nest
from hytq.datasets.tables.table import Table, load_array
from hytq.errors import InputError
from hytq.spaces import Spaces
from hytq.spaces.layout import from_columns, leaves, parts, width

_MAX_TEXT_BYTES = 400_000_000  # in one array


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = nest({name.removesuffix(".npy"): _Member(archive, name) for name in names}, "/")
        metadata = _metadata(path, arrays.pop("metadata", None))
        yield _native(str(path), arrays, metadata) if "spaces" in metadata else layouts.table_of(str(path), arrays)


def _native(name: str, arrays: layouts.Arrays, metadata: dict) -> Table:
    """Version 2 only added keys and types, so version 1 reads as it is."""
    spaces = Spaces.from_json(metadata["spaces"])
    if spaces.action_names:
        arrays["actions"] = spaces.stored_actions(load_array(name, "actions", arrays["actions"]))
    if parts(spaces.observation):  # by part, since a simulator may order them otherwise
        for key in ("observations", "next_observations"):
            arrays[key] = _by_part(spaces.observation, _leaf_arrays(load_array(name, key, arrays[key]), spaces))
    inferred = metadata.get("inferred", ())
    if "reward" in inferred:  # they were assumed from its successes, and a simulator may pay others
        del arrays["rewards"]
    observation = None if "observation" in inferred else spaces.observation
    action = None if "action" in inferred else spaces.action
    declared = Declared(observation, action, spaces.action_bins, spaces.action_names, native=True)
    return Table.of(Source(name, kind="array"), arrays, declared)


def _leaf_arrays(stored: Nested, spaces: Spaces) -> Iterator[np.ndarray]:
    """Yields an array for each innermost space, in order, from blocks of columns that lie side by side."""
    blocks = [stored[key] for key in sorted(stored, key=int)] if isinstance(stored, Mapping) else [stored]
    for leaf in leaves(spaces.observation):
        values, rest = np.hsplit(blocks.pop(0), [width(leaf)])
        yield from_columns(leaf, values)
        if rest.size:
            blocks.insert(0, rest)


def _by_part(space: gym.Space, values: Iterator[Nested]) -> Nested:
    """Nests the arrays of the innermost spaces as the space nests its parts."""
    return {key: _by_part(part, values) for key, part in observations.named_parts(space).items()} or next(values)


class _Member:
    """An array in an archive. Its shape comes from its header, so that a log can be refused unread."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self._archive = archive
        self._name = name
        with archive.open(name) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(file)
            else:
                self.shape, _, self.dtype = np.lib.format.read_array_header_2_0(file)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self) -> np.ndarray:
        where = f"{self._archive.filename}: {self._name.removesuffix('.npy')!r}"
        if self.dtype.hasobject:
            raise InputError(f"{where} is pickled, which hytq never loads; expected a rectangular array of numbers")
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.dtype.kind in "USV" and size > _MAX_TEXT_BYTES:
            raise InputError(f"{where} holds {size:,} bytes of text; the limit is {_MAX_TEXT_BYTES:,}")
        with self._archive.open(self._name) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


def _metadata(path: Path, member: Nested) -> dict:
    """Returns what `write_log` recorded. Another tool's `metadata` is passed over."""
    text = str(np.asarray(member)) if isinstance(member, _Member) and member.dtype.kind == "U" else ""
    if '"hytq-' not in text:
        return {}
    content = json.loads(text)
    if content["format"] != "hytq-log":
        raise InputError(f"{path} is a {content['format']} file; expected a log")
    return files.unstamped(path, "log", content, {}).content
