"""The one place where a log's rows become episodes, each row with its step, its successor and its end flags."""

import numpy as np

from hytq.datasets.episodes import boundaries, checks, endings, ordering, resampling
from hytq.datasets.messages import counted
from hytq.datasets.options import END_FLAGS, FLAGS, MASKS, ReadOptions
from hytq.datasets.rows import Rows, each, flat, leaves
from hytq.notes import EpisodesNote


def as_episodes(rows: Rows, options: ReadOptions) -> Rows:
    """Returns the good rows in episode order. Exactly one of `terminated` and `truncated` is set on each last row.

    They also have `step`, `next_observation`, `followed`, which says that the next observation is a real one, and
    `bootstraps`, which says that it is real or not needed.
    """
    rows = checks.with_keys(rows, options.skip_bad_rows)
    rows = ordering.in_order(rows, options)
    rows = resampling.to_step(rows, options) if resampling.is_needed(rows, options) else ordering.with_advances(rows)
    rows = _with_last_successors(rows)
    final = _final_observations(rows)
    bad = checks.bad_rows(rows, final, options)
    rows = rows.with_fields(**{name: rows[name] == 1 for name in rows.among([*FLAGS, *MASKS])})

    cuts = bad | np.roll(bad, -1)  # no step is paired across a bad row
    rows, jumps = _cut_at_jumps(rows, cuts)
    marked = boundaries.has_episodes(rows, options)
    bounds = boundaries.as_marked(rows, final, options) if marked else boundaries.by_horizon(rows, bad, options)
    final &= ~bad
    rows = _with_successors(rows, bounds.breaks | cuts, jumps)
    rows = rows.with_fields(step=bounds.steps, end=bounds.ends | cuts | np.roll(final, -1))
    if final.any():  # an end flag on such a row belongs to the step before it
        rows = rows.with_fields(
            **{name: rows[name] | np.roll(rows[name] & final, -1) for name in rows.among(END_FLAGS)}
        )
        rows.note(f"{counted(final.sum(), 'row')} with no action and no reward gave a final observation")
    rows = rows.without(final | bad)
    rows.source.report_skipped()

    ends = rows["end"]
    terminated = endings.terminations(rows, ends, options) if marked else np.zeros_like(ends)
    bootstraps = rows["followed"] | terminated
    if not bootstraps.all():
        count = counted((~bootstraps).sum(), "cut-off row")
        rows.source.note(f"{count} with no next observation can serve the horizon's last step only", EpisodesNote)
    return rows.with_fields(terminated=terminated, truncated=ends & ~terminated, bootstraps=bootstraps)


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


def _cut_at_jumps(rows: Rows, cuts: np.ndarray) -> tuple[Rows, np.ndarray]:
    """Marks the rows whose stored successor is not the following row's observation. A few such are unmarked resets."""
    jumps = np.zeros(len(rows), bool)
    if "next_observation" not in rows:
        return rows, jumps
    for seen, successors in zip(leaves(rows["observation"]), leaves(rows["next_observation"]), strict=False):
        if seen.shape == successors.shape:
            # The first few values show a jump, and comparing only those keeps wide logs quick.
            jumps[:-1] |= (np.float32(flat(seen)[1:, :8]) != np.float32(flat(successors)[:-1, :8])).any(axis=1)
    inner = ~(cuts | rows.flagged() | rows.last_of_episodes())
    jumps &= inner
    if not jumps.any():
        return rows, jumps
    what = f"{counted(jumps.sum(), 'row')} with a next observation that is not the following row's observation"
    if 2 * jumps.sum() > inner.sum():
        rows.source.warn(
            f"{what}: each is a transition, but if the rows are shuffled, their steps and returns mean nothing"
        )
        return rows, jumps
    rows.note(f"{what}, first at {rows.place(jumps.argmax())}: each cuts its episode")
    return rows.with_fields(advance=np.where(jumps, 0, rows["advance"])), jumps


def _with_successors(rows: Rows, breaks: np.ndarray, jumps: np.ndarray) -> Rows:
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
        changes["next_action_mask"][breaks | jumps] = False
    return rows.with_fields(**changes)
