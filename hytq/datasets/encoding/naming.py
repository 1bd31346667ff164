"""Actions that a log gives by name, and which index each name has."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hytq.datasets.messages import SKIP_HINT, brief, listed
from hytq.datasets.options import BY_ACTION
from hytq.datasets.rows import Rows
from hytq.errors import InputError
from hytq.spaces import Spaces

_COMPARED = 200  # the most names that are checked for typing mistakes


def _key(name: str) -> str:
    """Returns what all ways of typing one name have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def known(given: str | None, spaces: Spaces | None) -> tuple[str, ...]:
    """Returns the names by index, from --column or the simulator, or none."""
    declared = (spaces and spaces.action_names) or ()
    if given is None:
        return declared
    names = tuple(name.strip() for name in given.split(","))
    if not all(names) or len({*map(_key, names)}) < len(names):
        raise InputError(
            f"--column action_names takes a different name for each action, in their order; not {brief(given)!r}"
        )
    if declared and [*map(_key, declared)] != [*map(_key, names)]:
        raise InputError(f"--column action_names gives {listed(names)}, but the actions are named {listed(declared)}")
    return names


def choose(logs: Sequence[Rows], names: tuple[str, ...], fixed: bool) -> tuple[tuple[str, ...], bool]:
    """Returns the names by index, and whether their order is merely alphabetical. It is `fixed` by a simulator."""
    named = [rows for rows in logs if rows.declared.action_names]
    declared = (rows.declared.action_names or () for rows in named if rows.declared.action)
    names = names or next(declared, ())
    if names or not named:
        return names, False
    spellings = {_key(name): name for rows in named for name in sorted(rows.declared.action_names or ())}
    names = tuple(spellings[key] for key in sorted(spellings))
    numbered = any(not rows.declared.action_names or rows.among(BY_ACTION) for rows in logs)
    if fixed or numbered:
        raise named[0].error(
            "action",
            f"holds names ({listed(names)}), and nothing says which number each is: list all of them in the order of "
            f"the actions, with --column action_names=A,B,… or as the simulator's metadata['action_names']",
        )
    words = [key for key in sorted(spellings) if not re.search(r"\d", key)][:_COMPARED]
    for place, key in enumerate(words):
        for close in difflib.get_close_matches(key, words[:place], 1, 0.88):
            raise named[0].error(
                "action",
                f"holds both {spellings[close]!r} and {spellings[key]!r}: mend the one that is mistyped, or list all "
                "the actions with --column action_names=A,B,…",
            )
    return names, True


def renumbered(rows: Rows, names: tuple[str, ...], skip_bad: bool) -> Rows:
    """Makes each named action its position in `names`, whatever its letter case. An unknown one becomes infinite."""
    written = rows.declared.action_names
    if not written:
        return rows
    positions = {_key(name): index for index, name in enumerate(names)}
    table = np.array([positions.get(_key(name), np.inf) for name in written])
    actions = rows["action"].astype(np.float64)
    named = np.isfinite(actions)
    actions[named] = table[actions[named].astype(int)]
    unknown = named & np.isinf(actions)
    if unknown.any() and not skip_bad:
        row = unknown.argmax()
        name = brief(written[int(rows["action"][row])], 40)
        raise rows.error("action", f"is {name!r}; expected one of {listed(names)}{SKIP_HINT}", row)
    if rows.declared.action:  # its masks and probabilities are in the order of its own names
        for name in rows.among(BY_ACTION):
            rows = rows.with_fields(**{name: rows[name][:, np.argsort(table)]})
    return replace(rows.with_fields(action=actions), declared=replace(rows.declared, action_names=names))


def with_names(spaces: Spaces, names: tuple[str, ...]) -> Spaces:
    if names and len(names) != spaces.num_actions:
        count = spaces.num_actions or "continuous"
        raise InputError(
            f"{len(names)} actions are named ({listed(names)}), but {brief(spaces.action)} has {count} actions"
        )
    return replace(spaces, action_names=names or None)
