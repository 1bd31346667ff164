"""Bringing signals that are logged on change, or at another rate, to the simulator's step. Nothing spans an outage."""

import itertools
import re

import numpy as np

from hytq.datasets.episodes.ordering import by_time
from hytq.datasets.rows import RawLog, ReadOptions, check_size, counted, each, leaves
from hytq.datasets.tables.times import usual_step
from hytq.errors import InputError

SIGNALS = ("observation", "action", "disturbance", "reward")
SPARSE = 0.2  # the share of empty cells from which a table is one that is logged on change
STALE, SILENT = 2.5, 20.0  # usual gaps, after which a regular signal has failed; and after which an irregular log has
_UNITS = {"ms": 1e-3, "msec": 1e-3, "min": 60, "minutes": 60, "h": 3600, "hr": 3600, "hour": 3600, "hours": 3600}
_UNITS |= dict.fromkeys(("d", "day", "days"), 86400)


def is_sparse(rows: RawLog) -> bool:
    columns = (x for name in SIGNALS[:3] for x in leaves(rows.fields.get(name, {})) if x.dtype.kind == "f")
    plain = rows.fields.keys() <= {*SIGNALS, "time", "faulty"}
    return rows.sparse or (plain and any((np.isnan(x).mean(axis=0) > SPARSE).any() for x in columns))


def align(rows: RawLog, options: ReadOptions) -> None:
    """`faulty` marks the cells that are not empty. Afterwards `unread` marks the readings that are held."""
    if "time" in rows.fields and np.isfinite(rows.fields["time"]).any():
        unit = re.search(r"[\W_]([a-z]+)\W*$", rows.labels.get("time", "").lower())
        rows.fields["time"] = rows.fields["time"] * (_UNITS.get(unit[1], 1) if unit and not rows.calendar else 1)
        rows.step_seconds = usual_step(np.abs(np.diff(rows.fields["time"])))
        if is_sparse(rows) or abs(rows.step_seconds / (options.step_seconds or rows.step_seconds) - 1) > 0.02:
            rows.skip(np.isnan(rows.fields["time"]), "time")
            by_time(rows, options.skip_bad_rows)
            _resample(rows, options)
    rows.fields.pop("faulty", None)


def _resample(rows: RawLog, options: ReadOptions) -> None:
    fields, time = rows.fields, rows.fields["time"]
    gaps = np.where(np.diff(fields.get("episode", 0 * time)) != 0, np.inf, np.diff(time))
    usual, faulty = usual_step(gaps[np.isfinite(gaps)]), fields.pop("faulty", {})
    if not is_sparse(rows) and abs(usual / (options.step_seconds or usual) - 1) <= 0.02:
        return
    if others := fields.keys() - {*SIGNALS, "time", "episode"}:
        raise InputError(
            f"{rows.name} has rows {usual:g} s apart, and {rows.label(min(others))} rules out another step"
        )
    arrays = {
        name: each(lambda x: x.reshape(len(x), -1).astype(float), fields[name]) for name in SIGNALS if name in fields
    }
    fastest = min(usual_step(np.diff(time[~np.isnan(one)])) for x in leaves(arrays) for one in x.T)
    step = rows.step_seconds = options.step_seconds or fastest
    pace = max(usual, fastest)
    parts = np.split(np.arange(len(time)), np.flatnonzero(gaps > (STALE if _regular(gaps) else SILENT) * pace) + 1)
    counts = [int((time[own[-1]] - time[own[0]] + min(step, pace) / 2) / step) + 1 for own in parts]
    check_size(f"{rows.name}, at a step of {step:g} s,", (sum(counts),))
    if max(counts) < 3 <= max(map(len, parts)) and not rows.calendar:
        raise InputError(
            f"{rows.name} lasts under 3 steps of {step:g} s, if its times are in seconds. If they are not, end their "
            "header in the unit: (min), (h), or (d) for a spreadsheet's serial dates"
        )
    grids, unread = [time[own[0]] + step * np.arange(count) for own, count in zip(parts, counts, strict=True)], []

    def brought(name: str, array: np.ndarray) -> np.ndarray:
        columns, bad = [], np.broadcast_to(faulty.get(name, False) if array is arrays[name] else False, array.shape)
        for values, marks in zip(array.T, bad.T, strict=True):
            given = ~np.isnan(values) | marks
            own_gaps = np.diff(time[given])
            sampled = (np.diff(values[given]) == 0).any() or (name == "observation" and _regular(own_gaps))
            averaged = name != "observation" and (name != "action" or options.continuous)
            found = [
                _signal(
                    time[own][given[own]],
                    values[own][given[own]],
                    grid,
                    step,
                    usual_step(own_gaps),
                    sampled and _regular(own_gaps),
                    averaged,
                )
                for own, grid in zip(parts, grids, strict=True)
            ]
            columns.append(np.concatenate([x for x, _ in found]) * (step / usual if name == "reward" else 1))
            unread.extend([np.concatenate([x for _, x in found])] * (name == "observation"))
        return np.column_stack(columns)

    new = {name: each(lambda x, name=name: brought(name, x), own) for name, own in arrays.items()}  # type: ignore[misc]
    known = ~np.isnan(np.hstack([*leaves(new)])).any(axis=1)
    if not known.any():
        raise InputError(f"{rows.name} has no time at which every signal has a value")
    new |= {name: new[name][:, 0] for name in new if getattr(fields[name], "ndim", 2) == 1}
    apart = np.repeat(
        np.cumsum([0, *(max(0, grid[-1] + 2 * step - after[0]) for grid, after in itertools.pairwise(grids))]), counts
    )
    rows.fields, rows.places, rows.skipped = new | {"time": np.concatenate(grids) + apart}, None, {}
    rows.fields |= {"unread": np.column_stack(unread)} if isinstance(new["observation"], np.ndarray) else {}
    rows.unit = "step"
    rows.take(np.flatnonzero(known))
    rows.note(f"it is brought to {counted(len(rows), 'step')} of {step:g} s, and no value is held across an outage")


def _regular(gaps: np.ndarray) -> bool:
    return bool(len(gaps)) and np.mean(np.abs(gaps / usual_step(gaps[np.isfinite(gaps)]) - 1) < 0.5) >= 0.8


def _signal(
    times: np.ndarray, values: np.ndarray, grid: np.ndarray, step: float, usual: float, expires: bool, averaged: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Its value at each time of the grid, or its mean over the step from there; and where it was not read just then."""
    if not len(times):
        return np.full(len(grid), np.nan), np.ones(len(grid), bool)
    near = min(step, usual) / 2
    last = times.searchsorted(grid + near * 0.999, "right") - 1
    found, age = values[last], grid - times[last]
    if averaged and usual < step:
        edges = np.append(times, max(times[-1], grid[-1]) + 2 * step)
        total, missing = (
            np.append(0, np.cumsum(x * np.diff(edges))) for x in (np.nan_to_num(values), np.isnan(values))
        )
        mean, lost = (np.diff(np.interp([grid, grid + step], edges, x), axis=0)[0] for x in (total, missing))
        found = np.where(
            lost > 0,
            np.nan,
            (mean / (grid + step - np.maximum(grid, times[0]))).clip(np.nanmin(values), np.nanmax(values)),
        )
    return np.where((last < 0) | (expires & (age > STALE * usual)), np.nan, found), age > near
