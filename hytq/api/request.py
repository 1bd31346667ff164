"""What a caller asked `train` for, and its logs as a run holds them."""

import hashlib
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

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

CODE_ROLES = ("env", "model", "divergence", "improve")  # the settings that may name a user's file
_DIGEST_ROWS = 4096  # at a time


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
    logs: Sequence[object],
    config: Config,
    env: Description | None,
    needs_rewards: bool = True,
    factory: Callable[..., gymnasium.Env] | None = None,
) -> Log:
    """Returns the logs as one, in the spaces of `env` if there is a simulator."""
    if env and not logs:
        return Log(Transitions.empty(env.spaces), env.spaces)
    if user_code.is_plant(config.env) and (plant := Simulator.of(config).plant):
        config = plant.reading(config, plant.observed)
    log = read_logs(
        logs,
        config,
        env.spaces if env else None,
        env.time_limit if env else None,
        needs_rewards=needs_rewards,
        factory=factory,
    )
    rows = log.transitions.with_extras(unread=None)
    if config.algo != "hytq" and not rows.bootstraps.any():
        raise InputError(f"no row of the log has a successor, so --algo {config.algo} has nothing to learn from")
    notes = list(log.notes)
    if config.share_steps is False and config.horizon:
        if late := int((rows.steps >= config.horizon).sum()):
            notes.append(f"dropped {late:,} rows past the horizon of {config.horizon}, since steps do not share data")
        if empty := len(np.setdiff1d(np.arange(config.horizon), rows.steps)):
            notes.append(f"{empty} of {config.horizon} steps have no rows in the log, and learn from online data alone")
    return replace(log, transitions=rows, notes=notes)


def trimmed(rows: Transitions, config: Config) -> Transitions:
    """Returns the rows that a run can use. Where steps do not share data, those past the horizon belong to none."""
    return rows[rows.steps < config.horizon] if config.share_steps is False and config.horizon else rows


def digest(rows: Transitions) -> str:
    """Returns a hash of each row's values, whatever the layout of the frames. It is part of the stored format."""
    fields = rows.fields()
    places = {"observations": fields.pop("places"), "next_observations": rows.places + 1}
    sha = hashlib.sha256()
    for name in sorted(fields | places):
        for first in range(0, len(rows), _DIGEST_ROWS):
            part = slice(first, first + _DIGEST_ROWS)
            values = rows.columns(places[name][part]).astype(np.float32) if name in places else fields[name][part]
            sha.update(np.ascontiguousarray(values).data)
    return sha.hexdigest()
