"""Settings as users type them: flags, Python arguments and TOML files, as values by field name."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli

from hytq import user_code
from hytq.config.ranges import share_of
from hytq.config.request import LOG_FLAGS, PAIR_FLAGS, RANGE_FLAGS, flag
from hytq.errors import InputError


def gather(file: str | os.PathLike | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the user gave, by field name: a TOML file's, then the flags' over them."""
    given = _normalised(overrides, Path.cwd())
    if file is None:
        return given
    try:
        written = _normalised(tomli.loads(Path(file).read_text("utf-8-sig")), Path(file).parent)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not a valid UTF-8 TOML config: {error}") from error
    if "measured" in written:
        raise InputError(f"{file} is a plant file, not a config: give it as --env")
    if given.get("divergence") not in (None, written.get("divergence", "tv")):
        # The file's level belongs to the file's divergence.
        written = {name: value for name, value in written.items() if name not in ("lam", "alpha", "rho", "dual")}
    pairs = {name: written[name] | given[name] for name in PAIR_FLAGS if name in written and name in given}
    return written | given | pairs


def _normalised(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Flags' spellings become field names, and paths are read from `folder`."""
    fields = {spelling: field for field, spelling in PAIR_FLAGS.items()}
    named = {key.replace("-", "_"): value for key, value in settings.items() if value is not None}
    result = {fields.get(name, name): value for name, value in named.items()}
    for name in PAIR_FLAGS.keys() & result.keys():
        result[name] = parse_pairs(flag(name), result[name], typed=name == "env_args")
    for field in result.keys() & set(RANGE_FLAGS):
        result[field] = {name: _range(field, name, ends) for name, ends in result[field].items()}
    for name in result.keys() & {"env", "model", "divergence", "reward", "improve", "env_python"}:
        result[name] = str(result[name]) if isinstance(result[name], os.PathLike) else result[name]
        if user_code.is_file(result[name]):
            result[name] = user_code.anchored(result[name], folder)
    if isinstance(observed := result.get("observed"), str | list | tuple):
        result["observed"] = observed if isinstance(observed, str) else ",".join(map(str, observed))
    if "/" in str(result.get("env_python", "")):  # not resolved: a virtual environment's Python is a link
        result["env_python"] = os.path.abspath(folder / Path(result["env_python"]).expanduser())
    if isinstance(result.get("init"), str | os.PathLike):
        result["init"] = str((folder / Path(result["init"]).expanduser()).resolve())
    for name in result.keys() & set(LOG_FLAGS):
        sources = result[name] if isinstance(result[name], list | tuple) else [result[name]]
        result[name] = tuple(_anchored_log(source, folder) for source in sources)
    return result


def _range(field: str, name: str, given: Any) -> tuple[Any, ...]:
    ends = [*map(parse_value, given.split(":"))] if isinstance(given, str) else given
    open_ended = field == "limit" and isinstance(ends, list) and any(end not in ("", None) for end in ends)
    ends = [None if end == "" else end for end in ends] if open_ended else ends
    kinds = (int, float, type(None)) if open_ended else (int, float)
    if not isinstance(ends, list) or len(ends) != 2 or not all(_is_end(field, end, kinds) for end in ends):
        raise InputError(f"{flag(field)} takes NAME=LOW:HIGH with two numbers, not {name}={given}")
    return tuple(ends)


def _is_end(field: str, end: object, kinds: tuple[type, ...]) -> bool:
    return type(end) in kinds or (field != "limit" and share_of(end) is not None)


def _anchored_log(source: Any, folder: Path) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    path = folder / Path(source).expanduser()
    return str(path.resolve()) if path.exists() else str(source)  # otherwise a Minari id, or the reader's to refuse


def parse_pairs(flag_name: str, pairs: Any, typed: bool = True) -> dict[str, Any]:
    """NAME=VALUE texts as a dict. A mapping is taken as it is."""
    if isinstance(pairs, Mapping):
        return {name: _plain(value) for name, value in pairs.items()}
    result = {}
    for pair in pairs if isinstance(pairs, list | tuple) else [pairs]:
        name, equals, text = str(pair).partition("=")
        if not equals or not name.strip():
            raise InputError(f"{flag_name} takes NAME=VALUE, not {pair!r}")
        result[name.strip()] = parse_value(text) if typed else text
    return result


def _plain(value: Any) -> Any:
    """Tuples and NumPy's values as a config stores them."""
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return value.tolist() if hasattr(value, "tolist") else value


def parse_value(text: str) -> Any:
    """A number, boolean, list or table as TOML or Python writes it; anything else is text."""
    words = {"true": True, "false": False, "none": None, "null": None}
    if text.strip().lower() in words:
        return words[text.strip().lower()]
    for read in (int, float, lambda value: tomli.loads(f"value = {value}")["value"]):
        try:
            value = read(text)
        except ValueError:
            continue
        except RecursionError:
            raise InputError(f"a value is nested too deeply: {text[:20]}…") from None
        return value if isinstance(value, int | float | str | list | dict) else text
    return text
