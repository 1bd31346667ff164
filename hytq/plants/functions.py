"""A user's function of dicts of numbers, such as a model or a reward, called for many copies."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hytq import user_code
from hytq.errors import InputError, describe
from hytq.plants.model import Ranges, Settings
from hytq.plants.schema import near

TRIAL_COPIES = 64
CHECK_EVERY = 23  # calls. It is a prime, so that the check meets each stage of the integrator.

Columns = Mapping[str, np.ndarray]  # a value for each copy, by name
Arguments = Sequence[Columns]
Names = Sequence[str]


class Table(NamedTuple):
    """One argument of a function."""

    title: str  # where the plant file lists its names
    ranges: Ranges
    example: Settings


class UserFunction:
    """It takes a dict for each of its `tables`. It gives a dict, or else one number, which is then named `result`.

    It gets arrays only where they give what single copies give. A trial decides that, and copies are then checked as
    they run, at the states that they really reach.
    """

    def __init__(self, path: Path, name: str, tables: Sequence[Table], usage: str, result: str = "") -> None:
        """Tries the function that the plant file at `path` names, at its tables' examples and round their ranges."""
        self._reference = user_code.anchored(name, path.parent)
        function = user_code.load(self._reference)
        self._function: Callable[..., Mapping] = (lambda values: {result: function(values)}) if result else function
        rng = np.random.default_rng(0)
        self.trial = [_spread(table, rng) for table in tables]
        examples = [_Example(table, f"{path}: {name}") for table in tables]
        try:
            self.results = {name: float(value) for name, value in self._function(*examples).items()}
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{path}: {name} should {usage}: {describe(error)}") from error
        self._asked = {name for example in examples for name in example.asked}
        self._calls = 0
        self._sizes: Settings = {}  # of the results, against which rounding is told from a real difference
        self.takes_arrays = False
        with suppress(Exception), np.errstate(all="ignore"):
            self.takes_arrays = self._keeps_copies_apart()

    def reads(self, name: str) -> bool:
        """Returns whether it may read this name: it asked for it in a call, or its code spells it."""
        return name in self._asked or any(re.fullmatch(pattern, name) for pattern in self._spellings)

    @cached_property
    def _spellings(self) -> set[str]:
        return {pattern for code in _reachable_code(self._reference) for pattern in _patterns(code)}

    def _keeps_copies_apart(self) -> bool:
        """Returns whether each copy's results are its own: among the others, and beside one with wild values."""
        names = [*self.results]
        alone = np.full((len(names), TRIAL_COPIES), np.nan)
        for at in range(TRIAL_COPIES):
            with suppress(Exception):  # the function may refuse values that no episode has
                alone[:, [at]] = self._singly(_part(self.trial, [at]), names, 1)
        usable = np.flatnonzero(np.isfinite(alone).all(axis=0))
        trial = _part(self.trial, usable)
        alone = alone[:, usable]
        sizes = np.median(np.abs(alone), axis=1, keepdims=True)
        self._sizes = dict(zip(names, sizes[:, 0], strict=True))
        results = [self._together(trial, names, len(usable))]
        for wild in (np.nan, 1e12, -1e12):
            beside = [{name: np.append(column, wild) for name, column in columns.items()} for columns in trial]
            with suppress(Exception):
                results.append(self._together(beside, names, len(usable) + 1)[:, :-1])
        return len(usable) > 1 and np.allclose(results, alone, 1e-9, 1e-9 * sizes)

    def __call__(self, arguments: Arguments, names: Names, count: int) -> np.ndarray:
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

    def _together(self, arguments: Arguments, names: Names, count: int) -> np.ndarray:
        results = self._function(*map(dict, arguments))
        values = np.empty((len(names), count))
        for row, name in enumerate(names):
            values[row] = results[name]
        return values

    def _singly(self, arguments: Arguments, names: Names, count: int) -> np.ndarray:
        values = np.empty((len(names), count), complex)  # which Python makes of a negative number's root
        lists = [{name: column.tolist() for name, column in columns.items()} for columns in arguments]
        for at in range(count):
            try:
                results = self._function(*({name: x[at] for name, x in columns.items()} for columns in lists))
                values[:, at] = [results[name] for name in names]
            except (ArithmeticError, TypeError, ValueError) as error:
                if not (isinstance(error, ArithmeticError) or re.search("complex|math", str(error))):
                    raise
                values[:, at] = np.nan  # as NumPy would answer, so that the integrator tries a shorter step
        return np.where(values.imag == 0, values.real, np.nan)


def _spread(table: Table, rng: np.random.Generator) -> Columns:
    """Returns values for a trial: the middle of each range, then values in and near it, then values far outside."""
    columns = {}
    for name, (low, high) in table.ranges.items():
        margins = (max(abs(low), abs(high)) or 1) * np.geomspace(1e-3, 10, TRIAL_COPIES - 1)
        columns[name] = np.append((low + high) / 2, rng.uniform(low - margins, high + margins))
    return columns


def _part(arguments: Arguments, copies: list[int] | np.ndarray) -> Arguments:
    """Returns some of the copies. They are read-only views, so a function that writes to them fails the trial."""
    return [{name: np.broadcast_to(x[copies], len(copies)) for name, x in columns.items()} for columns in arguments]


class _Example(dict):
    """A table's example, which notes which names are asked for, and explains one that it lacks.

    Going through it, or copying it, asks for all of them.
    """

    def __init__(self, table: Table, reader: str) -> None:
        super().__init__(table.example)
        self.asked: set[str] = set()
        self._reader = reader
        self._title = table.title

    def __missing__(self, name: str) -> float:
        raise InputError(f"{self._reader} reads {name!r}, which is not in {self._title}; {near(str(name), self)}")

    def __getitem__(self, name: str) -> float:
        self.asked.add(name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        self.asked.update(super().keys())
        return super().__iter__()

    # Those of a dict would pass by the methods above.
    items: Any = Mapping.items
    values: Any = Mapping.values

    def get(self, name: str, default: object = None) -> object:
        self.asked.add(name)
        return super().get(name, default)


def _reachable_code(reference: str) -> Iterator[ast.AST]:
    """Yields the function, what it names in its file, that file's other statements, and the user's modules."""
    path, function = user_code.split(reference)
    statements = ast.parse(path.read_bytes()).body
    names = {function}
    while reached := [x for x in statements if not isinstance(x, ast.FunctionDef | ast.ClassDef) or x.name in names]:
        for statement in reached:
            statements.remove(statement)
            names |= {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
            yield statement
    for key in user_code.digests("", reference):
        if (module := sys.modules.get(key.removeprefix("/"))) and (source := inspect.getsourcefile(module)):
            yield ast.parse(Path(source).read_bytes())


def _patterns(code: ast.AST) -> Iterator[str]:
    """Yields a regular expression for each name that the code may look up."""
    for node in ast.walk(code):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield re.escape(node.value)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.JoinedStr | ast.BinOp | ast.Call):
            # The key is built from parts, as in p[f"gain{i}"], so any name that holds one of its texts may be meant.
            texts = [part.value for part in ast.walk(node.slice) if isinstance(part, ast.Constant)]
            yield from (f".*{re.escape(re.split('[%{]', text)[0])}.*" for text in texts if isinstance(text, str))
