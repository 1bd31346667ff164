"""Versioned JSON and `.npz` files, written by atomic rename and never pickled."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from hytq.errors import InputError, RunError

VERSIONS = {"config": 2, "policy": 2, "checkpoint": 2, "transitions": 2, "log": 2, "sweep": 2}  # any other is at 1
Arrays = dict[str, np.ndarray]


@contextmanager
def atomic(path: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """A file that replaces `path` once it is whole and on disk; on any failure `path` stays as it was."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    with atomic(path) as file:
        file.write(json.dumps(_stamped(kind, content), indent=1).encode())


def read_json(path: Path, kind: str) -> dict[str, Any]:
    with _reading(path):
        return _checked(path, kind, json.loads(path.read_bytes()))


def save_arrays(file: IO[bytes], kind: str, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(file, metadata=np.array(json.dumps(_stamped(kind, metadata))), **arrays)


def load_arrays(file: IO[bytes], kind: str, name: object) -> tuple[dict[str, Any], Arrays]:
    with _reading(name), np.load(file, allow_pickle=False) as archive:
        metadata = _checked(name, kind, json.loads(str(archive["metadata"])))
        return metadata, {key: archive[key] for key in archive.files if key != "metadata"}


def write_arrays(path: Path, kind: str, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    with atomic(path) as file:
        save_arrays(file, kind, metadata, arrays)


def read_arrays(path: Path, kind: str) -> tuple[dict[str, Any], Arrays]:
    with _reading(path), path.open("rb") as file:
        return load_arrays(file, kind, path)


def nested(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays under names that start with `prefix/`."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `nested`: the arrays below `prefix/`, with that part of their names removed."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def _stamped(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"hytq-{kind}", "version": VERSIONS.get(kind, 1), **content}


def _checked(name: object, kind: str, content: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(content, dict) or content.pop("format", None) != f"hytq-{kind}":
        raise InputError(f"{name} is not a hytq {kind} file")
    if (version := content.pop("version")) > (latest := VERSIONS.get(kind, 1)):
        raise InputError(f"{name} has format version {version}, and this hytq reads up to {latest}: upgrade hytq")
    return content


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from error
    except (ValueError, KeyError, TypeError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} is damaged or cut off ({type(error).__name__})") from error
