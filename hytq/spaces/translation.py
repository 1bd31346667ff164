"""A problem's two spaces, and its actions as they are stored, drawn and masked."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError
from hytq.spaces.layout import Samples, from_columns, image_shape, layout, leaves, to_columns, width
from hytq.spaces.observations import ArrayOrTensor, NumPyOrTracer, Observations
from hytq.spaces.storing import space_from_json, space_to_json

MAX_ACTIONS = 4096
MAX_INPUTS = 100_000
MAX_PIXELS = 1_000_000


@dataclass(frozen=True)
class Spaces(Observations):
    action: gym.Space
    action_bins: int | None = None  # if set, each component of a Box action takes this many evenly spaced values
    masked: bool = False  # whether each observation comes with a mask of the allowed actions
    action_names: tuple[str, ...] | None = None  # by index, where a log or the simulator gave them
    action_parts: gym.Space | None = None  # the simulator's own Dict or Tuple, of which `action` is the flat form

    def __post_init__(self) -> None:
        limit = MAX_PIXELS if any(map(image_shape, leaves(self.observation))) else MAX_INPUTS
        inputs = width(self.observation)
        if inputs <= limit:  # a wider space is refused before any array of its size is made
            inputs = self.num_inputs
        if inputs > limit:
            raise InputError(f"observations have {inputs:,} inputs once one-hot; the limit is {limit:,}")
        if not isinstance(self.action, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
            raise InputError(f"actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {self.action}")
        if isinstance(self.action, gym.Box) and not self.action.is_bounded():
            raise InputError(f"actions must be bounded, and {self.action} is not: give the simulator's real limits")
        if self.action_bins is not None and not isinstance(self.action, gym.Box):
            raise InputError(f"--action-bins is for Box actions, and these are {self.action}")
        if self.masked and self.continuous:
            raise InputError(f"--action-mask is for discrete actions, and these are {self.action}")
        if self.num_actions > MAX_ACTIONS:
            count = f"{self.num_actions:,}" if self.num_actions < 10**15 else "over 10¹⁵"
            advice = ": leave out --action-bins to keep them continuous" if self.action_bins else ""
            raise InputError(f"{self.action} makes {count} actions; the limit is {MAX_ACTIONS:,}{advice}")

    @cached_property
    def continuous(self) -> bool:
        return isinstance(self.action, gym.Box) and self.action_bins is None

    @cached_property
    def action_size(self) -> int:
        """This is the number of components that make one action."""
        return width(self.action)

    @cached_property
    def _counts(self) -> list[int]:
        """This holds the number of values that each component of an action takes, or 0 if it is continuous."""
        return [self.action_bins] * self.action_size if self.action_bins else layout(self.action)[0].tolist()

    @cached_property
    def num_actions(self) -> int:
        """This is 0 if the actions are continuous."""
        return math.prod(self._counts)

    @cached_property
    def _low(self) -> np.ndarray:
        return cast(gym.Box, self.action).low.ravel()

    @cached_property
    def _high(self) -> np.ndarray:
        return cast(gym.Box, self.action).high.ravel()

    @cached_property
    def _middle(self) -> np.ndarray:
        return self._low.astype(float) / 2 + self._high.astype(float) / 2

    @cached_property
    def _half_range(self) -> np.ndarray:
        return self._high.astype(float) / 2 - self._low.astype(float) / 2

    @cached_property
    def _choices(self) -> list[np.ndarray]:
        """This holds the values that each component of a discrete action can take, in rising order."""
        if self.action_bins:
            return list(np.linspace(self._low, self._high, self.action_bins, axis=1))
        return [start + np.arange(size) for size, start in layout(self.action).T]

    @cached_property
    def actions(self) -> np.ndarray:
        """This holds every discrete action as the simulator takes it, [num_actions, *action shape]."""
        table = np.array(list(itertools.product(*self._choices)), dtype=self.action.dtype)
        return table.reshape(len(table), *(self.action.shape or ()))

    def simulator_actions(self, stored: ArrayOrTensor, xp: NumPyOrTracer = np) -> ArrayOrTensor:
        """Returns stored actions as the simulator takes them, [B, *action shape]."""
        if not self.continuous:
            return xp.take(self.actions, stored, axis=0)
        if not self.action_size:  # a plant with no inputs
            return stored
        if self.action_parts is not None:
            is_discrete = layout(self.action_parts)[0] > 0
            stored = xp.where(is_discrete, xp.floor(stored + 0.5), stored)
        return xp.reshape(stored, (-1, *(self.action.shape or ())))

    def stored_actions(self, actions: np.ndarray) -> np.ndarray:
        """Undoes `simulator_actions`. With bins, a Box action goes to the nearest."""
        values = np.asarray(actions, np.float64).reshape(len(actions), math.prod(np.shape(actions)[1:]))
        if values.shape[1] != self.action_size:
            raise InputError(f"an action has {values.shape[1]} values; {self.action} has {self.action_size}")
        if self.continuous:
            stored = np.clip(values, self._low, self._high).astype(self.action.dtype)
        else:
            nearest = tuple(map(_nearest, self._choices, values.T))
            stored = np.ravel_multi_index(nearest, self._counts).astype(np.int32)
        if isinstance(self.action, gym.Box):
            good = np.abs(values - np.clip(values, self._low, self._high)) <= 2e-5 * self._half_range
        else:
            good = values == self.actions[stored].reshape(values.shape)
        if not good.all():
            row = good.all(axis=1).argmin()
            raise InputError(f"the action {values[~good][0]:g} in row {row} is not in {self.action}")
        return stored

    def in_parts(self, actions: np.ndarray) -> Samples:
        """Returns flat actions as a user takes them: for a Dict or a Tuple, that is a dict or a tuple of arrays."""
        return actions if self.action_parts is None else from_columns(self.action_parts, actions, whole=True)

    def flattened(self, actions: Samples) -> np.ndarray:
        """Undoes `in_parts`."""
        return actions if self.action_parts is None else to_columns(self.action_parts, actions)

    def to_unit(self, stored: np.ndarray) -> np.ndarray:
        """Scales continuous actions so that their bounds are −1 and 1, as networks take them."""
        scale = np.where(self._half_range > 0, self._half_range, 1)
        return ((stored.astype(np.float64) - self._middle) / scale).astype(np.float32)

    def from_unit(self, unit: ArrayOrTensor, xp: NumPyOrTracer = np) -> np.ndarray:
        """Undoes `to_unit`. The result is never outside the bounds."""
        return self.bounded(unit.astype(np.float64) * self._half_range + self._middle, xp)

    def bounded(self, values: np.ndarray, xp: NumPyOrTracer = np) -> np.ndarray:
        """Returns the nearest continuous actions that the space holds."""
        if self._low.dtype.kind != "f":
            values = xp.floor(values + 0.5)
        return xp.minimum(xp.maximum(values, self._low), self._high).astype(self.action.dtype)

    def uniform_actions(self, uniforms: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Turns uniform numbers in [0, 1) into uniform allowed actions: [B], or [B, action_size] if continuous."""
        if self.continuous:
            return self.from_unit(2 * uniforms - 1)
        return (uniforms * self.num_actions).astype(np.int32) if mask is None else sample(mask, uniforms)

    def mask(self, given: Samples) -> np.ndarray:
        """Returns masks as bool [B, num_actions]. The components may have a mask each, end to end (as sb3-contrib)."""
        expected = f"a mask should hold 0 or 1 for each of the {self.num_actions} actions"
        try:
            values = np.array([np.hstack(row) if isinstance(row, tuple) else row for row in given], np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(expected) from error
        by_component = values.shape[1:] == (sum(self._counts),)
        if not (by_component or values.shape[1:] == (self.num_actions,)) or ((values != 0) & (values != 1)).any():
            raise InputError(f"{expected}, a row an observation")
        if not by_component:
            return values > 0
        allowed, *others = np.hsplit(values > 0, np.cumsum(self._counts)[:-1])
        for component in others:  # an action is allowed if all of its components are
            allowed = (allowed[:, :, None] & component[:, None]).reshape(len(values), -1)
        return allowed

    def fits(self, other: "Spaces") -> bool:
        """Says whether a policy for these spaces can act in the other's. The bounds of Box observations may differ."""
        if not np.array_equal(layout(self.observation), layout(other.observation)):
            return False
        if self.continuous or other.continuous:
            return self.acts_within(other) and other.acts_within(self)
        return np.array_equal(self.actions, other.actions)

    def acts_within(self, other: "Spaces") -> bool:
        """Says whether both have continuous actions of one shape, and these bounds lie within the other's."""
        if not (self.continuous and other.continuous and self.action.shape == other.action.shape):
            return False
        return bool((self._low >= other._low).all() and (self._high <= other._high).all())

    def to_json(self) -> dict:
        content: dict = {
            "observation": space_to_json(self.observation),
            "action": space_to_json(self.action),
            "action_bins": self.action_bins,
        }
        if self.masked:
            content["masked"] = True
        if self.action_names:
            content["action_names"] = list(self.action_names)
        if self.action_parts:
            content["action_parts"] = space_to_json(self.action_parts)
        return content

    @classmethod
    def from_json(cls, content: Mapping) -> "Spaces":
        return cls(
            observation=space_from_json(content["observation"]),
            action=space_from_json(content["action"]),
            action_bins=content["action_bins"],
            masked=content.get("masked", False),
            action_names=tuple(content.get("action_names", ())) or None,
            action_parts=space_from_json(content["action_parts"]) if "action_parts" in content else None,
        )


def _nearest(choices: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the index of the choice that is nearest to each value. The choices are in rising order."""
    return np.searchsorted((choices[1:] + choices[:-1]) / 2, values)


def sample(weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Draws an index from each row of `weights`, given a uniform number in [0, 1) for each row."""
    totals = weights.cumsum(axis=1)
    return (totals <= uniforms[:, None] * totals[:, -1:]).sum(axis=1).astype(np.int32)
