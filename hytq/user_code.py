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
    """Whether it names a user's file: a reference, a plant file or an ONNX controller."""
    return is_reference(text) or (isinstance(text, str) and text.lower().endswith((".toml", ".onnx")))


def joined(path: Path, name: str) -> str:
    """The inverse of `split`."""
    return f"{path}:{name}" if name else str(path)


def split(reference: str) -> tuple[Path, str]:
    """The name is empty for a file that is used whole."""
    if reference.lower().endswith((".toml", ".onnx", ".fmu")):
        return Path(reference).expanduser(), ""
    path, colon, name = reference.rpartition(":")
    if not colon or not name.isidentifier():
        raise InputError(f"{reference}: name what to use from the file, as in file.py:name")
    return Path(path).expanduser(), name


def anchored(reference: str, folder: Path) -> str:
    """The reference with its path made absolute, reading a relative one from `folder`."""
    path, name = split(reference)
    return joined((folder / path).resolve(), name)


def digest(reference: str) -> str:
    """The SHA-256 of the file that the reference names."""
    path, _ = split(reference)
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def digests(role: str, reference: str) -> dict[str, str]:
    """By `role`, the digest of a file.py:name; by `role/module`, that of each of the user's modules that it imports.

    Installed packages are not the user's. A module:Id counts as an import of its module.
    """
    if is_file(reference) and not is_reference(reference):
        return {role: digest(reference)} | (
            _of_plant(role, Path(reference).expanduser()) if is_plant(reference) else {}
        )
    if not is_reference(reference):
        return _imported(role, [reference.rpartition(":")[0]], [], {})
    found, (path, _) = {role: digest(reference)}, split(reference)
    return _imported(role, [*_imports(path, "")], [str(path.parent)], found)


def _of_plant(role: str, path: Path) -> dict[str, str]:
    """Of its model and its reward. Mistakes in the file are left to its reader."""
    import tomli

    found: dict[str, str] = {}
    with suppress(tomli.TOMLDecodeError, UnicodeDecodeError, RecursionError):
        for key, name in tomli.loads(path.read_text("utf-8-sig")).items():
            if key in ("model", "reward") and (is_reference(name) or str(name).lower().endswith(".fmu")):
                own, part = anchored(name, path.parent), f"{role}/{split(name)[0].name}"
                found |= digests(part, own) if is_reference(own) else {part: digest(own)}
    return found


def changed(stored: Mapping[str, str], role: str, reference: str) -> str | None:
    """What differs from the `digests` that a run stored, in words."""
    if names := [name for name in stored if name.partition("/")[0] == role]:
        found = digests(role, reference)
        for name in (name for name in names if found.get(name) != stored[name]):
            part = name.rpartition("/")[2]
            inner = (
                f"{part}, which {reference} uses,"
                if is_plant(reference)
                else f"the module {part}, which {reference} imports,"
            )
            return reference if name == role else inner
    return None


def _imported(role: str, modules: list[str], beside: list[str], found: dict[str, str]) -> dict[str, str]:
    installed = [sys.prefix, sys.base_prefix, site.getusersitepackages(), str(Path(__file__).parent)]
    while modules:
        places, parts = [*sys.path, *beside], modules.pop().split(".")
        for depth, part in enumerate(parts, 1):
            spec, name = PathFinder.find_spec(part, places) if part else None, ".".join(parts[:depth])
            if spec is None or (spec.origin and any(map(Path(spec.origin).is_relative_to, installed))):
                break
            if spec.origin and f"{role}/{name}" not in found:
                found[f"{role}/{name}"] = digest(f"{spec.origin}:_")
                modules += _imports(
                    Path(spec.origin), name if spec.submodule_search_locations else name.rpartition(".")[0]
                )
            places = [os.path.join(place, part) for place in places]
    return found


def _imports(path: Path, package: str) -> Iterator[str]:
    """Every module that a file may import, at its top or inside a function."""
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


def short(env: str) -> str:
    """An id, a callable's name or a plant file's: what stays the same when the file moves."""
    return Path(env).name if is_plant(env) else env.rpartition(":")[2]
