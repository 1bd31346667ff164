"""A policy on a simulator whose model is known."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
from gymnasium.spaces import Discrete

from hytq.exact.model import Model, UnknownModel
from hytq.exact.solver import solve
from hytq.policies.policy import Policy
from hytq.simulators.batches import Outcome
from hytq.simulators.description import enforced_limit
from hytq.simulators.shifts.perturb import Shifted
from hytq.spaces import Spaces, sample


def known_model(simulator: Shifted, spaces: Spaces, horizon: int) -> Model | None:
    """Returns the model with its action noise, or None unless it describes whole episodes of `horizon` steps."""
    if simulator.errors or not isinstance(spaces.observation, Discrete):
        return None
    with closing(simulator.make(horizon)) as env:
        if (enforced_limit(env) or horizon) < horizon:
            return None
        try:
            return Model.from_env(env, spaces.masked).with_noise(simulator.noise)
        except UnknownModel:
            return None


def with_fail_state(model: Model, breakdown: float, fail_reward: float) -> Model:
    """Adds a fail state that pays `fail_reward` for ever, and follows each step with probability `breakdown`."""
    fail = len(model.start)
    going = np.where(model.terminated, 0, breakdown)
    halves = [
        (model.probabilities * (1 - going), model.probabilities * going),
        (model.successors, np.full_like(model.successors, fail)),
        (model.rewards, model.rewards),
        (model.terminated, model.terminated),
    ]
    arrays = [np.concatenate(pair, axis=-1) if breakdown else pair[0] for pair in halves]
    failed = (1 / arrays[0].shape[-1], fail, fail_reward, False)
    padded = [
        np.concatenate([array, np.full_like(array[:1], value)]) for array, value in zip(arrays, failed, strict=True)
    ]
    return Model(*[*padded, np.append(model.start, 0)])


def exact_return(simulator: Shifted, policy: Policy, horizon: int, fail_reward: float = 0.0) -> float | None:
    """Returns the policy's expected return, or None unless the simulator's model is known."""
    model = known_model(simulator, policy.spaces, horizon) if policy.tabulates else None
    return exact_mean(policy, model, horizon, simulator.breakdown, fail_reward) if model else None


def exact_mean(policy: Policy, model: Model, horizon: int, breakdown: float, fail_reward: float) -> float:
    failing = with_fail_state(model, breakdown, fail_reward)
    return float(
        np.mean([solve(failing, horizon, 1.0, policy=table).value for table in tables(policy, model, horizon)])
    )


def tables(policy: Policy, model: Model, horizon: int) -> Iterator[np.ndarray]:
    """Yields the probabilities of the policy, or of each member of a mixture, as [steps, states + 1, actions]."""
    spaces = policy.spaces
    columns = (spaces.starts + np.arange(spaces.sizes[0])[:, None]).astype(np.float32)
    mask = np.broadcast_to(model.allowed, model.probabilities.shape[:2]) if spaces.masked else None
    for member in policy.components:
        table = np.stack(
            [member.distribution(columns, h, mask) for h in range(1 if member.horizon is None else horizon)]
        )
        yield np.concatenate([table, table[:, :1]], axis=1)


class ModelBatch:
    """Episodes drawn from a model, thousands at the cost of a few from its simulator."""

    capacity = 4096

    def __init__(self, model: Model, simulator: Shifted, spaces: Spaces) -> None:
        self.spaces = spaces
        self.simulators = [replace(simulator, noise=0.0)] * self.capacity  # the model holds the noise already
        self._model = model

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        self._rng = np.random.default_rng(seeds[:4])
        self._states = self._rng.choice(len(self._model.start), len(seeds), p=self._model.start)
        return self._columns(self._states)

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        model = self._model
        pair = self._states[live], actions
        outcome = (*pair, sample(model.probabilities[pair], self._rng.random(len(self._states))[live]))
        self._states[live] = model.successors[outcome]
        ended = model.terminated[outcome]
        return self._columns(self._states[live]), model.rewards[outcome], ended, np.zeros_like(ended)

    def successes(self, live: np.ndarray) -> None:
        return None

    def masks(self, live: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self._model.allowed, self._model.probabilities.shape[:2])[self._states[live]]

    def signals(self, live: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def _columns(self, states: np.ndarray) -> np.ndarray:
        return (self.spaces.starts + states[:, None]).astype(np.float32)

    def close(self) -> None:
        pass
