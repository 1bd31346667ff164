"""Margins: how large an error in its actuators or sensors a policy takes before it loses a tenth of its return.

Each is found by bisection over a ladder of errors, on the same episodes as a nominal baseline. An episode may lose a
tenth of the size of its nominal return, so a cost may rise by a tenth, and returns of both signs do not cancel.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hytq.errors import RunError
from hytq.evaluation.cores import run_jobs
from hytq.evaluation.evaluator import Evaluator, Player
from hytq.evaluation.statistics import Estimate, half_width
from hytq.evaluation.stress import Point, StressTest
from hytq.files import Json

ALLOWED_LOSS = 0.1

# Fifteen rungs take four trials.
_PERCENTS = np.array([1, 1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200])
_WEAKER = np.array([1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 75, 90])
_DELAYS = np.array([0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20, 30])


class Ladder(NamedTuple):
    name: str  # of the setting
    unit: str
    nominal: float
    rungs: np.ndarray  # its values, further and further from the nominal one


_LADDERS = (
    Ladder("action_gain", "times", 1, (100 - _WEAKER) / 100),
    Ladder("action_gain", "times", 1, (100 + _PERCENTS) / 100),
    Ladder("action_offset", "%", 0, -_PERCENTS / 2),
    Ladder("action_offset", "%", 0, _PERCENTS / 2),
    Ladder("action_delay", "steps", 0, _DELAYS),
    Ladder("observation_bias", "%", 0, -_PERCENTS),
    Ladder("observation_bias", "%", 0, _PERCENTS),
    Ladder("observation_noise", "%", 0, _PERCENTS),
)


def margins(evaluator: Evaluator, seeds: Sequence[Player]) -> list[Json]:
    """Returns the rows of `margins` in `eval`'s JSON, for the mean of one setting's seeds."""
    test = evaluator.test
    ladders = [ladder for ladder in _LADDERS if ladder.name in test.perturbations]
    if not (test.margin_episodes and ladders):
        return []

    def returns(point: Point) -> np.ndarray:
        return np.array([evaluator.score(player, point, test.margin_episodes).returns for player in seeds])

    nominal = returns(test.nominal)
    floor = nominal - ALLOWED_LOSS * np.abs(nominal)  # [seeds, episodes]

    def slack(ladder: Ladder, value: float) -> Estimate:
        """Returns how far above the floor the policy stays. An error that makes the simulator fail is too large."""
        setting = f"{value:g}%" if ladder.unit == "%" else value
        try:
            spare = returns(test.untried_point({ladder.name: setting})) - floor
        except RunError:
            return Estimate(-math.inf, 0.0)
        return Estimate(float(spare.mean()), half_width([spare.mean(axis=0), spare.mean(axis=1)]))

    def margin(ladder: Ladder) -> Json:
        whole = ladder.unit == "steps" and not test.spaces.continuous
        rungs = [rung for rung in ladder.rungs.tolist() if not (whole and rung % 1)]
        passed = {ladder.nominal: Estimate(float((nominal - floor).mean()), 0.0)}
        failed = {}
        while rungs:
            middle = len(rungs) // 2
            tried = slack(ladder, rungs[middle])
            if tried.mean >= 0:
                passed[rungs[middle]] = tried
                rungs = rungs[middle + 1 :]
            else:
                failed[rungs[middle]] = tried
                rungs = rungs[:middle]
        return _row(ladder, passed, failed, whole, test)

    return list(run_jobs([partial(margin, ladder) for ladder in ladders], evaluator.spreads))


def _row(
    ladder: Ladder, passed: dict[float, Estimate], failed: dict[float, Estimate], whole: bool, test: StressTest
) -> Json:
    """`passed` and `failed` hold the slack at each value that was tried, with the one nearest to the margin last."""
    value, before = list(passed.items())[-1]
    if failed and not whole:
        beyond, after = list(failed.items())[-1]
        value += (beyond - value) * before.mean / (before.mean - after.mean)
    amounts = {}
    if ladder.unit == "%":
        amounts = test.amounts(ladder.name, value / 100)
    elif ladder.unit == "steps" and (plant := test.simulator.plant):
        amounts = {"seconds": value * plant.file.step}
    return {
        "name": ladder.name,
        "direction": "up" if ladder.rungs[0] > ladder.nominal else "down",
        "unit": ladder.unit,
        "value": value,
        "reached": bool(failed),
        "holds": next(rung for rung, slack in reversed(passed.items()) if slack.low >= 0),
        "fails": next((rung for rung, slack in reversed(failed.items()) if slack.high < 0), None),
        "amounts": amounts,
        "episodes": test.margin_episodes,
    }
