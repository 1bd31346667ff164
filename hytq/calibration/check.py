"""A quick look at whether a log comes from the simulator. It speaks only of what is clear."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from hytq.calibration.gaps import Gaps
from hytq.calibration.intake import LEAST_ROWS, check_size, names_of, usable
from hytq.calibration.predictors import open_predictor, simulating
from hytq.datasets.logs import Log
from hytq.simulators.forking import in_fork
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters

CPU_SECONDS, SECONDS = 0.7, 2.0  # after which the check gives up
ROWS, SIMULATED_ROWS, SEGMENTS = 480, 2400, 16
LEVEL = 0.001
CLEAR = 0.05  # of the log's spread


def disagreement(simulator: Simulator, log: Log) -> str | None:
    """The disagreement in words, or None if there is no clear disagreement or no quick way to tell.

    It runs in a fork, so that a simulator which is slow, hangs, crashes or keeps state costs the caller nothing.
    """
    return in_fork(lambda: compare(simulator, log), SECONDS, CPU_SECONDS)


def compare(simulator: Simulator, log: Log) -> str | None:
    """The check itself, with no limit on its time. The log may have been made with the simulator's noise or without."""
    check_size(log.spaces)
    every, shown = usable(replace(log, transitions=log.transitions[: 100 * ROWS]))
    if shown.sum() < LEAST_ROWS or simulator.action_bins:  # bins have moved the logged actions
        return None
    evidence = every[shown].grouped(SEGMENTS).thinned(ROWS)
    parameters, horizon = Parameters(replace(simulator, noise=0.0, copies=None)), int(log.transitions.steps.max()) + 1
    for settings in [{}, *([{"noise": simulator.noise}] if simulator.noise else [])]:
        with (
            simulating(),
            closing(open_predictor(parameters, horizon, evidence, settings, SIMULATED_ROWS)) as predictor,
        ):
            gaps = Gaps(evidence, predictor.at(settings)(evidence), evidence.spread, predictor.sets_state)
        if not (clear := gaps.biased(LEVEL, CLEAR)).any():
            return None
    worst = int(np.where(clear, gaps.size, -1).argmax())
    return (
        f"the log disagrees with {simulator.name}: {gaps.in_words(worst, names_of(log)[worst])}. "
        "If the log is of the real system, give it as --real, which corrects the simulator; `hytq calibrate` shows how"
    )
