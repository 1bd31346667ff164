"""Learning what no parameter explains, as a correction of the simulator's state and reward."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hytq.calibration import errors as sizes
from hytq.calibration.fitting import Fit
from hytq.calibration.methods import Method
from hytq.calibration.prediction import SEED, STILL, Predictor
from hytq.calibration.replay import Play, Settings
from hytq.calibration.ridge import Ridge
from hytq.calibration.segments import Segment, places, sources
from hytq.runs.correction import Correction, Features, StateAttribute, situations
from hytq.spaces.layout import leaves

DRAWS = 2  # each gives two members, one to either side of the best fit
HEADROOM = 1.5  # how far a correction may exceed the largest that the log needs


def reward_reads_outcome(fit: Fit, segment: Segment, others: Sequence[Settings]) -> bool:
    """Whether a step's reward changes with where the step leads, as under noise or at the `others` settings."""
    own, trial = fit.settings([segment])[0], segment.first(20)
    plays = [
        Play(own, trial, SEED, 1, True),
        Play(own, trial, SEED + 1, 1, True),
        *(Play({**own, **one}, trial, SEED, 1, True) for one in others),
    ]
    first, *rest = fit.predictor.replay(plays)
    moved = [np.abs(one - first).max(axis=0) > 1e-3 * STILL * fit.predictor.spread for one in rest]
    return not any(one[:-1].any() for one in moved) or any(one[-1] and one[:-1].any() for one in moved)


def sensor_is_noisy(method: Method, segments: Sequence[Segment]) -> bool:
    """Whether one-step errors are much undone at the next step, which is a sensor's mark."""
    fit, source, every = method.fit, sources(method.fit.predictor.spaces), method.scoring.every
    errors, free = (fit.predictor.errors([fit.settings(segments)], segments, steps)[0] for steps in (1, every))
    large = sizes.rms(errors, source)[source] > 10 * sizes.PRECISION * fit.scale
    undone = sizes.correlation(errors, places(segments)) < -2 * sizes.WHITE
    return bool((large & undone & (fit.sensor_noise(segments, every, free)[source] > 0.02 * fit.scale))[:-1].any())


def learned(
    fit: Fit,
    segments: Sequence[Segment],
    wanted: np.ndarray,
    before: bool,
    attributes: Sequence[StateAttribute],
    with_it: Callable[[Correction], Predictor],
) -> Correction:
    """A correction of the `wanted` columns, from single steps. `with_it` gives the corrected simulator's predictor."""
    spaces, settings, rng = fit.predictor.spaces, fit.settings(segments), np.random.default_rng(0)
    real = np.concatenate(
        [np.full(int(np.prod(x.shape or ())), np.dtype(x.dtype).kind == "f") for x in leaves(spaces.observation)]
    )
    last = np.flatnonzero(np.diff(sources(spaces), append=-1))  # each column's last outcome
    errors = fit.predictor.errors([settings], segments, 1)[0][:, last]
    lag = int(fit.values.get("action_delay", 0))
    actions = np.concatenate([one.actions[np.maximum(np.arange(len(one)) - lag, 0)] for one in segments])
    columns = np.vstack([one.columns[:-1] for one in segments])
    rows = np.isfinite(errors[:, :-1] + columns).all(axis=1)
    points = situations(spaces, columns[rows], spaces.simulator_actions(actions[rows]))
    targets = np.nan_to_num(errors * np.append(real & wanted[:-1], False))
    if before and targets.any():
        targets[:, :-1][:, real] = _before_the_step(fit, segments, np.flatnonzero(real), last, targets[:, :-1][:, real])
    features = Features.around(points, rng)
    model = replace(_regressed(features, points, targets[rows], before), attributes=attributes)
    if wanted[-1]:
        targets[:, -1] = np.nan_to_num(with_it(model).errors([settings], segments, 1)[0, :, -1])
        model = replace(_regressed(features, points, targets[rows], before), attributes=attributes)
    return model


def _before_the_step(
    fit: Fit, segments: Sequence[Segment], real: np.ndarray, last: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """The change of each state that would move the simulator's step by its error."""
    predictor, settings, spread = fit.predictor, fit.settings(segments), fit.predictor.spread[real]

    def stepped(column: int | None) -> np.ndarray:
        nudge = 0.01 * predictor.spread[:-1] * (np.arange(len(last) - 1) == column)
        moved = [replace(one, columns=one.columns + nudge) for one in segments]
        return predictor.predicted([settings], moved, 1)[0][:, last[real]] / spread

    base = stepped(None)
    slopes = np.nan_to_num(np.stack([(stepped(column) - base) / 0.01 for column in real.tolist()], axis=2))
    normal = slopes.swapaxes(1, 2) @ slopes + 1e-3 * np.eye(len(real))
    return np.linalg.solve(normal, slopes.swapaxes(1, 2) @ (errors / spread)[..., None])[..., 0] * spread


def _regressed(features: Features, points: np.ndarray, targets: np.ndarray, before: bool) -> Correction:
    rng, largest = np.random.default_rng(1), HEADROOM * np.quantile(np.abs(targets), 0.995, axis=0)
    design, targets = features(points), targets.clip(-largest, largest)
    ridge = Ridge(design, targets)
    fitted = design @ ridge.coefficients
    left = np.sqrt(np.mean((targets - fitted) ** 2, axis=0))
    errors = [sign * error for error in (left * ridge.posterior_error(rng) for _ in range(DRAWS)) for sign in (-1, 1)]
    weights = ridge.coefficients + np.array([0 * errors[0], *errors])
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    return Correction(features, weights, HEADROOM * np.abs(fitted).max(axis=0), True, before, ends)
