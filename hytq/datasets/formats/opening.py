"""Choosing a log's reader.

A new format needs a line in `_READERS`, and a module in this package with `read(path, options) -> Iterator[Table]`.
"""

import importlib
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow

from hytq.datasets.formats import frames, layouts
from hytq.datasets.formats.text_files import COMPRESSED
from hytq.datasets.messages import brief
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables.table import Table
from hytq.errors import InputError, describe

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


# Each module of this package that reads a file, by the file's suffix. It is imported only when such a file is read.
_TEXT_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json_records"),
}
_READERS = {
    **_TEXT_READERS,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbooks"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "hdf5"),
    ".npz": "npz",
    ".mat": "matlab",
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
        minari_root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
        if path.is_absolute() or not (minari_root / name).is_dir():
            raise InputError(f"{path} does not exist, as a file, a folder or a Minari id in {minari_root}")
        path = minari_root / name
    reader = importlib.import_module(f"hytq.datasets.formats.{_reader_name(path)}")
    for table in reader.read(path, options):
        yield replace(table, titles=(_uncompressed(path).stem, *table.titles))


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in COMPRESSED else path


def _reader_name(path: Path) -> str:
    if path.is_dir():
        return "lerobot" if (path / "meta" / "info.json").exists() else "minari"
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    reader = (_TEXT_READERS if path.suffix in COMPRESSED else _READERS).get(_uncompressed(path).suffix.lower())
    if reader is None:
        raise InputError(
            f"{path} should end in {', '.join(_READERS)}, or be text of those kinds with {', '.join(COMPRESSED)} "
            "added. hytq never unpickles a file"
        )
    return reader
