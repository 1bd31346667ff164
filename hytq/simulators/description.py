"""Learning a simulator's spaces and time limit from an instance, and refusing one that breaks Gymnasium's interface."""

import copy
import inspect
from dataclasses import dataclass, replace
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from hytq.errors import InputError, describe
from hytq.simulators.forms import adapting
from hytq.simulators.guests.hosting import at_home
from hytq.simulators.masks import offered_mask
from hytq.simulators.normalisers import layers, users_wrappers
from hytq.spaces import Spaces

OLD_GYM = (
    "follows the old `gym`, and is no gym.Env: subclass gymnasium.Env, with reset(seed=, options=) returning "
    "(observation, info) and step returning (observation, reward, terminated, truncated, info)"
)


@dataclass(frozen=True)
class Description:
    spaces: Spaces
    time_limit: int | None = None
    time_varying: bool = False
    notes: tuple[str, ...] = ()  # for the user
    users_wrappers: tuple[str, ...] = ()  # the names of their classes

    def horizon(self, given: int | None) -> int:
        horizon = given or self.time_limit
        if horizon is None:
            raise InputError("the simulator has no time limit: give the steps of an episode with --horizon")
        return horizon


def description_of(name: str, env: gymnasium.Env, action_bins: int | None, action_mask: bool | None) -> Description:
    """Resets the instance and describes it. An `action_mask` of None keeps to masks if it offers them."""
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), gymnasium.Space):
            raise InputError(f"{name} must set {attribute} to a space from gymnasium.spaces")
    parts = env.action_parts if isinstance(env, adapting.FlatActions) else None
    names = _action_names(name, env)
    spaces = Spaces(env.observation_space, env.action_space, action_bins, bool(action_mask), names, parts)
    columns, info = _try_reset(name, env, spaces)
    notes = []
    if form := adapting.form_of(env):
        notes.append(f"{name} is {form}")
    if action_mask is not False and not spaces.continuous:
        offers_masks = _observes_mask(name, spaces, columns) or offered_mask(env, info) is not None
        if action_mask and not offers_masks:
            places = 'no info["action_mask"], no observation["action_mask"] and no action_masks()'
            raise InputError(f"--action-mask: {name} has {places}")
        if offers_masks and not action_mask:
            spaces = replace(spaces, masked=True)
            notes.append(f"keeping to the actions that {name} allows; --no-action-mask ignores its masks")
    time_limit = enforced_limit(env) or getattr(env.spec, "max_episode_steps", None)
    time_varying = bool((env.metadata or {}).get("time_varying"))
    return Description(spaces, time_limit, time_varying, tuple(notes), users_wrappers(env))


@at_home
def enforced_limit(env: gymnasium.Env) -> int | None:
    """Returns the steps after which a TimeLimit wrapper ends an episode: the lowest, if there are several."""
    limits = []
    for layer in layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            # It tells its limit only by writing it on the spec of what it wraps, and an unregistered one has none.
            twin = copy.copy(layer)
            vars(twin)["env"] = SimpleNamespace(spec=EnvSpec("Unregistered"))
            limits.append(twin.spec.max_episode_steps)  # type: ignore[union-attr]
    return min(filter(None, limits), default=None)


def _action_names(name: str, env: gymnasium.Env) -> tuple[str, ...] | None:
    """Returns the names from the metadata, or from ALE's method unless a wrapper has changed the actions."""
    count = env.action_space.n if isinstance(env.action_space, gymnasium.spaces.Discrete) else 0
    given = (env.metadata or {}).get("action_names")
    meanings = getattr(env.unwrapped, "get_action_meanings", tuple)
    names = tuple(map(str, meanings() if given is None else given))
    if count and len(names) == len(set(names)) == count:
        return names
    if given is not None:
        raise InputError(f'{name}: metadata["action_names"] must name each action of a Discrete space once')
    return None


def _try_reset(name: str, env: gymnasium.Env, spaces: Spaces) -> tuple[np.ndarray, dict]:
    """Returns the columns and the info of a reset."""
    if not (adapting.form_of(env) or _takes_seed(env)):
        raise InputError(f"{name} {OLD_GYM}")
    try:
        start = env.reset(seed=0)
    except (Exception, SystemExit) as error:
        raise InputError(f"{name} failed on reset: {describe(error)}") from error
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise InputError(f"{name} {OLD_GYM}")
    observation, info = start
    try:
        return spaces.columns([observation]), info
    except InputError as error:
        raise InputError(f"{name} does not keep to its observation_space: {error}") from error


def _takes_seed(env: gymnasium.Env) -> bool:
    parameters = inspect.signature(env.unwrapped.reset).parameters.values()
    return any(parameter.name == "seed" or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def _observes_mask(name: str, spaces: Spaces, columns: np.ndarray) -> bool:
    """Returns whether the observation holds a mask, which must then fit the actions."""
    if spaces.observes_masks:
        try:
            spaces.mask(spaces.observed_masks(columns))
        except InputError as error:
            advice = "--no-action-mask takes it as an ordinary part"
            raise InputError(f'{name} has observation["action_mask"], but {error}; {advice}') from error
    return spaces.observes_masks
