"""Tables whose columns have types: Parquet and Excel files, DataFrames, and dicts of columns."""

import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hytq.datasets.formats import arrays
from hytq.datasets.rows import FIELDS, RawLog, ReadOptions, check_size
from hytq.datasets.tables import headers
from hytq.datasets.tables.headers import Chunk, TableSource
from hytq.datasets.tables.table import read_table
from hytq.errors import InputError


def read_parquet(path: Path, options: ReadOptions) -> RawLog:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_size(str(path), (file.metadata.num_rows,))
        empty = unnested(file.schema_arrow.empty_table())

        def chunks(used: list[int]) -> Iterator[Chunk]:
            done = 0
            for batch in file.iter_batches(use_threads=False):
                table = unnested(pa.Table.from_batches([batch]))
                places = np.arange(done, done := done + len(batch))
                yield {index: table.column(index).combine_chunks() for index in used}, places

        table = TableSource(empty.column_names, first_row(empty.columns), chunks)
        return read_table(RawLog(str(path), {}), table, options)


def read_excel(path: Path, options: ReadOptions) -> RawLog:
    """The first sheet that has a log's names, or else the first with any cells."""
    import python_calamine

    try:
        book = python_calamine.CalamineWorkbook.from_path(str(path))
        sheets = [book.get_sheet_by_name(name).to_python() for name in book.sheet_names]
    except python_calamine.CalamineError as error:
        raise ValueError(error) from error
    places = [(sheet, at, [str(one) for one in row]) for sheet in sheets for at, row in enumerate(sheet[:30])]
    sheet, at, header = max(places, key=lambda one: (headers.recognised(one[2], options), sum(map(bool, one[2]))))
    columns = ([_cell(row[index]) for row in sheet[at + 1 :]] for index in range(len(header)))
    return _read_columns(str(path), zip(header, columns, strict=True), options)


def _cell(value: Any) -> Any:
    """A time at midnight comes as a date, and Arrow would then drop the others' hours."""
    return None if value == "" else datetime.combine(value, time()) if type(value) is date else value


def is_frame(source: object) -> bool:
    """pandas' DataFrame, or any table that Arrow can take, as Polars' is."""
    return hasattr(source, "columns") and (hasattr(source, "iloc") or hasattr(source, "__arrow_c_stream__"))


def read_frame(name: str, frame: Any, options: ReadOptions) -> RawLog:
    if not hasattr(frame, "iloc"):
        table = pa.table(frame)
        return _read_columns(name, zip(table.column_names, table.columns, strict=True), options)
    index = frame.index  # a named level is a column too, and so are dates
    levels = [(key or "index", index.get_level_values(level)) for level, key in enumerate(index.names)]
    levels = [(key, one) for key, one in levels if (one.name or one.dtype.kind == "M") and key not in frame.columns]
    return _read_columns(name, [*frame.items(), *levels], options)


def read_dict(name: str, content: Mapping[str, Any], options: ReadOptions) -> RawLog:
    """As arrays, unless only a table's rules can read it."""
    keys = arrays.keys_of(content, options)
    spare = [str(key) for key in content if key not in keys.values()]
    # Text where numbers belong is for a table's cells, unless the key is one that only arrays have.
    cells = [key for field, key in keys.items() if options.skip_bad_rows or key not in FIELDS[field]]
    if not arrays.has_layout(content) and (
        headers.could_give(spare, {*options.fields} - {*keys}, options)
        or options.columns.keys() - FIELDS.keys()
        or any(own in content for own in options.disturbances.values())
        or any(_holds_text(content[key]) for key in cells if key not in (keys.get("episode"), keys.get("time")))
    ):
        return _read_columns(name, content.items(), options)
    return arrays.read(name, content, options)


def _holds_text(values: Any) -> bool:
    kind = getattr(getattr(values, "dtype", None), "kind", "O" if isinstance(values, list) else "")
    return kind == "U" or (kind == "O" and any(isinstance(value, str) for value in values))


def _read_columns(name: str, items: Iterable[tuple[Any, Any]], options: ReadOptions) -> RawLog:
    columns = [column for key, values in items for column in _parts(str(key), values)]

    def chunks(used: list[int]) -> Iterator[Chunk]:
        (first, count), *others = [(columns[index][0], len(columns[index][1])) for index in used]
        check_size(name, (count,))
        for key, length in others:
            if length != count:
                raise InputError(f"{name}: {key!r} has {length:,} rows; expected {count:,}, as {first!r} has")
        yield {index: typed(columns[index][1]) for index in used}, np.arange(count)

    sample = [str(next(iter(values), ""))[:40] for _, values in columns]
    return read_table(RawLog(name, {}), TableSource([key for key, _ in columns], sample, chunks), options)


def _parts(key: str, values: Any) -> Iterator[tuple[str, Any]]:
    """A column as it is, or a column `key.part` for each part of its dicts."""
    if isinstance(values, pa.ChunkedArray):
        table = unnested(pa.table({key: values}))
        yield from zip(table.column_names, table.columns, strict=True)
    elif isinstance(values, Mapping):
        for part, one in values.items():
            yield from _parts(f"{key}.{part}", one)
    elif isinstance(values, str) or not np.iterable(values):
        yield key, []
    elif isinstance(first := next(iter(values), None), Mapping):
        for part in first:
            yield from _parts(f"{key}.{part}", [one.get(part) if isinstance(one, Mapping) else None for one in values])
    else:
        yield key, values


def typed(values: Any) -> pa.Array:
    """A sequence as a column. Cells of mixed types, as true beside 0, become text."""
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(typed(values.ravel()), values[:1].size)
    try:
        column = values if isinstance(values, pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        column = pa.array([one if one is None or isinstance(one, str) else _text(one) for one in values], pa.string())
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _text(value: Any) -> str:
    if hasattr(value, "tolist") or isinstance(value, list | tuple):
        return json.dumps(value, default=lambda one: one.tolist() if hasattr(one, "tolist") else str(one))
    return str(value)


def unnested(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def first_row(columns: Iterable[pa.Array]) -> list[str]:
    """As text. Any column of dates or times gives a time."""
    return ["0:00" if pa.types.is_temporal(one.type) else str(one[0])[:40] if len(one) else "" for one in columns]
