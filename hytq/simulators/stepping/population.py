"""Many policies on the same episodes, for a search on the return."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hytq.config.limits import Limits
from hytq.simulators.batches import Batch
from hytq.simulators.make import no_exit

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
    noise = np.resize([simulator.noise for simulator in simulators or batch.simulators[:1]], len(seeds))
    shape = (horizon, 1 + batch.spaces.action_size)
    draws = np.array([np.random.default_rng([seed, 3]).random(shape) for seed in seeds.tolist() if noise.any()])
    with no_exit(), np.errstate(all="ignore"):
        for first in range(0, count, batch.capacity):
            member, episode = np.divmod(np.arange(first, min(count, first + batch.capacity)), len(seeds))
            if simulators:
                batch.simulators[: len(episode)] = [simulators[at] for at in episode.tolist()]
            act, live = seating(member), np.arange(len(member))
            columns = batch.reset(seeds[episode])
            for h in range(horizon):
                actions = act(live, columns)
                if noise.any():  # an action slips to a uniform one, at the same steps for every member
                    now = draws[episode[live], h]
                    uniform = batch.spaces.uniform_actions(now[:, 1:] if batch.spaces.continuous else now[:, 1])
                    actions = np.where(now[:, 0] < noise[episode[live]], uniform.T, actions.T).T
                columns, rewards, terminated, truncated = batch.step(live, actions)
                ruined = ~np.isfinite(rewards + columns.sum(axis=1))
                returns[first + live] += np.where(ruined, RUINED, rewards)
                if limits:
                    peaks[first + live] = np.maximum(peaks[first + live], limits.excess(batch.signals(live), columns))
                if (ended := terminated | truncated | ruined).any():
                    live, columns = live[~ended], columns[~ended]
                if not len(live):
                    break
    return returns.reshape(members, -1), peaks.reshape(members, len(seeds), len(limits.ends))
