"""What a caller asked `train` for, and its logs as a run holds them."""

import hashlib
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import gymnasium
import numpy as np

from hytq import user_code
from hytq.config.reading import gather
from hytq.config.request import LOG_FLAGS, Config
from hytq.datasets.logs import Log, read_logs
from hytq.errors import InputError
from hytq.files import Json
from hytq.simulators.description import Description
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import in_numbers
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Request:
    settings: Json  # only those that the user gave
    logs: Sequence[object]  # paths, data frames or dicts of arrays
    factory: Callable[..., gymnasium.Env] | None
    real: Sequence[object] = ()  # as `logs`

    @classmethod
    def of(cls, file: str | os.PathLike | None, arguments: Mapping[str, object]) -> "Request":
        """Returns what a TOML file and the arguments that override it ask for."""
        env = arguments.get("env")
        if isinstance(env, gymnasium.Env):
            raise InputError("env must be an id or a function that makes a simulator, since each episode needs its own")
        factory = env if callable(env) else None
        if factory:
            _check_can_be_sent(factory)
            arguments = {**arguments, "env": user_code.FACTORY}
        settings = in_numbers(gather(file, arguments), factory)
        logs, real = (settings.get(name, ()) for name in LOG_FLAGS)
        for name in settings.keys() & LOG_FLAGS:
            settings[name] = tuple(log if isinstance(log, str) else "<arrays>" for log in settings[name])
        return cls(settings, logs, factory, real)


def _check_can_be_sent(factory: Callable[..., gymnasium.Env]) -> None:
    try:
        cloudpickle.dumps(factory)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(f"env cannot be sent to the actors ({error}): make such objects inside it") from error


def read(
    logs: Sequence[Any],
    config: Config,
    env: Description | None,
    needs_rewards: bool = True,
    factory: Callable[..., Any] | None = None,
) -> Log:
    if env and not logs:
        return Log(Transitions.empty(env.spaces), env.spaces)
    config = (
        plant.reading(config, plant.observed)
        if user_code.is_plant(config.env) and (plant := Simulator.of(config).plant)
        else config
    )
    spaces, limit = (env.spaces, env.time_limit) if env else (None, None)
    log = read_logs(logs, config, spaces, limit, needs_rewards=needs_rewards, factory=factory)
    log = replace(log, transitions=log.transitions.with_extras(unread=None))
    steps, notes = log.transitions.steps, list(log.notes)
    if config.share_steps is False and config.horizon:
        if late := int((steps >= config.horizon).sum()):
            notes.append(f"dropped {late:,} rows past the horizon of {config.horizon}, since steps do not share data")
        if empty := config.horizon - len(np.unique(steps[steps < config.horizon])):
            notes.append(f"{empty} of {config.horizon} steps have no rows in the log, and learn from online data alone")
    if config.algo != "hytq" and not log.transitions.bootstraps.any():
        raise InputError(f"no row of the log has a successor, so --algo {config.algo} has nothing to learn from")
    return replace(log, notes=notes)


def trimmed(data: Transitions, config: Config) -> Transitions:
    return data[data.steps < config.horizon] if config.share_steps is False and config.horizon else data


def digest(data: Transitions) -> str:
    """Of each row's own values, whatever the layout of the frames. Runs store it, so it is part of their format."""
    fields, digest = data.fields(), hashlib.sha256()
    places = {"observations": fields.pop("places"), "next_observations": data.places + 1}
    for name in sorted(fields | places):
        for rows in (slice(first, first + 4096) for first in range(0, len(data), 4096)):
            values = data.columns(places[name][rows]).astype(np.float32) if name in places else fields[name][rows]
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
