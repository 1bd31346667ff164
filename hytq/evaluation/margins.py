"""Margins: how large an error in its actuators or sensors a policy takes before it loses a tenth of its return.

Each is found by bisection over a ladder of errors, on the same episodes as the nominal return. An episode may lose a
tenth of the size of its own nominal return, so a cost may rise by a tenth, and returns of both signs do not cancel.
An error that makes the simulator fail is past the margin.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hytq.evaluation.axes import Settings
from hytq.evaluation.evaluator import Evaluator, Player, Request
from hytq.evaluation.scoring import Score
from hytq.evaluation.statistics import Estimate, half_width
from hytq.evaluation.stress import StressTest
from hytq.files import Json

ALLOWED_LOSS = 0.1


class Ladder(NamedTuple):
    name: str  # of the setting
    unit: str
    nominal: float
    rungs: np.ndarray  # its values, further and further from the nominal one


# Fifteen rungs take four trials. The middle one is a point of the default suite, so it has often been played already.
_WEAKER = np.array([0.99, 0.98, 0.97, 0.95, 0.93, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6, 0.5, 0.4, 0.25, 0.1])
_STRONGER = np.array([1.01, 1.02, 1.03, 1.05, 1.1, 1.15, 1.2, 1.25, 1.3, 1.4, 1.5, 1.75, 2, 2.5, 3])
_OFFSETS = np.array([0.2, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 50, 70, 100])
_DELAYS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5, 7, 10, 15, 20])
_READINGS = np.array([0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100])
_LADDERS = (
    Ladder("action_gain", "times", 1, _WEAKER),
    Ladder("action_gain", "times", 1, _STRONGER),
    Ladder("action_offset", "%", 0, -_OFFSETS),
    Ladder("action_offset", "%", 0, _OFFSETS),
    Ladder("action_delay", "steps", 0, _DELAYS),
    Ladder("observation_bias", "%", 0, -_READINGS),
    Ladder("observation_bias", "%", 0, _READINGS),
    Ladder("observation_noise", "%", 0, _READINGS),
)


class _Bisection:
    """The search on one ladder. A value's slack is how far the return stays above the least that is allowed."""

    def __init__(self, ladder: Ladder, whole: bool, nominal_slack: float) -> None:
        self._ladder = ladder
        self._whole = whole
        self.untried = [rung for rung in ladder.rungs.tolist() if not (whole and rung % 1)]
        # Each maps the values that were tried to their slack, with the nearest to the margin last.
        self._passed = {ladder.nominal: Estimate(nominal_slack, 0.0)}
        self._failed: dict[float, Estimate] = {}

    def next_settings(self) -> Settings:
        value = self.untried[len(self.untried) // 2]
        return {self._ladder.name: f"{value:g}%" if self._ladder.unit == "%" else value}

    def record(self, slack: Estimate) -> None:
        middle = len(self.untried) // 2
        if slack.mean >= 0:
            self._passed[self.untried[middle]] = slack
            self.untried = self.untried[middle + 1 :]
        else:
            self._failed[self.untried[middle]] = slack
            self.untried = self.untried[:middle]

    def to_json(self, test: StressTest) -> Json:
        ladder = self._ladder
        value, before = list(self._passed.items())[-1]
        if self._failed and not self._whole:
            beyond, after = list(self._failed.items())[-1]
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
            "nominal": ladder.nominal,
            "value": value,
            "reached": bool(self._failed),
            "holds": next(rung for rung, slack in reversed(self._passed.items()) if slack.low >= 0),
            "fails": next((rung for rung, slack in reversed(self._failed.items()) if slack.high < 0), None),
            "amounts": amounts,
            "episodes": test.margin_episodes,
        }


def margins(evaluator: Evaluator, seeds: Sequence[Player], scores: Sequence[Sequence[Score]]) -> list[Json]:
    """Returns the rows of `margins` in `eval`'s JSON, for the seeds of one setting, given their scores in the test."""
    test = evaluator.test
    if not (test.margin_episodes and test.perturbations):
        return []

    def returns_at(wanted: list[Settings], tolerant: bool = True) -> np.ndarray:
        """Returns the returns as [points, seeds, episodes]. What the test has played is not played again."""
        known = [point.settings for point in test.points] if test.episodes == test.margin_episodes else []
        new = [settings for settings in wanted if settings not in known]
        played = evaluator.scores(
            seeds, list(map(test.untried_point, new)), Request(test.margin_episodes, tolerant=tolerant)
        )
        rows = [[*row[: len(known)], *added] for row, added in zip(scores, played, strict=True)]
        return np.array([[row[(known + new).index(settings)].returns for row in rows] for settings in wanted])

    (nominal,) = returns_at([{}], tolerant=False)
    allowed = ALLOWED_LOSS * np.abs(nominal)
    bisections = [
        _Bisection(ladder, ladder.unit == "steps" and not test.spaces.continuous, float(allowed.mean()))
        for ladder in _LADDERS
        if ladder.name in test.perturbations
    ]
    while going := [bisection for bisection in bisections if bisection.untried]:
        slacks = returns_at([bisection.next_settings() for bisection in going]) - nominal + allowed
        for bisection, slack in zip(going, slacks, strict=True):
            bisection.record(Estimate(float(slack.mean()), half_width([slack.mean(axis=0), slack.mean(axis=1)])))
    return [bisection.to_json(test) for bisection in bisections]
