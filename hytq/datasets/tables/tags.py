"""Tags that share only their clock, as one table: a row for each tag and time, or several files for one period."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.rows import RawLog, ReadOptions, check_size
from hytq.datasets.tables import cells, headers, times
from hytq.errors import InputError

_TAG = r"(tag|entity|variable|signal|item|point|sensor|channel|field|metric)_?(name|id|path)?|name|id"
_VALUE = r"value|val|state|reading|(float|int)_?value"

Tags = dict[str, tuple[np.ndarray, pa.Array]]  # each one's times in seconds, and its cells


def tags_of(rows: RawLog, table: headers.TableSource, options: ReadOptions, wide_too: bool) -> Tags:
    """Nothing if it has no clock, or if it is an ordinary table and those are not wanted."""
    names, sample = [headers.plain(one) for one in table.header], dict(enumerate(table.sample))
    clocks = [at for at, one in enumerate(names) if one == headers.plain(options.columns.get("time", "?"))]
    clocks += [at for at, one in enumerate(names) if headers.looks_like_time(one, sample.get(at, "").strip())]
    tag, value = ([at for at, one in enumerate(names) if re.fullmatch(kind, one)][:1] for kind in (_TAG, _VALUE))
    if not clocks or not (wide_too or (tag and value)):
        return {}
    used = sorted({clocks[0], *tag, *value}) if tag and value else [*range(len(names))]
    chunks = [*table.chunks(used)]
    columns = {at: times.end_to_end([cells.unwrapped(one[at]) for one, _ in chunks]) for at in used if chunks}
    if not chunks:
        return {}
    rows.labels["time"], rows.places = table.header[clocks[0]], np.concatenate([places for _, places in chunks])
    seconds = times.seconds(rows, columns.pop(clocks[0]), options.skip_bad_rows)
    if not (tag and value):
        return {table.header[at].strip(): (seconds, one) for at, one in columns.items()}
    words, codes = cells.coded(pa.chunked_array([pc.utf8_trim_whitespace(columns[tag[0]].cast(pa.string()))]))
    text = columns[value[0]].cast(pa.string()).fill_null("")
    text = pc.if_else(pc.equal(text, ""), "nan", text)  # here an empty cell is a fault, and not a value that stays
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.searchsorted(codes[order], np.arange(len(words)) + 1))
    return {word: (seconds[own], text.take(own)) for word, own in zip(words, parts, strict=False)}


def as_table(rows: RawLog, parts: Sequence[Tags], options: ReadOptions, commas: bool) -> headers.TableSource:
    """A row for each time at which a wanted tag has a value. The other tags' cells are then empty."""
    tags: Tags = {}
    for name, (at, own) in (item for part in parts for item in part.items()):
        earlier = tags.get(name, (at[:0], own[:0]))
        tags[name] = np.append(earlier[0], at), times.end_to_end([earlier[1], own])
    names, rows.unit, rows.sparse = [*tags], "moment", True

    def chunks(used: list[int]) -> list[headers.Chunk]:
        wanted = {at: tags[names[at - 1]] for at in used if at}
        clock = np.unique(np.concatenate([at for at, _ in wanted.values()]))
        check_size(rows.name, (len(clock := clock[~np.isnan(clock)]), len(used)))
        kind = pa.timestamp("us", "UTC") if rows.calendar else pa.duration("us")
        columns = {0: pa.array((clock * 1e6).round().astype(np.int64)).cast(kind)}
        for at, (moments, own) in wanted.items():
            known, source = np.flatnonzero(~np.isnan(moments)), np.full(len(clock), -1)
            source[places := clock.searchsorted(moments[known])] = known
            if pc.any(pc.not_equal(own.take(source[places]), own.take(known))).as_py():
                advice = (
                    "if the stamps are too coarse, or the clocks changed, export them in UTC and with their seconds"
                )
                raise InputError(f"{rows.name}: {names[at - 1]!r} has two values at one time; {advice}")
            columns[at] = own.take(pa.array(source, mask=source < 0))
        return [(columns, np.arange(len(clock)) + 1)]

    return headers.TableSource([options.columns.get("time", "time"), *names], ["0:00"], chunks, commas)
