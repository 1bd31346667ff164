"""Logs that are a table, a row a step: CSV, JSON Lines and Parquet."""

import collections
import csv
import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from hytq.datasets import headers
from hytq.datasets.cells import Cells
from hytq.datasets.episodes import ranks
from hytq.datasets.rows import RawLog, check_size, counted, nest
from hytq.errors import InputError

MAX_TEXT_BYTES = 4_000_000_000
_JSON_BATCH = 2_000
_HEADER_LINES = 30  # how far down a header may be, below titles and comments

Batch = tuple[dict[int, pa.Array], np.ndarray]  # the columns in use, by position; and each row's place in the file


def read_csv(path: Path, columns: Mapping[str, str]) -> RawLog:
    _check_text_size(path)
    with path.open("rb") as file:
        lines = file.read(1 << 23).splitlines(keepends=True)[:_HEADER_LINES]
    texts = [line.decode("utf-8-sig", "replace") for line in lines]
    if "\0" in texts[0]:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
    options = [(number, mark, _split(text, mark)) for number, text in enumerate(texts, 1) for mark in ",;\t|"]
    number, delimiter, header = max(options, key=lambda one: (headers.recognised(one[2], columns), len(one[2])))
    plan = headers.plan(str(path), header, columns)
    batches = _csv_batches(path, lines[:number], delimiter, len(header), headers.used(plan))
    return _assemble(RawLog(str(path), {}, unit="line"), header, plan, batches, Cells(delimiter == ";"))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell longer than any name
        return []


def _csv_batches(path: Path, above: list[bytes], delimiter: str, width: int, used: list[int]) -> Iterator[Batch]:
    skipped: list[int] = []
    ragged: list[str] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{delimiter}\x1a') or row.text.startswith("#"):
            skipped.append(row.number)
            return "skip"
        ragged.append(f"line {len(above) + row.number} has {counted(row.actual_columns, 'cell')}")
        return "error"

    names = [str(index) for index in used]
    reading = pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=1 << 22)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names)
    with pa.OSFile(str(path)) as file:
        if file.seek(sum(map(len, above))) == file.size():
            return
        try:
            # Not the streaming reader: its threads can outlive an error, and then abort Python as it exits.
            batches = collections.deque(pyarrow.csv.read_csv(file, reading, parsing, as_text).to_batches())
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from error
            if ragged:
                raise InputError(
                    f"{path}, {ragged[0]}; expected {width}, as in the header: is the file cut off?"
                ) from error
            raise
    done, kept_before = 0, np.array(skipped) - np.arange(len(skipped))
    while batches:
        batch = batches.popleft()
        numbers = np.arange(done + 1, (done := done + len(batch)) + 1)
        numbers += len(above) + np.searchsorted(kept_before, numbers, side="right")
        yield dict(zip(used, batch.columns, strict=True)), numbers


def read_json_lines(path: Path, columns: Mapping[str, str]) -> RawLog:
    _check_text_size(path)
    with path.open(encoding="utf-8-sig") as file:
        chunks = _json_chunks(path, file)
        if (first := next(chunks, None)) is None:
            raise InputError(f"{path} holds no steps")
        header = list(first[0])
        plan = headers.plan(str(path), header, columns)

        def batches() -> Iterator[Batch]:
            for values, lines in itertools.chain([first], chunks):
                if late := [key for key in values.keys() - header if headers.recognised([key], columns)]:
                    raise InputError(f"{path}: {late[0]!r} is missing from the first lines; expected it on every line")
                blank = [None] * len(lines)
                yield {index: _typed(values.get(header[index], blank)) for index in headers.used(plan)}, lines

        return _assemble(RawLog(str(path), {}, unit="line"), header, plan, batches(), Cells(False))


def _json_chunks(path: Path, file: Iterable[str]) -> Iterator[tuple[dict[str, list], np.ndarray]]:
    lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    while chunk := list(itertools.islice(lines, _JSON_BATCH)):
        records = []
        for number, line in chunk:
            if not line.lstrip().startswith("{"):
                raise InputError(
                    f"{path}, line {number} starts with {line.strip()[:8]!r}; expected a JSON object a line"
                )
            try:
                records.append(json.loads(line))
            except json.JSONDecodeError as error:
                problem = f"is not valid JSON ({error.msg}); expected one whole object a line"
                raise InputError(f"{path}, line {number} {problem}; is the file cut off?") from error
        yield dict(_by_key(records)), np.array([number for number, _ in chunk])


def _by_key(records: Sequence[dict[str, Any]], prefix: str = "") -> Iterator[tuple[str, list]]:
    """A column for each key. An object within an object gives the columns `key.part`."""
    for key in dict.fromkeys(itertools.chain.from_iterable(records)):
        values: list = [record.get(key) for record in records]
        if {*map(type, values)} - {type(None)} == {dict}:
            yield from _by_key([value or {} for value in values], f"{prefix}{key}.")
        else:
            yield prefix + key, values


def _typed(values: list) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # mixed types, as true beside 0
        return pa.array([value if value is None or isinstance(value, str) else json.dumps(value) for value in values])


def read_parquet(path: Path, columns: Mapping[str, str]) -> RawLog:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_size(str(path), (file.metadata.num_rows,))
        header = _unnested(file.schema_arrow.empty_table()).column_names
        plan = headers.plan(str(path), header, columns)

        def batches() -> Iterator[Batch]:
            done = 0
            for batch in file.iter_batches(use_threads=False):
                table = _unnested(pa.Table.from_batches([batch]))
                places = np.arange(done, done := done + len(batch))
                yield {index: table.column(index).combine_chunks() for index in headers.used(plan)}, places

        return _assemble(RawLog(str(path), {}), header, plan, batches(), Cells(False))


def _unnested(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _check_text_size(path: Path) -> None:
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit for a text log is {MAX_TEXT_BYTES:,}")


def _assemble(
    rows: RawLog, header: Sequence[str], plan: headers.Plan, batches: Iterable[Batch], cells: Cells
) -> RawLog:
    blocks: dict[str, list] = {path: [] for path in plan}
    places, count = [], 0
    for batch in batches:
        columns, numbers = _without_blanks(*batch)
        if not len(numbers):
            continue
        places.append(numbers)
        for path, source in plan.items():
            parts = []
            for index in source if isinstance(source, list) else [source]:
                refuse = functools.partial(_refusal, rows, header[index], numbers)
                parts.append(
                    _names(columns[index], refuse) if path == "episode" else cells.numbers(columns[index], refuse)
                )
            block = np.column_stack(parts) if isinstance(source, list) else parts[0]
            with np.errstate(over="ignore"):  # a value too large becomes infinite, and is refused as such
                blocks[path].append(block)
        count += len(numbers)
        check_size(rows.name, (count, sum(blocks[one][-1][0].size for one in plan if one.startswith("observation"))))
    if not places:
        raise InputError(f"{rows.name} holds no steps")
    if doubt := cells.finish():
        rows.notes.append(f"warning: {doubt}")
    rows.places = np.concatenate(places)
    rows.labels = {path: _label(header, source) for path, source in plan.items()}
    rows.components = {
        path: [header[index].strip() for index in one] for path, one in plan.items() if isinstance(one, list)
    }
    rows.fields = nest({path: _whole_column(rows, path, blocks.pop(path)) for path in plan}, ".")
    used = set(headers.used(plan))
    rows.note_unused("columns", [name for index, name in enumerate(header) if index not in used and name.strip()])
    return rows


def _refusal(rows: RawLog, column: str, places: np.ndarray, row: int, problem: str) -> InputError:
    return InputError(f"{rows.name}, {rows.unit} {places[row]}: {column.strip()!r} {problem}")


def _label(header: Sequence[str], source: int | list[int]) -> str:
    names = [header[index].strip() for index in (source if isinstance(source, list) else [source])]
    return names[0] if len(names) == 1 else f"{names[0]} … {names[-1]}"


def _without_blanks(columns: dict[int, pa.Array], places: np.ndarray) -> Batch:
    blank = np.ones(len(places), bool)
    for column in columns.values():
        text = pa.types.is_string(column.type)
        empty = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if text else column.is_null()
        if not (blank := blank & empty.to_numpy(zero_copy_only=False)).any():
            return columns, places
    return {index: column.filter(~blank) for index, column in columns.items()}, places[~blank]


def _names(column: pa.Array, refuse: functools.partial) -> pa.Array:
    """Episodes are named by text, so that 007 is not 7 and a long number keeps its digits."""
    try:
        names = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    except pa.ArrowException:
        raise refuse(0, f"holds {column.type}; expected an episode's name or number") from None
    if (row := pc.index(names, "").as_py()) >= 0:
        raise refuse(row, "is empty; expected an episode's name or number on every row")
    return names


def _whole_column(rows: RawLog, path: str, blocks: list) -> np.ndarray:
    if path == "episode":
        coded = pa.chunked_array(blocks).dictionary_encode().combine_chunks()
        return ranks(coded.dictionary.to_pylist())[coded.indices.to_numpy()]
    shape, row = next((block.shape[1:] for block in blocks if block.ndim > 1), ()), 0
    for index, block in enumerate(blocks):
        if block.shape[1:] != shape:
            if not np.isnan(block).all():
                raise rows.error(path, f"has {block[0].size} values; expected {np.prod(shape)}, as in other rows", row)
            blocks[index] = np.full((len(block), *shape), np.nan, block.dtype)
        row += len(block)
    return np.concatenate(blocks)
