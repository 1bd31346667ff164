"""A quick look at whether a log comes from the simulator. It speaks only of what is clear."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from hytq.calibration import errors as sizes
from hytq.calibration.intake import LEAST_ROWS, check_size, names_of
from hytq.calibration.prediction import Predictor
from hytq.calibration.segments import logged, places, sample, segments_of, sources
from hytq.datasets.logs import Log
from hytq.processes import try_in_worker
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters

CPU_SECONDS, SECONDS = 1.0, 3.0  # after which the check gives up
ROWS, GROUPS = 400, 16
LEVEL = 0.001
CLEAR = 0.05  # of the spread of the log's steps


def disagreement(simulator: Simulator, log: Log) -> str | None:
    """The disagreement in words, or None if there is no clear disagreement or no quick way to tell.

    It runs in a fork, so that a simulator which is slow, hangs, crashes or keeps state costs the caller nothing.
    """
    return try_in_worker(lambda: compare(simulator, log), SECONDS, CPU_SECONDS)


def compare(simulator: Simulator, log: Log) -> str | None:
    """The check itself, with no limit on its time. The log may have been made with the simulator's noise or without."""
    check_size(spaces := log.spaces)
    if len(log.transitions) < LEAST_ROWS or simulator.action_bins or simulator.plant:  # bins have moved the actions
        return None
    segments = segments_of(log.transitions[: 100 * ROWS], spaces, range(spaces.num_columns), log.has_rewards)
    segments = sample([run.first(max(25, ROWS // len(segments))) for run in segments], spaces, ROWS)
    parameters, source = Parameters(replace(simulator, noise=0.0, copies=1)), sources(spaces)
    values, steps = logged(spaces, segments), places(segments)
    changes = np.where((steps > 0)[:, None], values - np.roll(values, 1, axis=0), np.nan)
    actions = spaces.simulator_actions(np.concatenate([one.actions for one in segments])).reshape(len(steps), -1)
    runs = np.cumsum(steps == 0) - 1
    groups = runs % (2 * GROUPS) if runs[-1] >= 11 else np.arange(len(runs)) * GROUPS // len(runs)
    for settings in [{}, *([{"noise": simulator.noise}] if simulator.noise else [])]:
        with closing(Predictor(parameters, segments, [], settings)) as predictor:
            every, own = 1 if predictor.sets == "whole" else predictor.free_steps(settings), [settings] * len(segments)
            errors = predictor.errors([own], segments, every)[0]
            scale = np.fmax(sizes.rms(changes, source), 0.01 * predictor.spread) if every == 1 else predictor.spread
            size, chance = sizes.explained(errors, np.column_stack([(values - errors)[:, :-1], actions]), groups)
            clear = np.bincount(source, (size > CLEAR * scale[source]) & (chance < LEVEL)) > 0
            if clear.any():
                undone = np.sqrt(np.nanmean(errors**2, axis=0) * np.maximum(0, -sizes.correlation(errors, steps)))
                sensor = sizes.rms((undone if every == 1 else sizes.sensor_noise(errors, steps))[None], source)
                sensor *= np.append(spaces.sizes == 0, 0)
                noise = sizes.rms(predictor.own_errors(own, segments, every, sensor, 2), source).max(axis=0)
                clear &= sizes.rms(errors, source) > 1.25 * np.fmax(noise, sensor)
        if not clear.any():
            return None
    worst = int(np.where(clear, sizes.rms(errors, source) / scale, -1).argmax())
    return (
        f"the log disagrees with {simulator.name}: in a replay, {names_of(spaces, log.names)[worst]} is off by "
        f"{sizes.rms(errors, source)[worst]:.3g}, in a way that follows the state or the action. "
        "If the log is of the real system, give it as --real, which corrects the simulator; `hytq calibrate` shows how"
    )
