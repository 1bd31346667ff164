"""Making a Gymnasium simulator from what the user named."""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from hytq import user_code
from hytq.errors import InputError, RunError, describe
from hytq.files import Json
from hytq.processes import call_in_worker
from hytq.simulators.description import OLD_GYM, Description, description_of, enforced_limit
from hytq.simulators.disturbed import Disturbed
from hytq.simulators.forms import adapting
from hytq.simulators.forms.vectors import NextStep
from hytq.simulators.guests.hosting import START_SECONDS, Remote, at_home
from hytq.simulators.mujoco_guard import guarded, show_warnings_once
from hytq.simulators.normalisers import refuse_learning, without_normalisers
from hytq.user_code import FACTORY

if TYPE_CHECKING:
    from hytq.plants.plant import Plant
    from hytq.runs.calibration import Series

LARGEST = 3.4e38  # of float32, in which rewards are kept
_EXTRAS = {"Box2D": "box2d", "pygame": "box2d", "mujoco": "mujoco", "imageio": "mujoco"}  # by the missing module


@contextmanager
def no_exit() -> Iterator[None]:
    """Turns a simulator's `sys.exit(0)` into an error, since it would otherwise pass for hytq's own success."""
    try:
        yield
    except SystemExit as error:
        raise RunError(f"the simulator tried to end the program: {describe(error)}") from error


def _missing_module(error: BaseException) -> str | None:
    """Returns the module whose absence led to the error, which may have been raised from that."""
    if isinstance(error, ModuleNotFoundError):
        return error.name
    return _missing_module(error.__cause__) if error.__cause__ else None


class Settings(Protocol):
    """The flags that say which simulator to make, as a config holds them."""

    env: str | None
    env_args: Json
    env_python: str | None
    noise: float
    action_bins: int | None
    action_mask: bool | None
    copies: int | None
    unwrap: bool
    actor_timeout: float


@dataclass(frozen=True)
class Simulator:
    """A recipe for a simulator."""

    env: str | Callable[..., gymnasium.Env]  # an id, file.py:callable, or a factory
    args: Mapping[str, Any] = field(default_factory=dict)
    noise: float = 0.0  # applied by the rollout loop and the exact model, not by `make`
    action_bins: int | None = None
    action_mask: bool | None = None  # None to keep to masks if the simulator offers them
    copies: int | None = None  # instances to run side by side; None to choose by their cost
    wrap: Callable[[gymnasium.Env], gymnasium.Env] | None = None  # a correction, fitted to a log of the real system
    unwrap: bool = True  # whether running normalisers are taken off
    python: str | None = None  # the interpreter that it runs in, if not ours
    series: "Series | None" = None  # logged disturbances, of which each episode plays a segment
    renders: bool = False  # whether `render` should give pictures
    label: str = ""  # the settings that were changed, for messages
    in_guest: bool = False  # whether this interpreter is the one that --env-python named
    timeout: float = 60.0  # seconds that one call may take in a worker process

    @classmethod
    def of(cls, config: Settings, factory: Callable[..., gymnasium.Env] | None = None) -> "Simulator":
        if factory is None and config.env == FACTORY:
            raise InputError("this run's simulator was a Python object: give it again, as env= or --env")
        env = factory or config.env
        if env is None:
            raise InputError("no simulator is named: give one with --env")
        if factory and config.env_python:
            raise InputError("--env-python needs the simulator as an id or as file.py:callable, not a Python object")
        if user_code.is_plant(env) and config.env_python:
            raise InputError("--env-python is for Gymnasium simulators: a plant file runs in hytq's own Python")
        return cls(
            env,
            config.env_args,
            noise=config.noise,
            action_bins=config.action_bins,
            action_mask=config.action_mask,
            copies=config.copies,
            unwrap=config.unwrap,
            python=config.env_python,
            timeout=config.actor_timeout,
        )

    @property
    def name(self) -> str:
        return self.env if isinstance(self.env, str) else getattr(self.env, "__name__", FACTORY)

    @property
    def plant(self) -> "Plant | None":
        """The plant, if the simulator is a plant file."""
        if not user_code.is_plant(self.env):
            return None
        from hytq.plants.plant import load

        return load(str(self.env))

    def make(self, horizon: int | None = None) -> gymnasium.Env:
        """Returns one instance. `horizon` replaces the time limit of a registered simulator."""
        env = Remote(type(self).bare, self, horizon) if self.python else self.bare(horizon)
        if self.series and not user_code.is_plant(self.env):
            env = Disturbed(env, self.series, horizon or 1)
        return self.wrap(env) if self.wrap else env

    def bare(self, horizon: int | None = None) -> gymnasium.Env:
        """Returns one instance in this interpreter, with no `wrap`."""
        env = self._as_given(horizon)
        env = guarded(without_normalisers(env)[0] if self.unwrap else env)
        if self.renders and env.render_mode is None:  # a user's function need not take it
            env.unwrapped.render_mode = "rgb_array"
        in_parts = isinstance(getattr(env, "action_space", None), gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
        return adapting.FlatActions(env) if in_parts else env

    def _as_given(self, horizon: int | None = None) -> gymnasium.Env:
        if plant := self.plant:
            from hytq.plants.env import PlantEnv

            return gymnasium.wrappers.TimeLimit(
                PlantEnv(plant, self.args, horizon, self.series), horizon or plant.file.horizon
            )
        show_warnings_once(self.env)
        try:
            if isinstance(self.env, str) and not user_code.is_reference(self.env):
                env = adapting.registered(self.env, self._registry_args(horizon), self.renders)
            else:
                env = adapting.made(user_code.load(self.env) if isinstance(self.env, str) else self.env, self.args)
        except (Exception, SystemExit) as error:
            raise InputError(self._cannot_make(error)) from error
        if not isinstance(env, gymnasium.Env):
            problem = OLD_GYM if hasattr(env, "step") else f"gave {type(env).__name__}, not one gymnasium.Env"
            raise InputError(f"{self.name} {problem}")
        return env

    def remade(self, env: gymnasium.Env, former: Any, horizon: int | None = None) -> gymnasium.Env:
        """Returns an instance of this simulator in place of `env`, which `former` made."""
        env.close()
        return self.make(horizon)

    def _cannot_make(self, error: BaseException) -> str:
        if isinstance(error, TypeError) and "gym.Env" in str(error):
            return f"{self.name} is written for the old `gym`: give a function that makes it, as file.py:callable"
        module = _missing_module(error)
        if module and self.in_guest:
            return f"{self.name} needs {module}, which --env-python {sys.executable} lacks: install it there"
        if module in _EXTRAS:
            return f'{self.name} needs {module}: from the hytq checkout run pip install ".[{_EXTRAS[module]}]"'
        return f"cannot make the simulator {self.name}: {describe(error)}"

    @cached_property
    def vectorised(self) -> bool:
        """Whether the simulator has a registered vector form that takes these arguments, and may stand in for it."""
        return not (self.action_mask or self.wrap or self.series) and self.has_vector_form()

    @at_home
    def has_vector_form(self) -> bool:
        if not isinstance(self.env, str) or self.env.startswith(("envpool:", "gym:")):
            return False
        spec = gymnasium.registry.get(self.env.rpartition(":")[2])
        if spec is None or spec.vector_entry_point is None or spec.additional_wrappers:
            return False
        if not {*self.args, "max_episode_steps"} <= adapting.vector_parameters(spec):
            return False
        with no_exit(), closing(Simulator.bare_vector(self, 1, 1)) as env:
            return not isinstance(env.single_action_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)

    def make_vector(self, count: int, horizon: int) -> Any:
        """Returns `count` instances of a `vectorised` simulator."""
        return Remote(type(self).bare_vector, self, count, horizon) if self.python else self.bare_vector(count, horizon)

    def bare_vector(self, count: int, horizon: int) -> VectorEnv:
        env = gymnasium.make_vec(str(self.env), count, "vector_entry_point", **self._registry_args(horizon))
        return NextStep(env)

    def _registry_args(self, horizon: int | None) -> Json:
        return {**self.args, "max_episode_steps": horizon} if horizon else {**self.args}

    def describe(self) -> Description:
        """Makes the simulator and tries its interface, so that a mistake shows before anything starts."""
        if not (self.plant and self.plant.native):
            return self._describe_here()
        try:
            return call_in_worker(self._describe_here, START_SECONDS)
        except RunError as error:
            raise InputError(str(error)) from error

    @at_home
    def _describe_here(self) -> Description:
        with no_exit(), closing(self._as_given()) as env:
            first = weakref.ref(env.unwrapped)
            removed = without_normalisers(env)[1] if self.unwrap else []
        del env  # one at a time, since it may be large or hold the only licence
        with no_exit(), closing(self.bare()) as env:
            if env.unwrapped is first():
                raise InputError(f"{self.name} must make a new simulator at each call, since each is closed after use")
            described = description_of(self.name, env, self.action_bins, self.action_mask)
        if not removed:
            return described
        note = f"{', '.join(removed)} taken off: the policy takes raw readings, and returns are raw"
        return replace(described, notes=(note, *described.notes))

    @at_home
    def check_for_training(self, described: Description, horizon: int) -> None:
        """Refuses a time limit below the horizon that cannot be replaced, and a wrapper that learns as it runs."""
        if described.time_limit and described.time_limit < horizon:
            with closing(self.bare(horizon)) as env:
                limit = enforced_limit(env)
            if limit and limit < horizon:
                raise InputError(f"{self.name} ends episodes after {limit} steps: raise its limit, or lower --horizon")
        if self.unwrap and described.users_wrappers:
            refuse_learning(self.name, self.bare, described.users_wrappers)


@at_home
def reseed(env: gymnasium.Env, seed: int) -> None:
    """Gives the simulator other random numbers from here on, and leaves its state as it is."""
    core: Any = env.unwrapped
    if env.has_wrapper_attr("replace_generators"):  # a dm_env
        env.get_wrapper_attr("replace_generators")(seed)
    elif isinstance(getattr(core, "np_random", None), np.random.RandomState):
        core.np_random = np.random.RandomState(seed)
    else:
        core.np_random = np.random.default_rng(seed)
