"""Actions that a log gives by name, and which index each name has."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hytq.datasets.rows import MASKS, SKIP_HINT, RawLog, brief, listed
from hytq.errors import InputError
from hytq.spaces import Spaces

KEY = "action_names"  # of --column
_COMPARED = 200  # the most names that are checked for slips of the hand


def _key(name: str) -> str:
    """What all ways of typing one name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def known(given: str | None, spaces: Spaces | None) -> tuple[str, ...]:
    """The names by index, from --column or the simulator, or none."""
    own = (spaces and spaces.action_names) or ()
    if given is None:
        return own
    names = tuple(name.strip() for name in given.split(","))
    if not all(names) or len({*map(_key, names)}) < len(names):
        raise InputError(f"--column {KEY} takes a different name for each action, in their order; not {brief(given)!r}")
    if own and [*map(_key, own)] != [*map(_key, names)]:
        raise InputError(f"--column {KEY} gives {listed(names)}, but the actions are named {listed(own)}")
    return names


def choose(logs: Sequence[RawLog], names: tuple[str, ...], fixed: bool) -> tuple[tuple[str, ...], bool]:
    """The names by index, and whether their order is merely alphabetical. With a simulator, the indices are `fixed`."""
    named = [rows for rows in logs if rows.action_names]
    declared = (rows.action_names or () for rows in named if rows.action_space is not None)
    if (names := names or next(declared, ())) or not named:
        return names, False
    spellings = {_key(name): name for rows in named for name in sorted(rows.action_names or ())}
    names = tuple(spellings[key] for key in sorted(spellings))
    numbered = any(not rows.action_names or rows.fields.keys() & {"action_probability", *MASKS} for rows in logs)
    if fixed or numbered:
        raise named[0].error(
            "action",
            f"holds names ({listed(names)}), and nothing says which number each is: list all of them in the order of "
            f"the actions, with --column {KEY}=A,B,… or as the simulator's metadata['{KEY}']",
        )
    words = [key for key in sorted(spellings) if not re.search(r"\d", key)][:_COMPARED]
    for place, key in enumerate(words):
        for close in difflib.get_close_matches(key, words[:place], 1, 0.88):
            named[0].warn(f"{spellings[close]!r} and {spellings[key]!r} are read as two actions; is one mistyped?")
    return names, True


def renumber(rows: RawLog, names: tuple[str, ...], skip_bad: bool) -> None:
    """Makes each named action its position in `names`, whatever its letter case."""
    if not rows.action_names:
        return
    positions = {_key(name): index for index, name in enumerate(names)}
    table = np.array([*(positions.get(_key(name), np.nan) for name in rows.action_names), np.nan])
    codes = np.nan_to_num(rows.fields["action"], nan=-1).astype(np.int64)
    if (unknown := np.isnan(table[codes]) & (codes >= 0)).any() and not skip_bad:
        name = brief(rows.action_names[codes[row := int(unknown.argmax())]], 40)
        raise rows.error("action", f"is {name!r}; expected one of {listed(names)}{SKIP_HINT}", row)
    if rows.action_space is not None:  # its masks and probabilities are in the order of its own names
        for name in rows.fields.keys() & {"action_probability", *MASKS}:
            rows.fields[name] = rows.fields[name][:, np.argsort(table[:-1])]
    rows.fields["action"], rows.action_names = table[codes], names


def with_names(spaces: Spaces, names: tuple[str, ...]) -> Spaces:
    if names and len(names) != spaces.num_actions:
        count = spaces.num_actions or "continuous"
        raise InputError(
            f"{len(names)} actions are named ({listed(names)}), but {brief(spaces.action)} has {count} actions"
        )
    return replace(spaces, action_names=names or None)
