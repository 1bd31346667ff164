"""JSON logs: an object a line, or a list of such objects, or one object of columns."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from hytq.datasets.formats import columnar, text_files
from hytq.datasets.rows import MAX_ROWS, SKIP_HINT, RawLog, ReadOptions
from hytq.datasets.tables import headers
from hytq.datasets.tables.headers import Chunk, TableSource
from hytq.datasets.tables.table import read_table
from hytq.errors import InputError

MAX_DEPTH = 32
MAX_DOCUMENT_VALUES = 100_000_000
_BLOCK_BYTES = 1 << 22
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_Block = tuple[dict[str, pa.Array], np.ndarray]  # the columns by name, and each row's place in the file


def read(path: Path, options: ReadOptions) -> RawLog:
    with text_files.lines(path) as file:
        opening = file.read(_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8).strip()
    most = {(b"\n", "lines"): MAX_ROWS, (b"{", "objects"): MAX_ROWS}
    if b"\n" not in opening or opening.startswith((b"[", b"{\n", b"{\r")):  # it is read whole
        most[b",", "values in one JSON list or object"] = MAX_DOCUMENT_VALUES
    text_files.check_size(path, most)
    rows = RawLog(str(path), {}, unit="line")
    with text_files.lines(path) as file:
        if file.peek().startswith(codecs.BOM_UTF8):
            file.read(len(codecs.BOM_UTF8))
        _check_depth(rows, start := file.read(_BLOCK_BYTES) + file.readline())
        if not _is_document(start):
            blocks = itertools.chain([start], iter(lambda: file.read(_BLOCK_BYTES) + file.readline(), b""))
            return _table(rows, _lines(rows, blocks, options.skip_bad_rows), options)
        try:
            content = json.loads((start + file.read()).decode())
        except RecursionError as error:
            raise _too_deep(rows) from error
        except json.JSONDecodeError as error:
            problem = f"is not valid JSON ({error.msg}); expected a list of objects, or one whole object a line"
            raise InputError(f"{path}, line {error.lineno} {problem}; is the file cut off?") from error
    if isinstance(content, dict):
        return columnar.read_dict(str(path), _columns(content), options)
    rows.unit = "record"
    if odd := [number for number, record in enumerate(content, 1) if not isinstance(record, dict)]:
        raise InputError(f"{path}, record {odd[0]} is not an object; expected a list of objects, one a step")
    return _table(rows, iter([(dict(_by_key(content)), np.arange(len(content)) + 1)]), options)


def _check_depth(rows: RawLog, block: bytes) -> None:
    """Before Arrow parses it, which overflows its stack on deep nesting."""

    def depth(text: bytes) -> int:
        marks = np.frombuffer(text.translate(bytes.maketrans(b"[{]}", b"\1\1\xff\xff"), _NOT_BRACKETS), np.int8)
        return int(marks.cumsum(dtype=np.int32).max(initial=0))

    def of_line(line: bytes) -> int:
        return depth(re.sub(rb'"(?:[^"\\]|\\.)*"', b"", line)) if len(line) > MAX_DEPTH else 0

    # A line that is cut off leaves brackets open, and those within text count for nothing.
    if depth(block) > MAX_DEPTH and max(map(of_line, block.splitlines())) > MAX_DEPTH:
        raise _too_deep(rows)


def _too_deep(rows: RawLog) -> InputError:
    return InputError(f"{rows.name} is nested over {MAX_DEPTH} deep, which is the limit")


def _is_document(start: bytes) -> bool:
    """Whether the file is one JSON value: a list, an object over several lines, or an object of columns."""
    first, _, rest = start.strip().partition(b"\n")
    if first.startswith(b"[") or first.strip() == b"{":
        return True
    try:
        return not rest and all(isinstance(one, list | dict) for one in json.loads(first).values())
    except (ValueError, AttributeError):
        return False


def _columns(content: dict[str, Any]) -> dict[str, Any]:
    """pandas writes each column as an object by row number."""
    by_row = all(isinstance(one, dict) for one in content.values())
    return {key: list(one.values()) for key, one in content.items()} if by_row else content


def _table(rows: RawLog, blocks: Iterator[_Block], options: ReadOptions) -> RawLog:
    filled = (block for block in blocks if len(block[1]))
    if (first := next(filled, None)) is None:
        raise InputError(f"{rows.name} holds no steps")
    header = list(first[0])

    def chunks(used: list[int]) -> Iterator[Chunk]:
        for columns, places in itertools.chain([first], filled):
            late = [key for key in columns.keys() - header if columns[key].null_count < len(places)]
            if late := [key for key in late if headers.recognised([key], options)]:
                raise InputError(f"{rows.name}: {late[0]!r} is missing from the first lines; expected it on every line")
            yield {index: columns.get(header[index], pa.nulls(len(places))) for index in used}, places

    return read_table(rows, TableSource(header, columnar.first_row(first[0].values()), chunks), options)


def _lines(rows: RawLog, blocks: Iterator[bytes], skip_bad: bool) -> Iterator[_Block]:
    done = 0
    for block in blocks:
        _check_depth(rows, block)
        lines = block.splitlines()
        initials = np.array([*map(bytes.lstrip, lines)], "S1")
        kept = np.flatnonzero(initials != b"")
        numbers, done = kept + done + 1, done + len(lines)
        if (initials[kept] == b"{").all() and (columns := _by_arrow(block, len(kept))) is not None:
            yield columns, numbers
            continue
        records = [_record(rows, lines[index], number, skip_bad) for index, number in zip(kept, numbers, strict=True)]
        whole = [record is not None for record in records]
        yield dict(_by_key(list(itertools.compress(records, whole)))), numbers[whole]


def _by_arrow(block: bytes, count: int) -> dict[str, pa.Array] | None:
    """The quick way, for `count` valid lines whose keys each keep to one type. It gives what `_by_key` would."""
    if b"[null" in block or b"[ null" in block:  # Arrow misplaces the values of a list that starts with null
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(block), reading)
        if dates := [(one.name, pa.string()) for one in table.schema if pa.types.is_timestamp(one.type)]:
            as_written = pyarrow.json.ParseOptions(explicit_schema=pa.schema(dates))
            table = pyarrow.json.read_json(pa.BufferReader(block), reading, as_written).select(table.column_names)
        table.validate(full=True)
    except pa.ArrowException:
        return None
    table = columnar.unnested(table)
    columns = {name: column.combine_chunks() for name, column in zip(table.column_names, table.columns, strict=True)}
    # An episode's number that is too long for an integer has lost digits.
    rounded = any(one.type == pa.float64() and (np.abs(one.drop_null()) >= 2**63).any() for one in columns.values())
    return None if rounded or len(table) != count else columns


def _record(rows: RawLog, line: bytes, number: int, skip_bad: bool) -> Any:
    text = line.decode().strip()
    problem = f"starts with {text[:8]!r}; expected a JSON object a line"
    try:
        if text.startswith("{"):
            return json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"is not valid JSON ({error.msg}); expected one whole object a line"
    if not skip_bad:
        raise InputError(f"{rows.name}, line {number} {problem}{SKIP_HINT}")
    rows.skipped[int(number)] = "invalid JSON"
    return None


def _by_key(records: Sequence[dict[str, Any]], prefix: str = "") -> Iterator[tuple[str, pa.Array]]:
    """A column for each key. An object within an object gives the columns `key.part`."""
    for key in dict.fromkeys(itertools.chain.from_iterable(records)):
        values: list = [record.get(key) for record in records]
        if {*map(type, values)} - {type(None)} == {dict}:
            yield from _by_key([value or {} for value in values], f"{prefix}{key}.")
        else:
            yield prefix + key, columnar.typed(values)
