"""The one place where episodes become transitions: row order, episode ends, steps and successors."""

import re
from collections.abc import Mapping

import numpy as np

from hytq.datasets.rows import FLAGS, RawLog, check_size, counted, each, leaves
from hytq.errors import InputError
from hytq.transitions import Transitions


def settle(rows: RawLog, time_limit: int | None, simulator_limit: int | None) -> None:
    """Checks the rows and puts them in episode order.

    Afterwards they have `step`, `terminated`, `truncated`, `next_observation` and `bootstraps`, and exactly one of the
    two end flags is set on the last row of each episode.
    """
    _check_shapes(rows)
    if "episode" in rows.fields:
        _sort(rows)
    final = _final_observations(rows)
    _check_values(rows, final)
    ends, steps = _boundaries(rows, time_limit, final)
    marked = rows.ends is not None or "step" in rows.fields
    if not marked and time_limit is None and simulator_limit and steps.max() >= simulator_limit:
        rows.warn(
            f"it has an episode of {steps.max() + 1:,} steps, and the simulator's last {simulator_limit:,}: "
            f"if its time-outs are unmarked, give --time-limit {simulator_limit}"
        )
    stored = "next_observation" in rows.fields
    if not stored:
        rows.fields["next_observation"] = each(lambda array: _following(array, ends), rows.fields["observation"])
        rows.labels["next_observation"] = rows.labels.get("observation", "observation")
    has_successor = rows.fields.get("bootstraps", np.ones_like(ends)) & (stored | ~ends)
    rows.fields |= {"step": steps, "bootstraps": has_successor, "end": ends | np.roll(final, -1)}
    if final.any():
        for name in {"terminated", "truncated", "done"} & rows.fields.keys():
            rows.fields[name] = rows.fields[name] | np.roll(rows.fields[name] & final, -1)
        rows.take(np.flatnonzero(~final))
        rows.note(f"{counted(final.sum(), 'row')} with no action and no reward gave an episode's final observation")
    ends = rows.fields.pop("end")
    _endings(rows, ends, time_limit)
    rows.fields["bootstraps"] |= rows.fields["terminated"]
    if cut := int((~rows.fields["bootstraps"]).sum()):
        rows.note(f"{counted(cut, 'cut-off row')} with no next observation can serve the horizon's last step only")
    if stored:
        _check_continuity(rows, ends)


def transitions(rows: RawLog, actions: np.ndarray) -> Transitions:
    """Settled rows whose observations are columns, given their actions as indices."""
    fields, chances = rows.fields, rows.fields.get("action_probability")
    return Transitions.of(
        fields["observation"],
        actions,
        fields["reward"].astype(np.float32, copy=False),
        fields["next_observation"],
        fields["terminated"],
        fields["truncated"],
        fields["step"].astype(np.int32, copy=False),
        fields["bootstraps"],
        action_probabilities=None if chances is None else chances.astype(np.float32, copy=False),
    )


def _check_shapes(rows: RawLog) -> None:
    for name, values in rows.fields.items():
        if isinstance(values, Mapping) and not (values and name.endswith("observation")):
            raise rows.error(name, "is a group of arrays; expected one array with a row a step")
        if any(array.ndim == 0 for array in leaves(values)):
            raise rows.error(name, "is a single value; expected an array with a row a step")
    if not (count := len(rows)):
        raise InputError(f"{rows.name} holds no steps")
    for name, values in rows.fields.items():
        for array in leaves(values):
            if len(array) != count:
                raise rows.error(name, f"has {len(array):,} rows; expected {count:,}, as {rows.label('reward')} has")
            if not array.size:
                raise rows.error(name, f"has shape {array.shape}; expected at least one value a row")
        if name in ("episode", "step", "reward", *FLAGS):
            if values.size != count:
                raise rows.error(name, f"has shape {values.shape}; expected one value a row")
            rows.fields[name] = values.reshape(count)
    check_size(rows.name, (count, sum(array.size for array in leaves(rows.fields["observation"])) // count))
    if (steps := rows.fields.get("step")) is not None:
        rows.require(
            "step", (steps >= 0) & (steps < 2**31) & (steps == np.floor(steps)), steps, "a whole number from 0"
        )
        rows.fields["step"] = steps.astype(np.int32, copy=False)


def ranks(names: list[str]) -> np.ndarray:
    """The place of each episode name in natural order, where `run_10` follows `run_9`."""

    def key(index: int) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", names[index])
        return [int(part) if place % 2 else part for place, part in enumerate(parts)], names[index]

    return np.argsort(np.array(sorted(range(len(names)), key=key), np.int64))


def _sort(rows: RawLog) -> None:
    ids, steps = rows.fields.pop("episode"), rows.fields.get("step")
    if ids.dtype.kind in "US":
        names, codes = np.unique(ids, return_inverse=True)
        ids = ranks([str(name) for name in names])[codes]
    rows.require("episode", np.isfinite(ids), ids, "an episode's name or number")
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


def _final_observations(rows: RawLog) -> np.ndarray:
    """Marks rows that close an episode with an observation alone, their action and reward left empty."""
    final = np.isnan(rows.fields["reward"])
    if not final.any() or rows.ends is None or "next_observation" in rows.fields:
        return np.zeros_like(final)
    final &= np.isnan(rows.fields["action"]).reshape(len(rows), -1).all(axis=1) & rows.ends & ~np.roll(rows.ends, 1)
    if "step" in rows.fields:
        final[1:] &= np.diff(rows.fields["step"]) == 1
    return final


def _check_values(rows: RawLog, final: np.ndarray) -> None:
    fields, largest = rows.fields, np.finfo(np.float32).max
    for name in [name for name in FLAGS if name in fields and fields[name].dtype != bool]:
        values = fields[name]
        rows.require(name, (values == 0) | (values == 1) | (final & np.isnan(values)), values, "true or false, 1 or 0")
        fields[name] = values == 1
    if "next_observation" in fields:
        _fill_last_successors(rows)
    for name in ("observation", "next_observation", "action", "reward", "action_probability"):
        for array in leaves(fields.get(name, {})):
            if array.dtype.kind == "f" and not -largest <= array.min() <= array.max() <= largest:
                good = np.abs(array) <= largest
                good[final] |= name != "observation"
                rows.require(name, good, array, "a finite number within float32's range")


def _fill_last_successors(rows: RawLog) -> None:
    """An episode's last row may leave its whole next observation empty."""
    fields, parts = rows.fields, list(leaves(rows.fields["next_observation"]))
    if not all(part.dtype.kind == "f" and np.isnan(part.min()) for part in parts):
        return
    flags = [fields[name] for name in ("terminated", "truncated", "done") if name in fields]
    last = np.any([*flags, np.arange(len(rows)) == len(rows) - 1 if rows.ends is None else rows.ends], axis=0)
    empty = last & np.all([np.isnan(part).reshape(len(rows), -1).all(axis=1) for part in parts], axis=0)
    if [part.shape for part in parts] == [part.shape for part in leaves(fields["observation"])]:
        fields["next_observation"] = each(np.copy, fields["next_observation"])
        for part, own in zip(leaves(fields["next_observation"]), leaves(fields["observation"]), strict=True):
            part[empty] = own[empty]
        fields["bootstraps"] = fields.get("bootstraps", True) & ~empty


def _boundaries(rows: RawLog, time_limit: int | None, final: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Marks the last row of each unbroken run of steps, and numbers the steps."""
    flags = {name: rows.fields[name] for name in ("terminated", "truncated", "done") if name in rows.fields}
    steps = rows.fields.get("step")
    if rows.ends is None:
        if not flags and steps is None and time_limit is None:
            raise InputError(
                f"{rows.name} does not say where episodes end: expected 'terminated' and 'truncated', or 'episode'"
            )
        ends = np.zeros(len(rows), bool)
        for flag in flags.values():
            ends |= flag
    else:
        ends = rows.ends.copy()
        for name, flag in flags.items():
            if (early := flag & ~ends & ~np.roll(final, -1)).any():
                problem = "is set, but its episode goes on; expected it on an episode's last step only"
                raise rows.error(name, problem, int(early.argmax()))
    ends[-1] = True
    if steps is None:
        steps = _count_steps(ends)
        unmarked = rows.ends is None and not {"truncated", "done"} & flags.keys()
        if unmarked and time_limit is not None:  # nothing in the file marks a time-out
            steps %= time_limit
            ends |= steps == time_limit - 1
        return ends, steps
    breaks = np.append(np.diff(steps) != 1, False) & ~ends
    if rows.ends is None:
        if "next_observation" not in rows.fields and (stray := np.roll(breaks, 1) & (steps > steps.min())).any():
            problem = "does not follow the row before; expected rows in order, or an 'episode' to sort them by"
            raise rows.error("step", problem, int(stray.argmax()))
        ends |= breaks
    steps = _from_zero(rows, steps, ends)
    if rows.ends is not None and breaks.any():
        where = rows.place(int(breaks.argmax()))
        rows.warn(f"{counted(breaks.sum(), 'gap')} in {rows.label('step')}, first after {where}: each cuts its episode")
    return ends | breaks, steps


def _count_steps(ends: np.ndarray) -> np.ndarray:
    lengths = np.diff(np.flatnonzero(ends), prepend=-1)
    return np.arange(len(ends), dtype=np.int32) - np.repeat((np.cumsum(lengths) - lengths).astype(np.int32), lengths)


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


def _following(observations: np.ndarray, ends: np.ndarray) -> np.ndarray:
    successors = np.roll(observations, -1, axis=0)
    successors[ends] = observations[ends]
    return successors


def _endings(rows: RawLog, ends: np.ndarray, time_limit: int | None) -> None:
    """Decides for each episode whether it terminated or was truncated."""
    fields, never = rows.fields, np.zeros_like(ends)
    present = [name for name in ("terminated", "truncated", "done") if name in fields]
    done, truncated = fields.pop("done", never), fields.get("truncated", never)
    terminated = fields.get("terminated", done & ~truncated)
    if both := int((terminated & truncated).sum()):
        rows.note(f"{counted(both, 'row')} with both end flags set: termination wins")
    unflagged = ends & ~(terminated | truncated | done)
    lengths = fields["step"][ends] + 1
    if time_limit is not None and (truncated.any() or (len(present) > 1 and (done & ~terminated).any())):
        rows.note("it marks its own time-outs, so --time-limit is not applied to it")
    elif time_limit is not None:
        if lengths.max() > time_limit:
            raise InputError(f"{rows.name} has an episode of {lengths.max():,} steps, over --time-limit {time_limit}")
        timed_out = ends & (fields["step"] == time_limit - 1)
        terminated, unflagged = terminated & ~timed_out, unflagged & ~timed_out
        rows.note(f"{counted(timed_out.sum(), 'episode')} of {time_limit:,} steps timed out, by --time-limit")
    elif present in (["done"], ["terminated"]) and terminated.any():
        longest = int((terminated[ends] & (lengths == lengths.max())).sum())
        if present == ["done"] or longest > 1:
            rows.warn(
                f"{rows.label(present[0])} may include time-outs, which are read as terminations ({longest:,} at the "
                f"greatest length, {lengths.max():,} steps); --time-limit N marks episodes of N steps as time-outs"
            )
    if not {"terminated", "done"} & {*present}:
        rows.warn("it has no 'terminated' flag, so every episode is read as cut off rather than ended")
    elif unflagged.any():
        rows.note(f"{counted(unflagged.sum(), 'episode')} left open, with no end flag: read as truncated")
    fields["terminated"], fields["truncated"] = terminated, ends & ~terminated


def _check_continuity(rows: RawLog, ends: np.ndarray) -> None:
    jumps = np.zeros(len(rows) - 1, bool)
    for own, following in zip(
        leaves(rows.fields["observation"]), leaves(rows.fields["next_observation"]), strict=False
    ):
        if own.shape == following.shape and len(jumps):
            # The first few values show a jump, and comparing only those keeps wide logs quick.
            now, then = (array.reshape(len(rows), -1)[:, :8] for array in (own, following))
            jumps |= (now[1:].astype(np.float32, copy=False) != then[:-1].astype(np.float32, copy=False)).any(axis=1)
    if (jumps := jumps & ~ends[:-1]).any():
        rows.warn(
            f"{counted(jumps.sum(), 'row')} with a {rows.label('next_observation')} that is not the following row's "
            f"observation, first at {rows.place(int(jumps.argmax()))}: if rows are shuffled or episode ends are "
            "unmarked, the transitions are right but steps and returns are not"
        )
