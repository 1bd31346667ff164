"""A user's function of dicts of numbers, such as a model or a reward, called for many copies."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hytq import user_code
from hytq.errors import InputError

TRIAL_COPIES = 64
CHECK_EVERY = 23  # calls. It is a prime, so that the check meets each stage of the integrator.

Columns = Mapping[str, np.ndarray]  # a value for each copy, by name


def spread(ranges: Mapping[str, Sequence[float]], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns values for a trial: the middle of each range, then values in and near it, then values far outside."""
    columns = {}
    for name, (low, high) in ranges.items():
        margins = (max(abs(low), abs(high)) or 1) * np.geomspace(1e-3, 10, TRIAL_COPIES - 1)
        columns[name] = np.append((low + high) / 2, rng.uniform(low - margins, high + margins))
    return columns


class ForAllCopies:
    """The function gives a dict with these `names`. It gets arrays only where they give what single copies give.

    A trial decides that. Copies are then checked as they run, at the states that they really reach.
    """

    def __init__(
        self, reference: str, function: Callable[..., Any], names: Sequence[str], trial: Sequence[Columns]
    ) -> None:
        self._reference = reference
        self._function = function
        self._calls = 0
        self._sizes: dict[str, float] = {}  # of the results, against which rounding is told from a real difference
        self.takes_arrays = False
        with suppress(Exception), np.errstate(all="ignore"):
            self.takes_arrays = self._keeps_copies_apart(trial, names)

    def _keeps_copies_apart(self, trial: Sequence[Columns], names: Sequence[str]) -> bool:
        """Returns whether each copy's results are its own: among the others, and beside one with wild values."""
        alone = np.full((len(names), TRIAL_COPIES), np.nan)
        for at in range(TRIAL_COPIES):
            with suppress(Exception):  # the function may refuse values that no episode has
                alone[:, [at]] = self._singly(_part(trial, [at]), names, 1)
        usable = np.flatnonzero(np.isfinite(alone).all(axis=0))
        trial = _part(trial, usable)
        alone = alone[:, usable]
        sizes = np.median(np.abs(alone), axis=1, keepdims=True)
        self._sizes = dict(zip(names, sizes[:, 0], strict=True))
        results = [self._together(trial, names, len(usable))]
        for wild in (np.nan, 1e12, -1e12):
            beside = [{name: np.append(column, wild) for name, column in columns.items()} for columns in trial]
            with suppress(Exception):
                results.append(self._together(beside, names, len(usable) + 1)[:, :-1])
        return len(usable) > 1 and all(np.allclose(together, alone, 1e-9, 1e-9 * sizes) for together in results)

    def __call__(self, arguments: Sequence[Columns], names: Sequence[str], count: int) -> np.ndarray:
        """Returns the results with these names, [names, count]."""
        if not self.takes_arrays:
            return self._singly(arguments, names, count)
        values = self._together(arguments, names, count)
        self._calls += 1
        if self._calls % CHECK_EVERY == 0 and count > 1:
            at = self._calls * 7919 % count
            alone = self._singly(_part(arguments, [at]), names, 1)[:, 0]
            for name, single, among in zip(names, alone.tolist(), values[:, at].tolist(), strict=True):
                if abs(single - among) > 1e-6 * (abs(single) + self._sizes[name]):
                    raise InputError(
                        f"{self._reference} gives {name} = {single:g} for one copy, and {among:g} for that copy among "
                        "others: make it work element by element, or call float() on a value so that it gets no arrays"
                    )
        return values

    def _together(self, arguments: Sequence[Columns], names: Sequence[str], count: int) -> np.ndarray:
        results = self._function(*map(dict, arguments))
        values = np.empty((len(names), count))
        for row, name in enumerate(names):
            values[row] = results[name]
        return values

    def _singly(self, arguments: Sequence[Columns], names: Sequence[str], count: int) -> np.ndarray:
        values = np.empty((len(names), count), complex)  # which Python makes of a negative number's root
        lists = [{name: column.tolist() for name, column in columns.items()} for columns in arguments]
        for at in range(count):
            try:
                results = self._function(*({name: x[at] for name, x in columns.items()} for columns in lists))
                values[:, at] = [results[name] for name in names]
            except (ArithmeticError, TypeError, ValueError) as error:
                if isinstance(error, TypeError | ValueError) and not any(x in str(error) for x in ("complex", "math")):
                    raise
                values[:, at] = np.nan  # as NumPy would answer, so that the integrator tries a shorter step
        return np.where(values.imag == 0, values.real, np.nan)


def _part(arguments: Sequence[Columns], copies: Sequence[int] | np.ndarray) -> list[Columns]:
    """Returns some of the copies. They are read-only, so a function that writes to its arguments fails the trial."""
    parts: list[Columns] = [{name: column[copies] for name, column in columns.items()} for columns in arguments]
    for columns in parts:
        for column in columns.values():
            column.flags.writeable = False
    return parts


class Reading:
    """The names that a function may read: those that it asks for in a call, and those that its code spells."""

    def __init__(self, reference: str, examples: Sequence[Mapping[str, float]]) -> None:
        self._reference = reference
        arguments = [_Noting(example) for example in examples]
        user_code.load(reference)(*arguments)
        self._asked = {name for argument in arguments for name in argument.asked}

    def __contains__(self, name: object) -> bool:
        return name in self._asked or any(re.fullmatch(pattern, str(name)) for pattern in self._spellings)

    @cached_property
    def _spellings(self) -> set[str]:
        """Patterns for the texts in the function, in what it names in its file, and in the modules that it imports."""
        path, function = user_code.split(self._reference)
        statements = ast.parse(path.read_bytes()).body
        reached: list[ast.AST] = []
        names = {function}
        while named := [statement for statement in statements if _is_needed(statement, names)]:
            statements = [statement for statement in statements if statement not in named]
            reached += named
            names |= {node.id for statement in named for node in ast.walk(statement) if isinstance(node, ast.Name)}
        for key in user_code.digests("", self._reference):
            if module := sys.modules.get(key.removeprefix("/")):
                source = inspect.getsourcefile(module)
                reached += [ast.parse(Path(source).read_bytes())] if source else []
        return {pattern for tree in reached for pattern in _patterns(tree)}


def _is_needed(statement: ast.stmt, names: set[str]) -> bool:
    return not isinstance(statement, ast.FunctionDef | ast.ClassDef) or statement.name in names


def _patterns(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield re.escape(node.value)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.JoinedStr | ast.BinOp | ast.Call):
            # The key is built from parts, as in p[f"gain{i}"], so any name that holds one of its texts may be meant.
            texts = [part.value for part in ast.walk(node.slice) if isinstance(part, ast.Constant)]
            yield from (f".*{re.escape(re.split('[%{]', text)[0])}.*" for text in texts if isinstance(text, str))


class _Noting(dict):
    """A dict that notes which names are asked for. Going through it, or copying it, asks for all of them."""

    def __init__(self, values: Mapping[str, float]) -> None:
        super().__init__(values)
        self.asked: set[str] = set()

    def __getitem__(self, name: str) -> float:
        self.asked.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        self.asked.update(super().keys())
        return super().__iter__()

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()

    def values(self) -> Any:
        return dict(self.items()).values()
