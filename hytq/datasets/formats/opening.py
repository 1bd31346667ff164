"""Choosing a log's reader. A new format needs a module with a `read` function, and a line here."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import pyarrow

from hytq.datasets.formats import (
    delimited,
    frames,
    json_records,
    layouts,
    lerobot,
    matlab,
    minari,
    npz,
    robomimic,
    workbooks,
)
from hytq.datasets.formats.text_files import COMPRESSED
from hytq.datasets.messages import brief
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables.table import Table
from hytq.errors import InputError, describe

Reader = Callable[[Path, ReadOptions], Iterator[Table]]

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


def _read_hdf5(path: Path, options: ReadOptions) -> Iterator[Table]:
    with h5py.File(path, "r") as file:
        if isinstance(file.get("episode_0"), h5py.Group):
            yield minari.table_of_hdf5(str(path), file)
        elif robomimic.demonstrations(file):
            yield robomimic.table_of(str(path), file)
        else:
            yield layouts.table_of(str(path), file)


_TEXT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), delimited.read),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_records.read),
}
_READERS: dict[str, Reader] = {
    **_TEXT_READERS,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), workbooks.read),
    **dict.fromkeys((".parquet", ".pq"), frames.read_parquet),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _read_hdf5),
    ".npz": npz.read,
    ".mat": matlab.read,
}


@contextmanager
def opened(log: object, options: ReadOptions) -> Iterator[Iterator[Table]]:
    """Gives a log's tables. Arrays are read as they are used, so damage is reported for as long as this is open."""
    is_path = isinstance(log, str | os.PathLike)
    try:
        yield _tables_of_path(str(log), options) if is_path else iter([_table_of_object(log)])
    except InputError:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {brief(log, 300)}: {os.strerror(error.errno)}") from error
        problem = f"{log} is damaged or cut off" if is_path else "data cannot be read as a row a step"
        raise InputError(f"{problem} ({brief(describe(error), 300)})") from error


def _table_of_object(log: object) -> Table:
    if isinstance(log, Mapping):
        return layouts.table_of("data", frames.columns_of(log))
    if hasattr(log, "iloc") or hasattr(log, "__arrow_c_stream__"):
        return frames.table_of_frame(log)
    raise InputError(f"a log is a path, a Minari id, a DataFrame or a dict of columns, not {type(log).__name__}")


def _tables_of_path(name: str, options: ReadOptions) -> Iterator[Table]:
    if "\n" in name and not os.path.exists(name):
        raise InputError(f"a log is given by its path, not as its text: {brief(name, 40)!r}")
    path = Path(name).expanduser()
    if not path.exists():
        if path.is_absolute() or not minari.local(name).is_dir():
            raise InputError(f"{path} does not exist, as a file, a folder or a Minari id in {minari.local('')}")
        path = minari.local(name)
    for table in _reader(path)(path, options):
        yield replace(table, titles=(_uncompressed(path).stem, *table.titles))


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in COMPRESSED else path


def _reader(path: Path) -> Reader:
    if path.is_dir():
        return lerobot.read if (path / lerobot.INFO).exists() else minari.read
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    reader = (_TEXT_READERS if path.suffix in COMPRESSED else _READERS).get(_uncompressed(path).suffix.lower())
    if reader is None:
        raise InputError(
            f"{path} should end in {', '.join(_READERS)}, or be text of those kinds with {', '.join(COMPRESSED)} "
            "added. hytq never unpickles a file"
        )
    return reader
