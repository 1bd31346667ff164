"""CSV and its kin: finding the header and the delimiter, and reading the cells as text."""

import collections
import contextlib
import csv
import functools
import io
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from hytq.datasets.formats import text_files
from hytq.datasets.rows import MAX_ROWS, SKIP_HINT, RawLog, ReadOptions, check_width, counted
from hytq.datasets.tables import cells, headers
from hytq.datasets.tables.headers import Chunk, TableSource
from hytq.datasets.tables.table import read_table
from hytq.errors import InputError

_HEADER_LINES = 30  # how far down a header may be, below titles and comments
_DELIMITERS = "\t;|, "  # the later ones also occur within cells


@dataclass(frozen=True)
class _Dialect:
    delimiter: str
    header: list[str]
    above: list[bytes]  # the lines before the first row


def read(path: Path, options: ReadOptions) -> RawLog:
    text_files.check_size(path, {(b"\n", "lines"): MAX_ROWS})
    with text_files.lines(path) as file:
        lines = file.read(1 << 23).splitlines(keepends=True)[: _HEADER_LINES + 5]
    texts = [line.decode("utf-8-sig", "replace") for line in lines]
    if "\0" in texts[0]:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
    check_width(str(path), statistics.median_high(max(len(_split(text, mark)) for mark in ",;\t|") for text in texts))
    number, delimiter, header = _by_names(texts, options) or _by_shape(texts)
    if not headers.recognised(header, options) and _is_data(header):
        if not {"observation", "action"} <= {headers.field_of(key) for key in options.columns}:
            raise InputError(
                f"{path} has no header: line {number} holds values, not names; add one, or give the positions of its "
                f"{len(header)} columns from 1, as in --column observation=1,2 --column action=3 --column reward=4"
            )
        number, header = number - 1, [f"column #{index + 1}" for index in range(len(header))]
    header = _as_wide_as(header, [row for text in texts[number:] if any(row := _split(text, delimiter))][:-1])
    rows, dialect = RawLog(str(path), {}, unit="line"), _Dialect(delimiter, header, lines[:number])
    below = [row for text in texts[number:] if len(row := _split(text, delimiter)) == len(header)]
    chunks = functools.partial(_chunks, path, dialect, rows, options.skip_bad_rows)
    table = TableSource(header, below[len(below) // 2] if below else [], chunks, delimiter == ";")
    return read_table(rows, table, options)


def _as_wide_as(header: list[str], rows: list[list[str]]) -> list[str]:
    """Where every row has one cell more or fewer: a trailing delimiter, R's row names, or LabVIEW's empty comment."""
    widths = {len(row) - len(header) for row in rows}
    if widths == {1} and not any(row[-1] for row in rows):
        return [*header, ""]
    if widths == {1} and [row[0] for row in rows] == [str(number + 1) for number in range(len(rows))]:
        return ["", *header]
    return header[:-1] if widths == {-1} and header[-1].lower() in ("", "comment") else header


def _is_data(line: list[str]) -> bool:
    """Whether most cells are values, and not just 0, 1, 2, … as pandas names columns."""
    filled = [cell for cell in line if cell]
    return filled != [*map(str, range(len(filled)))] and 2 * sum(map(cells.is_value, filled)) > len(filled)


def _by_names(texts: list[str], options: ReadOptions) -> tuple[int, str, list[str]] | None:
    """The line and delimiter that give the most names which a log could use."""

    def merit(one: tuple[int, str, list[str]]) -> tuple[int, bool, int]:
        names = len(one[2]) > 1 and not _is_data(one[2])  # a row of a tag and its value holds a name too
        return headers.recognised(one[2], options) if names else 0, one[1] != " ", len(one[2])

    numbered = enumerate(texts[:_HEADER_LINES], 1)
    best = max(((number, mark, _split(text, mark)) for number, text in numbered for mark in ",;\t| "), key=merit)
    # One such name may be a word of a title, unless the lines below have as many cells.
    return best if merit(best)[0] > (len(best[2]) != len(_by_shape(texts)[2])) else None


def _by_shape(texts: list[str]) -> tuple[int, str, list[str]]:
    """The delimiter that most lines have, and the first line with as many cells as most of those."""
    filled = [text for text in texts if text.strip() and not text.startswith("#")]
    mark = next((one for one in _DELIMITERS if 2 * sum(len(_split(x, one)) > 1 for x in filled) > len(filled)), ",")
    split = [_split(text, mark) for text in texts]
    widths = collections.Counter(len(row) for row in reversed(split) if any(row)).most_common(1) or [(0, 0)]
    number = next((index for index, row in enumerate(split) if len(row) == widths[0][0] and any(row)), 0)
    above = split[number - 1] if number else []
    number -= len(above) == len(split[number]) - 1 > 1 and not split[number][-1]  # the rows end in a delimiter
    return number + 1, mark, split[number]


def _split(line: str, delimiter: str) -> list[str]:
    line = re.sub(r"^[#%] *", "", line)  # as np.savetxt writes a header
    try:
        line = " ".join(line.split()) if delimiter == " " else line
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell longer than any name
        return []


def _chunks(path: Path, dialect: _Dialect, rows: RawLog, skip_bad: bool, used: list[int]) -> Iterator[Chunk]:
    passed: list[int] = []
    ragged: list[tuple[int, int]] = []  # a row's number and its cells
    above, width = len(dialect.above), len(dialect.header)

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{dialect.delimiter}\x1a') and not row.text.startswith("#"):
            ragged.append((row.number, row.actual_columns))
            if not skip_bad:
                return "error"
        passed.append(row.number)
        return "skip"

    names = [str(index) for index in used]
    reading = pyarrow.csv.ReadOptions(column_names=list(map(str, range(width))), use_threads=False, block_size=1 << 22)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=dialect.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
    )
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names)
    with pa.input_stream(str(path)) as file:
        file.read(sum(map(len, dialect.above)))
        source = pa.BufferReader(_single_spaced(file.read())) if dialect.delimiter == " " else file
        try:
            # Not the streaming reader: its threads can outlive an error, and then abort Python as it exits.
            batches = collections.deque(pyarrow.csv.read_csv(source, reading, parsing, as_text).to_batches())
        except pa.ArrowInvalid as error:
            if "Empty CSV file" in str(error):
                return
            if "invalid UTF8" in str(error):
                raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from error
            if ragged and not skip_bad:
                (number, count), inner = ragged[0], _inner_breaks(path, dialect)
                where = f"line {above + number + np.searchsorted(inner, number)} has {counted(count, 'cell')}"
                problem = f"expected {width}, as in the header: the file may be cut off{SKIP_HINT}"
                raise InputError(f"{path}, {where}; {problem}") from error
            raise
    inner = _inner_breaks(path, dialect) if _more_lines(path, above + len(passed) + sum(map(len, batches))) else []
    rows.skipped |= {above + at + int(np.searchsorted(inner, at)): "the number of cells" for at, _ in ragged}
    done, kept_before = 0, np.array(passed) - np.arange(len(passed))
    while batches:
        batch = batches.popleft()
        numbers = np.arange(done + 1, (done := done + len(batch)) + 1)
        numbers += np.searchsorted(kept_before, numbers, side="right")
        numbers += above + np.searchsorted(inner, numbers)
        yield dict(zip(used, batch.columns, strict=True)), numbers


def _more_lines(path: Path, rows: int) -> bool:
    with text_files.lines(path) as file:
        counts = [(block.count(b"\n"), block[-1:] != b"\n") for block in iter(lambda: file.read(1 << 22), b"")]
    return sum(count for count, _ in counts) + counts[-1][1] > rows


def _inner_breaks(path: Path, dialect: _Dialect) -> list[int]:
    """For each line break within a cell, the number of its row."""
    found: list[int] = []
    with text_files.lines(path) as file, contextlib.suppress(csv.Error):  # a cell longer than `csv` reads
        file.read(sum(map(len, dialect.above)))
        reader = csv.reader(io.TextIOWrapper(file, "latin-1", newline=""), delimiter=dialect.delimiter)
        for number, _ in enumerate(reader, 1):
            found += [number] * (reader.line_num - number - len(found))
    return found


def _single_spaced(text: bytes) -> bytes:
    return b"\n".join(b" ".join(line.split()) for line in text.splitlines())
