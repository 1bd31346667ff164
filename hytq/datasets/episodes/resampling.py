"""Bringing signals that are logged on change, or at another rate, to the simulator's step. Nothing spans an outage."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from hytq.datasets.episodes.ordering import is_steady, time_gaps
from hytq.datasets.messages import Source, counted
from hytq.datasets.options import SIGNALS, ReadOptions
from hytq.datasets.rows import Clock, Nested, Rows, check_size, each, flat, leaves
from hytq.datasets.tables.times import usual_step
from hytq.errors import InputError

_STALE = 2.5  # usual gaps with no value, after which a regular signal or a regular log has failed
_SILENT = 20  # the same, for a log whose rows are irregular
_REGULAR = 0.8  # the share of a regular signal's gaps that are about its usual one


@dataclass(frozen=True)
class _Timeline:
    """The log's unbroken runs laid end to end, in units of the new step. Each starts at a whole step."""

    times: np.ndarray  # of each row
    last_times: np.ndarray  # of the last row of each row's run
    ends: np.ndarray  # the step after each run's last
    steps: np.ndarray  # all the whole steps


def is_needed(rows: Rows, options: ReadOptions) -> bool:
    """Says whether the rows are not yet a step apart. Only signals can be resampled, so other fields are refused."""
    if not rows.clock or len(rows) < 2:
        return False
    if rows.clock.on_change or not options.step_seconds:
        return rows.clock.on_change
    gaps = time_gaps(rows) / options.step_seconds
    others = rows.fields.keys() - {*SIGNALS, "time", "episode", "run", "success"}
    if abs(usual_step(gaps) - 1) <= 0.02:
        return not others and (gaps <= 0.5).any()  # a solver adds rows between the steps
    if others:
        raise rows.error(
            min(others),
            f"rules out a step of {options.step_seconds:g} s, since the rows are {usual_step(time_gaps(rows)):g} s "
            "apart; if each row is a step all the same, give --column time=none",
        )
    return True


def to_step(rows: Rows, options: ReadOptions) -> Rows:
    """Returns a row for each step at which every signal has a value. `unread` marks the readings that are held."""
    times = rows["time"]
    gaps = time_gaps(rows)
    signals = {name: rows[name] for name in SIGNALS if name in rows}
    on_change = bool(rows.clock and rows.clock.on_change)
    pace = usual_step(gaps)
    if on_change:
        pace = max(pace, _pace_of_quickest(signals, times))
    step = options.step_seconds or pace
    silences = ~(gaps <= pace * (_STALE if is_steady(gaps, _REGULAR) else _SILENT))
    timeline = _timeline(rows.source, times / step, silences, min(1, pace / step))
    # `stated` marks the rows in which an empty cell is a fault, and `spoiled` those in which every cell is.
    if on_change:  # a row that was dropped may have changed any signal, so nothing is held past it
        stated = np.isin(rows.places + 1, rows.dropped_places())
        spoiled = np.zeros(len(rows), bool)
    else:
        stated = np.ones(len(rows), bool)
        spoiled = rows.skipped()
    unread = []

    def resampled(name: str, array: np.ndarray) -> np.ndarray:
        averaged = name != "observation" and (name != "action" or options.continuous)
        columns = []
        for index, values in enumerate(flat(array).T):
            given = ~np.isnan(values) | stated
            bad = given & (spoiled | ~np.isfinite(values))
            rows.source.skip(rows.places[bad], rows.label(rows.component(name, index)))
            column, held = _sampled(timeline, given, np.where(bad, np.nan, values), name != "observation", averaged)
            columns.append(column * step / pace if name == "reward" else column)
            if name == "observation":
                unread.append(held)
        return np.column_stack(columns).reshape(-1, *array.shape[1:])

    fields = {name: each(functools.partial(resampled, name), values) for name, values in signals.items()}
    known = ~np.any([np.isnan(flat(array)).any(axis=1) for array in leaves(fields)], axis=0)
    if not known.any():
        raise InputError(f"{rows.source.name} has no time at which every signal has a value")
    if isinstance(fields["observation"], np.ndarray):
        fields["unread"] = np.column_stack(unread)
    source = replace(rows.source, unit="step", skipped={})
    result = Rows(source, fields, timeline.steps, rows.declared, Clock(step=step)).take(known)
    advances = np.diff(result.places, append=result.places[-1] + 1)
    rows.source.report_skipped()
    source.note(
        f"by {source.label('time')} it is brought to {counted(len(result), 'step')} of {step:g} s, in "
        f"{counted((advances > 1).sum() + 1, 'unbroken run')}: no value is held across an outage"
    )
    return result.with_fields(advance=advances)


def _pace_of_quickest(signals: Nested, times: np.ndarray) -> float:
    """Returns the usual time between the values of the signal that changes most often, or 0 if none changes."""
    given = [~np.isnan(column) for array in leaves(signals) for column in flat(array).T]
    return min((usual_step(np.diff(times[marks])) for marks in given if marks[1:].any()), default=0)


def _timeline(source: Source, times: np.ndarray, silences: np.ndarray, pace: float) -> _Timeline:
    runs = np.append(0, np.cumsum(silences))
    starts = times[np.append(True, silences)]
    lengths = times[np.append(silences, True)] - starts
    counts = np.floor(lengths + pace / 2) + 1
    check_size(f"{source.name}, at the simulator's step,", (int(counts.sum()),))
    ends = np.cumsum(counts + 1) - 1  # a spare step keeps the runs apart
    offsets = ends - counts
    return _Timeline(times - starts[runs] + offsets[runs], (offsets + lengths)[runs], ends, np.arange(int(ends[-1])))


def _failures(times: np.ndarray, values: np.ndarray, run_ends: np.ndarray) -> np.ndarray:
    """Returns the times at which a regular signal's samples stop. A signal that is logged on change never fails."""
    gaps = np.diff(times)
    usual = usual_step(gaps)
    repeats = (np.diff(values) == 0).any()
    if not (is_steady(gaps, _REGULAR) and (repeats or len(gaps) >= 10)):
        return np.zeros(0)
    silence = np.minimum(np.append(gaps, np.inf), run_ends - times)
    tolerated = usual * (1.5 if repeats else _STALE)
    return times[silence > max(0.5, tolerated)] + usual


def _sampled(
    timeline: _Timeline, given: np.ndarray, values: np.ndarray, is_input: bool, averaged: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a signal at each step, which is NaN where it is unknown, and marks the steps at which it was not read.

    A reading is the value at the step's start. An input must be known throughout the step, and may be averaged over it.
    """
    steps = timeline.steps
    times = timeline.times[given]
    values = values[given]
    usual = usual_step(np.diff(times))
    failures = _failures(times, values, timeline.last_times[given])
    # The signal is now a step function, which is NaN before each run, after it, and after each failure.
    unknown = np.concatenate([[-1], failures, timeline.ends])
    order = np.argsort(np.append(times, unknown), kind="stable")
    times = np.append(times, unknown)[order]
    values = np.append(values, np.full(len(unknown), np.nan))[order]
    slack = min(1, usual) * (0.05 if averaged else 0.499)  # for stamps that jitter
    # `first` and `last` index the pieces of that function which hold at each step's start and at its end.
    first = times.searchsorted(steps + slack, "right") - 1
    last = times.searchsorted(steps + 1 - slack, "right") - 1
    if not is_input:  # the nearest reading counts, where a solver has added one just after the step's own
        first -= times[first] - steps > np.abs(steps - times[first - 1])
    result = values[first]
    if averaged:
        integral = np.append(0, np.cumsum(np.nan_to_num(values[:-1]) * np.diff(times)))
        start = np.maximum(steps, times[first])
        stop = np.minimum(steps + 1, times[last + 1])
        mean = (np.interp(stop, times, integral) - np.interp(start, times, integral)) / (stop - start)
        changes = np.append(0, np.cumsum(np.diff(values) != 0))
        result = np.where(changes[last] > changes[first], mean, result)
    if is_input:
        faults = np.cumsum(np.isnan(values))
        result[np.isnan(values[first]) | (faults[last] > faults[first])] = np.nan
    return result, steps - times[first] > slack
