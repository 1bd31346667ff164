"""A known finite model, read from a simulator that exposes toy-text's `P`."""

from contextlib import closing
from dataclasses import dataclass, replace

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

from hytq.errors import InputError, describe
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.make import Simulator, no_exit
from hytq.simulators.masks import offered_mask

MAX_OUTCOMES = 20_000_000
_HARMLESS = (gymnasium.wrappers.TimeLimit, gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)

# For each state and action: (probability, next state, reward, terminated) of each outcome.
Table = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


class UnknownModel(InputError):
    """The simulator does not expose its model."""


@dataclass(frozen=True)
class Model:
    """The first four arrays are [states, actions, outcomes], padded with outcomes of probability 0."""

    probabilities: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    start: np.ndarray  # [states]
    known: np.ndarray | bool = True  # [states, actions]; Q is 0 for a pair that is not
    allowed: np.ndarray | bool = True  # [states, actions]: the action masks

    @classmethod
    def from_table(cls, table: Table, start: np.ndarray, num_actions: int) -> "Model":
        """A pair of a state and an action that the table lacks is not `known`, and ends the episode with no reward."""
        width = max(len(outcomes) for row in table.values() for outcomes in row.values())
        packed = np.zeros((len(start), num_actions, width, 4))
        packed[:, :, 0] = (1, 0, 0, 1)
        known = np.zeros(packed.shape[:2], bool)
        for state, row in table.items():
            for action, outcomes in row.items():
                packed[state, action, : len(outcomes)] = outcomes
                known[state, action] = True
        probabilities, successors, rewards, terminated = np.moveaxis(packed, -1, 0)
        return cls(probabilities, successors.astype(int), rewards, terminated == 1, np.asarray(start, float), known)

    @staticmethod
    @at_home
    def from_env(env: gymnasium.Env, masked: bool = False) -> "Model":
        layer = env
        while isinstance(layer, _HARMLESS):
            layer = layer.env
        if isinstance(layer, gymnasium.Wrapper):
            raise UnknownModel(f"the wrapper {type(layer).__name__} may change the simulator's model, so it is unknown")
        table = getattr(layer, "P", None)
        start = getattr(layer, "initial_state_distrib", None)
        states = env.observation_space
        actions = env.action_space
        if not isinstance(table, dict) or start is None or getattr(layer, "fickle_passenger", False):
            raise UnknownModel("the simulator does not expose its whole model as `P` and `initial_state_distrib`")
        if not isinstance(states, Discrete) or not isinstance(actions, Discrete):
            raise UnknownModel("an exact solution needs Discrete observations and actions")
        renumbered = _numbered_from_zero(table, int(states.start), int(actions.start))
        model = Model.from_table(renumbered, start, int(actions.n))
        if not np.all(model.known):
            raise UnknownModel("the simulator's `P` lacks some states or actions")
        proper = np.allclose(model.probabilities.sum(axis=-1), 1) and model.probabilities.min() > -1e-12
        if not proper or not np.isfinite(model.rewards).all():
            raise InputError(
                "in the simulator's `P`, probabilities must be 0 or more and sum to 1, and rewards be finite"
            )
        _check_faithful(layer, table)
        return replace(model, allowed=_masks(env, states, actions)) if masked else model

    @classmethod
    def of(cls, simulator: Simulator) -> "Model":
        masked = simulator.describe().spaces.masked
        with no_exit(), closing(simulator.make()) as env:
            return cls.from_env(env, masked).with_noise(simulator.noise)

    def with_noise(self, noise: float) -> "Model":
        """Returns the model in which a uniform allowed action replaces the chosen one, with probability `noise`."""
        if noise == 0:
            return self
        states, actions, width = self.probabilities.shape
        if self.probabilities.size * actions > MAX_OUTCOMES:
            raise UnknownModel(f"with noise the model has over {MAX_OUTCOMES:,} outcomes, too many to solve exactly")
        allowed = np.broadcast_to(self.allowed, (states, actions))[:, None]
        # This is the probability of each action that is taken, given the chosen one: [states, chosen, taken].
        taken = (1 - noise) * np.eye(actions) + noise * allowed / allowed.sum(axis=-1, keepdims=True)
        probabilities = (taken[..., None] * self.probabilities[:, None]).reshape(states, actions, actions * width)
        successors, rewards, terminated = (
            np.broadcast_to(array.reshape(states, 1, -1), probabilities.shape)
            for array in (self.successors, self.rewards, self.terminated)
        )
        return Model(probabilities, successors, rewards, terminated, self.start, self.known, self.allowed)

    @property
    def possible(self) -> np.ndarray:
        """This marks the outcomes that an allowed action can have."""
        return (self.probabilities > 0) & np.expand_dims(self.allowed, -1)

    def next_values(self, values: np.ndarray) -> np.ndarray:
        """Returns the value after each outcome, given the value of each state."""
        return np.where(self.terminated, 0.0, values[self.successors])


def _numbered_from_zero(table: Table, first_state: int, first_action: int) -> Table:
    renumbered: Table = {}
    for state, row in table.items():
        renumbered[state - first_state] = {
            action - first_action: [(p, after - first_state, reward, end) for p, after, reward, end in outcomes]
            for action, outcomes in row.items()
        }
    return renumbered


def _masks(env: gymnasium.Env, states: Discrete, actions: Discrete, steps: int = 200) -> np.ndarray:
    """Returns each state's mask from a method `action_mask(state)`, as Taxi has. A random walk checks the method."""
    rng = np.random.default_rng(0)
    ended = True
    try:
        mask_of = env.get_wrapper_attr("action_mask")
        masks = np.array([mask_of(int(states.start) + state) for state in range(states.n)], bool)
        masks = masks.reshape(states.n, actions.n)
        for seed in range(steps):
            if ended:
                state, info = env.reset(seed=seed)
            allowed = masks[state - states.start]
            if not np.array_equal(allowed, offered_mask(env, info)):
                raise ValueError(f"state {state} was offered another")
            state, _, terminated, truncated, info = env.step(int(actions.start + rng.choice(np.flatnonzero(allowed))))
            ended = terminated or truncated
    except Exception as error:
        raise UnknownModel(f"an exact solution needs each state's mask as action_mask(state): {error}") from error
    return masks | ~masks.any(axis=1, keepdims=True)


def _check_faithful(env: gymnasium.Env, table: Table, steps: int = 500) -> None:
    """Refuses a `P` that is not what the simulator does, as when a subclass adds a cost in its own `step`."""
    kind = type(env)
    if any(base.__module__.startswith("gymnasium.envs.") for base in kind.__mro__):
        if not all(method.__module__.startswith("gymnasium.envs.") for method in (kind.step, kind.reset)):
            raise UnknownModel(f"{kind.__name__} has its own step or reset, which the `P` it inherits does not show")
        return
    rng = np.random.default_rng(0)
    terminated = True
    for seed in range(steps):
        try:
            if terminated:
                state = int(env.reset(seed=seed)[0])
            action = int(rng.choice(list(table[state])))
            after, reward, terminated, truncated, _ = env.step(action)
        except Exception as error:
            raise UnknownModel(f"the simulator's `P` cannot be checked: {describe(error)}") from error
        possible = [outcome for probability, *outcome in table[state][action] if probability > 0]
        if truncated or not np.isclose(possible, (after, float(reward), terminated)).all(axis=1).any():
            raise UnknownModel(f"in state {state}, action {action} gave an outcome that the simulator's `P` lacks")
        state = int(after)
