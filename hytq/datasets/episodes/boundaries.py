"""Where a log's episodes end, and the step of each row."""

from dataclasses import dataclass

import numpy as np

from hytq.datasets.rows import END_FLAGS, RawLog, counted
from hytq.errors import InputError


@dataclass(frozen=True)
class Boundaries:
    ends: np.ndarray  # marks the last row of each episode
    breaks: np.ndarray  # those of the ends at which the next row is not known to follow
    steps: np.ndarray


def has_episodes(rows: RawLog, horizon: int | None) -> bool:
    """False for the record of a system that just runs on. Its `step`, if any, only numbers the rows."""
    if rows.ends is not None or rows.fields.keys() & END_FLAGS:
        return True
    steps = rows.fields.get("step")
    return steps is not None and not (horizon and len(steps) > horizon and (np.diff(steps) > 0).all())


def by_horizon(rows: RawLog, advances: np.ndarray, bad: np.ndarray, horizon: int | None) -> Boundaries:
    """For a log with no episodes."""
    clocked = bool(rows.fields.keys() & {"time", "step"})
    if horizon is None and not clocked:
        raise InputError(
            f"{rows.name} does not say where episodes end: expected 'terminated' and 'truncated', or 'episode'; "
            "--time-limit N cuts it into episodes of N steps"
        )
    breaks = (advances != 1) | bad | (np.diff(rows.fields["step"], append=0) != 1 if "step" in rows.fields else False)
    breaks[-1] = True
    if not clocked:  # it may start anew after each horizon's worth of rows, so that every row counts
        steps = _count_steps(np.arange(len(rows)) == len(rows) - 1, advances) % horizon
        breaks |= steps + 1 == horizon
        rows.warn(
            f"it does not say where episodes end, so it is read as one run, cut into episodes of {horizon:,} steps; if "
            "the system was ever reset, add an 'episode' or 'terminated' column, or give --time-limit or --column time="
        )
        return Boundaries(breaks, breaks, steps)
    if horizon is None:
        rows.note("it has no episodes, so each unbroken segment is one; --time-limit N cuts it after every N steps")
        return Boundaries(breaks, breaks, _count_steps(breaks))
    rows.note(f"it has no episodes, so it is cut into episodes of the horizon, {horizon:,} steps")
    steps = _count_steps(breaks) % horizon
    return Boundaries(breaks | (steps + 1 == horizon), breaks, steps)


def as_marked(rows: RawLog, advances: np.ndarray, final: np.ndarray, time_limit: int | None) -> Boundaries:
    """By the log's episodes, flags and steps, and by --time-limit."""
    flags = {name: rows.fields[name] for name in END_FLAGS if name in rows.fields}
    steps, gaps = rows.fields.get("step"), advances != 1
    if rows.ends is None:
        ends = np.any([*flags.values(), gaps & ("time" in rows.fields) & (steps is None)], axis=0)
    else:
        ends = rows.ends.copy()
        for name, flag in flags.items():
            if (early := flag & ~ends & ~np.roll(final, -1)).any():
                problem = "is set, but its episode goes on; expected it on an episode's last step only"
                raise rows.error(name, problem, int(early.argmax()))
    ends[-1] = True
    if steps is None:
        steps = _count_steps(ends, advances)
        unmarked = rows.ends is None and not {"truncated", "done"} & flags.keys()
        if unmarked and time_limit is not None:  # nothing in the file marks a time-out
            steps %= time_limit
            ends |= steps == time_limit - 1
        return Boundaries(ends | gaps, ends | gaps, steps)
    breaks = np.append(np.diff(steps) != 1, False) & ~ends
    if rows.ends is None:
        stray = np.roll(breaks, 1) & (steps > steps.min())
        if stray.any() and not ("next_observation" in rows.fields or "time" in rows.fields or rows.skipped):
            problem = "does not follow the row before; expected rows in order, or an 'episode' to sort them by"
            raise rows.error("step", problem, int(stray.argmax()))
        ends |= breaks
    steps = _from_zero(rows, steps, ends)
    if rows.ends is not None and breaks.any():
        where = rows.place(int(breaks.argmax()))
        rows.warn(f"{counted(breaks.sum(), 'gap')} in {rows.label('step')}, first after {where}: each cuts its episode")
    ends |= breaks | gaps
    return Boundaries(ends, ends, steps)


def _count_steps(ends: np.ndarray, advances: np.ndarray | int = 1) -> np.ndarray:
    """From 0 in each episode. Steps that the log misses are counted too."""
    advances = np.broadcast_to(np.maximum(advances, 1), ends.shape)
    totals, lengths = np.cumsum(advances), np.diff(np.flatnonzero(ends), prepend=-1)
    totals -= advances
    totals -= np.repeat(totals[np.cumsum(lengths) - lengths], lengths)
    return totals.clip(max=2**31 - 1, out=totals).astype(np.int32)


def _from_zero(rows: RawLog, steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Steps that count from 1, or on through the whole log, as steps from 0. Any others are kept."""
    if rows.steps_are_h:
        return steps
    firsts = steps[np.roll(ends, 1)]
    if (firsts == 1).all():
        rows.note(f"{rows.label('step')} counts from 1; step 1 is h = 0")
        return steps - 1
    if len(firsts) > 1 and np.ptp(steps) == len(steps) - 1 and (np.diff(np.sort(steps)) == 1).all():
        rows.note(f"{rows.label('step')} counts on across episodes; h starts at 0 in each")
        return _count_steps(ends)
    if late := int((firsts > 0).sum()):
        rows.note(f"{counted(late, 'episode')} with a first {rows.label('step')} above 0: h is kept as given")
    return steps
