"""Making a Gymnasium simulator from what the user named, and learning its spaces and time limit."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from hytq import user_code
from hytq.config.request import FACTORY, Config
from hytq.errors import InputError, describe
from hytq.spaces import Spaces

_OLD_GYM = (
    "is written for the old `gym`: subclass gymnasium.Env, with reset(seed=, options=) returning (observation, info) "
    "and step returning (observation, reward, terminated, truncated, info), or wrap it with the shimmy package"
)


def enforced_limit(env: gymnasium.Env) -> int | None:
    """The steps after which a TimeLimit wrapper ends an episode."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def offered_mask(env: gymnasium.Env, info: Mapping[str, Any]) -> Any:
    """The actions that the simulator now allows, as Gymnasium or sb3-contrib would have it, or None."""
    if "action_mask" in info:
        return info["action_mask"]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


@dataclass(frozen=True)
class Description:
    spaces: Spaces
    time_limit: int | None = None
    time_varying: bool = False
    offers_mask: bool = False

    def horizon(self, given: int | None) -> int:
        horizon = given or self.time_limit
        if horizon is None:
            raise InputError("the simulator has no time limit: give the steps of an episode with --horizon")
        return horizon


@dataclass(frozen=True)
class Simulator:
    """A recipe for a simulator."""

    env: str | Callable[..., gymnasium.Env]  # an id, file.py:callable, or a factory
    args: Mapping[str, Any] = field(default_factory=dict)
    noise: float = 0.0  # applied by the rollout loop and the exact model, not by `make`
    action_bins: int | None = None
    action_mask: bool = False

    @classmethod
    def of(cls, config: Config, factory: Callable[..., gymnasium.Env] | None = None) -> "Simulator":
        if factory is None and config.env == FACTORY:
            raise InputError("this run's simulator was a Python object: give it again, as env= or --env")
        if (env := factory or config.env) is None:
            raise InputError("no simulator is named: give one with --env")
        return cls(env, config.env_args, config.noise, config.action_bins, config.action_mask)

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", FACTORY)

    def make(self, horizon: int | None = None) -> gymnasium.Env:
        """One instance. `horizon` replaces the time limit of a registered simulator."""
        try:
            if isinstance(self.env, str) and not user_code.is_reference(self.env):
                env = gymnasium.make(self.env, disable_env_checker=True, **self._registry_args(horizon))
            else:
                env = (user_code.load(self.env) if isinstance(self.env, str) else self.env)(**self.args)
        except gymnasium.error.DependencyNotInstalled as error:
            advice = 'from the hytq checkout run pip install ".[box2d]"' if "box2d" in str(error).lower() else error
            raise InputError(f"{self.name} needs a package that is not installed: {advice}") from error
        except Exception as error:
            if "No module named 'gym'" in str(error) or "gym.Env" in str(error):
                raise InputError(f"{self.name} {_OLD_GYM}") from error
            raise InputError(f"cannot make the simulator {self.name}: {describe(error)}") from error
        if not isinstance(env, gymnasium.Env):
            steps = hasattr(env, "step") and not isinstance(env, VectorEnv)
            problem = _OLD_GYM if steps else f"gave {type(env).__name__}, not one gymnasium.Env"
            raise InputError(f"{self.name} {problem}")
        return env

    @property
    def vectorised(self) -> bool:
        """Whether the simulator has a vector form of its own that takes these arguments."""
        spec = gymnasium.registry.get(self.env.rpartition(":")[2]) if isinstance(self.env, str) else None
        if spec is None or spec.vector_entry_point is None or spec.additional_wrappers or self.action_mask:
            return False
        entry = spec.vector_entry_point
        creator = gymnasium.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
        return {*self.args, "max_episode_steps"} <= set(inspect.signature(creator).parameters)

    def make_vector(self, count: int, horizon: int) -> VectorEnv:
        """`count` instances of a `vectorised` simulator."""
        return gymnasium.make_vec(str(self.env), count, "vector_entry_point", **self._registry_args(horizon))

    def _registry_args(self, horizon: int | None) -> dict[str, Any]:
        return {**self.args, **({"max_episode_steps": horizon} if horizon else {})}

    def describe(self) -> Description:
        """Makes the simulator and tries its interface, so that a mistake shows before anything starts."""
        env = self.make()
        try:
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gymnasium.Space):
                    raise InputError(f"{self.name} must set {name} to a space from gymnasium.spaces")
            spaces = Spaces(env.observation_space, env.action_space, self.action_bins, self.action_mask)
            masked = offered_mask(env, self._try(env, spaces)) is not None
            if self.action_mask and not masked:
                raise InputError(f'--action-mask: {self.name} has no info["action_mask"] and no action_masks()')
            limit = enforced_limit(env) or getattr(env.spec, "max_episode_steps", None)
            return Description(spaces, limit, bool((env.metadata or {}).get("time_varying")), masked)
        finally:
            env.close()

    def check_horizon(self, horizon: int) -> None:
        """A limit that a user's own function sets cannot be replaced, and steps past it would be planned in vain."""
        with closing(self.make(horizon)) as env:
            if (limit := enforced_limit(env) or horizon) < horizon:
                raise InputError(f"{self.name} ends episodes after {limit} steps: raise its limit, or lower --horizon")

    def _try(self, env: gymnasium.Env, spaces: Spaces) -> dict[str, Any]:
        """Returns the info of a reset."""
        with closing(self.make()) as second:
            if second.unwrapped is env.unwrapped:
                raise InputError(f"{self.name} must make a new simulator at each call, since episodes run side by side")
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        if not any(one.name == "seed" or one.kind is one.VAR_KEYWORD for one in parameters):
            raise InputError(f"{self.name} {_OLD_GYM}")
        try:
            start = env.reset(seed=0)
        except Exception as error:
            raise InputError(f"{self.name} failed on reset: {describe(error)}") from error
        if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
            raise InputError(f"{self.name} {_OLD_GYM}")
        try:
            spaces.columns([start[0]])
        except InputError as error:
            raise InputError(f"{self.name} does not keep to its observation_space: {error}") from error
        return start[1]
