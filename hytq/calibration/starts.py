"""Starting a replay where the log starts: by setting the simulator's state, or else from the nearest resets."""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hytq.calibration.replay import SEED, Play, Replayer, Settings
from hytq.calibration.segments import Segment
from hytq.simulators import states

TRIAL_STEPS = 7
FORK = 3  # the step of the trial at which one run is set to the readings of another
MOST_NEIGHBOURS = 16


class Access(NamedTuple):
    """How much of the simulator's state the log's readings can set."""

    some: bool = False
    whole: bool = False
    why_not: str = ""  # if the simulator has a way to set it, which is not used


def try_access(replay: Replayer, settings: Settings, like: Segment) -> Access:
    """Tries setting the state on the simulator's own runs.

    Its own readings must change nothing. Then a run with other first actions is given those readings at one step. If
    it goes on as the first run does, they hold the whole state.
    """
    simulator = replay.parameters.base
    if simulator.plant:
        can_put = bool(simulator.plant.settable)
    else:
        with closing(simulator.make()) as env:
            can_put = states.can_put(env)
    if not can_put:
        return Access()

    rng = np.random.default_rng(0)
    rows = np.arange(TRIAL_STEPS) % len(like)
    blank = np.full((TRIAL_STEPS + 1, like.columns.shape[1]), np.nan)
    first = replace(like, columns=blank, actions=like.actions[rows], disturbances=like.disturbances[rows])
    differ = replay.columns.differ
    whole = True
    felt = moved = False
    for seed in range(SEED, SEED + 3):
        uniform = like.spaces.uniform_actions(rng.random(first.actions[:FORK].shape))
        other = replace(first, actions=np.concatenate([uniform, first.actions[FORK:]]))
        path, apart = replay([Play(settings, segment, 1, seed) for segment in (first, other)])
        readings = np.vstack([blank[0], np.where(replay.columns.is_reading, path, np.nan)])
        at_the_fork = blank.copy()
        at_the_fork[FORK] = readings[FORK]
        segments = replace(first, columns=readings), replace(other, columns=at_the_fork)
        again, joined = replay([Play(settings, segment, 1, seed) for segment in segments])
        if differ(path, again):
            return Access(why_not="giving it the simulator's own observation changes the run, as a wrapper would")
        whole &= not differ(path[FORK:], joined[FORK:])
        felt |= differ(apart[FORK:], joined[FORK:])
        moved |= differ(path[FORK:], apart[FORK:])
    if moved and not felt:
        return Access(why_not="it changes nothing that the next steps show")
    return Access(True, whole)


def interpolation(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nearest of some points [points, axes] to 0, and weights that interpolate between them there."""
    axes = offsets.shape[1]
    nearest = np.argsort(np.square(offsets).sum(axis=1), kind="stable")[: min(2 * axes + 2, MOST_NEIGHBOURS)]
    middle = offsets[nearest].mean(axis=0)
    centred = offsets[nearest] - middle
    ridge = 1e-4 * np.square(centred).sum() / max(1, axes) + 1e-12
    tilt = centred @ np.linalg.solve(centred.T @ centred + ridge * np.eye(axes), -middle)
    return nearest, 1 / len(nearest) + tilt / np.maximum(1, np.linalg.norm(tilt) / 10)  # it extrapolates only so far
