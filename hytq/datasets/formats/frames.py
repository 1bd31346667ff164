"""Tables whose columns have types: Arrow tables, DataFrames, and dicts of columns."""

import contextlib
import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from hytq.datasets.messages import Source
from hytq.datasets.rows import Nested
from hytq.datasets.tables import cells
from hytq.datasets.tables.table import Table


def table_of_arrow(source: Source, table: pa.Table, places: np.ndarray | None = None) -> Table:
    """A struct gives the columns `name.part`."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return Table(source, table.column_names, list(map(cells.column_of, table.columns)), places)


def table_of_frame(frame: Nested) -> Table:
    """Takes pandas' DataFrame, or any table that Arrow can, as Polars'. A named index is a column, and so are dates."""
    if not hasattr(frame, "iloc"):
        return table_of_arrow(Source("data"), pa.table(frame))
    series = list(frame.items())
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if (name or values.dtype.kind == "M") and name not in frame.columns:
            series.append((name or "index", values))
    columns = [cells.column_of(values) for _, values in series]
    return table_of_arrow(Source("data"), pa.table(columns, [str(name).strip() for name, _ in series]))


def columns_of(content: Mapping) -> dict[str, Nested]:
    """Returns Python's values as a table's columns. A simulator's own Dict or Tuple observations become a group."""
    return {str(key): _column(str(key), values) for key, values in content.items()}


def _column(key: str, values: Nested) -> Nested:
    if isinstance(values, tuple) and "obs" in key:
        values = dict(enumerate(values))
    if isinstance(values, Mapping):
        return columns_of(values)
    is_typed = isinstance(values, np.ndarray) and values.dtype != object
    if is_typed or isinstance(values, str) or not np.iterable(values):
        return np.asarray(values)
    first = next(iter(values), None)
    if isinstance(first, Mapping):
        return columns_of({part: [(row or {}).get(part) for row in values] for part in first})
    if isinstance(first, tuple) and not all(map(np.isscalar, first)):
        return columns_of(dict(enumerate(map(list, itertools.zip_longest(*values)))))
    if isinstance(first, list | tuple | np.ndarray):
        with contextlib.suppress(ValueError):  # rows that differ in length are refused later, if they are used
            return np.array(list(values))
    return cells.column_of(values)
