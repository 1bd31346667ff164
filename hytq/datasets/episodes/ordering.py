"""Putting rows in order by episode, step and time, and finding where one does not follow the other."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from hytq.datasets.messages import SKIP_HINT, counted
from hytq.datasets.options import END_FLAGS, ReadOptions
from hytq.datasets.rows import MAX_ROWS, Clock, Rows, flat, leaves
from hytq.datasets.tables.times import clocks_may_change, usual_step


def in_order(rows: Rows, options: ReadOptions) -> Rows:
    """Sorts the rows by episode, and within each by step or time. Rows that only repeat others are dropped."""
    if rows.clock:
        rows = _by_time(rows, rows.clock, options)
    return _by_episode(rows) if "episode" in rows else rows


def with_advances(rows: Rows) -> Rows:
    """Replaces the times by `advance`, the steps from each row to the next: 1 if it follows, 0 if it is unrelated."""
    advances = np.ones(len(rows), np.int32)
    if rows.clock:
        gaps = _gaps_within_episodes(rows)
        step = usual_step(gaps)
        advances[:-1] = np.ceil(np.nan_to_num(gaps / step, nan=1) - 0.5).clip(0, MAX_ROWS)
        _report_gaps(rows, gaps, step, advances[:-1])
        if "run" in rows:
            advances[:-1][np.diff(rows["run"]) != 0] = 0
        rows = replace(rows, clock=replace(rows.clock, step=step))
    elif rows.source.skipped and "step" not in rows:  # nothing else shows where those rows were
        advances[:-1] += np.abs(np.diff(rows.dropped_places().searchsorted(rows.places)))
    return rows.with_fields(advance=advances, time=None, run=None)


def time_gaps(rows: Rows) -> np.ndarray:
    """Returns the time from each row to the next, which is NaN between episodes and where the clock restarts."""
    gaps = np.diff(rows["time"])
    for name in rows.among(["episode", "run"]):
        gaps[np.diff(rows[name]) != 0] = np.nan
    return gaps


def _gaps_within_episodes(rows: Rows) -> np.ndarray:
    """Once the rows are in order, end flags part episodes too."""
    return np.where(rows.flagged()[:-1], np.nan, time_gaps(rows))


def is_steady(gaps: np.ndarray, share: float) -> bool:
    """Says whether at least this share of the gaps are about the usual one."""
    gaps = gaps[np.isfinite(gaps)]
    return bool(len(gaps)) and np.mean(np.abs(gaps / usual_step(gaps) - 1) < 0.5) >= share


def _sorted(rows: Rows, *keys: str) -> Rows:
    """Sorts by those of the keys that the rows have, of which the last comes first. Ties keep their order."""
    order = np.lexsort([rows[name] for name in rows.among(keys)])
    return rows.take(order) if (np.diff(order) < 0).any() else rows


def _by_episode(rows: Rows) -> Rows:
    rows = _sorted(rows, "step", "episode")
    if "step" in rows:
        twice = (np.diff(rows["episode"]) == 0) & (np.diff(rows["step"]) == 0)
        if twice.any():
            row = twice.argmax()
            problem = f"repeats step {rows['step'][row]} of the episode at {rows.place(row)}"
            raise rows.error("step", f"{problem}; expected a row a step", row + 1)
    return rows


def _by_time(rows: Rows, clock: Clock, options: ReadOptions) -> Rows:
    if np.nansum(np.sign(_gaps_within_episodes(rows))) < 0:  # newest first
        rows = rows.take(np.arange(len(rows))[::-1])
    if "episode" in rows:
        rows = _sorted(rows, "episode")
    gaps = _gaps_within_episodes(rows)
    times_matter = options.asks_for_times or (gaps < 0).any() or is_steady(gaps, 0.9)
    if rows.among(["episode", *END_FLAGS]) and not times_matter:
        rows.note(f"{rows.label('time')} keeps no steady pace, so an episode's rows follow one another")
        return replace(rows.with_fields(time=None), clock=None)
    rows = _with_runs(rows)
    rows = _without_rounding(rows, clock)
    rows = _without_copies(rows)
    if (time_gaps(rows) < 0).any():
        rows = _without_copies(_sorted(rows, "time", "episode"))
        if (gaps < 0).mean() > 0.1 and "time" not in options.hints and not is_steady(time_gaps(rows), 0.8):
            problem = "is in no order and keeps no pace: give --column time=NAME to sort by it, or else time=none"
            raise rows.error("time", problem)
        rows.note("its rows are put in the order of their times")
    elif not clock.calendar:
        rows = _without_events(rows)
    return _without_repeats(rows, clock, options.skip_bad_rows)


def _with_runs(rows: Rows) -> Rows:
    """A clock that only ever turns back to its first value, or at an end flag, starts a new run each time."""
    times = rows["time"]
    after_ends = np.roll(rows.flagged(), 1)
    gaps = np.diff(times, prepend=-np.inf)
    back = (gaps < 0) | (after_ends & (gaps == 0))
    restarts = after_ends | (times == times[0])
    if "episode" in rows or not back.any() or not restarts[back].all():
        return rows
    rows.note("its times start again, and each time a new run begins")
    return rows.with_fields(run=np.cumsum(back))


def _unchanged(rows: Rows) -> np.ndarray:
    """Marks, for each row but the last, the values of its observation that the next row shares."""
    seen = flat(next(leaves(rows["observation"])))[:, :64]
    return seen[1:] == seen[:-1]


def _without_rounding(rows: Rows, clock: Clock) -> Rows:
    """Rows in order, many of which share a stamp, were stamped too coarsely: as a spreadsheet drops the seconds."""
    times = rows["time"]
    gaps = time_gaps(rows)
    unchanged = _unchanged(rows)
    copy_or_event = unchanged.all(axis=1) if clock.calendar else unchanged.any(axis=1)
    shared = (gaps == 0) & ~copy_or_event
    if len(gaps) < 8 or shared.mean() < 0.1 or (gaps < 0).any() or clock.on_change:
        return rows
    if clock.calendar and clocks_may_change(times[1:][shared]).all():
        return rows
    counts = np.arange(len(rows))
    even = np.polyval(np.polyfit(counts, times - times[0], 1), counts) + times[0]
    grain = usual_step(gaps)
    if np.ptp(even - times) > 1.05 * grain:
        raise rows.error(
            "time",
            "is too coarse for its rows, many of which share a stamp, so gaps cannot be told from rounding: export the "
            "times with their seconds, or give --column time=none",
        )
    rows.note(f"its times are rounded to {grain:g} s, and the rows keep a steady pace within that")
    return rows.with_fields(time=even)


def _without_copies(rows: Rows) -> Rows:
    """Drops rows that only repeat the one before, as where two exports overlap."""
    copies = np.append(False, time_gaps(rows) == 0)
    for values in map(flat, leaves(rows.fields)):
        copies[copies] = np.isclose(values[copies], values[np.roll(copies, -1)], 0, 0, equal_nan=True).all(axis=1)
    return _dropped(rows, copies, "with the time and the values of the row before")


def _without_events(rows: Rows) -> Rows:
    """A solver writes two rows at an event, between which the inputs jump and the state does not. The later counts."""
    before = np.append((_gaps_within_episodes(rows) == 0) & _unchanged(rows).any(axis=1), False)
    return _dropped(rows, before, "from just before an event")


def _dropped(rows: Rows, marks: np.ndarray, kind: str) -> Rows:
    if marks.any():
        rows.note(f"dropped {counted(marks.sum(), 'row')} {kind}")
    return rows.without(marks)


def _without_repeats(rows: Rows, clock: Clock, skip_bad: bool) -> Rows:
    """Refuses two different rows for one time, or drops both."""
    gaps = _gaps_within_episodes(rows)
    at_night = clocks_may_change(rows["time"][1:]) & (clock.calendar == "local") & (not clock.on_change)
    repeats = (gaps == 0) | (at_night & (gaps < usual_step(gaps) / 2))
    if repeats.any() and not skip_bad:
        row = repeats.argmax()
        advice = "expected one row a time; if each episode has its own clock, give --column episode=NAME"
        if at_night[row]:
            advice = "if this hour came twice at a clock change, export the times in UTC or with their offsets"
        raise rows.error("time", f"repeats the time at {rows.place(row)}; {advice}{SKIP_HINT}", row + 1)
    both = np.append(repeats, False) | np.append(False, repeats)
    rows.source.skip(rows.places[both], rows.label("time"))
    return rows.without(both)


def _report_gaps(rows: Rows, gaps: np.ndarray, step: float, advances: np.ndarray) -> None:
    def span(seconds: float) -> str:
        return str(timedelta(seconds=seconds)) if rows.clock and rows.clock.calendar else f"{seconds:,.6g}"

    label = rows.label("time")
    rows.note(f"{label} is read as the time: rows are usually {span(step)} apart")
    if (advances > 1).any():
        row = np.nanargmax(gaps)
        rows.source.warn(
            f"{counted((advances > 1).sum(), 'gap')} in {label}, the longest of {span(gaps[row])} after "
            f"{rows.place(row)}: each cuts its episode"
        )
    if not advances.all():
        rows.source.warn(
            f"{counted((advances == 0).sum(), 'row')} under half a step before the next, first at "
            f"{rows.place(advances.argmin())}: each cuts its episode"
        )
