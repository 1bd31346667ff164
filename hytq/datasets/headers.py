"""Which columns of a table make up each field of a log."""

import re
from collections.abc import Mapping, Sequence

from hytq.datasets.rows import FIELDS, REQUIRED
from hytq.errors import InputError

_TABLE_FIELDS = [field for field in FIELDS if field != "bootstraps"]
_VECTORS = ("observation", "next_observation", "action", "action_probability")

# For each field, or part of one such as `observation.price`: its column, or the columns to set side by side.
Plan = dict[str, int | list[int]]


def plain(name: str) -> str:
    """A column's name without its letter case, and with one underscore for spaces, hyphens and brackets."""
    return re.sub(r"[\s_\-\[\]]+", "_", name.casefold()).strip("_")


def recognised(header: Sequence[str], columns: Mapping[str, str]) -> int:
    """How many of these names a log could use. It tells a header from a title, and one delimiter from another."""
    stems = {*FIELDS, *(alias for aliases in FIELDS.values() for alias in aliases)}
    stems |= {plain(one) for own in columns.values() for one in (own, *own.split(","))}
    return sum(bool({plain(name), re.sub(r"_?\d+$|\..*", "", plain(name))} & stems) for name in header)


def check_mapping(columns: Mapping[str, str]) -> None:
    for key in columns:
        if plain(key) not in _TABLE_FIELDS and not re.fullmatch(rf"({'|'.join(_VECTORS)})(_\d+|\..+)", plain(key)):
            raise InputError(
                f"--column takes FIELD=NAME, where FIELD is one of {', '.join(_TABLE_FIELDS)}; not {key!r}"
            )


def plan(name: str, header: Sequence[str], columns: Mapping[str, str]) -> Plan:
    shown, (header, wanted) = _shown(header), _renamed(header, columns)
    result: Plan = {}
    for field, own in wanted.items():
        # With several logs, the mapping may be meant for another of them.
        found = (
            _find(name, header, field, own) or _listed(name, header, field, own) or _find(name, header, field, field)
        )
        if not found:
            raise InputError(f"{name} has no column {own!r}, which --column names for {field}; {shown}")
        result |= found
    free = [("" if index in used(result) else one) for index, one in enumerate(header)]
    for field in (one for one in _TABLE_FIELDS if one not in wanted):
        found = next(filter(None, (_find(name, free, field, stem) for stem in (field, *FIELDS[field]))), {})
        if not found and field in REQUIRED:
            example = "A,B,…" if field == "observation" else "NAME"
            raise InputError(f"{name} has no {field!r} column; {shown}; name it with --column {field}={example}")
        result |= found
    return result


def used(plan: Plan) -> list[int]:
    return sorted({index for one in plan.values() for index in (one if isinstance(one, list) else [one])})


def _shown(header: Sequence[str]) -> str:
    return "it has " + ", ".join(repr(one[:30]) for one in header[:20]) + (", …" if len(header) > 20 else "")


def _renamed(header: Sequence[str], columns: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Applies the mappings of single components, as `observation_0=price`, and returns those of whole fields."""
    wanted, names = {}, {}
    for key, own in columns.items():
        if plain(key) in _TABLE_FIELDS:
            wanted[plain(key)] = own
        else:
            names[plain(own)] = key
    present = {plain(one) for one in header}
    for own, key in names.items():
        if not {own, plain(key)} & present:
            raise InputError(f"--column {key}={columns[key]} names no column of the table; {_shown(header)}")
    return [names.get(plain(one), one) for one in header], wanted


def _find(name: str, header: Sequence[str], field: str, stem: str) -> Plan:
    """The column `stem`; or else `stem_0`, `stem_1`, …; or else `stem.part` for each part."""
    stem = plain(stem)
    pattern = re.compile(rf"{re.escape(stem)}_?([0-9]+)")
    matches: dict[int | str | None, int] = {}
    for index, one in enumerate(header):
        before, _, part = one.strip().partition(".")
        key: int | str | None
        if plain(one) == stem:
            key = None
        elif field in _VECTORS and (number := pattern.fullmatch(plain(one))):
            key = int(number[1])
        elif field.endswith("observation") and part and plain(before) == stem:
            key = part
        else:
            continue
        if matches.setdefault(key, index) != index:
            raise InputError(f"{name} has both {header[matches[key]]!r} and {one!r}; expected one such column")
    if len({type(key) for key in matches}) > 1:
        found = ", ".join(repr(header[index]) for index in matches.values())
        raise InputError(f"{name} gives {field!r} in two ways, with {found}; keep one, or rename the others")
    if None in matches:
        return {field: matches[None]}
    if not (numbers := sorted(key for key in matches if isinstance(key, int))):
        return {f"{field}.{part}": index for part, index in matches.items()}
    if missing := [number for place, number in enumerate(numbers, min(numbers[0], 1)) if number != place]:
        raise InputError(f"{name} has '{stem}_{missing[0]}' but no '{stem}_{missing[0] - 1}'; expected no gaps")
    return {field: [matches[number] for number in numbers]}


def _listed(name: str, header: Sequence[str], field: str, own: str) -> Plan:
    """The columns of `A,B,C`, in that order."""
    if "," not in own or field not in _VECTORS:
        return {}
    found = [_find(name, header, field, one) for one in own.split(",")]
    return {field: [index for one in found for index in used(one)]} if all(found) else {}
