"""Where a log's episodes end, and the step of each row."""

from dataclasses import dataclass

import numpy as np

from hytq.datasets.messages import counted
from hytq.datasets.options import END_FLAGS, ReadOptions
from hytq.datasets.rows import Rows, flat, leaves
from hytq.errors import InputError
from hytq.notes import EpisodesNote


@dataclass(frozen=True)
class Boundaries:
    ends: np.ndarray  # marks the last row of each episode
    breaks: np.ndarray  # those of the ends at which the next row is not known to follow
    steps: np.ndarray


def has_episodes(rows: Rows, options: ReadOptions) -> bool:
    """Says whether the log marks episodes. The record of a system that just runs on may still number its rows."""
    if options.time_limit or rows.among(["episode", *END_FLAGS]):
        return True
    if "step" not in rows:
        return False
    only_numbers_rows = options.horizon and len(rows) > options.horizon and (np.diff(rows["step"]) > 0).all()
    return not only_numbers_rows


def by_horizon(rows: Rows, bad: np.ndarray, options: ReadOptions) -> Boundaries:
    """Cuts a log that has no episodes."""
    source = rows.source
    horizon = options.horizon
    last = rows.last_of_episodes()
    breaks = last | bad | (rows["advance"] != 1)
    if "step" in rows:
        breaks[:-1] |= np.diff(rows["step"]) != 1
    elif not rows.clock and (horizon or not options.step_seconds):
        if horizon is None:
            raise InputError(
                f"{source.name} does not say where episodes end: expected 'terminated' and 'truncated', or 'episode'; "
                "--time-limit N cuts it into episodes of N steps"
            )
        if "next_observation" not in rows:  # it may start anew after each horizon's worth of rows
            steps = _count_steps(last, rows["advance"]) % horizon
            breaks |= steps + 1 == horizon
            if not options.step_seconds:
                _refuse_possible_resets(rows, breaks | np.roll(bad, -1), options)
            text = f"it has neither times nor episodes, so it is read as one run, cut after every {horizon:,} steps"
            source.note(text, EpisodesNote)
            return Boundaries(breaks, breaks, steps)
    if horizon is None:
        source.note(
            "it has no episodes, so each unbroken segment is one; --time-limit N cuts it after every N steps",
            EpisodesNote,
        )
        return Boundaries(breaks, breaks, _count_steps(breaks))
    source.note(f"it has no episodes, so it is cut into episodes of the horizon, {horizon:,} steps", EpisodesNote)
    steps = _count_steps(breaks) % horizon
    return Boundaries(breaks | (steps + 1 == horizon), breaks, steps)


def _refuse_possible_resets(rows: Rows, breaks: np.ndarray, options: ReadOptions) -> None:
    """An unmarked reset would teach a false step and hide a termination, and not every reset shows in the readings.

    A record for calibration is usually one test, so it is refused only where it does show one.
    """
    if options.for_training:
        doubt = "the system may have been reset at any row"
    elif (row := _first_jump(rows, np.flatnonzero(~breaks))) is not None:
        doubt = f"its observation jumps after {rows.place(row)}, as at a reset"
    else:
        return
    raise InputError(
        f"{rows.source.name} has neither times nor episodes, and {doubt}: add 'terminated' and 'truncated', or "
        "'episode'; or give --time-limit N if each episode has N steps, or --step-seconds if it is one unbroken run"
    )


def _first_jump(rows: Rows, paired: np.ndarray) -> int | None:
    """Finds a change that stands alone, unlike a step response, and is large, unlike a sensor's last digit."""
    if not len(paired):
        return None
    readings = np.hstack([flat(part)[:, :64] for part in leaves(rows["observation"])]).astype(float)
    changes = np.abs(readings[paired + 1] - readings[paired])
    neighbours = np.maximum(np.roll(changes, 1, axis=0), np.roll(changes, -1, axis=0))
    large = np.maximum(6 * np.median(changes, axis=0), np.ptp(readings[paired], axis=0) / 10)
    is_held = ~(changes * neighbours).any(axis=0) & (np.count_nonzero(changes, axis=0) > 4)  # a slow sensor's readings
    jumps = (changes > np.maximum(3 * neighbours, large))[:, ~is_held].any(axis=1)
    return paired[jumps.argmax()] if jumps.any() else None


def as_marked(rows: Rows, final: np.ndarray, options: ReadOptions) -> Boundaries:
    """Cuts a log by its episodes, flags and steps, and by --time-limit."""
    ends = rows.last_of_episodes()
    advances = rows["advance"]
    if "episode" in rows:
        for name in rows.among(END_FLAGS):
            early = rows[name] & ~ends & ~np.roll(final, -1)
            if early.any():
                problem = "is set, but its episode goes on; expected it on the last step only"
                raise rows.error(name, problem, early.argmax())
    else:
        ends |= rows.flagged()
    if "step" in rows:
        ends, steps = _by_steps(rows, ends)
    elif "episode" in rows:
        steps = _count_steps(ends, advances)
    else:
        ends, steps = _by_flags(rows, ends | (advances != 1 if rows.clock else advances == 0), options)
    ends |= advances != 1
    return Boundaries(ends, ends, steps)


def _by_flags(rows: Rows, ends: np.ndarray, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends with those at the time limit, if nothing in the file marks a time-out, and the steps from 0."""
    steps = _count_steps(ends, rows["advance"])
    if "done" in rows or np.any(rows.fields.get("truncated", False)):
        return ends, steps
    if options.time_limit:
        steps %= options.time_limit
        return ends | (steps == options.time_limit - 1), steps
    limit = options.simulator_limit
    if limit and steps.max() >= limit and not rows.clock and "next_observation" not in rows:
        raise InputError(
            f"{rows.source.name} has an episode of {steps.max() + 1:,} steps, longer than the simulator's: give "
            f"--time-limit {limit} if its time-outs are unmarked, or --time-limit {steps.max() + 2} if it did run on"
        )
    return ends, steps


def _by_steps(rows: Rows, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends with those that the steps show, and the steps from 0."""
    steps = rows["step"]
    breaks = np.append(np.diff(steps) != 1, False) & ~ends
    if "episode" in rows:
        if breaks.any():
            gaps = f"{counted(breaks.sum(), 'gap')} in {rows.label('step')}"
            rows.source.warn(f"{gaps}, first after {rows.place(breaks.argmax())}: each cuts its episode")
        return ends | breaks, _from_zero(rows, steps, ends)
    stray = np.roll(breaks, 1) & (steps > steps.min())
    if stray.any() and not ("next_observation" in rows or rows.clock or rows.source.skipped):
        problem = "does not follow the row before; expected rows in order, or an 'episode' to sort them by"
        raise rows.error("step", problem, stray.argmax())
    return ends | breaks, _from_zero(rows, steps, ends | breaks)


def _count_steps(ends: np.ndarray, advances: np.ndarray | int = 1) -> np.ndarray:
    """Counts from 0 in each episode. Steps that the log misses are counted too."""
    advances = np.broadcast_to(np.maximum(advances, 1), ends.shape)
    totals = np.cumsum(advances) - advances
    totals -= np.maximum.accumulate(np.where(np.roll(ends, 1), totals, 0))
    return totals.clip(max=2**31 - 1).astype(np.int32)


def _from_zero(rows: Rows, steps: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Renumbers steps that count from 1, or on through the whole log. The native log's `steps` are h as they stand."""
    if rows.declared.exact_steps or (rows.source.kind == "array" and rows.label("step") == "'steps'"):
        return steps
    firsts = steps[np.roll(ends, 1)]
    if (firsts == 1).all():
        rows.note("its steps count from 1; step 1 is h = 0")
        return steps - 1
    if len(firsts) > 1 and np.ptp(steps) == len(steps) - 1 and (np.diff(np.sort(steps)) == 1).all():
        rows.note("its steps count on across episodes; h starts at 0 in each")
        return _count_steps(ends)
    if firsts.any():
        rows.note("some of its episodes start at a step above 0: h is kept as given")
    return steps
