"""JSON logs: an object a line, or a list of such objects, or one object of columns."""

import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.json

from hytq.datasets.formats import frames, layouts, text_files
from hytq.datasets.messages import SKIP_HINT, Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import MAX_ROWS
from hytq.datasets.tables import cells
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

MAX_DOCUMENT_VALUES = 100_000_000
_BLOCK_BYTES = 1 << 20

Block = tuple[dict[str, pa.Array], np.ndarray]  # some lines as columns by key, and the number of each line


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    try:
        table = _parse(path, text_files.read_text(path), options.skip_bad_rows)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deep to be read") from error
    yield table


def _parse(path: Path, content: bytes, skip_bad: bool) -> Table:
    text_files.check_count(path, content.count(b"{"), MAX_ROWS, "objects")
    if re.match(rb"\s*(\[|\{\s*\n|.*\s*\Z)", content):  # a list, an indented object, or a single line
        return _document(path, content)
    source = Source(str(path), "line")
    return _table(source, list(_blocks(source, content, skip_bad)))


def _document(path: Path, content: bytes) -> Table:
    text_files.check_count(path, content.count(b","), MAX_DOCUMENT_VALUES, "values in one JSON list or object")
    try:
        document = json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno} is not valid JSON ({error.msg}); expected a list of objects, or one whole "
            "object a line; is the file cut off?"
        ) from error
    if isinstance(document, dict):
        if all(isinstance(column, dict) for column in document.values()):  # pandas numbers the rows
            document = {key: list(column.values()) for key, column in document.items()}
        if 2 * sum(isinstance(value, list | dict) for value in document.values()) > len(document):
            return layouts.table_of(str(path), frames.columns_of(document))
    records = document if isinstance(document, list) else [document]  # a log of one line
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise InputError(f"{path}, record {number} is not an object; expected a list of objects, one a step")
    return _table(Source(str(path), "record"), [(_by_key(records), np.arange(len(records)) + 1)])


def _blocks(source: Source, content: bytes, skip_bad: bool) -> Iterator[Block]:
    """Python reads the first block of lines. Arrow, which is much quicker, reads any that has the same types."""
    file = io.BytesIO(content)
    first_line = 1
    columns: dict[str, pa.Array] = {}
    while text := file.read(_BLOCK_BYTES) + file.readline():
        numbers = first_line + np.arange(text.count(b"\n", 0, -1) + 1)
        first_line += len(numbers)
        table = _read_like(columns, text, len(numbers))
        if table:
            columns = dict(zip(table.column_names, map(cells.column_of, table.columns), strict=True))
        else:
            columns, numbers = _read_by_line(source, text, numbers, skip_bad)
        yield dict(columns), numbers


def _read_like(earlier: dict[str, pa.Array], text: bytes, count: int) -> pa.Table | None:
    """Returns the lines as a table with the earlier columns' types, or None unless each is one object that fits."""
    schema = pa.schema({key: column.type for key, column in earlier.items()})
    is_plain = text.startswith(b"{") and text.count(b"\n{") == count - 1 and b"NaN" not in text  # NaN is to be null
    if not (earlier and is_plain) or "null" in str(schema.types):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    return table if len(table) == count else None


def _read_by_line(source: Source, text: bytes, numbers: np.ndarray, skip_bad: bool) -> Block:
    records = {}
    for number, line in zip(numbers.tolist(), text.split(b"\n"), strict=False):
        try:
            record = json.loads(line.decode())
        except json.JSONDecodeError:
            record = None
        if isinstance(record, dict):
            records[number] = record
        elif line.strip() and skip_bad:
            source.skipped[number] = "invalid JSON"
        elif line.strip():
            raise InputError(f"{source.name}, line {number} is not valid JSON of one whole object{SKIP_HINT}")
    return _by_key(list(records.values())), np.array(list(records), int)


def _by_key(records: Sequence[dict]) -> dict[str, pa.Array]:
    keys = dict.fromkeys(itertools.chain.from_iterable(records))
    return {key: cells.column_of([record.get(key) for record in records]) for key in keys}


def _table(source: Source, blocks: list[Block]) -> Table:
    """Joins the blocks. A key that a block lacks is empty there."""
    whole = {}
    for key in dict.fromkeys(key for columns, _ in blocks for key in columns):
        parts = [columns.pop(key, pa.nulls(len(numbers))) for columns, numbers in blocks]
        if len({part.type for part in parts}) == 1:
            whole[key] = pa.chunked_array(parts)
        else:
            whole[key] = cells.column_of([value for part in parts for value in part.to_pylist()])
    return frames.table_of_arrow(source, pa.table(whole), np.concatenate([numbers for _, numbers in blocks]))
