"""The one place where a log's rows become episodes, each row with its step, its successor and its end flags."""

from dataclasses import replace

import numpy as np

from hytq.datasets.episodes import boundaries, chaining, checks, endings, ordering, resampling, successes
from hytq.datasets.messages import counted
from hytq.datasets.options import END_FLAGS, FLAGS, MASKS, ReadOptions
from hytq.datasets.rows import UNKNOWN_STEP, Rows, each, flat, leaves
from hytq.errors import InputError
from hytq.notes import EpisodesNote


def as_episodes(rows: Rows, options: ReadOptions) -> Rows:
    """Returns the good rows in episode order. Exactly one of `terminated` and `truncated` is set on each last row.

    They also have `step`, `next_observation`, `followed`, which says that the next observation is a real one, and
    `bootstraps`, which says that it is real or not needed.
    """
    rows = checks.with_keys(rows, options.skip_bad_rows)
    rows = ordering.in_order(rows, options)
    rows = _with_last_successors(rows)
    if chaining.is_shuffled(rows):
        rows = chaining.in_episodes(rows) or _as_single_transitions(rows, options)
    rows = resampling.to_step(rows, options) if resampling.is_needed(rows, options) else ordering.with_advances(rows)
    final = _final_observations(rows)
    bad = checks.bad_rows(rows, final, options)
    rows = rows.with_fields(**{name: rows[name] == 1 for name in rows.among([*FLAGS, *MASKS])})

    cuts = bad | np.roll(bad, -1)  # no step is paired across a bad row
    rows = _cut_at_jumps(rows, cuts)
    marked = boundaries.has_episodes(rows, options)
    bounds = boundaries.as_marked(rows, final, options) if marked else boundaries.by_horizon(rows, bad, options)
    if "success" in rows:
        whole_ends = rows.last_of_episodes() if "episode" in rows else bounds.ends
        rows = rows.with_fields(success=successes.by_step(rows, whole_ends, final, options))
    final &= ~bad
    rows = _with_successors(rows, bounds.breaks | cuts)
    rows = rows.with_fields(step=bounds.steps, end=bounds.ends | cuts | np.roll(final, -1))
    if final.any():  # an end flag on such a row belongs to the step before it
        flags = {name: rows[name] | np.roll(rows[name] & final, -1) for name in rows.among(END_FLAGS)}
        rows = rows.with_fields(**flags)
        rows.note(f"{counted(final.sum(), 'row')} with no action and no reward gave a final observation")
    rows = rows.without(final | bad)
    rows.source.report_skipped()

    ends = rows["end"]
    terminated = endings.terminations(rows, ends, options) if marked else np.zeros_like(ends)
    bootstraps = rows["followed"] | terminated
    if not bootstraps.all() and not successes.give_rewards(rows, options):
        count = counted((~bootstraps).sum(), "cut-off row")
        rows.source.note(f"{count} with no next observation can serve the horizon's last step only", EpisodesNote)
    return rows.with_fields(terminated=terminated, truncated=ends & ~terminated, bootstraps=bootstraps)


def _as_single_transitions(rows: Rows, options: ReadOptions) -> Rows:
    """Makes each row an episode of its own. None is known to be a first step, so each is given the step after that."""
    problem = "most of its rows do not start where the row before ended, and they cannot be joined into episodes"
    if options.needs_steps:
        raise InputError(f"{rows.source.name}: {problem}, so their steps are unknown: add a column 'step' with each h")
    never = np.zeros(len(rows), bool)
    truncated = rows.fields.get("truncated", never) == 1
    terminated = rows.fields.get("terminated", np.where(truncated, 0, rows.fields.get("done", never)))
    if rows.among(END_FLAGS) == ["done"] and terminated.any() and options.for_training:
        raise rows.error(
            "done",
            f"may hold time-outs, and {problem}: add 'truncated', or give --column terminated="
            f"{rows.source.labels['done'][0]} if every end is real",
        )
    rows.note(f"{problem}: each is read as a single transition, so it shows no returns and no start states")
    steps = np.full(len(rows), UNKNOWN_STEP)
    rows = rows.with_fields(terminated=terminated, truncated=terminated != 1, done=None, episode=None, step=steps)
    return replace(rows, declared=replace(rows.declared, exact_steps=True))


def _with_last_successors(rows: Rows) -> Rows:
    """An episode's last row may leave its whole next observation empty. It then repeats its own."""
    successors = list(leaves(rows.fields.get("next_observation", {})))
    seen = list(leaves(rows["observation"]))
    if [part.shape for part in successors] != [part.shape for part in seen] or not np.isnan(successors[0].min()):
        return rows
    empty = rows.flagged() | rows.last_of_episodes()
    for part in successors:
        empty &= flat(np.isnan(part)).all(axis=1)
    filled = each(np.copy, rows["next_observation"])
    for part, observations in zip(leaves(filled), seen, strict=True):
        part[empty] = observations[empty]
    return rows.with_fields(next_observation=filled, bootstraps=(rows.fields.get("bootstraps", 1) == 1) & ~empty)


def _final_observations(rows: Rows) -> np.ndarray:
    """Marks rows that close a named episode with an observation alone, their action and reward left empty."""
    if "episode" not in rows or "next_observation" in rows:
        return np.zeros(len(rows), bool)
    last = rows.last_of_episodes()
    final = last & ~np.roll(last | (rows["advance"] != 1), 1)
    for name in rows.among(["action", "reward"]):
        final &= flat(np.isnan(rows[name])).all(axis=1)
    if "step" in rows:
        final[1:] &= np.diff(rows["step"]) == 1
    return final


def _cut_at_jumps(rows: Rows, cuts: np.ndarray) -> Rows:
    """Where a row's next observation is not the following row's observation, the system was reset with no mark."""
    jumps = chaining.jumps(rows) & ~cuts
    if not jumps.any():
        return rows
    what = f"{counted(jumps.sum(), 'row')} with a next observation that is not the following row's observation"
    order_is_known = "episode" in rows or rows.clock
    if order_is_known and chaining.are_most(rows, jumps):
        rows.source.warn(f"{what}: each is read as it is, but is {rows.label('next_observation')} the right column?")
        return rows
    rows.note(f"{what}, first at {rows.place(jumps.argmax())}: each cuts its episode")
    return rows.with_fields(advance=np.where(jumps, 0, rows["advance"]))


def _with_successors(rows: Rows, breaks: np.ndarray) -> Rows:
    """Takes from the following row what the log does not store. An unknown next mask allows nothing."""

    def following(observations: np.ndarray) -> np.ndarray:
        successors = np.roll(observations, -1, axis=0)
        successors[breaks] = observations[breaks]
        return successors

    fields = rows.fields
    changes = {"followed": fields.get("bootstraps", np.ones_like(breaks))}
    if "next_observation" not in fields:
        changes["next_observation"] = each(following, fields["observation"])
        changes["followed"] = changes["followed"] & ~breaks
    if "action_mask" in fields and "next_action_mask" not in fields:
        changes["next_action_mask"] = np.roll(fields["action_mask"], -1, axis=0)
        changes["next_action_mask"][breaks] = False
    return rows.with_fields(**changes)
