"""A column of times as seconds: dates as people write them, typed timestamps, or plain numbers in any unit."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from hytq.datasets.rows import SKIP_HINT, RawLog, brief
from hytq.datasets.tables import cells

HOUR, DAY = 3600, 86_400
_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$"
_DIGITS_OF_A_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(\d\d){0,3}$"
_CLOCK = (
    r"^(?:(?P<date>.*?)[t ,_]+)??(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?"
    r" *(?P<half>[ap]m)? *(?P<zone>[a-z]{1,5})? *(?:(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?$"
)
_DAYS = r"(-?\d+) days?"  # of a duration, as pandas and Python print one
_READINGS = {
    "day first": ("%d/%m/%Y", "%d/%m/%y"),
    "month first": ("%m/%d/%Y", "%m/%d/%y"),
    "year first": ("%y/%m/%d",),
}


def side_by_side(columns: Sequence[pa.Array]) -> pa.Array:
    """A date and a clock as one text."""
    return columns[0] if len(columns) == 1 else pc.binary_join_element_wise(*map(_as_text, columns), " ")


def end_to_end(blocks: Sequence[pa.Array]) -> pa.Array:
    return pa.concat_arrays(blocks if len({block.type for block in blocks}) == 1 else [*map(_as_text, blocks)])


def _as_text(column: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(pa.string()))).fill_null("")


def usual_step(gaps: np.ndarray) -> float:
    """The time from one row to the next: the lower median of the gaps above 0."""
    gaps = gaps[gaps > 0]
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 1.0


def seconds(rows: RawLog, column: pa.Array, skip_bad: bool) -> np.ndarray:
    """NaN where a cell is empty, or bad and to be skipped. Sets `rows.calendar`."""
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        if pa.types.is_timestamp(column.type):
            rows.calendar = "zoned" if column.type.tz else "local"
        return cells.floats(column.cast(pa.int64())) / 1000 ** ["s", "ms", "us", "ns"].index(column.type.unit)
    if pa.types.is_floating(column.type):
        return _numbers_or_clock(cells.floats(column))
    if pa.types.is_nested(column.type):
        raise rows.error("time", f"holds {brief(column.type)}; expected dates or numbers")
    text = _as_text(column)
    numbers, filled = _matches(text, _NUMBER), _matches(text, ".")
    if 2 * numbers.sum() > filled.sum() and not _matches(text, _DIGITS_OF_A_DATE)[numbers].all():
        values = _numbers_or_clock(cells.floats(pc.if_else(numbers, pc.replace_substring(text, ",", "."), None)))
    else:
        values = _dates(rows, text)
    if (bad := np.isnan(values) & filled).any() and not skip_bad:
        row, expected = int(bad.argmax()), "a date such as 2024-03-31 14:05, or a number"
        raise rows.error("time", f"is {brief(column[row], 60)!r}; expected {expected}{SKIP_HINT}", row)
    return values


def _numbers_or_clock(numbers: np.ndarray) -> np.ndarray:
    """Numbers such as 135900 or 1359 are a clock, if the rows keep a steadier pace by that."""

    def uneven(values: np.ndarray) -> int:
        gaps = np.abs(np.diff(values[~np.isnan(values)]))
        return int((gaps > 1.5 * usual_step(gaps)).sum())

    readings = [numbers]
    for digits in (numbers * 100, numbers):
        hours, minutes, rest = digits // 10_000, digits // 100 % 100, digits % 100
        if not ((digits < 0) | (hours > 23) | (minutes > 59) | (rest > 59) | (numbers % 1 > 0)).any():
            readings.append(_by_clock_alone(hours * HOUR + minutes * 60 + rest))
    return min(readings, key=uneven)


def _dates(rows: RawLog, text: pa.Array) -> np.ndarray:
    """Clocks are read by pattern, and each distinct date by dateutil, which would take a minute for a million cells."""
    # dateutil gives GMT+0200 the sign that POSIX does, which is the opposite of what a log means.
    text = pc.replace_substring_regex(text, r"(?:gmt|utc) ?([+-]\d[\d:]*)(?: *\([a-z ]+\))?", r"\1")
    parts = pc.extract_regex(text, _CLOCK)
    part = {one.name: values for one, values in zip(parts.type, parts.flatten(), strict=True)}

    def number(name: str) -> np.ndarray:
        cell = part[name].fill_null("")
        return cells.floats(pc.if_else(pc.equal(cell, ""), "0", pc.replace_substring(cell, ",", ".")))

    hours = np.where(_matches(part["half"], "m"), number("hours") % 12, number("hours"))
    clock = (hours + 12 * _matches(part["half"], "pm")) * HOUR + number("minutes") * 60 + number("seconds")
    clock += np.where(_matches(part["sign"], "-"), 1, -1) * (number("zone_hours") * HOUR + number("zone_minutes") * 60)
    dateless = _matches(part["date"], "^$")
    if 2 * dateless.sum() > len(text):
        return _by_clock_alone(np.where(dateless, clock, np.nan))
    zoned = _matches(part["sign"], ".") | _matches(part["zone"], "^(z|utc|gmt)$")
    rows.calendar = "zoned" if zoned.any() and zoned[_matches(part["hours"], ".")].all() else "local"
    dates, codes = cells.coded(pa.chunked_array([pc.coalesce(part["date"], text)]))
    if all(re.fullmatch(_DAYS, one) for one in dates if one):
        rows.calendar = None
    # Dates with no year are given one that has a 29 February only if they do.
    year = 2000 if any(re.search(r"feb[a-z]*\W*29|29\W*feb", one) for one in dates) else 2001
    readings = {name: np.array([_date(one, name, year) for one in dates])[codes.astype(int)] for name in _READINGS}
    values = _settled(rows, {name: days + clock for name, days in readings.items()}, text)
    if any(_date(one, "day first", 2004) < _date(one, "day first", 2008) for one in dates[:2]):  # they have no year
        return _wrapped(values, (365 + (year == 2000)) * DAY, 300 * DAY)
    return values


def _date(text: str, reading: str, year: int) -> float:
    """Seconds from 1970 to the date's start, or NaN. `year` is for a date that has none."""
    if days := re.fullmatch(_DAYS, text):
        return int(days[1]) * DAY
    text += "00" * bool(re.fullmatch(r"\d{10}", text))  # dateutil reads an hour only with its minutes
    if numeric := re.fullmatch(r"(?:[a-z]+\.?,? )?(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)", text):
        for pattern in _READINGS[reading]:
            with contextlib.suppress(ValueError):
                return datetime.strptime("/".join(numeric.groups()), pattern).replace(tzinfo=timezone.utc).timestamp()
    elif re.search(r"\d{4}|\d.*[a-z]{3}|[a-z]{3}.*\d", text):
        with contextlib.suppress(ValueError, OverflowError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of zones that it does not know
            moment = parser.parse(text.upper(), default=datetime(year, 1, 1))
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return np.nan


def _settled(rows: RawLog, readings: dict[str, np.ndarray], text: pa.Array) -> np.ndarray:
    """The reading under which most cells are dates, and then under which most rows follow one another."""
    first, *others = readings.values()
    if all(np.array_equal(first, one, equal_nan=True) for one in others):
        return first

    def merit(values: np.ndarray) -> tuple[int, int]:
        gaps = np.diff(np.unique(values[~np.isnan(values)]))
        return -int(np.isnan(values).sum()), int((gaps <= 1.5 * usual_step(gaps)).sum())

    merits = {name: merit(values) for name, values in readings.items()}
    best, *rivals = [name for name in readings if merits[name] == max(merits.values())]
    for rival in rivals:
        if not np.array_equal(_shape(readings[best]), _shape(readings[rival])):
            row = int((np.abs(readings[best] - readings[rival]) > 0).argmax())
            problem = f"which could be {best} or {rival}, and the file does not settle it; write dates as 2024-03-31"
            raise rows.error("time", f"is {text[row].as_py()!r}, {problem}", row)
    if not rivals:
        rows.note(f"the dates in {rows.label('time')} are read {best}, as the file shows")
    return readings[best]


def _shape(values: np.ndarray) -> np.ndarray:
    """All that times decide: the order of the rows, and where they are cut."""
    gaps = np.diff(values[order := np.argsort(values, kind="stable")])
    return np.append(order, gaps > 1.5 * usual_step(gaps))


def _by_clock_alone(clock: np.ndarray) -> np.ndarray:
    """With no dates, the rows are in order, and a new day starts where the clock turns back by over an hour."""
    return _wrapped(clock, DAY, HOUR)


def _wrapped(times: np.ndarray, period: float, least: float) -> np.ndarray:
    """Adds a period wherever times that are in order turn back by over `least`."""
    known = ~np.isnan(times)
    gaps = np.diff(times[known], prepend=times[known][:1])
    direction = -1 if np.sign(gaps).sum() < 0 else 1
    times[known] += direction * period * np.cumsum(direction * gaps < -least)
    return times


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy(zero_copy_only=False)
