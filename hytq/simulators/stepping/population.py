"""Many policies on the same episodes, for a search on the return."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hytq.config.limits import Limits
from hytq.simulators.make import no_exit
from hytq.simulators.stepping.batches import Batch

RUINED = -1e30  # the return of an episode that stops being finite

# Given the member that each seat plays: a function from the live seats and their columns to their actions.
Seating = Callable[[np.ndarray], Callable[[np.ndarray, np.ndarray], np.ndarray]]


def played(
    batch: Batch,
    seating: Seating,
    members: int,
    seeds: np.ndarray,
    simulators: Sequence[Any],
    horizon: int,
    limits: Limits,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns [members, episodes], and each limit's peak excess [members, episodes, limits].

    `simulators` has one for each seed, or is empty where all are the batch's own.
    """
    count = members * len(seeds)
    returns, peaks = np.zeros(count), np.full((count, len(limits.ends)), -np.inf)
    with no_exit(), np.errstate(all="ignore"):
        for first in range(0, count, batch.capacity):
            member, episode = np.divmod(np.arange(first, min(count, first + batch.capacity)), len(seeds))
            if simulators:
                batch.simulators[: len(episode)] = [simulators[at] for at in episode.tolist()]
            act, live = seating(member), np.arange(len(member))
            columns = batch.reset(seeds[episode])
            for _ in range(horizon):
                columns, rewards, terminated, truncated = batch.step(live, act(live, columns))
                ruined = ~np.isfinite(rewards + columns.sum(axis=1))
                returns[first + live] += np.where(ruined, RUINED, rewards)
                if limits:
                    peaks[first + live] = np.maximum(peaks[first + live], limits.excess(batch.signals(live), columns))
                if (ended := terminated | truncated | ruined).any():
                    live, columns = live[~ended], columns[~ended]
                if not len(live):
                    break
    return returns.reshape(members, -1), peaks.reshape(members, len(seeds), len(limits.ends))
