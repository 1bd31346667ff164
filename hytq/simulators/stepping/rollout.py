"""The one rollout loop, for actors, evaluation and collecting logs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hytq.errors import InputError, RunError
from hytq.files import Arrays
from hytq.policies.arrays import Mask, Rows, rows_of
from hytq.policies.moment import Chooser, Moment
from hytq.policies.policy import Context, Policy
from hytq.simulators.batches import Batch
from hytq.simulators.make import LARGEST, no_exit
from hytq.simulators.probes import cohort
from hytq.simulators.stepping.action_noise import ActionNoise
from hytq.spaces import Spaces
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Episodes:
    returns: np.ndarray  # undiscounted, an entry an episode
    transitions: Transitions | None  # episode after episode, if recorded
    steps: int  # of them all
    signals: Arrays = field(default_factory=dict)  # if watched, the numbers in `info`: one for each transition

    @property
    def recorded(self) -> Transitions:
        if self.transitions is None:
            raise ValueError("these episodes were not recorded")
        return self.transitions


class Following:
    """Steps a policy in a rollout, and keeps its memory. PRO-RL samples at each step, and a mixture once an episode."""

    def __init__(self, policy: Policy) -> None:
        self.trips: int | None = None  # if it has a guard: in how many episodes the status has been above 0
        self._policy = policy
        self._propose = policy.proposer()
        self._memory = policy.blank_memory(0)
        self._episodes = np.zeros(0, int)  # those that the memory has a row for

    def __call__(self, now: Moment) -> np.ndarray:
        policy = self._policy
        if now.previous is None:
            self._tripped = np.zeros(len(now.episodes), bool)
        if now.previous is None or not policy.memory_size:
            memory = policy.blank_memory(len(now.episodes))
        else:
            memory = policy.amended(self._memory[self._episodes.searchsorted(now.episodes)], now.previous)
        rows, seats = _seating(now)
        context = Context(
            0 if policy.horizon is None else now.h,
            per_episode=now.per_episode[rows],
            per_step=now.per_step[rows],
            proposal=rows_of(self._propose(now), rows),
        )
        step = policy.step(memory[rows], now.columns[rows], rows_of(now.mask, rows), context)
        self._memory = step.memory[seats]
        self._episodes = now.episodes
        if step.status is not None:
            tripped = now.episodes[step.status[seats, 0] > 0]
            self.trips = (self.trips or 0) + np.count_nonzero(~self._tripped[tripped])
            self._tripped[tripped] = True
        return step.action[seats]


def _seating(now: Moment) -> tuple[Rows, Rows]:
    """Returns the episode that fills each row of a whole cohort, and each episode's row.

    The last bits of a matrix product depend on its shape and on the row, and so must not depend on --copies.
    """
    if len(now.episodes) >= now.width:
        return slice(None), slice(None)
    seats = now.first + now.episodes
    rows = np.zeros(now.width, int)
    rows[seats] = np.arange(len(seats))
    return rows, seats


def uniformly(spaces: Spaces) -> Chooser:
    return lambda now: spaces.uniform_actions(now.per_step, now.mask)


def rollout(
    batch: Batch,
    choose: Chooser,
    *,
    episodes: int,
    horizon: int,
    seed: int,
    noise: float | np.ndarray = 0.0,
    exploration: float = 0.0,
    dither: float = 0.0,
    persistence: float = 0.0,
    record: bool = True,
    watch: bool = False,
    prepare: Callable[[slice], None] = lambda episodes: None,
    starts: np.ndarray | None = None,
) -> Episodes:
    """Runs episodes of at most `horizon` steps. One seed gives every policy the same starts and the same noise.

    `exploration` is part of the policy, so its random action is recorded. `noise` is part of the simulator, so the
    chosen action is recorded and the random one is taken. Exploration repeats with probability `persistence`.
    `dither` is the mean deviation, in half ranges, of normal noise on a Box, and `persistence` its correlation.
    `noise` may have an entry an episode. `prepare` is told which episodes the batch is about to start.
    Episodes that are recorded may also `watch` the numbers in `info`. `starts` gives each episode's reset its seed.
    """
    size = max(batch.capacity, cohort(batch.spaces))
    noises = np.broadcast_to(noise, episodes)
    returns = []
    parts = []
    signals = []
    steps = 0
    for start in range(0, episodes, size):
        count = min(size, episodes - start)
        for first in range(0, count, batch.capacity):
            rng = np.random.default_rng([seed, start])
            last = min(first + batch.capacity, count)
            action_noise = ActionNoise(
                batch.spaces, count, rng, noises[start : start + count], exploration, dither, persistence
            )
            if starts is not None:
                action_noise.seeds = starts[start : start + count]
            prepare(slice(start + first, start + last))
            seats = np.arange(first, last)
            infos = list[Arrays]() if watch else None
            with no_exit():
                totals, rows, taken = _lockstep(batch, choose, action_noise, seats, horizon, record, infos)
            returns.append(totals)
            steps += taken
            if record:
                order = np.argsort(np.concatenate([row[0] for row in rows]), kind="stable")
                parts.append(_ordered(batch.spaces, rows, order))
                joined = _joined(infos or [], [len(row[0]) for row in rows])
                signals.append({name: values[order] for name, values in joined.items()})
    recorded = Transitions.concatenate(parts) if record else None
    return Episodes(np.concatenate(returns), recorded, steps, _joined(signals, [*map(len, parts)]))


def _joined(parts: list[Arrays], sizes: list[int]) -> Arrays:
    """End to end by name, with NaN where a part lacks one."""
    names = dict.fromkeys(name for part in parts for name in part)
    pairs = [*zip(parts, sizes, strict=False)]
    return {name: np.concatenate([part.get(name, np.full(size, np.nan)) for part, size in pairs]) for name in names}


def _lockstep(
    batch: Batch,
    choose: Chooser,
    action_noise: ActionNoise,
    seats: np.ndarray,
    horizon: int,
    record: bool,
    infos: list[Arrays] | None,
) -> tuple[np.ndarray, list, int]:
    """The returns of the cohort's episodes at `seats`, their rows by step, and how many steps they took."""
    cohorts = int(seats[0]), action_noise.count if batch.capacity <= cohort(batch.spaces) else 0
    live = np.arange(len(seats))
    returns = np.zeros(len(seats))
    rows = []
    steps = 0
    columns = batch.reset(action_noise.seeds[seats])
    previous = None
    per_episode = action_noise.per_episode[seats]
    check_step(batch, live, columns, np.zeros(len(live)), 0)
    mask = masks_of(batch, live, np.zeros(len(live), bool), 0)
    for h in range(horizon):
        now = Moment(columns, h, mask, live, previous, per_episode, action_noise.per_step(h, seats), *cohorts)
        chosen, taken = action_noise.act(choose(now), h, seats, mask)
        successors, rewards, terminated, truncated = batch.step(live, taken)
        check_step(batch, live, successors, rewards, h)
        if infos is not None:
            infos.append(batch.signals(live))
        returns[live] += rewards
        steps += len(live)
        ended = np.ones(len(live), bool) if h == horizon - 1 else terminated | truncated
        next_mask = masks_of(batch, live, ended, h + 1)
        if record:
            rows.append((live, columns, chosen, rewards, successors, terminated, ended, mask, next_mask))
        columns = successors
        previous = chosen
        mask = next_mask
        if np.count_nonzero(ended):
            going = ~ended
            live, seats, per_episode, columns, previous = (
                array[going] for array in (live, seats, per_episode, columns, previous)
            )
            mask = rows_of(mask, going)
            if not len(live):
                break
    return returns, rows, steps


def _ordered(spaces: Spaces, rows: list, order: np.ndarray) -> Transitions:
    """Rows by step as transitions by episode."""
    fields: Any = (None if parts[0] is None else np.concatenate(parts)[order] for parts in zip(*rows, strict=True))
    _, columns, actions, rewards, successors, terminated, ended, mask, next_mask = fields
    actions = actions.astype(spaces.action.dtype if spaces.continuous else np.int32)
    steps = np.repeat(np.arange(len(rows)), [len(row[0]) for row in rows])[order]
    flags = terminated, ended & ~terminated, steps, np.ones(len(order), bool)
    return Transitions.of(
        spaces.frames(columns), actions, rewards, spaces.frames(successors), *flags, mask=mask, next_mask=next_mask
    )


def masks_of(batch: Batch, live: np.ndarray, ended: np.ndarray, h: int) -> Mask:
    """An episode's last observation may allow nothing. It is then taken to allow everything."""
    if not batch.spaces.masked:
        return None
    mask = batch.masks(live)
    empty = ~mask.any(axis=1)
    if (empty & ~ended).any():
        raise RunError(f"at step {h}, the simulator's mask allows no action, and yet the episode has not ended")
    return mask | empty[:, None]


def check_step(batch: Batch, live: np.ndarray, columns: np.ndarray, rewards: np.ndarray, h: int | np.ndarray) -> None:
    """`h` is one step, or one for each row."""
    if not _fault(batch.spaces, columns, rewards):
        return
    for row, seat in enumerate(live.tolist()):
        if fault := _fault(batch.spaces, columns[row : row + 1], rewards[row : row + 1]):
            where = f"at step {np.broadcast_to(h, len(live))[row]}"
            simulator = batch.simulators[seat] if batch.simulators else None
            if simulator and simulator.label:
                where += f" with {simulator.label}"
            if simulator and simulator.plant and simulator.plant.model.failure:
                fault += f"; {simulator.plant.model.failure}"
            raise RunError(f"{where}, {fault}")


def _fault(spaces: Spaces, columns: np.ndarray, rewards: np.ndarray) -> str | None:
    try:
        spaces.check(columns)
    except InputError as error:
        return str(error)
    if np.count_nonzero(np.abs(rewards) <= LARGEST) < len(rewards):
        return f"the reward is NaN or infinite, or past ±{LARGEST:.2g}, the range of float32"
    return None
