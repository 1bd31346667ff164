"""A problem's two spaces, and its actions as they are stored, drawn and masked."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, cast

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError
from hytq.spaces.layout import from_columns, image_shape, layout, leaves, to_columns
from hytq.spaces.observations import Observations
from hytq.spaces.storing import space_from_json, space_to_json

MAX_ACTIONS = 4096
MAX_INPUTS, MAX_PIXELS = 100_000, 1_000_000


@dataclass(frozen=True)
class Spaces(Observations):
    action: gym.Space
    action_bins: int | None = None
    masked: bool = False  # whether each observation comes with a mask of the allowed actions
    action_names: tuple[str, ...] | None = None  # by index, where a log gave them
    action_parts: gym.Space | None = None  # the simulator's own Dict or Tuple, of which `action` is the flat form

    def __post_init__(self) -> None:
        values = sum(math.prod(leaf.shape or ()) for leaf in leaves(self.observation))
        limit = MAX_PIXELS if any(map(image_shape, leaves(self.observation))) else MAX_INPUTS
        if (inputs := values if values > limit else self.num_inputs) > limit:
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
        """How many numbers make one action."""
        return math.prod(self.action.shape or ())

    @cached_property
    def _counts(self) -> list[int]:
        """How many values each component of an action takes; 0 if it is continuous."""
        return [self.action_bins] * self.action_size if self.action_bins else layout(self.action)[0].tolist()

    @cached_property
    def num_actions(self) -> int:
        """0 if they are continuous."""
        return math.prod(self._counts)

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        box = cast(gym.Box, self.action)
        return box.low.ravel(), box.high.ravel()

    @cached_property
    def _choices(self) -> list[np.ndarray]:
        if self.action_bins:
            return list(np.linspace(*self._bounds, self.action_bins, axis=1))
        return [start + np.arange(size) for size, start in layout(self.action).T]

    @cached_property
    def actions(self) -> np.ndarray:
        """Every discrete action as the simulator takes it, [num_actions, *action shape]."""
        table = np.array(list(itertools.product(*self._choices)), dtype=self.action.dtype)
        return table.reshape(len(table), *(self.action.shape or ()))

    def simulator_actions(self, stored: Any, xp: Any = np) -> Any:
        """[B, *action shape]"""
        if not self.continuous:
            return xp.take(self.actions, stored, axis=0)
        if not self.action_size:  # a plant with no inputs
            return stored
        if self.action_parts is not None:
            stored = xp.where(layout(self.action_parts)[0] > 0, xp.floor(stored + 0.5), stored)
        return xp.reshape(stored, (-1, *(self.action.shape or ())))

    def in_parts(self, actions: np.ndarray) -> Any:
        """Simulator actions as a user takes them: for a Dict or a Tuple, a dict or a tuple of arrays."""
        return actions if self.action_parts is None else from_columns(self.action_parts, actions, whole=True)

    def flattened(self, actions: Any) -> np.ndarray:
        """The inverse of `in_parts`."""
        return actions if self.action_parts is None else to_columns(self.action_parts, actions)

    def stored_actions(self, actions: np.ndarray) -> np.ndarray:
        """The inverse of `simulator_actions`. With bins, a Box action goes to the nearest."""
        values = np.asarray(actions, np.float64).reshape(len(actions), math.prod(np.shape(actions)[1:]))
        if values.shape[1] != self.action_size:
            raise InputError(f"an action has {values.shape[1]} values; {self.action} has {self.action_size}")
        if self.continuous:
            stored = np.clip(values, *self._bounds).astype(self.action.dtype)
        else:
            nearest = [
                np.searchsorted((x[1:] + x[:-1]) / 2, one) for x, one in zip(self._choices, values.T, strict=True)
            ]
            stored = np.ravel_multi_index(tuple(nearest), self._counts).astype(np.int32)
        if isinstance(self.action, gym.Box):
            good = np.abs(values - np.clip(values, *self._bounds)) <= 2e-5 * self._unit[1]
        else:
            good = values == self.actions[stored].reshape(values.shape)
        if not good.all():
            row = int(good.all(axis=1).argmin())
            raise InputError(f"the action {values[~good][0]:g} in row {row} is not in {self.action}")
        return stored

    @cached_property
    def _unit(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of a Box action's range, and half its width."""
        low, high = (end.astype(np.float64) / 2 for end in self._bounds)
        return low + high, high - low

    def to_unit(self, stored: Any) -> Any:
        """Continuous actions with their bounds at −1 and 1, as networks take them."""
        middle, half = self._unit
        return ((stored.astype(np.float64) - middle) / np.where(half > 0, half, 1)).astype(np.float32)

    def from_unit(self, unit: Any, xp: Any = np) -> Any:
        """The inverse of `to_unit`, never outside the bounds."""
        return self.bounded(unit.astype(np.float64) * self._unit[1] + self._unit[0], xp)

    def bounded(self, values: Any, xp: Any = np) -> Any:
        """The nearest continuous actions that the space holds."""
        values = values if self._bounds[0].dtype.kind == "f" else xp.floor(values + 0.5)
        return xp.minimum(xp.maximum(values, self._bounds[0]), self._bounds[1]).astype(self.action.dtype)

    def uniform_actions(self, uniforms: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        """Uniform allowed actions, from numbers in [0, 1): [B], or [B, action_size] if continuous."""
        if self.continuous:
            return self.from_unit(2 * uniforms - 1)
        return (uniforms * self.num_actions).astype(np.int32) if mask is None else sample(mask, uniforms)

    def mask(self, given: Any) -> np.ndarray:
        """Masks as bool [B, num_actions]. Several components may have a mask each, end to end, as in sb3-contrib."""
        try:
            values = np.array([np.hstack(one) if isinstance(one, tuple) else one for one in given], np.float64)
        except (ValueError, TypeError) as error:
            raise InputError(f"a mask should hold 0 or 1 for each of the {self.num_actions} actions") from error
        if (
            values.ndim != 2
            or values.shape[1] not in (sum(self._counts), self.num_actions)
            or (values**2 != values).any()
        ):
            raise InputError(
                f"a mask should hold 0 or 1 for each of the {self.num_actions} actions, a row an observation"
            )
        if values.shape[1] != sum(self._counts):
            return values > 0
        parts = np.split(values > 0, np.cumsum(self._counts)[:-1], axis=1)
        return reduce(lambda left, right: (left[:, :, None] & right[:, None]).reshape(len(left), -1), parts)

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for one can act in the other. The bounds of Box observations may differ."""
        ours, theirs = (np.array(one._bounds) if one.continuous else one.actions for one in (self, other))
        alike = self.continuous == other.continuous and self.action.shape == other.action.shape
        return alike and np.array_equal(self._layout, other._layout) and np.array_equal(ours, theirs)

    def acts_within(self, other: "Spaces") -> bool:
        """Whether both have continuous actions of one shape, and these bounds lie within the other's."""
        if not (self.continuous and other.continuous and self.action.shape == other.action.shape):
            return False
        return bool((self._bounds[0] >= other._bounds[0]).all() and (self._bounds[1] <= other._bounds[1]).all())

    def to_json(self) -> dict[str, Any]:
        spaces = {"observation": space_to_json(self.observation), "action": space_to_json(self.action)}
        optional: dict[str, Any] = {"masked": self.masked, "action_names": self.action_names and [*self.action_names]}
        optional["action_parts"] = self.action_parts and space_to_json(self.action_parts)
        return spaces | {"action_bins": self.action_bins} | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Spaces":
        observation, action = space_from_json(content["observation"]), space_from_json(content["action"])
        names = tuple(content.get("action_names", ())) or None
        parts = content.get("action_parts") and space_from_json(content["action_parts"])
        return cls(observation, action, content["action_bins"], content.get("masked", False), names, parts)


def sample(weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """An index from each row of `weights`, given a uniform number in [0, 1) a row."""
    totals = weights.cumsum(axis=1)
    return (totals <= uniforms[:, None] * totals[:, -1:]).sum(axis=1).astype(np.int32)
