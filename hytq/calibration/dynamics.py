"""Trials of what a simulator is like: how long it remembers, and how soon a small error in it grows."""

import itertools
import statistics
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hytq.calibration.columns import ROUNDING
from hytq.calibration.prediction import Predictor
from hytq.calibration.replay import ONCE, SEED, Play, Settings
from hytq.calibration.segments import Segment

TRIAL_STEPS = (1000, 8000)  # the longer trial is for a response that the shorter one does not see settle
FORGOTTEN = 0.03  # of a response at its largest
GROWN = 30  # times a small error in the start


class Memory(NamedTuple):
    steps: int | None  # in which the response to an action settles, if it does
    integrates: bool  # so that it settles at another level


def memory(predictor: Predictor, settings: Settings, run: Segment) -> Memory:
    """Returns how the response to an action fades, in a replay of this run."""
    for length in TRIAL_STEPS:
        response = _response(predictor, settings, run.first(length))
        integrates = response[-1] > 0.5 * response.max()
        if integrates:  # it settles when its slope first fades, though friction may stir it again
            slopes = np.abs(np.diff(response, prepend=0))
            faded = slopes[slopes.argmax() :] <= FORGOTTEN * slopes.max()
            steps = int(slopes.argmax() + np.append(faded, True).argmax())
        else:
            steps = len(np.trim_zeros(response > FORGOTTEN * response.max(), "b"))
        settled = steps < 0.7 * len(response)
        if (settled and not integrates) or len(run) < 2 * length:
            break
    return Memory(steps if settled else None, integrates)


def _response(predictor: Predictor, settings: Settings, segment: Segment) -> np.ndarray:
    """Returns how far other first actions move the readings at each later step, as shares of their spread."""
    first = segment.actions[:2]
    shares = np.broadcast_to(np.random.default_rng(0).uniform(0, 0.2, first.shape[1:]), first.shape)
    near_either_end = map(segment.spaces.uniform_actions, (shares, 1 - shares))
    furthest = max(near_either_end, key=lambda actions: np.abs(actions - first).sum())
    other = replace(segment, actions=np.concatenate([furthest, segment.actions[2:]]))
    plain, moved = predictor.replay([Play(settings, played, every=0) for played in (segment, other)])
    return predictor.columns.distance(plain, moved, predictor.columns.is_reading)


def free_steps(predictor: Predictor, settings: Settings, or_lost: bool = True) -> int:
    """Returns how many steps a replay can run before a small error in its start has grown too large.

    With `or_lost`, a replay also ends once it has lost the log and does not forget, as it will never find it again.
    """
    columns = predictor.columns
    access = predictor.access
    measured = columns.is_measured
    if not (measured.any() and (access.some or predictor.resets is not None)):
        return 1 if access.whole else ONCE

    # A wrong simulator soon leaves the states in which the plant is unstable, so it starts from all along the log.
    shares = (0, 0.25, 0.5, 0.75) if access.whole else (0,)
    rng = np.random.default_rng(0)
    plays = []
    limits = []
    for run, share in itertools.product(predictor.longest_runs, shares):
        segment = run.part(int(share * len(run)), len(run)).first(TRIAL_STEPS[0])
        if predictor.resets is None:
            signs = np.append(rng.choice([-1, 1], len(measured) - 1), 0)
            nudged = replace(segment, columns=segment.columns + ROUNDING * columns.spread * measured * signs)
            plays += [Play(settings, segment), Play(settings, nudged)]
            limits.append(GROWN * ROUNDING)
        else:
            near, *_, far = predictor.seeds(segment)[0].tolist()
            plays += [Play(settings, segment, seed=near), Play(settings, segment, seed=far)]
            gap = columns.distance(predictor.resets[near - SEED], predictor.resets[far - SEED], measured)
            limits.append(max(4 * float(gap), 0.5))

    paths = predictor.replay(plays)
    ends = []
    for limit, play, path, other in zip(limits, plays[::2], paths[::2], paths[1::2], strict=True):
        apart = columns.distance(path, other, measured)
        grown = apart > limit
        if access.whole and or_lost:
            lost = (np.abs(path - play.segment.columns[1:]) > columns.spread)[:, measured].any(axis=1)
            grown |= lost & (apart > ROUNDING)
        ends.append(int(grown.argmax()) if grown.any() else ONCE)
    return max(2, statistics.median_low(ends))
