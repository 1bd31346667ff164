"""Putting rows in order by episode, step and time, and finding where one does not follow the other."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pyarrow as pa

from hytq.datasets.rows import END_FLAGS, MAX_ROWS, SKIP_HINT, RawLog, counted, leaves
from hytq.datasets.tables.times import HOUR, seconds, usual_step
from hytq.errors import InputError


def ranks(names: Sequence[str]) -> np.ndarray:
    """The place of each episode name in natural order, where `run_10` follows `run_9`."""

    def key(index: int) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", names[index])
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], names[index]

    return np.argsort(np.array(sorted(range(len(names)), key=key), np.int64))


def adopt_time(rows: RawLog, label: str, column: pa.Array, wanted: bool) -> bool:
    """Uses a column of times that nobody named: if one is `wanted`, if the rows run newest first, or if they keep a
    steady pace. Where episodes are marked, that last takes gaps or rows out of place too.
    """
    if rows.fields.keys() & {"time", "step"}:
        return False
    trial = replace(rows, fields={**rows.fields}, labels=rows.labels | {"time": label}, notes=[])
    try:
        trial.fields["time"] = seconds(trial, column, skip_bad=True)
    except InputError:
        return False
    if np.isnan(trial.fields["time"]).mean() > 0.1 or not len(gaps := (gaps := _gaps(trial))[~np.isnan(gaps)]):
        return False
    within = _gaps_within_episodes(trial)
    uneven = np.abs(within[~np.isnan(within)] / usual_step(within) - 1) >= 0.5
    restarts = (gaps <= 0).any() and len(np.unique(trial.fields["time"])) < 0.9 * len(rows)  # with each episode
    steady_but_broken = uneven.any() and uneven.mean() <= 0.1 and not restarts
    unmarked = not rows.fields.keys() & {"episode", *END_FLAGS}
    obvious = (gaps >= 0).all() and gaps.any() and (wanted or (unmarked and (uneven.mean() <= 0.1 or not gaps.all())))
    if not (np.mean(gaps < 0) > 0.5 or ((steady_but_broken or obvious) and "next_observation" not in rows.fields)):
        return False
    rows.fields, rows.labels, rows.calendar = trial.fields, trial.labels, trial.calendar
    rows.notes += trial.notes
    rows.note(f"{label!r} is read as the time")
    return True


def order(rows: RawLog, skip_bad: bool) -> np.ndarray:
    """Sorts the rows, and returns how many steps lie between each and the next: 1 if it follows, 0 if too soon."""
    if "time" in rows.fields:
        by_time(rows, skip_bad)
    if "episode" in rows.fields:
        _by_episode(rows)
    advances = np.ones(len(rows), np.int32)
    if "time" in rows.fields:
        advances[:-1] = _time_steps(rows)
    elif (
        rows.skipped and rows.places is not None and "step" not in rows.fields
    ):  # nothing else shows where those rows were
        advances[:-1] += np.abs(np.diff(np.searchsorted(sorted(rows.skipped), rows.places))).astype(np.int32)
    return advances


def _by_episode(rows: RawLog) -> None:
    ids, steps = rows.fields.pop("episode"), rows.fields.get("step")
    same = ids[1:] == ids[:-1]
    if not ((ids[1:] > ids[:-1]) | (same if steps is None else same & (steps[1:] > steps[:-1]))).all():
        order = np.argsort(ids, kind="stable") if steps is None else np.lexsort((steps, ids))
        rows.take(order)
        same = ids[order[1:]] == ids[order[:-1]]
    rows.ends = np.append(~same, True)
    if steps is not None and (twice := same & (np.diff(rows.fields["step"]) == 0)).any():
        row = int(twice.argmax())
        problem = f"repeats step {rows.fields['step'][row]} of the episode at {rows.place(row)}; expected a row a step"
        raise rows.error("step", problem, row + 1)


def _gaps(rows: RawLog) -> np.ndarray:
    """From each row's time to the next's; NaN between episodes."""
    gaps = np.diff(rows.fields["time"])
    if "episode" in rows.fields:
        gaps[np.diff(rows.fields["episode"]) != 0] = np.nan
    return gaps if rows.ends is None else np.where(rows.ends[:-1], np.nan, gaps)


def _gaps_within_episodes(rows: RawLog) -> np.ndarray:
    """Once the rows are in order, end flags part episodes too."""
    gaps = _gaps(rows)
    for flag in rows.fields.keys() & END_FLAGS:
        gaps[rows.fields[flag][:-1] == 1] = np.nan
    return gaps


def by_time(rows: RawLog, skip_bad: bool) -> None:
    if rows.ends is not None:  # the layout separates episodes, so that sorting must keep them apart
        rows.fields["episode"], rows.ends = np.cumsum(rows.ends) - rows.ends, None
    if np.nansum(np.sign(_gaps(rows))) < 0:  # newest first
        rows.take(np.arange(len(rows))[::-1])
    if "episode" in rows.fields and (np.diff(rows.fields["episode"]) < 0).any():
        rows.take(np.argsort(rows.fields["episode"], kind="stable"))
    _undo_rounding(rows)
    _drop_copies(rows)
    _undo_clock_changes(rows)
    if (_gaps(rows) < 0).any():
        rows.take(np.lexsort([rows.fields[name] for name in ("time", "episode") if name in rows.fields]))
        rows.note(f"its rows are put in the order of {rows.label('time')}")
        _drop_copies(rows)
    gaps = _gaps_within_episodes(rows)
    night = _clocks_may_change(rows)[1:]
    repeats = np.append(False, (gaps == 0) | (night & (gaps < usual_step(gaps) / 2)))
    if repeats.any() and not skip_bad:
        row = int(repeats.argmax())
        advice = "expected one row a time; if the clock restarts with each episode, give --column episode=NAME"
        if night[row - 1]:
            advice = "if this hour came twice at a clock change, export the times in UTC or with their offsets"
        raise rows.error("time", f"repeats the time at {rows.place(row - 1)}; {advice}{SKIP_HINT}", row)
    rows.skip(repeats | np.roll(repeats, -1), "time")


def _undo_rounding(rows: RawLog) -> None:
    """Rows in order, many of which share a stamp, were stamped too coarsely: as a spreadsheet drops the seconds."""
    gaps, times, count = _gaps(rows), rows.fields["time"], np.arange(len(rows))
    first = next(leaves(rows.fields["observation"])).reshape(len(rows), -1)
    shared = (gaps == 0) & (first[1:] != first[:-1]).any(axis=1)
    if len(gaps) < 8 or shared.mean() < 0.1 or (gaps < 0).any() or _clocks_may_change(rows)[1:][shared].all():
        return
    even, grain = np.polyval(np.polyfit(count, times - times[0], 1), count) + times[0], usual_step(gaps)
    if not np.ptp(even - times) <= 1.05 * grain:
        advice = "so gaps cannot be told from rounding: export the times with their seconds, or remove the column"
        raise rows.error("time", f"is too coarse for its rows, many of which share a stamp, {advice}")
    rows.fields["time"] = even
    rows.note(f"{rows.label('time')} is rounded to {grain:g} s, and the rows keep a steady pace within that")


def _clocks_may_change(rows: RawLog) -> np.ndarray:
    """Marks local times in the nights and months in which some country sets its clocks back."""
    if rows.calendar != "local":
        return np.zeros(len(rows), bool)
    months = rows.fields["time"].astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    return np.isin(rows.fields["time"] // HOUR % 24, (23, 0, 1, 2, 3)) & np.isin(months, (3, 4, 9, 10, 11))


def _undo_clock_changes(rows: RawLog) -> None:
    """Where rows are in order but for an hour that starts again at night, that hour is the later one."""
    gaps, times = _gaps(rows), rows.fields["time"]
    back = np.append(False, (gaps < 0) | ((gaps == 0) & (usual_step(gaps) == HOUR)))
    changes = np.flatnonzero(back)
    if not len(changes) or not (_clocks_may_change(rows)[changes] & (gaps[changes - 1] > -HOUR)).all():
        return
    episodes = rows.fields.get("episode", np.zeros(len(rows)))[changes]
    if ((np.abs(np.diff(times[changes])) > 24 * HOUR) | (np.diff(episodes) != 0)).all():
        rows.fields["time"] = times + HOUR * np.cumsum(back)
        where = rows.place(int(changes[0]))
        rows.note(f"{rows.label('time')} repeats an hour at {where}: read as a clock change, in the file's order")


def _drop_copies(rows: RawLog) -> None:
    """Drops rows that only repeat the one before, as where two exports overlap."""
    copies = np.flatnonzero(_gaps(rows) == 0) + 1
    for array in leaves(rows.fields):
        own, before = array[copies], array[copies - 1]
        copies = copies[((own == before) | ((own != own) & (before != before))).all(axis=tuple(range(1, own.ndim)))]
    if len(copies):
        rows.take(np.delete(np.arange(len(rows)), copies))
        rows.note(f"dropped {counted(len(copies), 'row')} with the time and the values of the row before")


def _time_steps(rows: RawLog) -> np.ndarray:
    gaps = _gaps_within_episodes(rows)
    step = usual_step(gaps)
    advances = np.ceil(np.nan_to_num(gaps / step, nan=1) - 0.5).clip(0, MAX_ROWS)

    def span(length: float) -> str:
        return str(timedelta(seconds=length)) if rows.calendar else f"{length:,.10g}"

    usual = f"rows are usually {span(step)} apart"
    if (long := advances > 1).any():
        row = int(np.nanargmax(gaps))
        rows.warn(
            f"{counted(long.sum(), 'gap')} in {rows.label('time')}, the longest of {span(gaps[row])} after "
            f"{rows.place(row)}, where {usual}: each cuts its episode"
        )
    if (short := advances == 0).any():
        rows.warn(
            f"{counted(short.sum(), 'row')} under half a step before the next, first at "
            f"{rows.place(int(short.argmax()))}, where {usual}: each cuts its episode"
        )
    if not (long | short).any():
        rows.note(f"{rows.label('time')} has no gaps: {usual}")
    return advances
