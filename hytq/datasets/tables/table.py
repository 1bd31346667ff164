"""What every format gives: named columns, as the file holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from hytq.datasets.messages import Source
from hytq.datasets.rows import Declared, Nested, check_size
from hytq.datasets.tables import cells
from hytq.errors import InputError

MAX_CELL_BYTES = 1024  # in an array of text, where NumPy gives each character four
_UNIT_ROWS = 3  # the most rows of units and descriptions below a header
_NOTHING = Declared()


@dataclass(frozen=True)
class Table:
    """Named columns, whose meaning is not yet known.

    A column is an Arrow array. A file of arrays may give it as anything with a `shape` and a `dtype` that NumPy can
    load, or as a dict of such, so that an array is read only if it is used.
    """

    source: Source
    header: list[str]
    columns: list[Nested]
    places: np.ndarray | None = None  # each row's number in the file, where that is not its index
    declared: Declared = _NOTHING
    titles: tuple[str, ...] = ()  # the names of the file and the sheet, and any lines above the header
    decimal_commas: bool = False
    on_change: bool | None = None  # whether an empty cell means that the value stays, if the format settles that
    units: Mapping[int, str] = field(default_factory=dict)  # what the rows below the header say of each column
    bad: Mapping[int, np.ndarray] = field(default_factory=dict)  # marks a column's cells whose quality is bad

    @classmethod
    def of(cls, source: Source, columns: Mapping[str, Nested], declared: Declared = _NOTHING) -> "Table":
        return cls(source, list(columns), list(columns.values()), declared=declared)

    @property
    def is_arrow(self) -> bool:
        """This says whether the columns are all in memory, and of one length."""
        in_memory = all(isinstance(column, pa.Array) for column in self.columns)
        return in_memory and len({len(column) for column in self.columns}) == 1

    def load(self, index: int) -> Nested:
        """Returns a column as an Arrow array, or in NumPy if a row holds a block of numbers, such as an image."""
        column = self.columns[index]
        if isinstance(column, pa.ListArray) and self.source.kind == "array":
            raise InputError(f"{self.source.name}: the rows of {self.header[index]!r} differ in length")
        if isinstance(column, pa.Array):
            return column
        array = load_array(self.source.name, self.header[index], column)
        if isinstance(array, Mapping) or (array.ndim > 1 and array.dtype.kind in "biuf"):
            return array
        return cells.column_of(np.ravel(array.astype(str) if array.dtype.kind == "S" else array))

    def peek(self, index: int) -> pa.Array:
        """Returns a column that may go unused. It is empty if it has no single plain value a row."""
        column = self.columns[index]
        shape = getattr(column, "shape", None)
        if shape and shape[1:] in ((), (1,)) and column.dtype.kind in "iufMmU":
            return cells.column_of(np.ravel(self.load(index)))
        if isinstance(column, pa.Array) and not (pa.types.is_nested(column.type) or "binary" in str(column.type)):
            return column
        return pa.nulls(0)

    def error(self, index: int, problem: str, row: int | np.integer | None = None) -> InputError:
        place = row if row is None or self.places is None else self.places[row]
        return replace(self.source, labels={}).error(self.header[index], problem, place)  # type: ignore[arg-type]

    def without_unit_rows(self) -> "Table":
        """Moves the rows above the first value, which hold units or descriptions, into `units`."""
        if not self.is_arrow or not any(map(cells.is_text, self.columns)):
            return self
        tops = {index: cells.words(self.peek(index)[:10]).to_pylist() for index, name in enumerate(self.header) if name}
        rows = list(zip(*filter(None, tops.values()), strict=True))
        first = next((number for number, row in enumerate(rows) if any(map(cells.is_value, row))), 0)
        count = sum(map(any, rows[:first]))
        if not 0 < count <= _UNIT_ROWS:
            return self
        places = np.arange(len(self.columns[0])) if self.places is None else self.places
        self.source.note(f"the rows before {self.source.unit} {places[first]} hold no numbers, and are read as units")
        units = {index: " ".join(top[:first]) for index, top in tops.items()}
        return replace(self, columns=[column[first:] for column in self.columns], places=places[first:], units=units)


def load_array(name: str, key: str, values: Nested) -> Nested:
    """Reads a stored array, or a group of them, unless it is past a limit."""
    if isinstance(values, Mapping):
        parts = {str(part).removeprefix("_index_"): array for part, array in values.items()}  # Minari's Tuple
        return {part: load_array(name, f"{key}/{part}", array) for part, array in parts.items()}
    check_size(f"{name}: {key!r}", getattr(values, "shape", ()))
    if not isinstance(values, pa.Array) and values.dtype.itemsize > MAX_CELL_BYTES:
        raise InputError(f"{name}: {key!r} has cells of {values.dtype.itemsize:,} bytes; the limit is {MAX_CELL_BYTES}")
    array = np.asarray(values)
    if not array.ndim:
        raise InputError(f"{name}: {key!r} is a single value; expected an array with a row a step")
    return array
