"""A simulator's actions and readings by name, and the errors that settings such as `action_gain.valve` give them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hytq.errors import InputError
from hytq.perturbations import KINDS, Channels, Errors
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.spaces.layout import column_names, image_shape, leaves


def channels_of(simulator: Simulator, spaces: Spaces) -> Channels:
    if plant := simulator.plant:
        sensed = np.array([name not in plant.setpoints for name in plant.observed], bool)
        return Channels([*plant.file.actions], plant.observed, sensed, sensed)
    sensed = np.ones(spaces.num_columns, bool)
    if spaces.observes_masks and spaces.masked:
        sensed = np.array([not name.startswith("action_mask") for name in column_names(spaces.observation)])
    parts = [np.full(math.prod(leaf.shape or ()), bool(image_shape(leaf))) for leaf in leaves(spaces.observation)]
    return Channels(
        [f"action_{index}" for index in range(spaces.action_size)],
        [f"observation_{index}" for index in range(spaces.num_columns)],
        sensed,
        sensed & (spaces.sizes == 0) & ~np.concatenate(parts),
    )


def is_error(name: str) -> bool:
    return name.partition(".")[0] in KINDS


def nominal_error(name: str) -> float:
    return float(name.startswith("action_gain"))


def errors_of(settings: Mapping[str, float], channels: Channels, spaces: Spaces) -> Errors | None:
    """Returns the errors of one episode, or None if it has none. A setting for one channel overrides that for all."""
    values: dict[str, np.ndarray] = {}
    for name in sorted(settings):
        kind, _, channel = name.partition(".")
        try:
            _check(kind, channel, settings[name], spaces)
            chosen = _chosen(kind, channel, channels)
        except InputError as error:
            raise InputError(f"{name} {error}") from None
        field = kind.partition("_")[2]
        values[field] = np.where(chosen, settings[name] - nominal_error(name), values.get(field, 0))
    errors = Errors.of(1, **values)
    return errors if errors.perturbed.any() else None


def _check(kind: str, channel: str, value: float, spaces: Spaces) -> None:
    if kind == "observation_noise" and value < 0:
        raise InputError(f"takes deviations of 0 or more, not {value}")
    if kind == "action_delay" and spaces.continuous and value < 0:
        raise InputError(f"takes steps from 0, not {value}")
    if kind.startswith("action") and not spaces.continuous:
        if kind != "action_delay" or channel:
            raise InputError(f"is for continuous actions, and these are {spaces.action}")
        if value < 0 or value % 1:
            raise InputError(f"takes whole numbers from 0, not {value}")


def _chosen(kind: str, channel: str, channels: Channels) -> np.ndarray:
    """Returns the mask of the actions or the columns that a setting changes."""
    names: Sequence[str] = channels.columns
    eligible = channels.sensed if kind == "observation_noise" else channels.readings
    if kind.startswith("action"):
        names = channels.actions
        eligible = np.ones(len(names), bool)
    if not eligible.any() and kind == "observation_bias":
        raise InputError("is for continuous readings, and this simulator has none")
    chosen = eligible & [channel in ("", name, str(index)) for index, name in enumerate(names)]
    if channel and not chosen.any():
        known = np.compress(eligible, names)[:12]
        raise InputError(f"names nothing that it can change: after the dot, give an index or one of {', '.join(known)}")
    return chosen
