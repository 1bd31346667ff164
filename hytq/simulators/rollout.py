"""The one rollout loop, for actors, evaluation and collecting logs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hytq.errors import InputError, RunError
from hytq.policies.policy import MixturePolicy, Policy, StochasticPolicy, sample
from hytq.simulators.batches import Batch
from hytq.transitions import Transitions

# Given columns, h and two uniform numbers a row (one fixed for the episode, one new each step): action indices.
Chooser = Callable[[np.ndarray, int, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Episodes:
    returns: np.ndarray  # undiscounted, an entry an episode
    transitions: Transitions | None  # episode after episode, if recorded

    @property
    def recorded(self) -> Transitions:
        if self.transitions is None:
            raise ValueError("these episodes were not recorded")
        return self.transitions


def following(policy: Policy) -> Chooser:
    """Follows a policy as `for_episode` does: PRO-RL samples at each step, and a mixture once an episode."""

    def choose(columns: np.ndarray, h: int, per_episode: np.ndarray, per_step: np.ndarray) -> np.ndarray:
        h = 0 if policy.horizon is None else h
        if isinstance(policy, StochasticPolicy):
            return sample(policy.distribution(columns, h), per_step)
        if not isinstance(policy, MixturePolicy):
            return policy.choose(columns, h)
        members, actions = (per_episode * len(policy.members)).astype(int), np.empty(len(columns), np.int64)
        for member in np.unique(members):
            actions[members == member] = policy.members[member].choose(columns[members == member], h)
        return actions

    return choose


def rollout(
    batch: Batch,
    choose: Chooser,
    *,
    episodes: int,
    horizon: int,
    seed: int,
    noise: float = 0.0,
    exploration: float = 0.0,
    persistence: float = 0.0,
    record: bool = True,
) -> Episodes:
    """Runs episodes of at most `horizon` steps. One seed gives every policy the same starts and the same noise.

    `exploration` is part of the policy, so its random action is recorded. `noise` is part of the simulator, so the
    chosen action is recorded and the random one is taken. With chance `persistence`, an exploring action is repeated.
    """
    returns, parts = [], []
    for first in range(0, episodes, batch.capacity):
        rng = np.random.default_rng([seed, first])
        count = min(batch.capacity, episodes - first)
        totals, transitions = _lockstep(batch, choose, count, horizon, rng, noise, (exploration, persistence), record)
        returns.append(totals)
        parts += [] if transitions is None else [transitions]
    return Episodes(np.concatenate(returns), Transitions.concatenate(parts) if record else None)


def _lockstep(
    batch: Batch,
    choose: Chooser,
    count: int,
    horizon: int,
    rng: np.random.Generator,
    noise: float,
    exploring: tuple[float, float],
    record: bool,
) -> tuple[np.ndarray, Transitions | None]:
    columns = batch.reset(rng.integers(2**31, size=count))
    _check(batch, columns, np.zeros(0), 0)
    live, returns, per_episode = np.arange(count), np.zeros(count), rng.random(count)
    (exploration, persistence), held = exploring, np.full(count, -1)  # each episode's exploring action, or −1
    rows = []
    for h in range(horizon):
        draws = rng.random((6, count))[:, live]  # drawn for ended episodes too, to keep the others' draws aligned
        uniform = (draws[3:5] * batch.spaces.num_actions).astype(np.int64)
        fresh = np.where(draws[1] < exploration, uniform[0], -1)
        held[live] = np.where((held[live] >= 0) & (draws[5] < persistence), held[live], fresh)
        chosen = np.where(held[live] >= 0, held[live], choose(columns, h, per_episode[live], draws[0]))
        successors, rewards, terminated, truncated = batch.step(live, np.where(draws[2] < noise, uniform[1], chosen))
        _check(batch, successors, rewards, h)
        returns[live] += rewards
        truncated = (truncated | (h == horizon - 1)) & ~terminated
        if record:
            rows.append((live, columns, chosen, rewards, successors, terminated, truncated, np.full(len(live), h)))
        going = ~(terminated | truncated)
        live, columns = live[going], successors[going]
        if not len(live):
            break
    if not record:
        return returns, None
    episode, *fields = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(episode, kind="stable")
    kinds = (np.float32, np.int32, np.float32, np.float32, bool, bool, np.int32)
    arrays = [field[order].astype(kind, copy=False) for field, kind in zip(fields, kinds, strict=True)]
    return returns, Transitions(*[*arrays, np.ones(len(order), bool)])


def _check(batch: Batch, columns: np.ndarray, rewards: np.ndarray, h: int) -> None:
    try:
        batch.spaces.check(columns)
    except InputError as error:
        raise RunError(f"at step {h}, {error}") from error
    if not np.isfinite(rewards).all():
        raise RunError(f"at step {h}, the reward is NaN or infinite")
