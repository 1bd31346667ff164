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

Columns = Mapping[str, np.ndarray]  # a value for each copy, by name


class ForAllCopies:
    """The function gives a dict. It gets arrays if a trial shows that it takes them."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Mapping[str, float]]) -> None:
        self._function, self.takes_arrays = function, False
        self.names = [*function(*map(dict, examples))]
        trial = [
            {name: _locked(x + np.array([0, 0.01, 0.02]) * (abs(x) + 0.1)) for name, x in one.items()}
            for one in examples
        ]
        with suppress(Exception), np.errstate(all="ignore"):
            singly, together = self(trial, self.names, 3), function(*map(dict, trial))
            pairs = zip(singly, (together[name] for name in self.names), strict=True)
            self.takes_arrays = all(np.allclose(one, np.broadcast_to(other, 3), 1e-9, 0, True) for one, other in pairs)

    def __call__(self, arguments: Sequence[Columns], names: Sequence[str], count: int) -> np.ndarray:
        """Returns the results with these names, [names, count]."""
        values = np.empty((len(names), count))
        if self.takes_arrays:
            results = self._function(*map(dict, arguments))
            for row, name in enumerate(names):
                values[row] = results[name]
            return values
        lists = [{name: column.tolist() for name, column in columns.items()} for columns in arguments]
        for at in range(count):
            try:
                results = self._function(*({name: x[at] for name, x in columns.items()} for columns in lists))
                values[:, at] = [results[name] for name in names]
            except (ArithmeticError, TypeError, ValueError) as error:
                if isinstance(error, TypeError | ValueError) and not any(x in str(error) for x in ("complex", "math")):
                    raise
                values[:, at] = np.nan  # as NumPy would answer, so that the integrator tries a shorter step
        return values


def _locked(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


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
