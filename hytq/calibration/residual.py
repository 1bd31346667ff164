"""Learning what no parameter explains, and keeping it only where it helps on held-out rows."""

from dataclasses import replace

import numpy as np

from hytq.calibration.evidence import Evidence, Prediction
from hytq.calibration.gaps import Gaps
from hytq.calibration.ridge import Ridge
from hytq.runs.correction import Correction, Features
from hytq.spaces.layout import leaves

DRAWS = 2  # each gives two members, one to either side of the best fit
LEAST_GAIN = 0.1  # of the squared gap beyond the noise
HEADROOM = 1.5  # how far a correction may exceed the largest that the log needs


def correctable(evidence: Evidence) -> np.ndarray:
    """The columns that hold real numbers, and the reward."""
    parts = leaves(evidence.spaces.observation)
    real = [np.full(int(np.prod(part.shape or ())), np.dtype(part.dtype).kind == "f") for part in parts]
    return np.concatenate([*real, [evidence.has_rewards]])


def learned(evidence: Evidence, prediction: Prediction, wanted: np.ndarray, lag: int, acts: bool) -> Correction:
    """A correction of the `wanted` columns. It reads the action of `lag` steps before, which is the one that acts."""
    rng, points = np.random.default_rng(0), evidence.points(slice(lag, lag + 1))
    features = Features.around(points, rng)
    errors = evidence.errors(prediction.means.mean(axis=0))[:, np.cumsum(evidence.widths) - 1] * wanted
    largest = HEADROOM * np.quantile(np.abs(errors), 0.995, axis=0)
    design, errors = features(points), errors.clip(-largest, largest)
    ridge = Ridge(design, errors, prediction.weights)
    fitted = design @ ridge.coefficients
    left = np.sqrt(np.average((errors - fitted) ** 2, axis=0, weights=prediction.weights))
    errors = [sign * error for error in (left * ridge.posterior_error(rng) for _ in range(DRAWS)) for sign in (-1, 1)]
    weights = ridge.coefficients + np.array([0 * errors[0], *errors])
    return Correction(features, weights, HEADROOM * np.abs(fitted).max(axis=0), acts)


def applied(correction: Correction | None, evidence: Evidence, prediction: Prediction, lag: int) -> Prediction:
    if correction is None:
        return prediction
    changes = np.repeat(correction(evidence.points(slice(lag, lag + 1))), evidence.widths, axis=1)
    return replace(prediction, means=prediction.means + changes)


def helps(without: Gaps, with_it: Gaps) -> np.ndarray:
    gain = without.size**2 - with_it.size**2
    return gain > LEAST_GAIN * (without.size**2 - without.noise**2).clip(0)
