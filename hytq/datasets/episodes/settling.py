"""The one place where episodes become transitions: row order, episode ends, steps and successors."""

import numpy as np

from hytq.config.request import Config
from hytq.datasets.episodes import boundaries, checks
from hytq.datasets.episodes.ordering import order
from hytq.datasets.rows import END_FLAGS, RawLog, by_row, counted, each, leaves
from hytq.errors import InputError


def settle(rows: RawLog, config: Config, simulator_limit: int | None, needs_endings: bool) -> None:
    """Checks the rows and puts them in episode order.

    Afterwards they have `step`, `terminated`, `truncated`, `next_observation`, `bootstraps` and `followed`, which says
    that the next observation is a real one. Exactly one of the two end flags is set on the last row of each episode.
    """
    fields, horizon = rows.fields, config.horizon or simulator_limit
    checks.keys(rows, config.skip_bad_rows)
    advances = order(rows, config.skip_bad_rows)
    final = _final_observations(rows, advances)
    bad = checks.values(rows, final, config.skip_bad_rows, config.reward is not None)
    guessed = simulator_limit if rows.fields.keys() & END_FLAGS == {"done"} else None
    if marked := config.time_limit is not None or boundaries.has_episodes(rows, horizon):
        found = boundaries.as_marked(rows, advances, final, config.time_limit)
        if config.time_limit is None and simulator_limit:
            _warn_of_time_outs(rows, found.steps, simulator_limit)
    else:
        found = boundaries.by_horizon(rows, advances, bad, horizon)
    fields.pop("time", None)
    final &= ~bad
    cuts = bad | np.roll(bad, -1)
    _successors(rows, found.breaks | cuts)
    fields |= {"step": found.steps, "end": found.ends | cuts | np.roll(final, -1)}
    _drop(rows, final, bad)
    ends = fields.pop("end")
    if marked:
        if guessed and fields["step"].max() >= guessed:  # the real episodes have no such limit
            guessed = None
        if config.time_limit is None and needs_endings:
            _refuse_unknown_endings(rows, ends, guessed or simulator_limit)
        _endings(rows, ends, config.time_limit or guessed)
    else:
        fields |= {"terminated": np.zeros_like(ends), "truncated": ends}
    fields["bootstraps"] = fields["followed"] | fields["terminated"]
    if cut := int((~fields["bootstraps"]).sum()):
        rows.note(f"{counted(cut, 'cut-off row')} with no next observation can serve the horizon's last step only")


def _final_observations(rows: RawLog, advances: np.ndarray) -> np.ndarray:
    """Marks rows that close an episode with an observation alone, their action and reward left empty."""
    if rows.ends is None or "next_observation" in rows.fields:
        return np.zeros(len(rows), bool)
    final = rows.ends & ~np.roll(rows.ends | (advances != 1), 1)
    for name in rows.fields.keys() & {"action", "reward"}:
        final &= by_row(np.isnan(rows.fields[name]))
    if "step" in rows.fields:
        final[1:] &= np.diff(rows.fields["step"]) == 1
    return final


def _warn_of_time_outs(rows: RawLog, steps: np.ndarray, limit: int) -> None:
    if rows.ends is None and "step" not in rows.fields and steps.max() >= limit:
        rows.warn(
            f"it has an episode of {steps.max() + 1:,} steps, and the simulator's last {limit:,}: "
            f"if its time-outs are unmarked, give --time-limit {limit}"
        )


def _successors(rows: RawLog, breaks: np.ndarray) -> None:
    """Takes from the following row what the log does not store. An unknown next mask allows nothing."""
    fields = rows.fields
    fields["followed"] = fields.pop("bootstraps", np.ones_like(breaks))
    if "next_observation" in fields:
        breaks = breaks | _jumps(rows, breaks)
    else:
        fields["next_observation"] = each(lambda array: _following(array, breaks), fields["observation"])
        rows.labels["next_observation"] = rows.labels.get("observation", "observation")
        fields["followed"] = fields["followed"] & ~breaks
    if "action_mask" in fields and "next_action_mask" not in fields:
        fields["next_action_mask"] = np.roll(fields["action_mask"], -1, axis=0)
        fields["next_action_mask"][breaks] = False


def _drop(rows: RawLog, final: np.ndarray, bad: np.ndarray) -> None:
    if final.any():
        for name in rows.fields.keys() & END_FLAGS:
            rows.fields[name] = rows.fields[name] | np.roll(rows.fields[name] & final, -1)
        rows.note(f"{counted(final.sum(), 'row')} with no action and no reward gave an episode's final observation")
    if (dropped := final | bad).any():
        rows.refuse_if_all(dropped)
        rows.take(np.flatnonzero(~dropped))
    if rows.skipped:
        rows.warn(
            f"skipped {counted(len(rows.skipped), 'bad row')} ({rows.faults()}), first at {rows.unit} "
            f"{min(rows.skipped)}: no step is paired across one"
        )


def _following(observations: np.ndarray, ends: np.ndarray) -> np.ndarray:
    successors = np.roll(observations, -1, axis=0)
    successors[ends] = observations[ends]
    return successors


def _refuse_unknown_endings(rows: RawLog, ends: np.ndarray, limit: int | None) -> None:
    """Refuses a log that does not tell terminations from time-outs, where it seems to hold those that it would lose."""
    flags, lengths = rows.fields.keys() & END_FLAGS, rows.fields["step"][ends] + 1
    longest = lengths == lengths.max()
    count = int((longest & rows.fields["done"][ends]).sum()) if flags == {"done"} else 0
    if count > max(1, len(lengths) / 10) and lengths.max() > max(1, limit or 0):
        raise rows.error(
            "done",
            f"ends {count:,} episodes at the greatest length, {lengths.max():,} steps: give --time-limit "
            f"{lengths.max()} if those timed out, or --column terminated={rows.labels.get('done', 'done')} if not",
        )
    if flags or rows.ends is None or rows.skipped or "time" in rows.labels or (lengths == limit).all():
        return
    seen = np.column_stack([array.reshape(len(rows), -1)[:, :8] for array in leaves(rows.fields["observation"])])
    last = [row.tobytes() for row in seen[ends][:1000]]
    inner = {row.tobytes() for row in seen[~ends][:100_000]}
    only_last = inner and 2 * len(set(last)) <= len(last) and not inner & set(last)
    if len(lengths) >= 5 and (only_last or np.bincount(lengths).max() < len(lengths) / 2):
        sign = "end in states that no episode goes on from" if only_last else "differ in length"
        raise InputError(
            f"{rows.name} has no 'terminated' flag, yet its episodes {sign}: add one, or if all were only cut off, "
            f"give --time-limit {lengths.max()}"
        )


def _endings(rows: RawLog, ends: np.ndarray, time_limit: int | None) -> None:
    """Decides for each episode whether it terminated or was truncated."""
    fields, never = rows.fields, np.zeros_like(ends)
    present = [name for name in END_FLAGS if name in fields]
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
        rows.note(f"{counted(timed_out.sum(), 'episode')} of {time_limit:,} steps timed out, at the time limit")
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


def _jumps(rows: RawLog, ends: np.ndarray) -> np.ndarray:
    """Marks the rows whose stored successor is not the following row's observation."""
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
    return np.append(jumps, False)
