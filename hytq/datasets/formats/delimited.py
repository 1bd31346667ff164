"""CSV and its kin: finding the header and the delimiter, and reading the cells as text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hytq.datasets.formats import text_files
from hytq.datasets.messages import SKIP_HINT, Source, counted
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import check_width
from hytq.datasets.tables import cells, headers
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_DELIMITERS = "\t;|, "  # the later ones also occur within cells
_HEADER_LINES = 60  # how far down a header may be, below titles and comments


@dataclass(frozen=True)
class _Layout:
    """One way to read the top of a file. There is one for each delimiter, and that of the highest merit is taken."""

    delimiter: str
    header: list[str]
    start: int  # the number of lines before the first row
    merit: tuple[int, bool]  # how many of its names a log could use, and whether the delimiter is in most lines


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    yield parse(Source(str(path), "line"), text_files.read_text(path), _DELIMITERS, options)


def parse(source: Source, content: bytes, delimiters: str, options: ReadOptions) -> Table:
    """Finds the layout from the first lines, and reads all the cells as text."""
    lines = content[: 1 << 23].splitlines(keepends=True)[: 3 * _HEADER_LINES]
    offsets = np.cumsum([0, *map(len, lines)])
    lines = lines[: offsets.searchsorted(1 << 18) + 3]  # a few will do if they are very long
    texts = [line.decode(errors="replace") for line in lines]
    middle_line = texts[len(texts) // 2]
    check_width(source.name, max(map(middle_line.count, ",;\t|")) + 1)
    layout = max((_layout(texts, delimiter, options) for delimiter in delimiters), key=lambda layout: layout.merit)
    body = memoryview(content)[offsets[layout.start] :]
    if layout.delimiter == " ":  # aligned columns have runs of spaces between them
        body = memoryview(b"\n".join(b" ".join(line.split()) for line in bytes(body).splitlines()))
    columns, places = _cells(source, body, layout, options.skip_bad_rows)
    titles = tuple(text.strip(f'{layout.delimiter}" \r\n') for text in texts[: max(0, layout.start - 1)])
    return Table(source, layout.header, columns, places, titles=titles, decimal_commas=layout.delimiter == ";")


def _layout(texts: list[str], delimiter: str, options: ReadOptions) -> _Layout:
    """The header is the line with the most names, among those that are about as wide as most lines."""
    rows = {number: row for number, text in enumerate(texts) if any(row := _split(text, delimiter))}
    widths = Counter(len(row) for row in rows.values() if len(row) > 1)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    is_common = 2 * widths.total() > len(rows)

    known_names = {}
    scores = {}
    for number, row in rows.items():
        if number < _HEADER_LINES:
            names = [cell for cell in row if cell and not cells.is_value(cell)]
            known_names[number] = len(headers.recognised(names, options))
            about_as_wide = len(row) == width or (abs(len(row) - width) == 1 and len(row) > 1)
            if about_as_wide or known_names[number] > 1:
                scores[number] = len(names) + known_names[number]
    best = max(scores, key=scores.__getitem__, default=0)
    header = rows.get(best, [])
    known = known_names.get(best, 0)

    if not known and (_is_data(header) or not header):
        start = min((number for number, row in rows.items() if len(row) == width), default=0)
        return _Layout(delimiter, [f"{headers.UNNAMED}{index + 1}" for index in range(width)], start, (0, is_common))
    if known == 1 and not is_common:  # one word of a title, perhaps
        known = 0
    below = [row for number, row in rows.items() if number > best][:-1]  # the last line may be cut off
    return _Layout(delimiter, _as_wide_as(header, below), best + 1, (known, is_common))


def _split(line: str, delimiter: str) -> list[str]:
    line = re.sub(r"^[#%] *", "", line)  # as np.savetxt writes a header
    if delimiter == " ":
        line = " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:  # a cell is longer than any name
        return []


def _is_data(row: list[str]) -> bool:
    """Says whether most cells are values, and not just 0, 1, 2, … as pandas names columns."""
    filled = list(filter(None, row))
    return filled != list(map(str, range(len(filled)))) and 2 * sum(map(cells.is_value, filled)) > len(filled)


def _as_wide_as(header: list[str], rows: list[list[str]]) -> list[str]:
    """Every row may have one cell more or fewer: a trailing delimiter, R's row names, or LabVIEW's empty comment."""
    surplus = {len(row) - len(header) for row in rows}
    if surplus == {1} and not any(row[-1] for row in rows):
        return [*header, ""]
    if surplus == {1} and [row[0] for row in rows] == [str(number + 1) for number in range(len(rows))]:
        return ["", *header]
    if surplus == {-1} and header[-1].lower() in ("", "comment"):
        return header[:-1]
    return header


def _cells(source: Source, body: memoryview, layout: _Layout, skip_bad: bool) -> tuple[list[pa.Array], np.ndarray]:
    """Returns the columns as text, and the line on which each row starts."""
    columns, uneven_rows = _read_csv(body, layout)
    heights = np.ones(len(columns[0]) + len(uneven_rows), np.int64)  # the number of lines that each row takes
    kept = np.ones(len(heights), bool)
    for row in uneven_rows:
        kept[row.number - 1] = False
        heights[row.number - 1] += row.text.count("\n")
    whole_row = rf"\n(.*[{layout.delimiter}]){{{min(100, len(columns) - 1)}}}"
    for name, column in zip(layout.header, columns, strict=True):
        if b"\n" in bytes(column.buffers()[2]):
            heights[kept] += pc.count_substring(column, "\n").to_numpy()
            if cells.matches(column, whole_row).any():
                raise InputError(f"{source.name}: a cell of {name!r} holds whole rows; is a quote left open?")
    lines = layout.start + 1 + np.cumsum(heights) - heights

    for row in uneven_rows:
        is_blank = not row.text.strip(f' \t"{layout.delimiter}\x1a')
        if is_blank or row.text.startswith("#"):
            continue
        line = int(lines[row.number - 1])
        if not skip_bad:
            raise InputError(
                f"{source.name}, line {line} has {counted(row.actual_columns, 'cell')}; expected {len(columns)}, as "
                f"in the header: the file may be cut off{SKIP_HINT}"
            )
        source.skipped[line] = "the number of cells"
    return columns, lines[kept]


def _read_csv(body: memoryview, layout: _Layout) -> tuple[list[pa.Array], list[pyarrow.csv.InvalidRow]]:
    """Returns the columns as text, and the rows that were left out for having too few or too many cells."""
    names = list(map(str, range(len(layout.header))))
    uneven_rows = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven_rows.append(row)
        return "skip"

    # Not the streaming reader, whose threads can outlive an error and then abort Python as it exits.
    columns = pyarrow.csv.read_csv(
        pa.BufferReader(body or b"\n"),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
        pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, cells.TEXT)),
    ).columns
    for index, column in enumerate(columns):  # one at a time, so that the table is never held twice
        columns[index] = column.combine_chunks()
        pa.default_memory_pool().release_unused()
    return columns, uneven_rows
