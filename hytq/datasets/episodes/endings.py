"""Whether each episode terminated or was cut off. A log that does not tell the two apart is refused."""

import numpy as np

from hytq.datasets.episodes import successes
from hytq.datasets.messages import counted
from hytq.datasets.options import END_FLAGS, ReadOptions
from hytq.datasets.rows import Rows, flat, leaves
from hytq.errors import InputError
from hytq.notes import EpisodesNote


def terminations(rows: Rows, ends: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Marks those of the episodes' `ends` that are terminations."""
    never = np.zeros_like(ends)
    truncated = rows.fields.get("truncated", never)
    terminated = rows.fields.get("terminated", rows.fields.get("done", never) & ~truncated)
    if (terminated & truncated).any():
        rows.note(f"{counted((terminated & truncated).sum(), 'row')} with both end flags set: termination wins")
    lengths = rows["step"] + 1
    limit = options.time_limit
    if limit and (truncated.any() or (rows.flagged() & ~terminated).any()):
        rows.note("it marks its own time-outs, so --time-limit is not applied to it")
        limit = None
    elif limit and lengths.max() > limit:
        raise InputError(f"{rows.source.name} has an episode of {lengths.max():,} steps, over --time-limit {limit}")
    elif not limit:
        limit = _unmarked_limit(rows, terminated, options)

    timed_out = ends & (lengths == limit)
    if limit:
        count = counted(timed_out.sum(), "episode")
        rows.source.note(f"{count} of {limit:,} steps timed out, at the time limit", EpisodesNote)
    left_open = ends & ~rows.flagged() & ~timed_out
    if successes.give_rewards(rows, options):  # success explains an end
        left_open &= ~rows["success"]
    elif options.for_training and not (limit or rows.among(END_FLAGS)):
        _refuse_hidden_terminations(rows, ends, options)
    if left_open.any():
        rows.note(f"{counted(left_open.sum(), 'episode')} left open, with no end flag: read as truncated")
    return terminated & ~timed_out


def _unmarked_limit(rows: Rows, terminated: np.ndarray, options: ReadOptions) -> int | None:
    """Returns the length at which a lone flag means a time-out. It does at none if the user named it `terminated`."""
    flags = rows.among(END_FLAGS)
    if flags not in (["done"], ["terminated"]) or "terminated" in options.columns:
        return None
    greatest = int(rows["step"].max()) + 1
    if greatest == options.simulator_limit:
        return greatest
    if not options.for_training:
        return None
    # A time limit piles episodes up at one greatest length, where real endings would thin out.
    lengths = rows["step"][terminated] + 1
    count = (lengths == greatest).sum()
    piled = count > max(1, len(lengths) / 10) or count > 3 + 2 * (lengths == greatest - 1).sum()
    if piled and greatest > 1:
        if successes.give_rewards(rows, options):  # its successes are known, and are dealt with later
            return greatest
        raise rows.error(
            flags[0],
            f"ends {count:,} episodes at the greatest length, {greatest:,} steps: give --time-limit {greatest} if "
            f"those timed out, or --column terminated={rows.source.labels[flags[0]][0]} if not",
        )
    if flags == ["done"] and len(lengths):
        rows.note("its episodes show no time limit, so each end is a termination; --time-limit N sets one")
    return None


def _refuse_hidden_terminations(rows: Rows, ends: np.ndarray, options: ReadOptions) -> None:
    """Refuses episodes with no flags if they seem to end: most differ in length, or stop in states of their own."""
    lengths = rows["step"][ends] + 1
    cut_by_time = rows.clock and (options.asks_for_times or (rows["advance"] > 1).any())
    if "episode" not in rows or rows.source.skipped or cut_by_time or (lengths == options.simulator_limit).all():
        return
    seen = np.column_stack([flat(array)[:, :8] for array in leaves(rows["observation"])])
    last = [row.tobytes() for row in seen[ends][:1000]]
    inner = {row.tobytes() for row in seen[~ends][:100_000]}
    only_last = inner and 2 * len(set(last)) <= len(last) and inner.isdisjoint(last)
    if len(lengths) >= 5 and (only_last or np.bincount(lengths).max() < len(lengths) / 2):
        sign = "end in states that no episode goes on from" if only_last else "differ in length"
        raise InputError(
            f"{rows.source.name} has no 'terminated' flag, yet its episodes {sign}: add one, or if all were only cut "
            f"off, give --time-limit {lengths.max()}"
        )
