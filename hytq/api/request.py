"""What a caller asked `train` for, and its logs as a run holds them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq import user_code
from hytq.config.request import Config
from hytq.datasets.logs import Log, read_logs
from hytq.errors import InputError
from hytq.simulators.description import Description
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions


@dataclass(frozen=True)
class Request:
    settings: dict[str, Any]  # only those that the user gave
    logs: Sequence[Any]  # paths, or dicts of arrays
    factory: Callable[..., Any] | None
    real: Sequence[Any] = ()  # as `logs`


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
