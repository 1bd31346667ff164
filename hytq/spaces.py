"""Translation between a simulator's own observations and actions and the arrays that hytq stores.

An observation is stored as a row of float32 *columns*: a Box flattened, a discrete value as itself, and the parts of a
Tuple or Dict side by side. An action is stored as its *index* in `Spaces.actions`.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError

MAX_ACTIONS = 4096
MAX_INPUTS = 100_000


@dataclass(frozen=True)
class Spaces:
    observation: gym.Space
    action: gym.Space
    action_bins: int | None = None

    def __post_init__(self) -> None:
        if self.num_inputs > MAX_INPUTS:
            raise InputError(f"observations have {self.num_inputs:,} inputs once one-hot; the limit is {MAX_INPUTS:,}")
        if self.num_actions > MAX_ACTIONS:
            raise InputError(f"{self.action} makes {self.num_actions:,} actions; the limit is {MAX_ACTIONS:,}")

    @cached_property
    def _layout(self) -> np.ndarray:
        return _layout(self.observation)

    @property
    def sizes(self) -> np.ndarray:
        """For each column, how many values it takes, or 0 if it is continuous."""
        return self._layout[0]

    @property
    def starts(self) -> np.ndarray:
        """For each discrete column, its lowest value."""
        return self._layout[1]

    @property
    def num_columns(self) -> int:
        return len(self.sizes)

    @property
    def num_inputs(self) -> int:
        return int(np.maximum(self.sizes, 1).sum())

    @cached_property
    def num_states(self) -> int | None:
        """How many observations there are, or None if a part is continuous."""
        return math.prod(self.sizes.tolist()) or None

    def columns(self, observations: Any) -> np.ndarray:
        """A batch of the simulator's observations as new float32 columns, [B, num_columns].

        A batch is a list of observations, or, as in Gymnasium's vector simulators, an array (a tuple or dict of
        arrays for those spaces) whose first axis runs over them.
        """
        try:
            return _columns(self.observation, observations)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise InputError(
                f"expected a batch of observations from {self.observation} (pass one as [observation]): {error}"
            ) from error

    def check(self, columns: np.ndarray) -> None:
        """Refuses columns that hold NaN, infinity, or a discrete value outside its space."""
        if not np.isfinite(columns).all():
            raise InputError("an observation holds NaN or infinity")
        if (discrete := self.sizes > 0).any():
            values = columns[:, discrete] - self.starts[discrete]
            if (bad := (values < 0) | (values >= self.sizes[discrete]) | (values % 1 != 0)).any():
                raise InputError(f"the observation value {columns[:, discrete][bad][0]:g} is not in {self.observation}")

    def observations(self, columns: np.ndarray) -> Any:
        """The inverse of `columns`, batched as in Gymnasium's vector simulators."""
        return _observations(self.observation, columns)

    def states(self, columns: np.ndarray) -> np.ndarray:
        """The index of each wholly discrete observation, [B]."""
        return np.ravel_multi_index(tuple((columns - self.starts).astype(np.int64).T), tuple(self.sizes))

    def inputs(self, columns: np.ndarray) -> np.ndarray:
        """What a network reads, [B, num_inputs]: the columns in order, each discrete one made one-hot."""
        discrete = self.sizes > 0
        if not discrete.any():
            return columns
        widths = np.maximum(self.sizes, 1)
        offsets = np.cumsum(widths) - widths
        inputs = np.zeros((len(columns), self.num_inputs), np.float32)
        inputs[:, offsets[~discrete]] = columns[:, ~discrete]
        hot = (columns[:, discrete] - self.starts[discrete]).astype(np.int64) + offsets[discrete]
        np.put_along_axis(inputs, hot, 1, axis=1)
        return inputs

    @cached_property
    def _levels(self) -> list[np.ndarray]:
        """The values that each component of an action takes."""
        space = self.action
        if isinstance(space, gym.Box):
            if self.action_bins is None:
                raise InputError(f"the actions are continuous, {space}: choose how many values with --action-bins N")
            if not space.is_bounded():
                raise InputError(f"--action-bins needs bounded actions, not {space}")
            return list(np.linspace(space.low.ravel(), space.high.ravel(), self.action_bins, axis=1))
        if self.action_bins is not None:
            raise InputError(f"--action-bins is for Box actions, and these are {space}")
        if not isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
            raise InputError(f"actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {space}")
        return [start + np.arange(size) for size, start in _layout(space).T]

    @cached_property
    def num_actions(self) -> int:
        return math.prod(len(level) for level in self._levels)

    @cached_property
    def actions(self) -> np.ndarray:
        """Every action as the simulator takes it, [num_actions, *action shape]."""
        table = np.array(list(itertools.product(*self._levels)), dtype=self.action.dtype)
        return table.reshape(len(table), *(self.action.shape or ()))

    def action_indices(self, actions: np.ndarray) -> np.ndarray:
        """The index of each of the simulator's actions, [B]. A Box action goes to the nearest bin."""
        values = np.asarray(actions, np.float64).reshape(len(actions), math.prod(np.shape(actions)[1:]))
        if values.shape[1] != len(self._levels):
            raise InputError(f"an action has {values.shape[1]} values; {self.action} has {len(self._levels)}")
        positions = []
        for level, column in zip(self._levels, values.T, strict=True):
            nearest = np.searchsorted((level[1:] + level[:-1]) / 2, column)
            if isinstance(self.action, gym.Box):
                good = np.abs(column - np.clip(column, level[0], level[-1])) <= 1e-5 * (level[-1] - level[0])
            else:
                good = column == level[nearest]
            if not good.all():
                row = int(np.argmin(good))
                raise InputError(f"the action {column[row]:g} in row {row} is not in {self.action}")
            positions.append(nearest)
        return np.ravel_multi_index(tuple(positions), [len(level) for level in self._levels]).astype(np.int32)

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for one can act in the other. The bounds of Box observations may differ."""
        return np.array_equal(self._layout, other._layout) and np.array_equal(self.actions, other.actions)

    def to_json(self) -> dict[str, Any]:
        observation, action = space_to_json(self.observation), space_to_json(self.action)
        return {"observation": observation, "action": action, "action_bins": self.action_bins}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Spaces":
        return cls(space_from_json(content["observation"]), space_from_json(content["action"]), content["action_bins"])


def _parts(space: gym.Space) -> dict[Any, gym.Space] | None:
    if isinstance(space, gym.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, gym.Tuple) else None


def column_names(space: gym.Space, name: str = "") -> list[str]:
    """What each column of a Tuple or Dict holds, as in `goal.0` or `picture[3]`."""
    if parts := _parts(space):
        return [one for key, part in parts.items() for one in column_names(part, f"{name}.{key}" if name else str(key))]
    count = math.prod(space.shape or ())
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]


def _layout(space: gym.Space) -> np.ndarray:
    """[2, columns]: each column's size (0 if continuous) and start."""
    if parts := _parts(space):
        return np.concatenate([_layout(part) for part in parts.values()], axis=1)
    if isinstance(space, gym.Discrete):
        return np.array([[space.n], [space.start]], np.int64)
    if isinstance(space, gym.MultiDiscrete):
        return np.array([space.nvec.ravel(), space.start.ravel()], np.int64)
    if isinstance(space, gym.Box | gym.MultiBinary):
        size = 2 if isinstance(space, gym.MultiBinary) else 0
        return np.tile([[size], [0]], math.prod(space.shape))
    raise InputError(f"observations must be Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, not {space}")


def _columns(space: gym.Space, batch: Any) -> np.ndarray:
    if parts := _parts(space):
        by_part = isinstance(batch, Mapping | tuple)
        blocks = [_columns(part, batch[key] if by_part else [one[key] for one in batch]) for key, part in parts.items()]
        return np.concatenate(blocks, axis=1)
    array, shape = np.array(batch, np.float32), space.shape or ()
    if array.ndim == 0 or array.shape[1:] != shape:
        raise ValueError(f"got shape {array.shape}, not {('B', *shape)}".replace("'", ""))
    return array.reshape(len(array), math.prod(shape))


def _observations(space: gym.Space, columns: np.ndarray) -> Any:
    if parts := _parts(space):
        edges = np.cumsum([_layout(part).shape[1] for part in parts.values()])
        blocks = map(_observations, parts.values(), np.split(columns, edges[:-1], axis=1))
        return dict(zip(parts, blocks, strict=True)) if isinstance(space, gym.Dict) else tuple(blocks)
    return columns.astype(space.dtype, copy=False).reshape(len(columns), *(space.shape or ()))


def space_to_json(space: gym.Space) -> dict[str, Any]:
    if isinstance(space, gym.Dict):
        return {"type": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
    if isinstance(space, gym.Tuple):
        return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
    if isinstance(space, gym.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, gym.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    if isinstance(space, gym.Box):
        bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    return {"type": "MultiBinary", "n": np.asarray(cast(gym.MultiBinary, space).n).tolist()}


def _bound_to_json(bound: np.ndarray) -> list[str]:
    """As text, since JSON has no infinity; one entry where all are equal."""
    values = bound.ravel()
    return [
        repr(float(value) if bound.dtype.kind == "f" else int(value))
        for value in (values[:1] if (values == values[0]).all() else values)
    ]


def _bound_from_json(values: Sequence[str], shape: Sequence[int], dtype: str) -> np.ndarray:
    read = float if np.dtype(dtype).kind == "f" else int  # a float cannot hold the largest int64
    return np.resize(np.array([read(value) for value in np.ravel(values)], dtype), shape)


def space_from_json(content: Mapping[str, Any]) -> gym.Space:
    match content["type"]:
        case "Dict":
            return gym.Dict([(key, space_from_json(part)) for key, part in content["parts"]])
        case "Tuple":
            return gym.Tuple([space_from_json(part) for part in content["parts"]])
        case "Discrete":
            return gym.Discrete(content["n"], start=content["start"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(content["nvec"], start=content["start"])
        case "MultiBinary":
            return gym.MultiBinary(content["n"])
        case "Box":
            low, high = (_bound_from_json(content[end], content["shape"], content["dtype"]) for end in ("low", "high"))
            return gym.Box(low, high, dtype=np.dtype(content["dtype"]).type)
    raise InputError(f"unknown kind of space {content['type']!r}")
