"""The size of a replay's errors, and how much of them is noise.

Errors are [rows, outcomes], and NaN where nothing counts. `places` gives each row's step since its replay started.
"""

import numpy as np

GLITCHES = 0.01  # the share of rows that may be plain wrong, as a stuck sensor's are
TOLERANCE = 0.01  # of the log's spread: a smaller error is no disagreement
PRECISION = 1e-4  # of the log's spread: smaller errors are not told apart
WHITE = 0.15  # errors whose correlation is within this of 0 are new at each step
ECHOES = 4  # steps for which an action's effect may be mistaken for noise


def rms(errors: np.ndarray, trimmed: bool = False) -> np.ndarray:
    """Returns the root mean square over the rows that count, or NaN if none does. `trimmed` leaves out glitches."""
    squares = np.square(errors)
    counts = np.isfinite(squares).sum(axis=-2, keepdims=True)
    if trimmed:
        counts = counts - np.floor(GLITCHES * counts + 0.5)
        squares = np.where(np.arange(squares.shape[-2])[:, None] < counts, np.sort(squares, axis=-2), np.nan)
    return np.sqrt(np.nansum(squares, axis=-2) / np.where(counts, counts, np.nan)[..., 0, :])


def correlation(errors: np.ndarray, places: np.ndarray, lag: int = 1) -> np.ndarray:
    """Returns the correlation of each outcome's errors with those `lag` steps before."""
    later = errors[lag:]
    products = np.where(places[lag:, None] >= lag, later * errors[:-lag], np.nan)
    return np.nansum(products, axis=0) / np.square(later).sum(axis=0, where=np.isfinite(products)).clip(1e-300)


def are_white(errors: np.ndarray, places: np.ndarray) -> bool:
    """Returns whether these errors, as shares of the spread, are new at each step or else too small to tell."""
    exact = np.abs(np.nan_to_num(errors)).max(axis=0) <= 10 * PRECISION
    lasting = np.mean([correlation(errors, places, lag) for lag in range(2, 10)], axis=0)
    return bool((exact | ((np.abs(correlation(errors, places)) < WHITE) & (lasting < WHITE / 2))).all())


def sensor_noise(errors: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns the deviation of what is new at every reading. It is the part by which one change undoes the last."""
    deviations = np.zeros(errors.shape[1])
    for at, column in enumerate(errors.T):
        is_read = np.isfinite(column)
        changes = np.where(np.diff(places[is_read]) > 0, np.diff(column[is_read]), np.nan)
        products = changes[1:] * changes[:-1]
        products = np.sort(products[np.isfinite(products)])
        glitches = int(GLITCHES * len(products) + 0.5)
        if len(products) > 8:
            deviations[at] = np.sqrt(max(0.0, -products[glitches : len(products) - glitches].mean()))
    return deviations


def without_echoes(errors: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Takes out what the last few actions explain. A missing delay makes errors that jump as a sensor's noise would."""
    recent = np.column_stack([np.roll(actions, lag, axis=0) for lag in range(ECHOES)])
    errors = errors.copy()
    for column in errors.T:
        is_read = np.isfinite(column)
        if is_read.sum() > 20 * recent.shape[1]:
            causes = recent[is_read] - recent[is_read].mean(axis=0)
            column[is_read] -= causes @ np.linalg.lstsq(np.diff(causes, axis=0), np.diff(column[is_read]), 1e-6)[0]
    return errors
