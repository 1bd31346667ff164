"""Whether the step h tells something about a transition that the observation and the action do not.

If so, steps must not share their rows. The test errs towards sharing, which needs far less data.
"""

import numpy as np

from hytq.policies.arrays import NUMPY
from hytq.policies.networks import FourierFeatures
from hytq.spaces import Spaces
from hytq.transitions import Transitions

_MOST_ROWS = 8000
_MOST_COLUMNS = 64
_BINS = 10
_SHUFFLES = 50
_DEVIATIONS = 10  # how far the true steps must stand out from shuffled ones
_FEATURES = 128


def step_dependent(rows: Transitions, spaces: Spaces, horizon: int, hidden: bool) -> str | None:
    """The part of a transition that depends on the step, if any.

    `hidden` says that episodes differ in unseen parameters. Those that last long are then unlike the rest, so only a
    strong dependence counts.
    """
    if spaces.num_columns > _MOST_COLUMNS or horizon == 1:
        return None
    rng = np.random.default_rng(0)
    chosen = np.sort(rng.permutation(len(rows))[:_MOST_ROWS])
    steps = rows.steps[chosen]
    actions = rows.actions[chosen].reshape(len(chosen), -1)
    before, after = (rows.columns(rows.places[chosen] + ahead).astype(float) for ahead in (0, 1))
    bins = np.where(steps == horizon - 1, _BINS, steps * _BINS // (steps.max() + 1))
    outcomes = {"rewards": rows.rewards[chosen, None].astype(float), "endings": rows.terminated[chosen, None] * 1.0}
    if spaces.num_states is not None and not spaces.continuous:
        pairs = _numbered(np.column_stack([before, actions]))
        successors = _numbered(after)
        outcomes["transitions"] = rng.normal(size=(successors.max() + 1, 3))[successors]
        tested = (name for name, values in outcomes.items() if _stands_out(values, pairs, bins, 0.5 * hidden, rng))
    else:
        outcomes["transitions"] = after - before
        actions = actions if spaces.continuous else np.eye(spaces.num_actions)[actions[:, 0]][:, :_MOST_COLUMNS]
        odd = np.cumsum(rows.steps == 0)[chosen] % 2 == 1
        tested = (
            name for name, values in outcomes.items() if _halves_error(values, before, actions, steps, bins, odd, rng)
        )
    return next(tested, None)


def _numbered(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def _means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's group's mean."""
    sums = np.column_stack([np.bincount(groups, column) for column in values.T])
    return sums[groups] / np.bincount(groups)[groups, None]


def _stands_out(
    values: np.ndarray, pairs: np.ndarray, bins: np.ndarray, least: float, rng: np.random.Generator
) -> bool:
    """A permutation test, within each pair of a state and an action, of the variance that the step explains."""
    residuals = values - _means(values, pairs)
    order = np.argsort(pairs, kind="stable")
    if (total := np.sum(residuals**2)) <= 1e-10 * np.sum(values**2):
        return False

    def explained(arranged: np.ndarray) -> float:
        return float(np.sum(_means(residuals[order], (pairs * (_BINS + 1) + bins)[arranged]) ** 2) / total)

    shuffled = [explained(np.lexsort((rng.random(len(pairs)), pairs))) for _ in range(_SHUFFLES)]
    excess = explained(order) - np.mean(shuffled)
    return bool(excess > max(_DEVIATIONS * np.std(shuffled), least * (1 - np.mean(shuffled)), 0.01))


def _halves_error(
    values: np.ndarray,
    columns: np.ndarray,
    actions: np.ndarray,
    steps: np.ndarray,
    bins: np.ndarray,
    odd: np.ndarray,
    rng: np.random.Generator,
) -> bool:
    """Whether the step halves a regression's error on held-out episodes, where that error is not already small.

    It must help in both the odd and the even episodes, since one rare mishap can swing the error of its own half.
    """
    if min(odd.sum(), (~odd).sum()) < 50:
        return False
    inputs = np.column_stack([columns, actions])
    inputs = (inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-9)
    fourier = FourierFeatures()
    features = fourier.features(NUMPY, fourier.init(rng, inputs.shape[1], _FEATURES), inputs)
    plain = np.column_stack([np.ones(len(inputs)), features])
    if _held_out_errors(plain, steps[:, None] * 1.0, odd).mean() < 0.02 * steps.var():  # the observation tells the step
        return False
    by_step = np.eye(_BINS + 1)[bins][:, :, None] * np.column_stack([np.ones(len(bins)), actions])[:, None]
    timed = np.column_stack([plain, by_step.reshape(len(bins), -1)])
    without, with_step = (_held_out_errors(features, values, odd) for features in (plain, timed))
    variances = values.var(axis=0)
    helps_both = np.all(with_step < 0.75 * without, axis=0)
    is_halved = with_step.mean(axis=0) < np.minimum(without.mean(axis=0), variances) / 2
    return bool(np.any(helps_both & is_halved & (without.mean(axis=0) > 0.1 * variances)))


def _held_out_errors(features: np.ndarray, values: np.ndarray, odd: np.ndarray) -> np.ndarray:
    """Returns the mean squared errors, [2, columns], on the odd and the even episodes, each fitted on the others."""
    errors = []
    for held in (odd, ~odd):
        known = features[~held]
        weights = np.linalg.solve(known.T @ known + 0.1 * np.eye(known.shape[1]), known.T @ values[~held])
        errors.append(np.mean((features[held] @ weights - values[held]) ** 2, axis=0))
    return np.array(errors)
