"""The one rollout loop, for actors, evaluation and collecting logs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hytq.errors import InputError, RunError
from hytq.files import Arrays
from hytq.policies.memory import Remembering
from hytq.policies.moment import Chooser, Moment
from hytq.policies.policy import Mask, MixturePolicy, Policy, StochasticPolicy
from hytq.policies.stateful import Stateful, stepped
from hytq.simulators.make import LARGEST, no_exit
from hytq.simulators.probes import cohort
from hytq.simulators.stepping.action_noise import ActionNoise
from hytq.simulators.stepping.batches import Batch
from hytq.spaces import Spaces, sample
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


def following(policy: Policy, trips: list[int] | None = None) -> Chooser:
    """Follows a policy as `for_episode` does: PRO-RL samples at each step, and a mixture once an episode.

    If it has a guard, `trips` gets an entry a step: in how many episodes the guard has just tripped for the first time.
    """
    if isinstance(policy, Remembering):
        return _remembering(policy)
    if isinstance(policy, Stateful):
        return _with_state(policy, [] if trips is None else trips)

    def choose(now: Moment) -> np.ndarray:
        h = 0 if policy.horizon is None else now.h
        if isinstance(policy, StochasticPolicy):
            return sample(_seated(policy.distribution, now, h), now.per_step)
        if not isinstance(policy, MixturePolicy):
            return _seated(policy.choose, now, h)
        members = (now.per_episode * len(policy.members)).astype(int)
        actions = policy.spaces.uniform_actions(now.per_step)
        for member in np.unique(members):
            actions[members == member] = _seated(policy.members[member].choose, now, h)[members == member]
        return actions

    return choose


def _remembering(policy: Remembering) -> Chooser:
    """It remembers the recorded actions, which include those that explore."""
    inner, kept = following(policy.members[0]), dict[str, np.ndarray]()

    def choose(now: Moment) -> np.ndarray:
        if now.previous is None:
            memory = np.zeros((len(now.columns), policy.memory_size), np.result_type(now.columns, np.float32))
        else:
            rows = kept["episodes"].searchsorted(now.episodes)
            memory = policy.remembered(kept["columns"][rows], kept["memory"][rows], now.previous)
        kept.update(episodes=now.episodes, columns=now.columns, memory=memory)
        return inner(now._replace(columns=policy.recalled(now.columns, memory)))

    return choose


def _with_state(policy: Stateful, trips: list[int]) -> Chooser:
    kept, propose = dict[str, np.ndarray](), policy.proposer()

    def choose(now: Moment) -> np.ndarray:
        if now.previous is None:
            memory, kept["tripped"] = np.zeros((len(now.columns), policy.memory_size), np.float32), now.episodes < 0
        else:
            memory = kept["memory"][kept["episodes"].searchsorted(now.episodes)]

        def pick(inner: Policy, columns: np.ndarray, mask: Mask) -> np.ndarray:
            return following(inner)(now._replace(columns=columns, mask=mask))

        actions, kept["memory"], status = stepped(policy, now.columns, memory, now.mask, pick, np, propose(now))
        if status is not None:
            trips.append(int((~kept["tripped"][bad := now.episodes[status[:, 0] > 0]]).sum()))
            kept["tripped"][bad] = True
        kept["episodes"] = now.episodes
        return actions

    return choose


def _seated(function: Callable[[np.ndarray, int, Mask], np.ndarray], now: Moment, h: int) -> np.ndarray:
    """Calls it on a whole cohort, each episode in its own row: the last bits of a matrix product depend on both."""
    if len(now.columns) >= now.width:
        return function(now.columns, h, now.mask)
    rows, seats = np.zeros(now.width, int), now.first + now.episodes
    rows[seats] = np.arange(len(seats))
    return function(now.columns.take(rows, axis=0), h, _part(now.mask, rows)).take(seats, axis=0)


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
    size, noises = max(batch.capacity, cohort(batch.spaces)), np.broadcast_to(noise, episodes)
    returns, parts, signals, steps = [], [], [], 0
    for start in range(0, episodes, size):
        count = min(size, episodes - start)
        for first in range(0, count, batch.capacity):
            rng, last = np.random.default_rng([seed, start]), min(first + batch.capacity, count)
            action_noise = ActionNoise(
                batch.spaces, count, rng, noises[start : start + count], exploration, dither, persistence
            )
            if starts is not None:
                action_noise.seeds = starts[start : start + count]
            prepare(slice(start + first, start + last))
            with no_exit():
                seats, infos = np.arange(first, last), list[Arrays]() if watch else None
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
    return {name: np.concatenate([one.get(name, np.full(size, np.nan)) for one, size in pairs]) for name in names}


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
    live, returns, rows, steps = np.arange(len(seats)), np.zeros(len(seats)), [], 0
    columns, previous, per_episode = batch.reset(action_noise.seeds[seats]), None, action_noise.per_episode[seats]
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
        columns, previous, mask = successors, chosen, next_mask
        if np.count_nonzero(ended):
            going = ~ended
            live, seats, per_episode, columns, previous = (
                array[going] for array in (live, seats, per_episode, columns, previous)
            )
            mask = _part(mask, going)
            if not len(live):
                break
    return returns, rows, steps


def _ordered(spaces: Spaces, rows: list, order: np.ndarray) -> Transitions:
    """Rows by step as transitions by episode."""
    fields: Any = (None if one[0] is None else np.concatenate(one)[order] for one in zip(*rows, strict=True))
    _, columns, actions, rewards, successors, terminated, ended, mask, next_mask = fields
    before, after = spaces.frames(columns), spaces.frames(successors)
    actions = actions.astype(spaces.action.dtype if spaces.continuous else np.int32)
    steps = np.repeat(np.arange(len(rows)), [len(row[0]) for row in rows])[order]
    flags = terminated, ended & ~terminated, steps, np.ones(len(order), bool)
    return Transitions.of(before, actions, rewards, after, *flags, mask=mask, next_mask=next_mask)


def _part(mask: Mask, rows: np.ndarray) -> Mask:
    return None if mask is None else mask[rows]


def masks_of(batch: Batch, live: np.ndarray, ended: np.ndarray, h: int) -> Mask:
    """An episode's last observation may allow nothing. It is then taken to allow everything."""
    if not batch.spaces.masked:
        return None
    mask = batch.masks(live)
    if ((empty := ~mask.any(axis=1)) & ~ended).any():
        raise RunError(f"at step {h}, the simulator's mask allows no action, and yet the episode has not ended")
    return mask | empty[:, None]


def check_step(batch: Batch, live: np.ndarray, columns: np.ndarray, rewards: np.ndarray, h: Any) -> None:
    """`h` is one step, or one for each row."""
    if _fault(batch.spaces, columns, rewards):
        for row, seat in enumerate(live.tolist()):
            if fault := _fault(batch.spaces, columns[row : row + 1], rewards[row : row + 1]):
                label = batch.simulators[seat].label if batch.simulators else ""
                if batch.simulators and (plant := batch.simulators[seat].plant) and plant.model.failure:
                    fault += f"; {plant.model.failure}"
                raise RunError(f"at step {np.broadcast_to(h, len(live))[row]}{f' with {label}' * bool(label)}, {fault}")


def _fault(spaces: Spaces, columns: np.ndarray, rewards: np.ndarray) -> str | None:
    try:
        spaces.check(columns)
    except InputError as error:
        return str(error)
    if np.count_nonzero(np.abs(rewards) <= LARGEST) < len(rewards):
        return f"the reward is NaN or infinite, or past ±{LARGEST:.2g}, the range of float32"
    return None
