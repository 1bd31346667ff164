"""Tags that share only their clock, as one table: a row for each tag and time, or a file or a sheet for each tag."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.messages import SKIP_HINT, Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables import cells, headers, time_columns, times
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_TAG = r"(tag|entity|var|variable|signal|item|point|sensor|channel|field|metric)_?(name|id|path)?|name|id"
_VALUE = r"(var|tag|float|int)?_?value|val|state|reading|wert"


def is_long(table: Table) -> bool:
    """Says whether the table has a row for each tag and time."""
    return table.is_arrow and bool(_columns(table, _TAG) and _columns(table, _VALUE))


def joined(tables: Sequence[Table], options: ReadOptions) -> Table | None:
    """Returns a table with a column for each tag, and a row for each time at which a wanted tag has a value.

    None means that the tables have no tags to join: one lacks times, or the only one has a column for each tag.
    """
    timed = []
    for table in tables:
        time_indices = time_columns.find(table, [], options) if table.is_arrow else []
        if time_indices:
            timed.append((table, time_indices))
        elif headers.may_be_a_log(table, options):
            return None
    if len(timed) < 2 and not any(is_long(table) for table, _ in timed):
        return None
    source = Source(" with ".join(table.source.name for table, _ in timed), "moment")
    parts: list[pa.Table] = []
    calendars = set()
    for number, (table, time_indices) in enumerate(timed):
        signals = [index for index, name in enumerate(table.header) if name and index not in time_indices]
        spacers = np.all([cells.blank(table.columns[index]) for index in signals or time_indices], axis=0)
        seconds, calendar = times.read(table, time_indices, spacers, options)
        calendars.add(calendar)
        table.source.report_skipped()
        source.notes.extend(table.source.notes)
        parts += _entries(table, signals, {"time": seconds, "file": np.full(len(seconds), number)}, options)
    if len(calendars) > 1:
        raise InputError(f"the times of {source.name} are of different kinds or span a clock change: export all in UTC")
    entries = pa.concat_tables(parts).filter(pc.is_finite(pc.field("time")) & (pc.field("tag") != ""))
    return _pivoted(source, entries, any(table.decimal_commas for table in tables), options)


def _pivoted(source: Source, entries: pa.Table, decimal_commas: bool, options: ReadOptions) -> Table:
    """Turns a row for each tag and time into a column for each tag. Only the wanted tags are filled in."""
    header = ["time", *entries["tag"].unique().to_pylist()]
    wanted = headers.used(headers.locate(Table(source, header, []), options))
    series = {index: entries.filter(pc.field("tag") == header[index]) for index in wanted if index}
    clock = np.unique(np.concatenate([tag["time"] for tag in series.values()]))
    columns = [pa.nulls(len(clock))] * len(header)
    columns[0] = pa.array(np.round(clock * 1e6).astype(np.int64), pa.duration("us"))
    bad = {}
    for index, tag in series.items():
        columns[index], bad[index] = _on_clock(source, header[index], tag, clock, options)
    places = np.arange(len(clock)) + 1
    return Table(source, header, columns, places, decimal_commas=decimal_commas, on_change=True, bad=bad)


def _columns(table: Table, pattern: str) -> list[int]:
    return [index for index, name in enumerate(table.header) if re.fullmatch(pattern, headers.bare(name))]


def _entries(table: Table, signals: list[int], stamps: dict, options: ReadOptions) -> Iterator[pa.Table]:
    """Yields the table's values, with a row for each tag and time."""
    for index in _columns(table, _VALUE)[:1] if is_long(table) else signals:
        if not len(table.peek(index)):
            continue
        values = cells.text(table.columns[index])
        bad = table.bad.get(index, np.zeros(len(values), bool))
        if is_long(table):
            tags = cells.text(table.columns[_columns(table, _TAG)[0]])
        else:
            tags = pa.repeat(pa.scalar(_tag_name(table, index, options), cells.TEXT), len(values))
        # Where a row speaks of one tag alone, an empty cell is a fault and not a value that stays.
        kept = bad | ~cells.blank(values) | (index in _columns(table, _VALUE))
        values = pc.if_else(cells.blank(values), "nan", values)
        yield pa.table({"tag": tags, "value": values, "bad": bad, **stamps}).filter(kept)


def _tag_name(table: Table, index: int, options: ReadOptions) -> str:
    """A column that is only called `Value` takes the wanted name that ends the title, or the sheet's or file's name."""
    wanted = sorted(headers.wanted_names(options), key=len, reverse=True)
    if index not in _columns(table, _VALUE) or headers.bare(table.header[index]) in wanted:
        return table.header[index]
    for name in wanted:
        if any(re.search(rf"(^|[\W_]){re.escape(name)}$", headers.bare(title)) for title in table.titles):
            return name
    return (*table.titles, table.header[index])[0]


def _on_clock(
    source: Source, name: str, tag: pa.Table, clock: np.ndarray, options: ReadOptions
) -> tuple[pa.Array, np.ndarray]:
    """Returns a tag's cell at each time, which is null where it has none, and marks those of bad quality."""
    rows = clock.searchsorted(tag["time"])
    entries = np.full(len(clock), -1)
    entries[rows] = np.arange(len(rows))
    given = entries >= 0
    files = tag["file"].to_numpy()
    if np.count_nonzero(np.diff(files[entries[given]])) > 2 * np.ptp(files):
        raise InputError(f"{source.name}: several files give {name!r} for one period; expected one file for each tag")
    values = tag["value"].combine_chunks()
    column = values.take(pa.array(entries, mask=~given))
    clashes = np.bincount(rows, pc.not_equal(column.take(rows), values), len(clock)) > 0
    if clashes.any() and not options.skip_bad_rows:
        raise InputError(
            f"{source.name}: {name!r} has two values at one time; if the stamps are too coarse, or the clocks changed, "
            f"export them in UTC and with their seconds{SKIP_HINT}"
        )
    return pc.if_else(clashes, "nan", column), np.bincount(rows, tag["bad"], len(clock)) > 0
