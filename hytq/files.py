"""Versioned JSON and `.npz` files, written by atomic rename and never pickled."""

import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from hytq.errors import InputError, RunError

VERSIONS = {
    "config": 4,
    "policy": 4,
    "checkpoint": 4,
    "learned": 1,
    "transitions": 3,
    "sweep": 4,
    "log": 2,
    "calibration": 3,
    "outcome": 2,
    "search": 2,
    "closing": 1,
    "perturbations": 1,
}
PRIVATE = 0o600  # the mode of a file that holds a simulator's arguments, among which may be a password
Arrays = dict[str, np.ndarray]
Json = dict[str, Any]  # an object of JSON


@dataclass
class Stored:
    """A versioned file's content. `runs.migrations` brings it to today's version."""

    path: Path
    kind: str
    version: int
    content: Json
    arrays: Arrays


@contextmanager
def atomic(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yields a file that replaces `path` once it is whole and on disk. On any failure `path` stays as it was."""
    with _staging(path) as partial:
        with _synced(partial, mode) as file:
            yield file
        partial.replace(path)


def write_bytes(path: Path, content: bytes, mode: int = 0o666) -> None:
    with atomic(path, mode) as file:
        file.write(content)


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replaces all of these files, or on any failure none of them."""
    with ExitStack() as staged, ExitStack() as undo:
        partials = {}
        for path, content in contents.items():
            partials[path] = staged.enter_context(_staging(path))
            with _synced(partials[path]) as file:
                file.write(content)
        for path, partial in partials.items():
            if path.exists():
                older = staged.enter_context(_staging(path, "older"))
                shutil.copy2(path, older)
                partial.replace(path)
                undo.callback(older.replace, path)
            else:
                partial.replace(path)
                undo.callback(path.unlink)
        undo.pop_all()


@contextmanager
def _staging(path: Path, role: str = "partial") -> Iterator[Path]:
    """Yields a hidden name beside `path`, of which nothing is left afterwards."""
    hidden = path.with_name(f".{path.name}.{role}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield hidden
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            hidden.unlink()


@contextmanager
def _synced(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_json(path: Path, kind: str, content: Json) -> None:
    write_bytes(path, json.dumps(_stamped(kind, content), indent=1).encode(), PRIVATE)


def append_line(path: Path, line: str) -> None:
    try:
        with path.open("a") as file:
            print(line, file=file, flush=True)
            os.fsync(file.fileno())
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error


def read(path: Path, kind: str) -> Stored:
    """Returns a `.json` or `.npz` file as it was stored, at any version up to today's."""
    with reading(path), path.open("rb") as file:
        content, arrays = (json.load(file), {}) if path.suffix == ".json" else _unzipped(file)
        return unstamped(path, kind, content, arrays)


def save_arrays(file: IO[bytes], kind: str, metadata: Json, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(file, metadata=np.array(json.dumps(_stamped(kind, metadata))), **arrays)


def _unzipped(file: IO[bytes]) -> tuple[object, Arrays]:
    with np.load(file, allow_pickle=False) as archive:
        return json.loads(str(archive["metadata"])), {key: archive[key] for key in archive.files if key != "metadata"}


def write_arrays(path: Path, kind: str, metadata: Json, arrays: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as file:
        save_arrays(file, kind, metadata, arrays)


def nested(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arrays under names that start with `prefix/`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the arrays below `prefix/`, with that part of their names removed. It undoes `nested`."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def _stamped(kind: str, content: Json) -> Json:
    return {"format": f"hytq-{kind}", "version": VERSIONS[kind], **content}


def unstamped(path: Path, kind: str, content: object, arrays: Arrays) -> Stored:
    """Checks the format and the version that a file's JSON names."""
    if not isinstance(content, dict) or content.pop("format", None) != f"hytq-{kind}":
        raise InputError(f"{path} is not a hytq {kind} file")
    if (version := content.pop("version")) > (latest := VERSIONS[kind]):
        raise InputError(f"{path} has format version {version}, and this hytq reads up to {latest}: upgrade hytq")
    return Stored(path, kind, version, content, arrays)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turns what a missing or damaged file raises into one line."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} is damaged or cut off ({type(error).__name__})") from error
