"""Which columns of a table make up each field of a log, and what to say of the others."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from hytq.datasets.rows import END_FLAGS, FIELDS, MASKS, RawLog, ReadOptions, brief, listed
from hytq.errors import InputError

_TABLE_FIELDS = [field for field in FIELDS if field != "bootstraps"]
_VECTORS = ("observation", "next_observation", "action", "action_probability", *MASKS)
_FIELD_OF = {name: field for field in _TABLE_FIELDS for name in (field, *FIELDS[field])}
_TIME_NAME = r"(^|_)(date|time|datetime|(time)?stamp|ts|utc)(_|$)|^t$"
_TIME_VALUE = r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}|\d\d?:\d\d"

# For each field, or part of one such as `observation.price`: its column, or the columns to set side by side.
FieldColumns = dict[str, int | list[int]]

Chunk = tuple[dict[int, pa.Array], np.ndarray]  # the columns in use, by position; and each row's place in the file


@dataclass(frozen=True)
class TableSource:
    header: Sequence[str]
    sample: Sequence[str]  # a row's cells as text
    chunks: Callable[[list[int]], Iterable[Chunk]]  # given the columns to read
    commas_are_decimal: bool = False


class MissingColumn(InputError):
    """Its `tags` may, with those of other files, make a whole log."""

    tags: Any = None


def plain(name: str) -> str:
    """A column's name without its letter case or a comment's mark, and with `_` for spaces, hyphens and brackets."""
    return re.sub(r"[\s_\-\[\]]+", "_", name.casefold()).lstrip("#_").rstrip("_")


def _stem(name: str) -> str:
    return re.sub(r"_?\d+$|\..*", "", plain(name))


def field_of(name: str) -> str | None:
    """The field that a column of this name holds, or holds a part of."""
    return _FIELD_OF.get(_stem(name))


def recognised(header: Sequence[str], options: ReadOptions) -> int:
    """How many of these names a log could use. It tells a header from a title, and one delimiter from another."""
    own, fields = _mapped(options.columns.values()), options.fields
    return sum(field_of(name) in fields or bool({plain(name), _stem(name)} & own) for name in header)


def could_give(header: Sequence[str], fields: Collection[str], options: ReadOptions) -> bool:
    """Whether one of these names is meant for one of these fields."""
    own = _mapped(names for key, names in options.columns.items() if field_of(key) in fields)
    return any(field_of(name) in fields or {plain(name), _stem(name)} & own for name in header)


def _mapped(given: Iterable[str]) -> set[str]:
    """The names, but not the positions, that --column gave."""
    return {plain(one) for names in given for one in (names, *names.split(",")) if re.search(r"[^\d\s,-]", one)}


def mapping(columns: Mapping[str, str]) -> dict[str, str]:
    """What --column gave, checked, with each whole field under its plain name."""
    for key in columns:
        if plain(key) not in _TABLE_FIELDS and not re.fullmatch(rf"({'|'.join(_VECTORS)})(_\d+|\..+)", plain(key)):
            raise InputError(
                f"--column takes FIELD=NAME, where FIELD is one of {', '.join(_TABLE_FIELDS)}; not {key!r}"
            )
    return {plain(key) if plain(key) in _TABLE_FIELDS else key: own for key, own in columns.items()}


def locate(name: str, header: Sequence[str], options: ReadOptions) -> FieldColumns:
    original, (header, wanted) = header, _renamed(name, header, options)
    shown = f"it has {_all_of(original)}"
    result: FieldColumns = {}
    for field, own in wanted.items():
        found = _find(name, header, field, own) or _several(name, header, field, own)
        if not found and field != "time":  # with several logs, the mapping may be meant for another of them
            found = _find(name, header, field, field)
        if not found:
            raise MissingColumn(f"{name} has no column {own!r}, which --column names for {field}; {shown}")
        result |= found
    taken = set(used(result))
    free = [("" if index in taken else one) for index, one in enumerate(header)]
    for field in (one for one in options.fields if one in _TABLE_FIELDS and one not in wanted):
        found = next(filter(None, (_find(name, free, field, stem) for stem in (field, *FIELDS[field]))), {})
        if not found and options.requires(field):
            example = {"observation": "A,B,…", "reward": "NAME, or compute it with --reward file.py:callable"}
            raise MissingColumn(
                f"{name} has no {field!r} column; {shown}; name it with --column {field}={example.get(field, 'NAME')}"
            )
        result |= found
    for key, own in options.disturbances.items():
        if places := named(original, own)[:1]:
            result["disturbance"] = [*np.ravel(result.get("disturbance", [])).tolist(), *places]
        elif key not in options.optional:
            raise MissingColumn(f"{name} has no column {own!r} for the disturbance {key}; {shown}")
    return result


def _all_of(header: Sequence[str]) -> str:
    garbled = any("\ufffd" in one for one in header)
    return listed(header, 20) + ", which is not UTF-8 text: save it as CSV in UTF-8, or give positions" * garbled


def used(fields: FieldColumns) -> list[int]:
    return sorted({index for one in fields.values() for index in (one if isinstance(one, list) else [one])})


def _positions(header: Sequence[str], own: str) -> list[int]:
    """The columns that `3` or `1-4` counts from 1, unless the table's own names are numbers."""
    if not (span := re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", own)) or any(map(str.isdecimal, map(plain, header))):
        return []
    first, last = int(span[1]), int(span[2] or span[1])
    return list(range(first - 1, last)) if first >= 1 and last <= len(header) else []


def named(header: Sequence[str], own: str) -> list[int]:
    """The columns of this name; or else of this name and a unit in brackets; or else at this position."""
    ways = ([at for at, one in enumerate(header) if plain(way(one)) == plain(own)] for way in (str, _bare))
    return next(filter(None, ways), _positions(header, own))


def _bare(name: str) -> str:
    return re.sub(r"\s*(\(.*\)|\[\D.*\])\s*$", "", name)


def _renamed(name: str, header: Sequence[str], options: ReadOptions) -> tuple[list[str], dict[str, str]]:
    """Applies the mappings of single components, as `observation_0=price`, and returns those of whole fields."""
    wanted: dict[str, str] = {}
    renamed, names = list(header), [plain(one) for one in header]
    for key, own in options.columns.items():
        if key in _TABLE_FIELDS:
            wanted |= {key: own} if key in options.fields else {}
            continue
        places = named(header, own)
        if not places and plain(key) not in names:
            raise MissingColumn(f"--column {key}={own} names no column of {name}; it has {_all_of(header)}")
        for index in places:
            renamed[index] = key
    return renamed, wanted


def _find(name: str, header: Sequence[str], field: str, stem: str) -> FieldColumns:
    """The column `stem`; or else `stem_0`, `stem_1`, …; or else `stem.part` for each part."""
    stem = plain(stem)
    pattern = re.compile(rf"{re.escape(stem)}_?([0-9]+)")
    matches: dict[int | str | None, int] = {}
    for index, one in enumerate(header):
        before, _, part = one.strip().partition(".")
        key: int | str | None
        if (own := plain(one)) == stem:
            key = None
        elif field in _VECTORS and not stem.isdecimal() and (number := pattern.fullmatch(own)):
            key = int(number[1])
        elif field.endswith("observation") and part and plain(before) == stem:
            key = part
        else:
            continue
        if matches.setdefault(key, index) != index:
            raise InputError(f"{name} has both {header[matches[key]]!r} and {one!r}; expected one such column")
    if len(ways := {type(key): header[index] for key, index in matches.items()}) > 1:
        raise InputError(
            f"{name} gives {field!r} in two ways, as in {listed(ways.values())}; keep one, or rename the others"
        )
    if None in matches:
        return {field: matches[None]}
    if not (numbers := sorted(key for key in matches if isinstance(key, int))):
        return {f"{field}.{part}": index for part, index in matches.items()}
    if missing := [number for place, number in enumerate(numbers, min(numbers[0], 1)) if number != place]:
        raise InputError(f"{name} has '{stem}_{missing[0]}' but no '{stem}_{missing[0] - 1}'; expected no gaps")
    return {field: [matches[number] for number in numbers]}


def _several(name: str, header: Sequence[str], field: str, own: str) -> FieldColumns:
    """The columns of `A,B,C` in that order, each given by name or position. A time may be a date and a clock."""
    found = [used(_find(name, header, field, one)) or named(header, one) for one in own.split(",")]
    indices = [index for one in found for index in one]
    if not all(found) or (len(indices) > 1 and field not in (*_VECTORS, "time")):
        return {}
    return {field: indices if len(indices) > 1 else indices[0]}


def report_unused(rows: RawLog, kind: str, unused: Mapping[str, str], options: ReadOptions) -> None:
    """Lists what was left out, given each name with one of its values, and points at any that seems meant for use."""
    if unused:
        rows.note(f"{kind} not used: {listed(unused)}")
    if masks := [name for name in unused if field_of(name.rpartition("/")[2]) in MASKS and not options.masked]:
        rows.note(f"it has masks of the allowed actions, as {masks[0]!r}; this run does not keep to masks")
    clocks = [name for name in unused if looks_like_time(name, unused[name])]
    if clocks and "time" not in rows.fields:
        given = f"time={brief(clocks[0], 60)}"
        given = given if re.fullmatch(r"[\w=.]+", given) else repr(given)
        rows.note(f"{clocks[0]!r} looks like a time: --column {given} orders the rows by it, and cuts at gaps")
    near = {name: field for name in unused if name not in masks + clocks and (field := _nearly(rows, name))}
    for field in dict.fromkeys(near.values()):
        names = listed((name for name in near if near[name] == field), 3)
        problem = f"{names} is not used, but is nearly a name of {field!r}: rename it, or map it with --column"
        if field in (*END_FLAGS, "episode") or field in rows.fields:  # without it, the rows would be wrong
            raise InputError(f"{rows.name}: {problem}")
        rows.warn(problem)


def looks_like_time(name: str, value: str) -> bool:
    return bool(re.search(_TIME_NAME, plain(name)) or re.match(_TIME_VALUE, value))


def _nearly(rows: RawLog, name: str) -> str | None:
    """The field that an unused name resembles, if the log lacks that field or this could be one more part of it."""
    bare = _bare(name)
    for close in difflib.get_close_matches(_stem(bare), _FIELD_OF, 1, 0.8):
        field = _FIELD_OF[close]
        if field != "time" and (field not in rows.fields or (field in _VECTORS and _stem(bare) != plain(bare))):
            return field
    return None
