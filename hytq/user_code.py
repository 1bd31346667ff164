"""References of the form `file.py:name`, by which users supply simulators, networks and policies."""

import ast
import hashlib
import importlib.util
import os
import site
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from hytq.errors import InputError, describe

FACTORY = "<factory>"  # stands for a simulator that was given as a Python object
_IMPORTING = threading.RLock()  # actors on threads ask for one file at the same moment


def is_reference(text: object) -> bool:
    return isinstance(text, str) and (".py:" in text or text.endswith(".py"))


def is_plant(text: object) -> bool:
    return isinstance(text, str) and text.lower().endswith(".toml")


def is_file(text: object) -> bool:
    """Returns whether it names a user's file: a reference, a plant file or an ONNX controller."""
    return is_reference(text) or (isinstance(text, str) and text.lower().endswith((".toml", ".onnx")))


def joined(path: Path, name: str) -> str:
    """Returns the reference of which `split` gives these parts."""
    return f"{path}:{name}" if name else str(path)


def split(reference: str) -> tuple[Path, str]:
    """Returns the reference's file and name. The name is empty for a file that is used whole."""
    if reference.lower().endswith((".toml", ".onnx", ".fmu")):
        return Path(reference).expanduser(), ""
    path, colon, name = reference.rpartition(":")
    if not colon or not name.isidentifier():
        raise InputError(f"{reference}: name what to use from the file, as in file.py:name")
    return Path(path).expanduser(), name


def anchored(reference: str, folder: Path) -> str:
    """Returns the reference with its path made absolute, reading a relative one from `folder`."""
    path, name = split(reference)
    return joined((folder / path).resolve(), name)


def digest(path: Path) -> str:
    """Returns the file's SHA-256."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def digests(role: str, reference: str) -> dict[str, str]:
    """Returns the digest of the reference's file by `role`, and of each user's file that it uses by `role/name`.

    Installed packages are not the user's. A module:Id counts as an import of its module.
    """
    if not is_file(reference):
        return _of_modules(role, [reference.rpartition(":")[0]], sys.path)
    path, _ = split(reference)
    by_name = {role: digest(path)}
    if is_reference(reference):
        by_name |= _of_modules(role, [*_imports(path, "")], [*sys.path, str(path.parent)])
    elif is_plant(reference):
        by_name |= _of_plant(role, path)
    return by_name


def changed(stored: Mapping[str, str], role: str, reference: str) -> str | None:
    """Returns what differs from the `digests` that a run stored, in words."""
    names = [name for name in stored if name.partition("/")[0] == role]
    current = digests(role, reference) if names else {}
    for name in names:
        if current.get(name) == stored[name]:
            continue
        if name == role:
            return reference
        part = name.rpartition("/")[2]
        if is_plant(reference):
            return f"{part}, which {reference} uses,"
        return f"the module {part}, which {reference} imports,"
    return None


def _of_plant(role: str, path: Path) -> dict[str, str]:
    """Returns the digests of a plant file's model and reward. Mistakes in the file are left to its reader."""
    import tomli

    by_name: dict[str, str] = {}
    with suppress(tomli.TOMLDecodeError, UnicodeDecodeError, RecursionError):
        for key, value in tomli.loads(path.read_text("utf-8-sig")).items():
            if key in ("model", "reward") and (is_reference(value) or str(value).lower().endswith(".fmu")):
                name = f"{role}/{split(value)[0].name}"
                used = anchored(value, path.parent)
                by_name |= digests(name, used) if is_reference(used) else {name: digest(Path(used))}
    return by_name


def _of_modules(role: str, modules: list[str], search_path: list[str]) -> dict[str, str]:
    """Returns the digests of those of these modules that are the user's, and of the user's that they import."""
    installed = [sys.prefix, sys.base_prefix, site.getusersitepackages(), str(Path(__file__).parent)]
    by_name = {}
    while modules:
        places = search_path
        parts = modules.pop().split(".")
        for depth, part in enumerate(parts, 1):
            spec = PathFinder.find_spec(part, places) if part else None
            if spec is None or (spec.origin and any(map(Path(spec.origin).is_relative_to, installed))):
                break
            name = ".".join(parts[:depth])
            if spec.origin and f"{role}/{name}" not in by_name:
                by_name[f"{role}/{name}"] = digest(Path(spec.origin))
                package = name if spec.submodule_search_locations else name.rpartition(".")[0]
                modules += _imports(Path(spec.origin), package)
            places = [os.path.join(place, part) for place in places]
    return by_name


def _imports(path: Path, package: str) -> Iterator[str]:
    """Yields every module that a file may import, at its top or inside a function."""
    with suppress(SyntaxError, ValueError, ImportError):  # a compiled module, or a mistake that importing will name
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def load(reference: str) -> Any:
    """Imports the file, once for each content it has had, and returns the named object."""
    path, name = split(reference)
    module_name = f"hytq_user_{digest(path)[:16]}_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}"
    with _IMPORTING:
        if module_name not in sys.modules:
            _import(module_name, path.resolve())
    named = getattr(sys.modules[module_name], name, None)
    if not callable(named):
        raise InputError(f"{path} defines no function or class named {name!r}")
    return named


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


def short(env: str) -> str:
    """Returns what stays the same when a simulator's file moves: its id, its callable's name or its plant file's."""
    return Path(env).name if is_plant(env) else env.rpartition(":")[2]
