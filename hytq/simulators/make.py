"""Making a Gymnasium simulator from what the user named, and learning its spaces and time limit."""

import copy
import inspect
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from hytq import user_code
from hytq.errors import InputError, RunError, describe
from hytq.processes import call_in_worker
from hytq.simulators.disturbed import Disturbed
from hytq.simulators.forms import adapting
from hytq.simulators.forms.vectors import NextStep
from hytq.simulators.guests.hosting import START_SECONDS, Remote, at_home
from hytq.simulators.masks import offered_mask
from hytq.simulators.mujoco_guard import guarded
from hytq.simulators.normalisers import layers, refuse_learning, without_normalisers
from hytq.spaces import Spaces
from hytq.user_code import FACTORY

if TYPE_CHECKING:
    from hytq.config.request import Config
    from hytq.plants.plant import Plant
    from hytq.runs.calibration import Series

LARGEST = 3.4e38  # of float32, in which rewards are kept
_OLD_GYM = (
    "follows the old `gym`, and is no gym.Env: subclass gymnasium.Env, with reset(seed=, options=) returning "
    "(observation, info) and step returning (observation, reward, terminated, truncated, info)"
)
_EXTRAS = {"Box2D": "box2d", "pygame": "box2d", "mujoco": "mujoco", "imageio": "mujoco"}  # by the missing module


@contextmanager
def no_exit() -> Iterator[None]:
    """Round calls to a simulator, whose `sys.exit(0)` would otherwise pass for hytq's own success."""
    try:
        yield
    except SystemExit as error:
        raise RunError(f"the simulator tried to end the program: {describe(error)}") from error


@at_home
def enforced_limit(env: gymnasium.Env) -> int | None:
    """The steps after which a TimeLimit wrapper ends an episode: the lowest, if there are several."""
    limits = []
    for layer in layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            # It tells its limit only by writing it on the spec of what it wraps, and an unregistered one has none.
            twin: Any = copy.copy(layer)
            twin.env = SimpleNamespace(spec=EnvSpec("Unregistered"))
            limits.append(twin.spec.max_episode_steps)
    return min(limits, default=None)


def _missing_module(error: BaseException) -> str | None:
    """The module whose absence led to the error. Gymnasium and a user's file each raise their own error from that."""
    if isinstance(error, ModuleNotFoundError):
        return error.name
    return _missing_module(error.__cause__) if error.__cause__ else None


@dataclass(frozen=True)
class Description:
    spaces: Spaces
    time_limit: int | None = None
    time_varying: bool = False
    notes: tuple[str, ...] = ()  # for the user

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
    def of(cls, config: "Config", factory: Callable[..., gymnasium.Env] | None = None) -> "Simulator":
        if factory is None and config.env == FACTORY:
            raise InputError("this run's simulator was a Python object: give it again, as env= or --env")
        if (env := factory or config.env) is None:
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
        """If it is a plant file."""
        if not user_code.is_plant(self.env):
            return None
        from hytq.plants.plant import load

        return load(str(self.env))

    def make(self, horizon: int | None = None) -> gymnasium.Env:
        """One instance. `horizon` replaces the time limit of a registered simulator."""
        env = Remote(type(self).bare, self, horizon) if self.python else self.bare(horizon)
        if self.series and not user_code.is_plant(self.env):
            env = Disturbed(env, self.series, horizon or 1)
        return self.wrap(env) if self.wrap else env

    def bare(self, horizon: int | None = None) -> gymnasium.Env:
        """One instance in this interpreter, with no `wrap`."""
        env = self._as_given(horizon)
        env = guarded(without_normalisers(env)[0] if self.unwrap else env)
        if self.renders and env.render_mode is None:  # a user's function need not take it
            env.unwrapped.render_mode = "rgb_array"
        in_parts = isinstance(getattr(env, "action_space", None), gymnasium.spaces.Dict | gymnasium.spaces.Tuple)
        return adapting.FlatActions(env) if in_parts else env

    def _as_given(self, horizon: int | None = None) -> gymnasium.Env:
        if plant := self.plant:
            from hytq.plants.batch import PlantEnv

            return gymnasium.wrappers.TimeLimit(
                PlantEnv(plant, self.args, horizon, self.series), horizon or plant.file.horizon
            )
        try:
            if isinstance(self.env, str) and not user_code.is_reference(self.env):
                env = adapting.registered(self.env, self._registry_args(horizon), self.renders)
            else:
                env = adapting.made(user_code.load(self.env) if isinstance(self.env, str) else self.env, self.args)
        except (Exception, SystemExit) as error:
            raise InputError(self._cannot_make(error)) from error
        if not isinstance(env, gymnasium.Env):
            problem = _OLD_GYM if hasattr(env, "step") else f"gave {type(env).__name__}, not one gymnasium.Env"
            raise InputError(f"{self.name} {problem}")
        return env

    def remade(self, env: gymnasium.Env, former: Any, horizon: int | None = None) -> gymnasium.Env:
        """This simulator in place of `env`, which `former` made."""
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

    @property
    def vectorised(self) -> bool:
        """Whether the simulator has a registered vector form that takes these arguments, and may stand in for it."""
        return not (self.action_mask or self.wrap or self.series) and self.has_vector_form()

    @at_home
    def has_vector_form(self) -> bool:
        module, _, name = self.env.rpartition(":") if isinstance(self.env, str) else ("", "", "")
        spec = None if module in ("envpool", "gym") else gymnasium.registry.get(name)
        if spec is None or spec.vector_entry_point is None or spec.additional_wrappers:
            return False
        entry = spec.vector_entry_point
        creator = load_env_creator(entry) if isinstance(entry, str) else entry
        if not {*self.args, "max_episode_steps"} <= set(inspect.signature(creator).parameters):
            return False
        with no_exit(), closing(Simulator.bare_vector(self, 1, 1)) as env:
            return not isinstance(env.single_action_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)

    def make_vector(self, count: int, horizon: int) -> Any:
        """`count` instances of a `vectorised` simulator."""
        return Remote(type(self).bare_vector, self, count, horizon) if self.python else self.bare_vector(count, horizon)

    def bare_vector(self, count: int, horizon: int) -> VectorEnv:
        env = gymnasium.make_vec(str(self.env), count, "vector_entry_point", **self._registry_args(horizon))
        return NextStep(env)

    def _registry_args(self, horizon: int | None) -> dict[str, Any]:
        return {**self.args, **({"max_episode_steps": horizon} if horizon else {})}

    def describe(self) -> Description:
        """Makes the simulator and tries its interface, so that a mistake shows before anything starts."""
        if not ((plant := self.plant) and plant.native):
            return self._described()
        try:
            return call_in_worker(self._described, START_SECONDS)
        except RunError as error:
            raise InputError(str(error)) from error

    @at_home
    def _described(self) -> Description:
        with no_exit(), closing(self._as_given()) as env:
            first, removed = weakref.ref(env.unwrapped), without_normalisers(env)[1] if self.unwrap else []
        notes = [f"{', '.join(removed)} taken off: the policy takes raw readings, and returns are raw"] * bool(removed)
        del env  # one at a time, since it may be large or hold the only licence
        with no_exit(), closing(self.bare()) as env:
            if env.unwrapped is first():
                raise InputError(f"{self.name} must make a new simulator at each call, since each is closed after use")
            for name in ("observation_space", "action_space"):
                if not isinstance(getattr(env, name, None), gymnasium.Space):
                    raise InputError(f"{self.name} must set {name} to a space from gymnasium.spaces")
            parts = env.action_parts if isinstance(env, adapting.FlatActions) else None
            actions = self.action_bins, bool(self.action_mask), self._action_names(env), parts
            notes += [f"{self.name} is {form}"] if (form := adapting.form_of(env)) else []
            spaces = Spaces(env.observation_space, env.action_space, *actions)
            columns, info = self._try(env, spaces)
            if self._keeps_to_masks(env, spaces, columns, info) and not spaces.masked:
                spaces = replace(spaces, masked=True)
                notes.append(f"keeping to the actions that {self.name} allows; --no-action-mask ignores its masks")
            limit = enforced_limit(env) or getattr(env.spec, "max_episode_steps", None)
            return Description(spaces, limit, bool((env.metadata or {}).get("time_varying")), tuple(notes))

    def _keeps_to_masks(self, env: gymnasium.Env, spaces: Spaces, columns: np.ndarray, info: dict) -> bool:
        """Whether masks are wanted, and a reset that gave these columns and this info offered one."""
        if self.action_mask is False or spaces.continuous:
            return False
        if spaces.observes_masks:
            try:
                spaces.mask(spaces.observed_masks(columns))
            except InputError as error:
                advice = "--no-action-mask takes it as an ordinary part"
                raise InputError(f'{self.name} has observation["action_mask"], but {error}; {advice}') from error
            return True
        offered = offered_mask(env, info) is not None
        if self.action_mask and not offered:
            places = 'no info["action_mask"], no observation["action_mask"] and no action_masks()'
            raise InputError(f"--action-mask: {self.name} has {places}")
        return offered

    def check_horizon(self, horizon: int) -> None:
        """A limit that a user's own function sets cannot be replaced, and steps past it would be planned in vain."""
        with closing(self.make(horizon)) as env:
            if (limit := enforced_limit(env) or horizon) < horizon:
                raise InputError(f"{self.name} ends episodes after {limit} steps: raise its limit, or lower --horizon")

    def _action_names(self, env: gymnasium.Env) -> tuple[str, ...] | None:
        """From the metadata, or from ALE's method unless a wrapper has changed the actions."""
        count = env.action_space.n if isinstance(env.action_space, gymnasium.spaces.Discrete) else 0
        given = (env.metadata or {}).get("action_names")
        meanings = getattr(env.unwrapped, "get_action_meanings", tuple)
        names = tuple(map(str, meanings() if given is None else given))
        if count and len(names) == len(set(names)) == count:
            return names
        if given is not None:
            raise InputError(f'{self.name}: metadata["action_names"] must name each action of a Discrete space once')
        return None

    def _try(self, env: gymnasium.Env, spaces: Spaces) -> tuple[np.ndarray, dict]:
        """Returns the columns and the info of a reset."""
        parameters = inspect.signature(env.unwrapped.reset).parameters.values()
        seeded = any(one.name == "seed" or one.kind is one.VAR_KEYWORD for one in parameters)
        if not (seeded or adapting.form_of(env)):
            raise InputError(f"{self.name} {_OLD_GYM}")
        try:
            start = env.reset(seed=0)
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.name} failed on reset: {describe(error)}") from error
        if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
            raise InputError(f"{self.name} {_OLD_GYM}")
        try:
            return spaces.columns([start[0]]), start[1]
        except InputError as error:
            raise InputError(f"{self.name} does not keep to its observation_space: {error}") from error


@at_home
def reseed(env: gymnasium.Env, seed: int) -> None:
    """Gives it other random numbers from here on, and leaves its state as it is."""
    core: Any = env.unwrapped
    if env.has_wrapper_attr("replace_generators"):  # a dm_env
        env.get_wrapper_attr("replace_generators")(seed)
    elif isinstance(getattr(core, "np_random", None), np.random.RandomState):
        core.np_random = np.random.RandomState(seed)
    else:
        core.np_random = np.random.default_rng(seed)


@at_home
def check_wrappers(simulator: Simulator) -> None:
    refuse_learning(simulator.name, simulator.bare)
