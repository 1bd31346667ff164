"""Vector environments: one convention for the ends of episodes, and the first copy as a simulator of its own."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from operator import length_hint
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from hytq.errors import RunError
from hytq.spaces.layout import to_columns

Info = dict[str, Any]


class NextStep(gymnasium.vector.VectorWrapper):
    """Gives each episode's last observation and info with its end, and can be stepped past it, in any autoreset mode.

    The infos are a dict of arrays or a list of dicts. `split_infos` reads both.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._resets_itself = not str(env.metadata.get("autoreset_mode")).upper().endswith("DISABLED")
        self._ended = np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple:
        self._ended = np.zeros(self.num_envs, bool)
        return self.env.reset(seed=seed)

    def step(self, actions: object) -> tuple:
        if self._ended.any() and not self._resets_itself:
            self._reset_ended()
        infos: Any
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self._observations = observations
        self._ended = np.logical_or(terminated, truncated)
        if self._ended.any() and (isinstance(infos, list) or "final_obs" in infos):
            infos = split_infos(infos, self.num_envs)
            rows = list(iterate(self.observation_space, observations))
            for index in np.flatnonzero(self._ended):
                rows[index] = infos[index].pop("final_obs", rows[index])
                infos[index] = infos[index].get("final_info", infos[index])
            observations = _stacked(self.single_observation_space, rows)
        return observations, rewards, terminated, truncated, infos

    def _reset_ended(self) -> None:
        """Starts the ended copies anew. An environment that ignores the mask would cut the others' episodes short."""
        running = ~self._ended
        before = to_columns(self.single_observation_space, self._observations)
        observations, _ = self.env.reset(options={"reset_mask": self._ended})
        after = to_columns(self.single_observation_space, observations)
        if not _holds_plain_copies(self) and not np.array_equal(before[running], after[running]):
            raise RunError(
                'with autoreset disabled, reset(options={"reset_mask": ...}) must leave the other copies as they are, '
                "and it changed their observations: keep to the mask, or give --env a function that takes num_envs"
            )


class FirstOfVector(gymnasium.Env):
    """The first of the `count` copies of a `NextStep` or an EnvPool. `remake(seed=)` makes an EnvPool anew."""

    def __init__(self, vector: Any, count: int, kind: str, remake: Callable[..., Any] | None = None) -> None:
        self._vector = vector
        self._count = count
        self._remake = remake
        self.observation_space = getattr(vector, "single_observation_space", vector.observation_space)
        self.action_space = getattr(vector, "single_action_space", vector.action_space)
        self._batched_space = batch_space(self.observation_space, count)
        self.metadata = dict(vector.metadata or {})
        self.render_mode = getattr(vector, "render_mode", None)
        if count > 1:
            self.stepped_as = f"{kind}, of whose {count} copies only one is used: let its function take num_envs"
        else:
            self.stepped_as = f"{kind}, made with one copy for each episode that is under way"
        if _holds_plain_copies(vector) and vector.unwrapped.call("has_wrapper_attr", "action_masks")[0]:
            self.action_masks = lambda: vector.unwrapped.call("action_masks")[0]

    @property
    def unwrapped(self) -> Any:
        return self._vector.unwrapped if isinstance(self._vector, VectorEnv) else self

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[object, Info]:
        if self._remake and seed is not None:
            self._vector = self._remake(seed=seed)
        if _holds_plain_copies(self._vector):
            # All copies get the first one's actions. With one seed they play one episode, so their masks allow those.
            observations, infos = self._vector.reset(seed=[seed] * self._count)
        elif "seed" in inspect.signature(self._vector.reset).parameters:
            observations, infos = self._vector.reset(seed=seed)
        else:
            observations, infos = self._vector.reset()
        return next(iterate(self._batched_space, observations)), split_infos(infos, self._count)[0]

    def step(self, action: object) -> tuple[object, float, bool, bool, Info]:
        actions = _stacked(self.action_space, [action] * self._count)
        observations, rewards, terminated, truncated, infos = self._vector.step(actions)
        observation = next(iterate(self._batched_space, observations))
        return observation, rewards[0], terminated[0], truncated[0], split_infos(infos, self._count)[0]

    def render(self) -> Any:
        return self._vector.render()[0]

    def close(self) -> None:
        self._vector.close()


def split_infos(infos: Mapping[str, Any] | Sequence[Info], count: int) -> list[Info]:
    """The info of each of `count` copies. In a dict of arrays, `_name` marks the copies that gave `name`."""
    if not isinstance(infos, Mapping):
        return list(infos)
    split: list[Info] = [{} for _ in range(count)]
    for name, values in infos.items():
        if isinstance(values, Mapping):
            values = split_infos(values, count)
        if length_hint(values) == count and not str(name).startswith("_"):
            for index in np.flatnonzero(infos.get(f"_{name}", np.ones(count))).tolist():
                split[index][name] = values[index]
    return split


def _holds_plain_copies(vector: object) -> bool:
    return isinstance(vector, VectorEnv) and isinstance(vector.unwrapped, SyncVectorEnv | AsyncVectorEnv)


def _stacked(space: gymnasium.Space, values: list) -> Any:
    out: Any = create_empty_array(space, len(values))
    return concatenate(space, values, out)
