"""Reading logs of any format as one set of transitions."""

import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import pyarrow

from hytq.config.request import Config
from hytq.datasets import arrays, episodes, fit, headers, minari, native, tables
from hytq.datasets.rows import RawLog, check_size, leaves
from hytq.errors import InputError, describe
from hytq.spaces import Spaces
from hytq.transitions import Transitions

Source = str | os.PathLike | Mapping[str, Any]

# What the libraries raise on a file that is not what its name says.
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    pyarrow.ArrowException,
)


@dataclass(frozen=True)
class Log:
    """Transitions in episode order. The last row of every episode is either terminated or truncated."""

    transitions: Transitions
    spaces: Spaces
    notes: list[str] = field(default_factory=list)  # lines for the user; warnings start with "warning: "
    inferred: tuple[str, ...] = ()  # of "observation" and "action", the spaces that are only guessed from the values


def read_logs(sources: Sequence[Source], config: Config, spaces: Spaces | None = None, limit: int | None = None) -> Log:
    """The logs end to end, checked against the simulator's `spaces` and time `limit` if there are any."""
    if not sources:
        raise InputError("no log is named: give one with --data")
    headers.check_mapping(config.columns)
    logs: list[RawLog] = []
    for source in sources:
        logs.append(_read(source, config.columns))
        episodes.settle(logs[-1], config.time_limit, limit)
        count = sum(map(len, logs))
        values = sum(array.size for rows in logs for array in leaves(rows.fields["observation"]))
        check_size("the logs' total", (count, values // count))
    notes: list[str] = []
    inferred: list[str] = []
    if spaces is None:
        spaces, notes, inferred = fit.choose_spaces(logs, config)
    parts = [_transitions(rows, spaces) for rows in logs]
    if len({part.action_probabilities is None for part in parts}) > 1:
        notes.append("action probabilities are dropped, since only some of the logs have them")
    notes = [note for rows in logs for note in rows.notes] + notes
    return Log(Transitions.concatenate(parts), spaces, notes, tuple(inferred))


def _transitions(rows: RawLog, spaces: Spaces) -> Transitions:
    fit.check_declared(rows, spaces)
    fit.match_keys(rows, spaces.observation)
    for name in ("observation", "next_observation"):
        rows.fields[name] = fit.columns(rows, name, spaces)
    return episodes.transitions(rows, fit.actions(rows, spaces))


def _read(source: Source, columns: Mapping[str, str]) -> RawLog:
    if isinstance(source, Mapping):
        return arrays.read("data", source, columns)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a log is a path, a Minari id or a dict of arrays, not {type(source).__name__}")
    path = Path(source).expanduser()
    try:
        return _read_path(path, columns)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it in UTF-8") from error
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {path}: {os.strerror(error.errno)}") from error
        raise InputError(f"{path} is damaged or cut off ({describe(error)})") from error


def _read_path(path: Path, columns: Mapping[str, str]) -> RawLog:
    if not path.exists():
        if path.is_absolute() or not minari.local(str(path)).is_dir():
            raise InputError(f"{path} does not exist, as a file, a folder or a Minari id in {minari.local('')}")
        path = minari.local(str(path))
    if path.is_dir():
        return minari.read_folder(path)
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if (reader := _READERS.get(path.suffix.lower())) is None:
        pickled = ": hytq never unpickles a file" if path.suffix.lower() in (".pkl", ".pickle", ".pt") else ""
        raise InputError(f"{path} is not a Minari folder or a file ending in {', '.join(_READERS)}{pickled}")
    return reader(path, columns)


def _read_hdf5(path: Path, columns: Mapping[str, str]) -> RawLog:
    with h5py.File(path, "r") as file:
        if isinstance(file.get("episode_0"), h5py.Group):
            return minari.read_hdf5(str(path), file)
        return arrays.read(str(path), file, columns)


_READERS = {
    ".npz": native.read,
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _read_hdf5),
    **dict.fromkeys((".csv", ".tsv", ".txt"), tables.read_csv),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), tables.read_json_lines),
    **dict.fromkeys((".parquet", ".pq"), tables.read_parquet),
}
