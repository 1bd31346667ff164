"""Which columns of a table make up each field of a log, and what to say of the others."""

import difflib
import functools
import re
from collections.abc import Collection, Mapping, Sequence

from hytq.datasets.messages import listed
from hytq.datasets.options import END_FLAGS, FIELDS, HINTS, MASKS, VECTORS, ReadOptions
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

UNNAMED = "column #"  # and its number, in a table with no header
_FIELD_OF = {name: field for field, others in FIELDS.items() for name in (field, *others)}

# For each field, or part of one such as `observation.price`: its column, or the columns to set side by side.
Located = dict[str, int | list[int]]


class MissingColumn(InputError):
    """The table is no whole log, though it may be part of one."""


@functools.lru_cache(maxsize=50_000)
def plain(name: str) -> str:
    """Returns a name without its letter case or a comment's mark, and with `_` for spaces, hyphens and brackets."""
    return re.sub(r"[\s_\-\[\]]+", "_", name.casefold()).lstrip("#_").rstrip("_")


def bare(name: str) -> str:
    """Returns a plain name without its unit in brackets."""
    return plain(re.sub(r"\s*(\(.*\)|\[\D.*\])\s*$", "", name))


def _stem(name: str) -> str:
    """Returns a plain name without its component or part: `observation` for `observation_3` and `observation.x`."""
    return re.sub(r"_?\d+$|\..*", "", plain(name))


def field_of(name: str) -> str | None:
    """Returns the field that a column of this name holds, or holds a part of."""
    return _FIELD_OF.get(_stem(name))


def wanted_names(options: ReadOptions) -> set[str]:
    """Returns the plain names, but not the positions, that --column and the simulator ask for."""
    given = [*options.columns.values(), *options.disturbances.values()]
    return {plain(name) for names in given for name in (names, *names.split(",")) if re.search(r"[^\d\s,-]", name)}


def recognised(header: Sequence[str], options: ReadOptions) -> list[str]:
    """Returns the names that a log could use."""
    wanted = wanted_names(options)
    return [name for name in header if field_of(name) or {plain(name), bare(name), _stem(name)} & wanted]


def may_be_a_log(table: Table, options: ReadOptions) -> bool:
    """Says whether a table has some of a log's names, or no header at all."""
    return bool(recognised(table.header, options)) or f"{UNNAMED}1" in table.header


def checked_mapping(columns: Mapping[str, str]) -> dict[str, str]:
    """Returns what --column gave, with each key in its plain form but for a Dict's parts."""
    keys = [*FIELDS, *HINTS]
    for key in columns:
        if plain(key) not in keys and not re.fullmatch(rf"({'|'.join(VECTORS)})(_\d+|\..+)", plain(key)):
            raise InputError(f"--column takes FIELD=NAME, where FIELD is one of {', '.join(keys)}; not {key!r}")
    return {key if "." in key else plain(key): name for key, name in columns.items()}


def locate(table: Table, options: ReadOptions) -> Located:
    """Finds the columns of each field: first those that --column names, and then the rest by their usual names."""
    header = _with_components(table, options)
    fields = [field for field in FIELDS if options.masked or field not in MASKS]
    located: Located = {}
    for field, name in options.columns.items():
        if field in fields:
            # With several logs, the mapping may be meant for another of them.
            located |= (
                _family(table, header, field, name)
                or _several(table, header, field, name)
                or _family(table, header, field, field)
                or {field: require(table, name, field)}
            )
    taken = used(located)
    free = ["" if index in taken else name for index, name in enumerate(header)]
    for field in [field for field in fields if field not in options.columns]:
        families = (_family(table, free, field, stem) for stem in (field, *FIELDS[field]))
        columns = next(filter(None, families), {})
        if not columns and options.requires(field) and not (field == "reward" and "success" in located):
            advice = f"name it with --column {field}=NAME"
            if field == "reward":
                advice += ", compute it with --reward file.py:callable, or mark successes with --column success=NAME"
            name = FIELDS[field][0] if table.source.kind == "array" else field
            raise MissingColumn(
                f"{table.source.name} has no {name!r} {table.source.kind}; {_contents(table)}; {advice}"
            )
        located |= columns
    for key, name in options.disturbances.items():
        if named(table.header, name) or key not in options.optional:
            located[f"disturbance.{key}"] = require(table, name, f"the disturbance {key}")
    return located


def used(located: Located) -> list[int]:
    """Returns each column that belongs to a field, once."""
    return list(dict.fromkeys(index for columns in located.values() for index in as_list(columns)))


def as_list(columns: int | list[int]) -> list[int]:
    return columns if isinstance(columns, list) else [columns]


def named(header: Sequence[str], name: str) -> list[int]:
    """Returns the columns of this name; or else of this name and a unit; or else at the position `3` or `1-4`."""
    for form in (plain, bare):
        if indices := [index for index, column in enumerate(header) if form(column) == plain(name)]:
            return indices
    span = re.fullmatch(r"\s*([1-9][0-9]*)(?:-([0-9]+))?\s*", name)
    if not span or any(plain(column).isdecimal() for column in header):
        return []
    last = int(span[2] or span[1])
    return list(range(int(span[1]) - 1, last)) if last <= len(header) else []


def require(table: Table, name: str, purpose: str) -> int:
    """Returns the one column that --column or the simulator names."""
    indices = named(table.header, name)
    if len(indices) > 1:
        raise InputError(f"{table.source.name} has {len(indices)} columns {name!r}; expected one, for {purpose}")
    if not indices:
        what = f"{name!r} array" if table.source.kind == "array" else f"column {name!r}"
        raise MissingColumn(
            f"{table.source.name} has no {what}, which --column names for {purpose}; {_contents(table)}"
        )
    return indices[0]


def _contents(table: Table) -> str:
    """Says which columns the table has, for a message about one that it lacks."""
    if f"{UNNAMED}1" in table.header:
        return (
            f"it has no header, so add one or give the positions of its {len(table.header)} columns from 1, as in "
            "--column observation=1,2 --column action=3"
        )
    if "\ufffd" in "".join(table.header):
        return f"it has {listed(table.header, 20)}, which is not UTF-8 text: save it in UTF-8, or give positions"
    return f"it has {listed(filter(None, table.header), 20) or 'nothing'}"


def _with_components(table: Table, options: ReadOptions) -> list[str]:
    """Returns the header with the mappings of single components applied, as `observation_0=price`."""
    header = list(table.header)
    for key, name in options.columns.items():
        if key not in FIELDS and (named(table.header, name) or not named(table.header, key)):
            header[require(table, name, key)] = key
    return header


def _family(table: Table, header: Sequence[str], field: str, stem: str) -> Located:
    """Finds the column `stem`; or else `stem_0`, `stem_1`, …; or else `stem.part` for each part."""
    stem = plain(stem)
    members: dict[int | str | None, int] = {}
    for index, name in enumerate(header):
        before, _, part = name.partition(".")
        number = plain(name).removeprefix(stem).removeprefix("_") if plain(name).startswith(stem) else ""
        key: int | str | None
        if plain(name) == stem:
            key = None
        elif field in VECTORS and number.isdecimal() and not stem.isdecimal():
            key = int(number)
        elif field.endswith("observation") and part and plain(before) == stem:
            key = part
        else:
            continue
        if members.setdefault(key, index) != index:
            raise InputError(
                f"{table.source.name} has both {header[members[key]]!r} and {name!r}; expected one of them"
            )
    ways = {type(key): header[index] for key, index in members.items()}
    if len(ways) > 1:
        raise InputError(f"{table.source.name} gives {field!r} in two ways, as in {listed(ways.values())}; keep one")
    if int not in ways:
        return {field if part is None else f"{field}.{part}": index for part, index in members.items()}
    numbers = sorted(key for key in members if isinstance(key, int))
    for expected, actual in enumerate(numbers, min(numbers[0], 1)):
        if actual != expected:
            raise InputError(
                f"{table.source.name} has '{stem}_{actual}' but no '{stem}_{actual - 1}'; expected no gaps"
            )
    return {field: [members[number] for number in numbers]}


def _several(table: Table, header: Sequence[str], field: str, names: str) -> Located:
    """Finds the columns of `A,B,C` in that order, each given by name or position."""
    groups = [used(_family(table, header, field, name)) or named(header, name) for name in names.split(",")]
    indices = [index for group in groups for index in group]
    if not all(groups) or (len(indices) > 1 and field not in VECTORS):
        return {}
    return {field: indices if len(indices) > 1 else indices[0]}


def report_unused(table: Table, taken: Collection[int], fields: Collection[str], options: ReadOptions) -> None:
    """Lists the columns that were left out, and refuses one that seems meant for use: the rows would be wrong."""
    unused = [name for index, name in enumerate(table.header) if name and index not in taken]
    if unused:
        table.source.note(f"{table.source.kind}s not used: {listed(unused)}")
    for name in unused:
        stem = _stem(bare(name))
        if _FIELD_OF.get(stem) in MASKS and not options.masked:
            table.source.note("it has masks of the allowed actions; this run does not keep to masks")
            return
        for close in difflib.get_close_matches(stem, _FIELD_OF, 1, 0.8):
            field = _FIELD_OF[close]
            lacking = field in (*END_FLAGS, "episode") and field not in fields
            another_part = field in VECTORS and field in fields and field not in options.columns and stem != bare(name)
            if lacking or another_part:
                raise InputError(
                    f"{table.source.name}: {name!r} is not used, but is nearly a name of {field!r}: rename it, or map "
                    "it with --column"
                )
