"""References of the form `file.py:name`, by which users supply simulators, networks and policies."""

import hashlib
import importlib.util
import sys
import threading
from pathlib import Path
from typing import Any

from hytq.errors import InputError, describe

_IMPORTING = threading.RLock()  # actors on threads ask for one file at the same moment


def is_reference(text: object) -> bool:
    return isinstance(text, str) and (".py:" in text or text.endswith(".py"))


def split(reference: str) -> tuple[Path, str]:
    path, colon, name = reference.rpartition(":")
    if not colon or not name.isidentifier():
        raise InputError(f"{reference}: name what to use from the file, as in file.py:name")
    return Path(path).expanduser(), name


def anchored(reference: str, folder: Path) -> str:
    """The reference with its path made absolute, reading a relative one from `folder`."""
    path, name = split(reference)
    return f"{(folder / path).resolve()}:{name}"


def digest(reference: str) -> str:
    """The SHA-256 of the file that the reference names."""
    path, _ = split(reference)
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def load(reference: str) -> Any:
    """Imports the file, once for each content it has had, and returns the named object."""
    path, name = split(reference)
    module_name = f"hytq_user_{digest(reference)[:16]}_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}"
    with _IMPORTING:
        if module_name not in sys.modules:
            _import(module_name, path.resolve())
    if not callable(found := getattr(sys.modules[module_name], name, None)):
        raise InputError(f"{path} defines no function or class named {name!r}")
    return found


def _import(module_name: str, path: Path) -> None:
    spec = importlib.util.spec_from_file_location(module_name, path)
    if spec is None:
        raise InputError(f"{path} is not a Python file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its neighbours
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        # Compiled from the source, since a cached .pyc could differ from the file whose hash was checked.
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[module_name]
        raise InputError(f"importing {path} failed: {describe(error)}") from error
