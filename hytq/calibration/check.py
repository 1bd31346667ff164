"""A quick look at whether a log comes from the simulator. It speaks only of what is clear."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from hytq.calibration.dynamics import free_steps
from hytq.calibration.intake import LEAST_ROWS, check_size, names_of
from hytq.calibration.prediction import Guess, Predictor
from hytq.calibration.residuals import correlation
from hytq.calibration.schemes import Scheme
from hytq.calibration.segments import Segments, actions_of, places, runs_of, sample
from hytq.datasets.logs import Log
from hytq.processes import try_in_worker
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters

CPU_SECONDS = 1.0  # after either of these the check gives up
SECONDS = 3.0
ROWS = 400
GROUPS = 16  # of rows, whose signs the test flips
FLIPS = 4000
SIGNIFICANCE = 0.001
CLEAR = 0.05  # of the spread of the log's steps


def disagreement(simulator: Simulator, log: Log) -> str | None:
    """Returns the disagreement in words, or None if there is no clear disagreement or no quick way to tell.

    It runs in a fork, so that a simulator which is slow, hangs, crashes or keeps state costs the caller nothing.
    """
    return try_in_worker(lambda: compare(simulator, log), SECONDS, CPU_SECONDS)


def compare(simulator: Simulator, log: Log) -> str | None:
    """Makes the check, with no limit on its time. The log may have been made with the simulator's noise or without."""
    spaces = log.spaces
    check_size(spaces)
    if len(log.transitions) < LEAST_ROWS or simulator.action_bins or simulator.plant:  # bins have moved the actions
        return None
    every_run = runs_of(log.transitions[: 100 * ROWS], spaces, range(spaces.num_columns), log.has_rewards)
    runs = sample([run.first(max(25, ROWS // len(every_run))) for run in every_run], ROWS)
    parameters = Parameters(replace(simulator, noise=0.0, copies=1))
    for noise in sorted({0.0, simulator.noise}):
        guess = Guess({"noise": noise})
        with closing(Predictor(parameters, runs, [], guess)) as predictor:
            worst = _worst_clear_error(predictor, guess, runs)
        if worst is None:
            return None
        column, error = worst
    return (
        f"the log disagrees with {simulator.name}: in a replay, {names_of(spaces, log.names)[column]} is off by "
        f"{error:.3g}, in a way that follows the state or the action. "
        "If the log is of the real system, give it as --real, which corrects the simulator; `hytq calibrate` shows how"
    )


def _worst_clear_error(predictor: Predictor, guess: Guess, runs: Segments) -> tuple[int, float] | None:
    """Returns a column whose error follows the state or the action and is beyond noise, and the size of that error."""
    columns = predictor.columns
    every = 1 if predictor.access.whole else free_steps(predictor, guess.values)
    segments = Scheme(every=every).segments(predictor, runs)
    steps = places(segments)
    targets = columns.targets(segments)
    (predicted,) = predictor.predicted([guess], segments, every)
    errors = targets - predicted
    sizes = columns.rms(errors)
    if every == 1:
        changes = np.diff(targets, axis=0)[steps[1:] > 0]
        scale = np.fmax(columns.rms(changes), 0.01 * columns.spread)
        sensor = sizes * np.sqrt(np.maximum(0, -correlation(columns.pooled(errors), steps))) * columns.is_sensor
    else:
        scale = columns.spread
        sensor = predictor.sensor_noise(errors, segments, every)

    numbers = np.cumsum(steps == 0) - 1
    groups = numbers % (2 * GROUPS) if len(segments) >= 12 else np.arange(len(steps)) * GROUPS // len(steps)
    explained = _explained(errors, np.column_stack([predicted[:, :-1], actions_of(segments)]), groups)
    clear = columns.any_of(explained > CLEAR * scale[columns.source])
    if clear.any():
        noise = columns.rms(predictor.noise_errors([guess], segments, every, sensor, 2)[0]).max(axis=0)
        clear &= sizes > 1.25 * np.fmax(noise, sensor)
    if not clear.any():
        return None
    column = int(np.where(clear, sizes / scale, -1).argmax())
    return column, sizes[column]


def _explained(errors: np.ndarray, causes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the size of each outcome's errors that follow the causes, or 0 where chance may account for that.

    The test flips the signs of whole groups of rows.
    """
    axes = orth(np.column_stack([np.ones(len(causes)), np.nan_to_num(causes)]), 1e-9)
    errors = np.nan_to_num(errors)
    parts = np.array([axes[groups == group].T @ errors[groups == group] for group in np.unique(groups)])
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (FLIPS, len(parts)))
    observed = np.square(parts.sum(axis=0)).sum(axis=0)
    flipped = np.square(np.tensordot(signs, parts, 1)).sum(axis=1)
    significant = np.mean(flipped >= observed * (1 - 1e-9), axis=0) < SIGNIFICANCE
    return significant * np.sqrt((observed - flipped.mean(axis=0)).clip(0) / len(errors))
