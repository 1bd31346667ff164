"""Errors in an episode's actuators and sensors, and the sizes within which each episode draws its own."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import ArrayLike

from hytq.randomness import Stream, uniforms
from hytq.records import Records, widened
from hytq.spaces import Spaces
from hytq.spaces.layout import layout

Size = float | np.ndarray


@dataclass(eq=False)
class Errors(Records):
    """What is wrong in each of E episodes, in the simulator's units. Zero, or an array with no columns, is nothing."""

    gain: np.ndarray  # [E, actions]: the relative error, so 0.1 is an actuator that is 10% too strong
    offset: np.ndarray  # [E, actions]
    delay: np.ndarray  # [E, actions], in steps
    bias: np.ndarray  # [E, columns]
    noise: np.ndarray  # [E, columns]: the deviation of what is added anew at each step

    @classmethod
    def of(cls, count: int, **values: ArrayLike) -> "Errors":
        """Returns the same errors for `count` episodes. Each value has an entry for each action or each column."""
        nothing = {field.name: np.zeros((count, 0), np.float32) for field in fields(cls)}
        return cls(
            **nothing | {name: np.tile(np.array(value, np.float32), (count, 1)) for name, value in values.items()}
        )

    @property
    def perturbed(self) -> np.ndarray:
        """Whether anything is wrong in each episode, [E]."""
        return np.concatenate([*vars(self).values()], axis=1).any(axis=1)

    def applied_to_actions(self, spaces: Spaces, actions: np.ndarray) -> np.ndarray:
        """Returns [E, actions] continuous actions after their gain and offset."""
        return miscalibrated(spaces, actions, *(widened(x, spaces.action_size) for x in (self.gain, self.offset)))


def miscalibrated(spaces: Spaces, actions: np.ndarray, gain: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Returns what actuators give for these commands. A gain scales the distance from 0, or from the nearest bound."""
    rest = spaces.bounded(np.zeros(spaces.action_size))
    error = gain * (actions - rest) + offset
    if spaces.action_parts is not None:
        error = np.where(layout(spaces.action_parts)[0] > 0, 0, error)  # a discrete part is never a little wrong
    return np.where(error == 0, actions, spaces.bounded(actions + error))


@dataclass(frozen=True)
class Channels:
    """The names of a simulator's actions and columns."""

    actions: Sequence[str]
    columns: Sequence[str]
    sensed: np.ndarray  # [columns]: False for a mask or a plant's setpoint, which is known exactly
    readings: np.ndarray  # [columns]: True where a column is sensed, continuous and no pixel


@dataclass(frozen=True, eq=False)
class Perturbations:
    """The largest errors that an episode may draw, in the simulator's units."""

    action_gain: float = 0.0  # the logarithm of the largest factor
    action_offset: Size = 0.0  # [actions]
    action_delay: float = 0.0  # steps
    observation_bias: Size = 0.0  # [columns]
    observation_noise: Size = 0.0  # [columns]: a deviation, which every episode has in full

    @classmethod
    def usual(cls, spaces: Spaces, deviations: np.ndarray, readings: np.ndarray) -> "Perturbations":
        """Returns sizes that suit many tasks, from each column's deviation and the mask of `Channels.readings`."""
        spread = deviations * readings
        sensors = cls(observation_bias=0.04 * spread, observation_noise=0.02 * spread)
        if not spaces.continuous:
            return sensors
        low, high = spaces.from_unit(np.array([[-1.0], [1.0]])).astype(float)
        return replace(sensors, action_gain=0.28, action_offset=0.05 * (high - low), action_delay=2.0)

    def __bool__(self) -> bool:
        return any(np.any(size) for size in vars(self).values())

    def scaled(self, factor: float = 1.0, **factors: float) -> "Perturbations":
        """Returns each size times `factor`, and times the one of `factors` that has its name."""
        return Perturbations(**{kind: size * factor * factors.get(kind, 1) for kind, size in vars(self).items()})

    def only(self, *kinds: str) -> "Perturbations":
        return self.scaled(**{kind: 0.0 for kind in KINDS if kind not in kinds})

    def draw(self, seeds: np.ndarray) -> Errors:
        """Returns each episode's errors, which follow from its seed. All are uniform within the sizes.

        Half of a gain's logarithm is common to all the actions, and so is the delay. The arrays of sizes say how many
        actions and columns there are.
        """
        actions = np.size(self.action_offset)
        columns = np.size(self.observation_bias)

        def symmetric(number: int, width: int) -> np.ndarray:
            return 2 * uniforms(Stream.ERRORS, seeds, number, width) - 1

        errors = (
            np.expm1(self.action_gain * (symmetric(0, 1) + symmetric(1, actions)) / 2),
            self.action_offset * symmetric(2, actions),
            self.action_delay * np.repeat(1 + symmetric(3, 1), actions, axis=1) / 2,
            self.observation_bias * symmetric(4, columns),
            self.observation_noise * np.ones((len(seeds), columns)),
        )
        return Errors(*(values.astype(np.float32) for values in errors))

    def in_words(self, channels: Channels) -> str:
        """Returns a list such as "gains from 0.87 to 1.15, delays of up to 2 steps"."""
        parts = []
        if self.action_gain:
            parts.append(f"gains from {np.exp(-self.action_gain):.2f} to {np.exp(self.action_gain):.2f}")
        if np.any(self.action_offset):
            parts.append(f"offsets of up to {_by_name(self.action_offset, channels.actions)}")
        if self.action_delay:
            parts.append(f"delays of up to {self.action_delay:.2g} steps")
        if np.any(self.observation_bias):
            parts.append(f"sensor bias of up to {_by_name(self.observation_bias, channels.columns)}")
        if np.any(self.observation_noise):
            parts.append(f"sensor noise of {_by_name(self.observation_noise, channels.columns)}")
        return ", ".join(parts) or "nothing"


KINDS = tuple(field.name for field in fields(Perturbations))
_MOST_NAMED = 4


def _by_name(sizes: Size, names: Sequence[str]) -> str:
    named = {name: size for name, size in zip(names, np.broadcast_to(sizes, len(names)), strict=True) if size}
    if len(named) <= _MOST_NAMED:
        return " and ".join(f"{size:.2g} in {name}" for name, size in named.items())
    ends = dict.fromkeys(f"{end:.2g}" for end in (min(named.values()), max(named.values())))
    return f"{' to '.join(ends)} in each of {len(named)}"
