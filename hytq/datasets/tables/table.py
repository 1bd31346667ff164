"""Logs that are a table, a row a step, from whichever kind of file or object holds it."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.episodes import aligning
from hytq.datasets.episodes.ordering import adopt_time, ranks
from hytq.datasets.rows import END_FLAGS, MASKS, RawLog, ReadOptions, brief, check_size, check_width, nest
from hytq.datasets.tables import cells, headers, tags, times
from hytq.datasets.tables.headers import Chunk, TableSource
from hytq.errors import InputError

_UNIT_ROWS = 3  # the most rows of units and descriptions below a header
_SINGLE = (*END_FLAGS, *MASKS, "action_probability")  # fields that float32 can hold


def read_table(rows: RawLog, table: TableSource, options: ReadOptions) -> RawLog:
    """Fills in the fields of `rows`."""
    header = [name.strip() for name in table.header]
    check_width(rows.name, len(header))
    try:
        located = headers.locate(rows.name, header, options)
    except headers.MissingColumn as error:
        if rows.sparse or not (found := tags.tags_of(rows, table, options, options.several)):
            raise
        if found.keys() <= {*header}:
            error.tags = rows, found, table.commas_are_decimal
            raise
        try:
            return read_table(rows, tags.as_table(rows, [found], options, table.commas_are_decimal), options)
        except headers.MissingColumn as lacking:
            lacking.tags = rows, found, table.commas_are_decimal
            raise
    rows.disturbances = [name for name, own in options.disturbances.items() if headers.named(header, own)]
    sources = {path: one if isinstance(one, list) else [one] for path, one in located.items()}
    used, reader = headers.used(located), cells.Cells(table.commas_are_decimal, options.skip_bad_rows)
    sample = dict(enumerate(table.sample))
    unused = {at: sample.get(at, "").strip() for at in sorted({*range(len(header))} - {*used})}
    unused = {at: value for at, value in unused.items() if header[at] or headers.looks_like_time("", value)}
    clocks = [at for at, value in unused.items() if value[:1].isdigit() and headers.looks_like_time(header[at], value)]
    blocks: dict[str, list] = {path: [] for path in sources}
    places: list[np.ndarray] = []
    stamps: list[pa.Array] = []
    faulty: dict[str, list[np.ndarray]] = {path: [] for path in sources.keys() & aligning.SIGNALS}
    count, named = 0, False
    for columns, numbers in _data(rows, table.chunks(used + clocks[:1]), clocks[:1]):
        if not places:
            named = len(sources["action"]) == 1 and cells.are_names(columns[sources["action"][0]], options.action_names)
        places.append(numbers)
        stamps += [columns[at] for at in clocks[:1]]
        for path, source in sources.items():
            parts = [(columns[one], functools.partial(_refusal, rows, header[one], numbers)) for one in source]
            if path == "time":
                block = times.side_by_side([column for column, _ in parts])
            elif path == "episode":
                block = _episode_names(*parts[0])
            elif path == "action" and named:
                block = cells.names(parts[0][0], options.action_names)
            else:
                values = [reader.numbers(*part) for part in parts]
                block = np.column_stack(values) if isinstance(located[path], list) else values[0]
                with np.errstate(over="ignore"):  # a value too large becomes infinite, and is refused as such
                    block = block.astype(np.float32) if path in _SINGLE else block
            blocks[path].append(block)
            if path in faulty and (clocks or "time" in sources):
                faulty[path].append(np.column_stack([~_blanks([column], len(numbers)) for column, _ in parts]))
        count += len(numbers)
        check_size(rows.name, (count, sum(blocks[one][-1][0].size for one in blocks if one.startswith("observation"))))
    if not places:
        raise InputError(f"{rows.name} holds no steps")
    reader.finish()
    rows.places = np.concatenate(places)
    rows.components = {path: [header[index] for index in source] for path, source in sources.items()}
    for path, (first, *others) in sources.items():
        rows.labels[path] = f"{header[first]} … {header[others[-1]]}" if others else header[first]
    rows.fields = nest({path: _whole_column(rows, path, blocks.pop(path), options) for path in sources}, ".")
    marks = {path: np.vstack(one) for path, one in faulty.items() if one}
    wanted = aligning.is_sparse(rows) or bool(options.step_seconds)
    if stamps and adopt_time(rows, header[clocks[0]] or "time", times.end_to_end(stamps), wanted):
        del unused[clocks[0]]
    rows.fields["faulty"] = {path: x for path, x in marks.items() if x.size == rows.fields[path].size}
    headers.report_unused(rows, "columns", {header[index]: value for index, value in unused.items()}, options)
    return rows


def _data(rows: RawLog, chunks: Iterable[Chunk], clocks: list[int]) -> Iterator[Chunk]:
    """The chunks without blank rows, and without any rows of units at the top.

    `clocks` are unused columns of times. A row that is blank but for its time is an outage, and not a spacer.
    """
    allowed = _UNIT_ROWS
    for columns, places in chunks:
        columns = {index: cells.unwrapped(one) for index, one in columns.items()}
        values = [index for index in columns if index not in clocks]
        if (blank := _blanks(map(columns.__getitem__, values), len(places))).any():
            for index in clocks:
                timed = [str(one)[:1].isdigit() for one in columns[index].filter(blank)]
                rows.skipped |= dict.fromkeys(places[blank][timed].tolist(), "a time with no values")
            columns, places = {index: one.filter(~blank) for index, one in columns.items()}, places[~blank]
        while allowed and len(places) > 1 and _starts_with_units(columns[index] for index in values):
            rows.note(f"{rows.unit} {places[0]} holds no numbers, and is passed over as a row of units")
            columns, places, allowed = {index: one[1:] for index, one in columns.items()}, places[1:], allowed - 1
        if len(places):
            allowed = 0
            yield columns, places


def _starts_with_units(columns: Iterable[pa.Array]) -> bool:
    return all(not one[0].is_valid or (cells.is_text(one) and not cells.is_value(one[0].as_py())) for one in columns)


def _blanks(columns: Iterable[pa.Array], count: int) -> np.ndarray:
    blank = np.ones(count, bool)
    for column in columns:
        text = cells.is_text(column)
        empty = pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True) if text else column.is_null()
        if not (blank := blank & empty.to_numpy(zero_copy_only=False)).any():
            break
    return blank


def _refusal(rows: RawLog, column: str, places: np.ndarray, row: int, problem: str) -> InputError:
    return InputError(f"{rows.name}, {rows.unit} {places[row]}: {column!r} {problem}")


def _episode_names(column: pa.Array, refuse: cells.Refuse) -> pa.Array:
    """Episodes are named by text, so that 007 is not 7 and a long number keeps its digits. An empty name is null."""
    try:
        names = pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException:
        raise refuse(0, f"holds {brief(column.type)}; expected an episode's name or number") from None
    return pc.if_else(pc.equal(names, ""), None, names)


def _whole_column(rows: RawLog, path: str, blocks: list, options: ReadOptions) -> np.ndarray:
    if path == "time":
        return times.seconds(rows, times.end_to_end(blocks), options.skip_bad_rows)
    if isinstance(blocks[0], pa.Array):
        words, codes = cells.coded(pa.chunked_array(blocks))
        if path == "action":
            rows.action_names = words
            return codes
        return np.append(ranks(words), np.nan)[np.nan_to_num(codes, nan=-1).astype(np.int64)]
    shape, row = next((block.shape[1:] for block in blocks if block.ndim > 1), ()), 0
    for index, block in enumerate(blocks):
        if block.shape[1:] != shape:
            if not np.isnan(block).all():
                raise rows.error(path, f"has {block[0].size} values; expected {np.prod(shape)}, as in other rows", row)
            blocks[index] = np.full((len(block), *shape), np.nan, block.dtype)
        row += len(block)
    return np.concatenate(blocks)
