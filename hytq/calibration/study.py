"""A whole calibration: the gap, the parameters, the correction, and the trajectories that show them."""

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from hytq.calibration import residual
from hytq.calibration.evidence import Evidence, Prediction
from hytq.calibration.gaps import Gaps
from hytq.calibration.intake import LEAST_ROWS, names_of, usable
from hytq.calibration.parameters import estimate
from hytq.calibration.predictors import Predictor, open_predictor, simulating
from hytq.calibration.verdict import Findings
from hytq.datasets.logs import Log
from hytq.errors import InputError
from hytq.runs.calibration import Calibration
from hytq.runs.correction import Correction
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family
from hytq.simulators.shifts.parameters import Parameters

LEAST_EPISODES = 8  # with fewer, they are cut into segments
FIT_ROWS, STUDIED_ROWS, SIMULATED_ROWS = 2000, 10_000, 8000
LEVEL = 0.01  # for each of the two tests that can call a right simulator wrong
SHOWN_EPISODES, SHOWN_STEPS, SHOWN_COLUMNS = 2, 60, 4

Predict = Callable[[Evidence], Prediction]


class Study:
    """`simulator` has no noise on its actions and no bins. `family` is of that simulator."""

    def __init__(self, simulator: Simulator, horizon: int, log: Log, family: Family) -> None:
        ranges = family.ranges.ends
        self._nominal = family.nominal.tolist()
        self._parameters, self._horizon, self._ranges = Parameters(simulator, "--uncertain"), horizon, ranges
        self._every, shown = usable(log, 1 + int(ranges.get("action_delay", (0, 0))[1]))
        if (count := int(shown.sum())) < LEAST_ROWS:
            raise InputError(
                f"the log has {count} rows that show the next observation, and calibration needs {LEAST_ROWS}"
            )
        self._count, self._evidence = count, self._every[shown].grouped(LEAST_EPISODES).thinned(STUDIED_ROWS)
        self._held = np.repeat(np.arange(len(self._evidence.firsts)) % 4 == 3, self._evidence.lengths)
        self._names = names_of(log)

    def run(self, wants_rewards: bool = False) -> tuple[Calibration, np.ndarray | None]:
        """Also gives, if wanted, the calibrated simulator's reward for every row of the log."""
        evidence = self._evidence
        middles = {name: type(low)((low + high) / 2) for name, (low, high) in self._ranges.items()}
        sample = evidence.thinned(FIT_ROWS)
        with (
            simulating(),
            closing(open_predictor(self._parameters, self._horizon, sample, middles, SIMULATED_ROWS)) as by,
        ):
            calibration = self._calibration(by)
            if not wants_rewards:
                return calibration, None
            predict, starts = by.at(calibration.values), range(0, len(self._every), STUDIED_ROWS)
            parts = [predict(self._every[start : start + STUDIED_ROWS]).means[..., -1].mean(0) for start in starts]
            return calibration, np.concatenate(parts)

    def _calibration(self, predictor: Predictor) -> Calibration:
        evidence, held = self._evidence, self._held
        nominal = {name: None if np.isnan(x) else x for name, x in zip(self._ranges, self._nominal, strict=True)}
        starts = {name: sum(self._ranges[name]) / 2 if x is None else x for name, x in nominal.items()}
        fitting = evidence[~held].thinned(FIT_ROWS)
        found = estimate(predictor, fitting, self._ranges, starts)
        values = {name: one.value for name, one in found.items()}
        lag = int(values.get("action_delay", 0)) if predictor.sets_state else 0

        def gaps(prediction: Prediction, rows: np.ndarray | slice = slice(None)) -> Gaps:
            return Gaps(evidence[rows], prediction[rows], evidence.spread, predictor.sets_state)

        given, fitted = predictor.at({}), predictor.at(values)
        before = given(evidence)
        between = after = fitted(evidence) if values else before
        wrong = gaps(between).disagreeing(LEVEL)
        correction = None
        if (wanted := wrong & residual.correctable(evidence)).any():
            tried = residual.learned(evidence[~held], between[~held], wanted, lag, predictor.sets_state)
            wanted &= residual.helps(gaps(between, held), gaps(residual.applied(tried, evidence, between, lag), held))
        if wanted.any():
            tried = residual.learned(evidence[~held], between[~held], wanted, lag, predictor.sets_state)
            after = residual.applied(tried, evidence, between, lag)
            correction = residual.learned(evidence, between, wanted, lag, predictor.sets_state)

        moved = any(one.rules_out(starts[name]) for name, one in found.items() if nominal[name] is not None)
        findings = Findings(
            names=self._names[: len(self._names) - (not evidence.has_rewards)],
            rows=self._count,
            ranges=self._ranges,
            nominal=nominal,
            found=found,
            stages=[gaps(stage, held) for stage in (before, between, after)],
            wrong_before=gaps(before).disagreeing(LEVEL) | (moved & gaps(before).differs_from(between)),
            wrong_after=wrong,
            corrected=wanted,
        )
        models = {"before": (given, None), "after": (fitted, tried if correction else None)}
        return Calibration(findings.summary(), self._trajectories(findings.stages[0], models, lag), correction)

    def _trajectories(self, before: Gaps, models: Mapping[str, tuple[Predict, Correction | None]], lag: int) -> list:
        """The longest held-out segments, in the columns that were furthest off. Errors add up along them."""
        held, shown = before.evidence, np.sort(np.argsort(-before.size[:-1], kind="stable")[:SHOWN_COLUMNS])
        episodes = []
        for segment in np.argsort(-held.lengths, kind="stable")[:SHOWN_EPISODES]:
            rows = held[held.firsts[segment] :][: min(held.lengths[segment], SHOWN_STEPS)]
            paths = {"log": np.vstack([rows.columns[:1], rows.successors])}
            paths |= {name: _open_loop(rows, *model, lag) for name, model in models.items()}
            episodes.append(
                {self._names[one]: {name: x[:, one].tolist() for name, x in paths.items()} for one in shown}
            )
        return episodes


def _open_loop(rows: Evidence, predict: Predict, correction: Correction | None, lag: int) -> np.ndarray:
    """The mean path under the logged actions, from the first logged observation. It stops if it runs away."""
    spaces, path = rows.spaces, [rows.columns[0]]
    middle, radius = rows.columns.mean(axis=0), 10 * (np.ptp(rows.columns, axis=0) + rows.spread[:-1] + spaces.sizes)
    for row in range(len(rows)):
        step = replace(rows[row : row + 1], columns=path[-1][None], segments=np.array([row]))
        change = residual.applied(correction, step, predict(step), lag).means.mean(axis=0)[0, :-1]
        parts = np.split(spaces.inputs(step.columns)[0] + change, np.cumsum(rows.widths)[:-2])
        values = np.where(
            spaces.sizes > 0, spaces.starts + np.array([*map(np.argmax, parts)]), [part[0] for part in parts]
        )
        if not (np.abs(values - middle) <= radius).all():
            break
        path.append(values)
    return np.array(path)
