"""Which column of a table holds its times, and in which unit."""

import re
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow.compute as pc

from hytq.datasets.messages import listed
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables import cells, headers
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_UNIT_NAMES = {
    1e-9: "ns nsec nanos nanosecond nanoseconds",
    1e-6: "us µs μs usec micros microsecond microseconds",
    1e-3: "ms msec millis millisec millisecond milliseconds",
    1: "s sec secs second seconds sek sekunden",
    60: "min mins minute minutes minuten",
    3600: "h hr hrs hour hours std stunden",
    86_400: "d day days",
}
UNITS = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
# A spreadsheet may give a date a clock of midnight, and a clock the date from which it counts.
PADDING = r"[ t]0?0:00(:00(\.0+)?)?$|^(1899-12-3.|1900-01-01)[ t]"
_DATE = (
    r"\d{1,4}[-/.] ?\w{1,3}[-/.] ?\d\d|\d\W*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|^[a-z, ]{4,}\d\d?\b.*:"
)
_TIME_NAME = r"\W*((date_?)?time(_?stamp)?|date|zeit|zeitstempel|x_value)"
_TIME_WORD = r"time|stamp|date|clock|epoch|elapsed|(^|_)(ts|utc|tout)(_|$)"
_NO_UNIT = r"of.day|per.\w+|\b(?!t/|time/|zeit/)\w+/\w+"  # a rate, such as l/min, is no time
_ROW_NUMBER = r"|[hikn]|id|idx|index|no\.?|nr\.?|num|number|count|unnamed.*|(row|line|record|sample|scan|seq).*"


def find(table: Table, taken: Collection[int], options: ReadOptions) -> list[int]:
    """Returns the column of the times, or those of a date and a clock, or none."""
    given = options.hints.get("time")
    if given == "none":
        return []
    if given:
        names = [given] if headers.named(table.header, given) else given.split(",")
        return [headers.require(table, name, "time") for name in names]
    kinds = defaultdict(list)
    for index in range(len(table.header)):
        if index not in taken:
            kinds[_kind(table, index, options)].append(index)
    if kinds["date"] and kinds["clock"] and not kinds["stamp"]:
        return [_only(table, kinds["date"]), _only(table, kinds["clock"])]
    for kind in ("stamp", "clock", "named", "rising", "date"):
        changing = [index for index in kinds[kind] if len(table.peek(index)) < 2 or len(table.peek(index).unique()) > 1]
        if changing:
            return [_only(table, changing)]
    if kinds["steady"]:
        raise table.error(
            kinds["steady"][0],
            "rises at a steady pace, and may be the time: if so give --column time=NAME, and if the rows are one step "
            "apart, --column time=none",
        )
    return []


def _only(table: Table, indices: list[int]) -> int:
    """Returns the first of some columns of times, which must all be the same."""
    if not all(table.peek(index).equals(table.peek(indices[0])) for index in indices[1:]):
        raise InputError(
            f"{table.source.name} has several columns of times, {listed(table.header[index] for index in indices)}: "
            "choose with --column time=NAME or time=none; if each signal has its own, save a file for each"
        )
    return indices[0]


def _kind(table: Table, index: int, options: ReadOptions) -> str | None:
    """Says in which way a column looks like a time, by its first cells and then by its name.

    A "stamp" is a "date" with a "clock". Numbers are "named" if their column is called a time, and "rising" if they
    only rise or fall under a name that suggests one, or by the simulator's step. Other even rises are "steady".
    """
    name = table.header[index]
    column = table.peek(index)
    top = cells.words(column[:200])
    top = pc.replace_substring_regex(top.filter(cells.matches(top, ".")), PADDING, "")
    if not len(top):
        return None
    dated = cells.matches(top, _DATE).mean() > 0.5
    if cells.matches(top, r"\d:\d\d|^\d{8}t\d|^[\d.]+ ?(ms|s|sec|min)$").mean() > 0.3:
        return "stamp" if dated or cells.matches(top, r"^\d{8}|\d days?").any() else "clock"
    if dated:
        return "date"
    if name == "t" or re.fullmatch(_TIME_NAME, headers.bare(name)) or str(column.type).startswith("duration"):
        return "named"
    suggestive = re.search(_TIME_WORD, headers.plain(name)) or (len(name) > 1 and stated_unit(table, index))
    if not suggestive and not options.step_seconds:
        return None
    numbers = cells.plain_numbers(column if suggestive else column[:1000])
    gaps = np.diff(numbers[np.isfinite(numbers)])
    gaps = gaps[gaps != 0]
    if len(gaps) < 2 or max(np.mean(gaps > 0), np.mean(gaps < 0)) < 0.98:
        return None
    if suggestive:
        return "rising"
    pace = abs(np.median(gaps))
    counts_rows = pace == 1 and re.fullmatch(_ROW_NUMBER, headers.plain(name))
    if counts_rows or np.mean(np.abs(np.abs(gaps) / pace - 1) < 0.1) < 0.9:
        return None
    return "rising" if abs(pace / (options.step_seconds or np.inf) - 1) < 0.02 else "steady"


def stated_unit(table: Table, index: int) -> float | None:
    """Returns the seconds in the unit of time that a column's name, or its row of units, gives."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", table.header[index]).lower()
    stated = re.sub(_NO_UNIT, "", f"{name} {table.units.get(index, '')}")
    units = {UNITS[word] for word in re.findall(r"[^\W\d_]+", stated) if word in UNITS}
    return units.pop() if len(units) == 1 else None
