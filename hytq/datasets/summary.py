"""What `hytq data inspect` tells of a log, as figures and in words."""

import numpy as np

from hytq.datasets.logs import Log
from hytq.datasets.messages import brief

_SHOWN = 12  # the most actions, and the most steps, that are listed


def figures(log: Log) -> dict[str, int | float | None]:
    """Returns what `--json` prints."""
    rows = log.transitions
    result = {
        "episodes": len(log.lengths),
        "transitions": int(rows.bootstraps.sum()),
        "terminated": int(rows.terminated.sum()),
        "truncated": int(rows.truncated.sum()),
        "mean_return": float(log.returns.mean()) if log.has_rewards and log.has_episodes else None,
    }
    if log.success_share is not None:
        result["success"] = log.success_share
    return result


def lines(log: Log) -> dict[str, str]:
    """Returns the text of each line, by its title."""
    rows = log.transitions
    lengths = log.lengths
    transitions = f"{rows.bootstraps.sum():,}"
    if not rows.bootstraps.all():
        transitions += f" of {len(rows):,} rows"
    return {
        "observations": brief(log.spaces.observation),
        "actions": brief(log.spaces.action),
        "episodes": f"{len(lengths):,} ({rows.terminated.sum():,} terminated, {rows.truncated.sum():,} truncated)",
        "transitions": transitions,
        **_outcomes(log),
        "length": f"mean {lengths.mean():.1f}, shortest {lengths.min():,}, longest {lengths.max():,}",
        **(_action_ranges(rows.actions) if log.spaces.continuous else _action_counts(log)),
        **_rows_per_step(rows.steps),
    }


def _outcomes(log: Log) -> dict[str, str]:
    if not log.has_episodes:
        return {"return": "unknown: the rows are single transitions"}
    lines = {"return": _spread(log.returns, 6) if log.has_rewards else "the log has no rewards"}
    if (share := log.success_share) is not None:
        episodes = len(log.lengths)
        lines["success"] = f"{share * episodes:,.0f} of {episodes:,} episodes ({share:.0%})"
    return lines


def _spread(values: np.ndarray, digits: int) -> str:
    mean = values.mean(dtype=float)
    return f"mean {mean:.{digits}g}, lowest {values.min():.{digits}g}, highest {values.max():.{digits}g}"


def _action_ranges(actions: np.ndarray) -> dict[str, str]:
    lines = {f"action {index}": _spread(values, 4) for index, values in enumerate(actions.T[:_SHOWN])}
    others = actions[:, _SHOWN:]
    if others.size:
        lines[f"{others.shape[1]:,} more"] = f"lowest {others.min():.4g}, highest {others.max():.4g}"
    return lines


def _action_counts(log: Log) -> dict[str, str]:
    total = log.spaces.num_actions
    counts = np.bincount(log.transitions.actions, minlength=total)
    commonest = np.argsort(-counts, kind="stable")[:_SHOWN]
    entries = [f"{_action_name(log, index)}: {counts[index]:,}" for index in sorted(commonest)]
    if total > _SHOWN:
        entries.append(f"{total - _SHOWN:,} rarer ones")
    lines = {"action counts": "  ".join(entries)}
    if not counts.all():
        lines["never taken"] = f"{(counts == 0).sum():,} of the {total:,} actions"
    if log.spaces.masked:
        allowed = log.transitions.extras["mask"].sum(axis=1)
        lines["allowed"] = f"mean {allowed.mean():.1f} of the {total:,} actions, fewest {allowed.min():,}"
    return lines


def _action_name(log: Log, index: int) -> str:
    if names := log.spaces.action_names:
        return names[index] if names[index].isprintable() else repr(names[index])
    values = [f"{value:g}" for value in log.spaces.actions[index].ravel()]
    return values[0] if len(values) == 1 else f"({', '.join(values)})"


def _rows_per_step(steps: np.ndarray) -> dict[str, str]:
    present, counts = np.unique(steps, return_counts=True)
    shown = np.unique(np.linspace(0, len(present) - 1, _SHOWN).round().astype(int))
    lines = {"rows per step": "  ".join(f"h={present[index]}: {counts[index]:,}" for index in shown)}
    if missing := int(present[-1]) + 1 - len(present):
        lines["no rows"] = f"at {missing:,} of the steps up to h={present[-1]}"
    return lines
