"""A column of times as seconds: dates as people write them, typed timestamps, or plain numbers."""

import contextlib
import functools
import re
from datetime import datetime, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hytq.datasets.messages import SKIP_HINT, brief
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables import cells, time_columns
from hytq.datasets.tables.numbers import check_marks
from hytq.datasets.tables.table import Table
from hytq.datasets.tables.time_columns import UNITS
from hytq.errors import InputError

HOUR = 3600
DAY = 86_400
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(?:[t _]?([0-2]\d)([0-5]\d)?([0-5]\d(?:\.\d+)?)?)?(z|[+-][\d:]+)?$"
_STAMP = (
    r"^(?P<before>.*?)(?P<hours>\d+):(?P<minutes>[0-5]?\d)?(?::(?P<seconds>[0-6]?\d(?:[.,]\d+)?)?)? *"
    r"(?P<half>[ap]\.?m\b\.?)? *(?P<zone>z|utc|gmt|[a-z]{1,3}[sdeu]t\b|mes?z)? *"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?(?: *\(.*\))?$)?(?P<after>.*)$"
)
_SUMMER_ZONE = r"dt$|^([cew]e|b)st$|^mesz$"
_NOT_OF_A_DATE = r"^(t|at|of|st|nd|rd|th|mon|tue|wed|thu|fri|sat|sun|[a-z]+day)$"
_DATE_FORMATS = {
    "day first": ("%d %m %Y", "%d %m %y", "%d %b %Y", "%d %b %y", "%d %b"),
    "month first": ("%m %d %Y", "%m %d %y", "%b %d %Y", "%b %d %y", "%b %d", "%b %Y"),
    "year first": ("%Y %m %d", "%y %m %d", "%Y %b %d", "%Y %m"),
}


def usual_step(gaps: np.ndarray) -> float:
    """Returns the time from one row to the next, as the lower median of the gaps above 0."""
    gaps = gaps[(gaps > 0) & np.isfinite(gaps)]
    return float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 1.0


def read(table: Table, indices: list[int], ignored: np.ndarray, options: ReadOptions) -> tuple[np.ndarray, str | None]:
    """Returns each row's time in seconds, and the `calendar` of its `Clock`.

    A time is NaN if its cell is empty, or if it is bad and its row is `ignored` or to be skipped.
    """
    index = indices[0]
    column = table.peek(index)
    if len(column) != len(ignored):
        raise table.error(index, f"should hold a date or a number in each of {len(ignored):,} rows, as the time")
    if len(indices) > 1:
        parts = [pc.replace_substring_regex(cells.words(table.peek(at)), time_columns.PADDING, "") for at in indices]
        column = cells.side_by_side(*parts)
    times, calendar = _seconds(table, index, column, options)
    bad = ~np.isfinite(times) & ~ignored
    tolerated_share = 0.5 if options.skip_bad_rows else 0
    if bad.mean() > tolerated_share:
        raise table.error(
            index,
            f"is {brief(cells.text(column)[bad.argmax()], 60)!r}; expected a time such as 2024-03-31 14:05, in one "
            f"format throughout, or a number. If it is not the time, give --column time=NAME or time=none{SKIP_HINT}",
            bad.argmax(),
        )
    too_slow = usual_step(np.abs(np.diff(times))) >= 30 * (options.step_seconds or np.inf)
    if too_slow and cells.matches(cells.text(column[:1]), r"^\d+:\d\d$").any():
        raise table.error(index, "may be hours and minutes, or minutes and seconds; write times as 0:14:05")
    return _without_clock_changes(table, times) if calendar == "local" else (times, calendar)


def _seconds(table: Table, index: int, column: pa.Array, options: ReadOptions) -> tuple[np.ndarray, str | None]:
    """Reads typed timestamps, or written dates and clocks, or numbers in some unit."""
    if cells.is_text(column) and cells.matches(column[:1], r"^\d{4}-").any():
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow reads ISO 8601 ten times as fast as a pattern does
            column = column.cast(pa.timestamp("us", "UTC" if cells.matches(column[:1], r":.*[Z+-]").any() else None))
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        times = cells.floats(column.cast(pa.int64())) * UNITS[column.type.unit]
        if pa.types.is_duration(column.type):
            return times, None
        return times, "zoned" if column.type.tz else "local"
    numbers = cells.plain_numbers(column)
    is_number = np.isfinite(numbers)
    compact = cells.matches(cells.words(column[:200]), _COMPACT).mean() > 0.9
    mostly_numbers = 2 * is_number.sum() > (~cells.blank(column)).sum()
    if compact or not mostly_numbers:
        return _stamps(table, index, cells.words(column))
    if cells.is_text(column):
        check_marks([(column, functools.partial(table.error, index))], table.decimal_commas)
    given = options.hints.get("time_unit")
    if given and given.lower() not in UNITS:
        raise InputError(f"--column time_unit takes ns, us, ms, s, min, h or d; not {given!r}")
    unit = UNITS[given.lower()] if given else time_columns.stated_unit(table, index)
    if not unit and (clock := _digits_of_a_clock(numbers)) is not None:
        return clock, None
    return numbers * (unit or _fitting_unit(table, index, numbers[is_number], options.step_seconds)), None


def _fitting_unit(table: Table, index: int, numbers: np.ndarray, step: float | None) -> float:
    """Returns the one unit in which bare numbers suit the simulator's step. With no step, any unit reads alike."""
    gap = usual_step(np.abs(np.diff(numbers)))
    if step is None or abs(gap / step - 1) < 0.05:
        return 1
    steps_apart = {unit: gap * UNITS[unit] / step for unit in ("ns", "us", "ms", "s", "min", "h", "d")}
    # A log that is of any use has rows at most 10 steps apart, and lasts a few dozen steps.
    gaps_in_all = np.ptp(numbers) / gap
    possible = {unit for unit, steps in steps_apart.items() if 1e-3 < steps <= 10 and gaps_in_all * steps >= 24}
    # The candidates, best first: a count since 1970, a unit in which a row is a step, and seconds.
    fitting = [
        unit for unit in ("ns", "us", "ms", "s") if 1e9 < numbers[0] * UNITS[unit] < 4e9 and steps_apart[unit] < 100
    ]
    if "s" not in possible:
        fitting += [unit for unit, steps in steps_apart.items() if abs(steps - 1) < 0.05]
    if possible == {"s"} or (not possible and 0.1 <= steps_apart["s"] <= 100):
        fitting.append("s")
    if not fitting:
        raise table.error(
            index,
            f"has rows {gap:g} apart in no stated unit, and more than one could suit a step of {step:g} s: give "
            "--column time_unit=s (or ms, min, h, or d for a spreadsheet's serial dates), or end its name in the unit",
        )
    table.source.note(f"{table.header[index]!r} is read in {fitting[0]}, the one unit that fits a step of {step:g} s")
    return UNITS[fitting[0]]


def _digits_of_a_clock(numbers: np.ndarray) -> np.ndarray | None:
    """Reads numbers such as 135900 or 1359 as a clock, if the rows have fewer gaps by that."""
    for digits in (numbers * 100, numbers):
        hours, rest = np.divmod(digits, 10_000)
        minutes, seconds = np.divmod(rest, 100)
        if not ((digits < 0) | (hours > 23) | (minutes > 59) | (seconds > 59) | (numbers % 1 > 0)).any():
            clock = _wrapped(hours * HOUR + minutes * 60 + seconds, DAY, HOUR)
            if _breaks(clock).sum() < _breaks(numbers).sum():
                return clock
    return None


def _breaks(times: np.ndarray) -> np.ndarray:
    """Marks the gaps between distinct times that are longer than a step."""
    gaps = np.diff(np.unique(times[np.isfinite(times)]))
    return gaps > 1.5 * usual_step(gaps)


def _stamps(table: Table, index: int, words: pa.Array) -> tuple[np.ndarray, str | None]:
    """Reads each cell's clock by a pattern, and what is left of it as a date."""
    words = pc.replace_substring_regex(words, _COMPACT, r"\1-\2-\3 0\4:\5:\6\7")
    match = pc.extract_regex(words, _STAMP)
    parts = {part.name: values.fill_null("") for part, values in zip(match.type, match.flatten(), strict=True)}
    clock = _seconds_of_day(parts)
    has_clock = ~cells.blank(parts["hours"])
    rest = cells.side_by_side(parts["before"], parts["after"])
    written, codes = cells.distinct(pc.if_else(has_clock, rest, words))
    dateless = cells.blank(rest) & has_clock
    if cells.matches(written, r"^\d+ days?,?$").any():  # durations, as pandas and Python print them
        days = cells.plain_numbers(pc.replace_substring_regex(written, " days?,?", ""))
        return np.where(dateless, 0, days[codes] * DAY) + clock, None
    if 2 * dateless.sum() > (~cells.blank(words)).sum():
        return _wrapped(np.where(dateless, clock, np.nan), DAY, HOUR), None
    zoned = cells.matches(parts["zone"], "^(z|utc|gmt)$") | ~cells.blank(parts["sign"])
    calendar = "zoned" if zoned.any() and zoned[has_clock].all() else "local"
    return _by_one_format(table, index, list(map(_date_words, written.to_pylist())), codes, clock), calendar


def _seconds_of_day(parts: dict[str, pa.Array]) -> np.ndarray:
    """Returns the seconds since midnight, given the groups of `_STAMP`. An offset and summer time are taken off."""

    def number(name: str) -> np.ndarray:
        return cells.plain_numbers(pc.utf8_lpad(parts[name], 1, "0"))

    hours = np.where(cells.blank(parts["half"]), number("hours"), number("hours") % 12)
    hours[cells.matches(parts["half"], "p")] += 12
    hours[cells.matches(parts["zone"], _SUMMER_ZONE)] -= 1
    offset = number("zone_hours") * HOUR + number("zone_minutes") * 60
    offset[cells.matches(parts["sign"], "-")] *= -1
    return hours * HOUR + number("minutes") * 60 + number("seconds") - offset


def _date_words(date: str) -> str:
    """Returns a date's numbers and its month's three letters, with one space between each two."""
    tokens = [token for token in re.findall(r"\d+|[^\W\d_]+", date) if not re.match(_NOT_OF_A_DATE, token)]
    return " ".join(token if token.isdigit() else token[:3] for token in tokens)


def _by_one_format(table: Table, index: int, dates: list[str], codes: np.ndarray, clock: np.ndarray) -> np.ndarray:
    """Returns the times under the format that makes the most cells dates, and then the most rows follow one another."""
    year, days = (2000, 366) if {"29 feb", "feb 29"} & set(dates) else (2001, 365)  # for dates that have no year
    readings = {}
    for order, formats in _DATE_FORMATS.items():
        for pattern in formats:
            if not np.isnan([_midnight(date, pattern, year) for date in dates[:50]]).all():
                times = np.array([_midnight(date, pattern, year) for date in dates])[codes] + clock
                if "%y" not in pattern.lower():
                    times = _wrapped(times, days * DAY, 300 * DAY)
                readings[order, pattern] = times
    if not readings:
        return np.full(len(codes), np.nan)
    merits = {key: (np.isfinite(times).sum(), -_breaks(times).sum()) for key, times in readings.items()}
    best, *rivals = [key for key in readings if merits[key] == max(merits.values())]
    for rival in rivals:
        # Formats that differ only by a shift in time read alike.
        if (np.abs(np.diff(readings[best] - readings[rival])) > 1).any():
            row = (readings[best] != readings[rival]).argmax()
            raise table.error(
                index,
                f"is {brief(table.peek(index)[row])!r}, which could be {best[0]} or {rival[0]}, and the file does not "
                "settle it; write dates as 2024-03-31",
                row,
            )
    if len(readings) > 1 and not rivals:
        table.source.note(f"the dates in {table.header[index]!r} are read {best[0]}, as the file shows")
    return readings[best]


def _midnight(date: str, pattern: str, year: int) -> float:
    """Returns the seconds from 1970 to the start of a date, or NaN if it does not fit the pattern."""
    if "%y" not in pattern.lower():
        date = f"{date} {year}"
        pattern += " %Y"
    try:
        return datetime.strptime(date, pattern).replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return np.nan


def _wrapped(times: np.ndarray, period: float, least: float) -> np.ndarray:
    """Adds a period wherever times that are otherwise in order turn back by over `least`."""
    known, gaps, direction = _advances(times)
    times[known] += direction * period * np.cumsum(gaps < -least)
    return times


def _advances(times: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Returns the rows that have a time, how far each lies past the one before, and −1 if they run newest first."""
    known = np.flatnonzero(np.isfinite(times))
    gaps = np.diff(times[known], prepend=times[known[:1]])
    direction = -1 if np.sign(gaps).sum() < 0 else 1
    return known, direction * gaps, direction


def clocks_may_change(times: np.ndarray) -> np.ndarray:
    """Marks local times in the nights and months in which some country sets its clocks back."""
    months = times.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    return np.isin(times // HOUR % 24, (23, 0, 1, 2, 3)) & np.isin(months, (3, 4, 9, 10, 11))


def _without_clock_changes(table: Table, times: np.ndarray) -> tuple[np.ndarray, str]:
    """Where local times are in order but for an hour that starts again at night, that hour is the later one."""
    known, gaps, direction = _advances(times)
    back = (gaps < 0) | ((gaps == 0) & (usual_step(gaps) == HOUR))
    back[:1] = False
    changes = times[known[back]]
    # The hour comes again in whole, so the clock turns back by an hour less one step.
    by_an_hour = np.abs(gaps[back] + HOUR - usual_step(gaps)) < max(usual_step(gaps), 600)
    days_apart = (np.abs(np.diff(changes)) >= DAY).all()
    if not (back.any() and days_apart and (clocks_may_change(changes) & by_an_hour).all()):
        return times, "local"
    times[known] += direction * HOUR * np.cumsum(back)
    table.source.note("an hour of its times comes twice: that is read as a clock change, in the file's order")
    return times, "shifted"
