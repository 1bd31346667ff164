"""The size and the pattern of a replay's errors, [rows, outcomes], which are NaN where nothing counts."""

import numpy as np

GLITCHES = 0.01  # the share of rows that may be plain wrong, as a stuck sensor's are
TOLERANCE = 0.01  # of the log's spread: a smaller error is no disagreement
PRECISION = 1e-4  # of the log's spread: smaller errors are not told apart
WHITE = 0.15  # errors whose correlation is within this of 0 are new at each step
ECHOES = 4  # steps
FLIPS = 4000


def rms(errors: np.ndarray, sources: np.ndarray, trimmed: bool = False) -> np.ndarray:
    """By column, over the rows that count; NaN where there are none. It may have leading axes."""
    squares = np.add.reduceat(np.square(errors), np.flatnonzero(np.diff(sources, prepend=-1)), axis=-1)
    counts = np.isfinite(squares).sum(axis=-2, keepdims=True)
    if trimmed:
        counts = counts - np.floor(GLITCHES * counts + 0.5)
        squares = np.where(np.arange(squares.shape[-2])[:, None] < counts, np.sort(squares, axis=-2), np.nan)
    return np.sqrt(np.nansum(squares, axis=-2) / np.where(counts, counts, np.nan)[..., 0, :])


def without_echoes(errors: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Less what the last few actions explain. A missing delay makes errors that jump as a sensor's noise would."""
    causes, left = np.column_stack([np.roll(actions, lag, axis=0) for lag in range(ECHOES)]), errors.copy()
    for column in left.T:
        if (read := np.isfinite(column)).sum() > 20 * causes.shape[1]:
            own = causes[read] - causes[read].mean(axis=0)
            column[read] -= own @ np.linalg.lstsq(np.diff(own, axis=0), np.diff(column[read]), rcond=1e-6)[0]
    return left


def sensor_noise(errors: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The part of each outcome's errors that is new at every reading: it makes one change undo the last."""
    found = []
    for column in errors.T:
        own, at = column[read := np.isfinite(column)], places[read]
        changes = np.where(np.diff(at) > 0, np.diff(own), np.nan)
        products = np.sort((products := changes[1:] * changes[:-1])[np.isfinite(products)])
        cut = int(GLITCHES * len(products) + 0.5)
        found.append(np.sqrt(max(0.0, -products[cut : len(products) - cut].mean())) if len(products) > 8 else 0.0)
    return np.array(found)


def correlation(errors: np.ndarray, places: np.ndarray, lag: int = 1) -> np.ndarray:
    """Of each outcome's errors with those `lag` steps before."""
    pairs = np.where((places[lag:] >= lag)[:, None], errors[lag:] * errors[:-lag], np.nan)
    return np.nansum(pairs, axis=0) / np.maximum(np.nansum(np.square(errors[lag:]) + 0 * pairs, axis=0), 1e-300)


def lasting_steps(errors: np.ndarray) -> float:
    """The integrated autocorrelation time of the outcome whose errors last longest."""
    longest = 1.0
    for column in (one for one in np.nan_to_num(errors).T if one.any()):
        spectrum = np.abs(np.fft.rfft(column, 2 * len(column))) ** 2
        own = np.fft.irfft(spectrum)[: len(column)] / (column @ column)
        longest = max(longest, 2 * own[: np.argmax(np.append(own, -1) < 0)].sum() - 1)
    return longest


def are_white(errors: np.ndarray, places: np.ndarray, scale: np.ndarray) -> bool:
    """Whether the errors of every outcome are new at each step, or too small to tell apart on its `scale`."""
    exact = np.abs(np.nan_to_num(errors)).max(axis=0) <= 10 * PRECISION * scale
    lasting = np.mean([correlation(errors, places, lag) for lag in range(2, 10)], axis=0)
    return bool((exact | ((np.abs(correlation(errors, places)) < WHITE) & (lasting < WHITE / 2))).all())


def explained(errors: np.ndarray, causes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each outcome: the size of the errors that follow the causes, and the probability of that by chance.

    The test flips the signs of whole groups of rows.
    """
    design = np.column_stack([np.ones(len(causes)), np.nan_to_num(causes)])
    axes, sizes, _ = np.linalg.svd(design, full_matrices=False)
    axes, errors = axes[:, sizes > 1e-9 * sizes[0]], np.nan_to_num(errors)
    parts = np.array([axes[groups == group].T @ errors[groups == group] for group in np.unique(groups)])
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (FLIPS, len(parts)))
    found, flipped = np.square(parts.sum(axis=0)).sum(axis=0), np.square(np.tensordot(signs, parts, 1)).sum(axis=1)
    beyond = np.maximum(found - flipped.mean(axis=0), 0) / len(errors)
    return np.sqrt(beyond), np.mean(flipped >= found * (1 - 1e-9), axis=0)
