"""A whole calibration: the fit, a trial of dead times, the errors, the correction, and the family for training."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from hytq.calibration import changes, residual
from hytq.calibration.enclosure import Enclosure, enclosing
from hytq.calibration.findings import Findings
from hytq.calibration.fitting import Ends, Fit, is_delay
from hytq.calibration.intake import Intake
from hytq.calibration.methods import LONG, Method, fit_log, memory, missed_response
from hytq.calibration.prediction import Predictor
from hytq.calibration.replay import Settings
from hytq.calibration.schemes import Scheme
from hytq.calibration.scoring import Judgement, by_column, judged, replayed
from hytq.calibration.segments import Segment, held_out, is_held_out, logged
from hytq.calibration.verdict import summary
from hytq.runs.calibration import Calibration, Series
from hytq.runs.correction import Correction
from hytq.simulators.correction import state_attributes, with_correction, with_state
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters

LEAST_GAIN = 0.2  # of the error that it is meant to remove, for a correction or a dead time to be kept
MISSED_AT_ONCE = 0.5  # of the first step's response to an action: a fit that misses more may lack a dead time
MAX_DELAY = 20  # steps of a Gymnasium simulator's `action_delay`
MOST_TRIED_DELAY, MOST_TRIED_ACTIONS = 200, 8  # steps of a plant's; and the actions that it is tried on
SHOWN_COLUMNS, SHOWN_POINTS = 6, 3000


class Study:
    """`simulator` has no noise on its actions and no bins. `starts` are fitted anew for each run."""

    def __init__(self, simulator: Simulator, intake: Intake, ranges: Ends, starts: Ends) -> None:
        self._simulator = simulator
        self._intake = intake
        self._ranges = ranges
        self._starts = starts
        self._parameters = Parameters(simulator, "--uncertain")
        self._open = ExitStack()
        self._nominal = {name: self._parameters.signed(name, ends) for name, ends in {**ranges, **starts}.items()}
        self._typical: dict[str, float] = {}
        for name, (low, high) in {**ranges, **starts}.items():
            nominal = self._nominal[name]
            self._typical[name] = type(low)(np.clip((low + high) / 2 if nominal is None else nominal, low, high))
        self._attributes = state_attributes(simulator)
        self._plain = self._predictor(with_state(simulator, self._attributes))
        self._given = {name: self._typical[name] for name in ranges if self._nominal[name] is None}

    def run(self, wants_rewards: bool = False) -> tuple[Calibration, np.ndarray | None]:
        """Also returns, if wanted, the calibrated simulator's reward for every row of the log."""
        with self._open:
            findings = self._tested(self._intake.segments)
            periods = self._either_side_of_a_change(findings) or [findings]
            *earlier, findings = map(self._with_family, periods)
            runs = self._intake.segments
            series = Series(self._intake.disturbances, [run.disturbances for run in runs[: self._intake.real_runs]])
            calibration = Calibration(
                summary(findings, *earlier),
                [self._trajectories(findings)],
                findings.correction,
                series if series.names else None,
            )
            if not (wants_rewards and calibration.summary["transitions"]):
                return calibration, None
            fit, scheme = findings.method.fit, findings.method.scoring
            scheme = replace(scheme, view=None, every=1 if self._plain.sets else scheme.every)
            paths, _ = replayed(fit, [replace(run, skipped=0) for run in runs], scheme, [fit.values])
            return calibration, np.nan_to_num(paths[0, :, -1])

    def _predictor(self, simulator: Simulator) -> Predictor:
        intake = self._intake
        parameters = self._parameters if simulator is self._simulator else Parameters(simulator)
        predictor = Predictor(parameters, intake.segments, intake.disturbances, self._typical, bool(self._starts))
        return self._open.enter_context(closing(predictor))

    def _tested(self, runs: Sequence[Segment]) -> Findings:
        """Fits the rows that are not held out, and judges every row."""
        runs = self._with_washouts(runs)
        method, ranges = self._with_dead_times(self._fitted(runs, self._ranges, self._typical), runs)
        judgements = judged(method, runs, [self._given, method.fit.values] if ranges else [{}])
        before, fitted = judgements[0], judgements[-1]
        method, correction, after = self._corrected(method, runs, fitted)
        nominal = {name: self._parameters.signed(name, ends) for name, ends in ranges.items()}
        tried = [name for name in ranges if name not in self._ranges]
        family = Enclosure(ranges)
        return Findings(
            self._intake, runs, method, ranges, nominal, tried, before, fitted, after, after, correction, family
        )

    def _with_washouts(self, runs: Sequence[Segment]) -> list[Segment]:
        """Where the simulator cannot start near a run's first reading, the steps until it forgets that do not count."""
        far = [not self._starts and len(run) > 9 and self._plain.starts_far(run, self._typical) for run in runs]
        if not any(far):
            return list(runs)
        steps, _ = memory(Fit(self._plain, self._ranges, self._starts, self._typical), runs)
        return [
            replace(run, skipped=steps if steps and steps < len(run) // 2 else min(len(run) // 5, 500)) if off else run
            for run, off in zip(runs, far, strict=True)
        ]

    def _fitted(self, runs: Sequence[Segment], ranges: Ends, first: Settings) -> Method:
        plant = self._simulator.plant
        delays = {name: self._parameters.nominal(name) for name in (plant.delays if plant else ())}
        delays |= {name: high for name, (_, high) in ranges.items() if is_delay(name)}
        steps = [x / plant.file.step if plant and name in plant.delays else x for name, x in delays.items()]
        method = fit_log(Fit(self._plain, ranges, self._starts, first), runs, math.ceil(max(steps, default=0)))
        method.fit.fit_other_starts(runs, method.scoring.every)
        return method

    def _with_dead_times(self, method: Method, runs: Sequence[Segment]) -> tuple[Method, Ends]:
        """If the fit misses the response to the actions, this tries a dead time on each, and keeps any that helps."""
        untried = self._untried_delays(runs)
        if not untried or method.missed.shares[0].max() < MISSED_AT_ONCE:
            return method, self._ranges
        nominal = {name: self._parameters.nominal(name) for name in untried}
        trial = self._fitted(runs, {**self._ranges, **untried}, self._typical | method.fit.values | nominal)
        kept = {name: ends for name, ends in untried.items() if trial.fit.found[name].rules_out(nominal[name])}
        left = min(trial.missed.sizes.max() / method.missed.sizes.max(), trial.missed.error / method.missed.error)
        if not kept or left > 1 - LEAST_GAIN:
            return method, self._ranges
        if kept != untried:
            trial = self._fitted(runs, {**self._ranges, **kept}, self._typical | trial.fit.values)
        return trial, {**self._ranges, **kept}

    def _untried_delays(self, runs: Sequence[Segment]) -> dict[str, tuple[float, float]]:
        """Returns a range for each dead time of an action that the user has given neither a range nor an --env-arg."""
        steps = max(map(len, runs)) // 4
        if plant := self._simulator.plant:
            moved = np.ptp(np.vstack([run.actions for run in runs]), axis=0) > 0
            names = [f"{name}.delay" for name, moves in zip(plant.file.actions, moved, strict=True) if moves]
            ranges = dict.fromkeys(names[:MOST_TRIED_ACTIONS], (0.0, plant.file.step * min(steps, MOST_TRIED_DELAY)))
        else:
            ranges = {"action_delay": (0, min(steps, MAX_DELAY))}
        fixed = {*self._ranges, *self._simulator.args}
        return {name: ends for name, ends in ranges.items() if ends[1] and name not in fixed}

    def _corrected(
        self, method: Method, runs: Sequence[Segment], fitted: Judgement
    ) -> tuple[Method, Correction | None, Judgement]:
        """A correction writes readings into the state, so they must be the whole state and have next to no noise."""
        log, whole = self._intake.log, len(self._intake.observed) == self._plain.spaces.num_columns
        if not (fitted.wrong.any() and self._plain.sets == "whole" and whole) or self._simulator.plant:
            return method, None, fitted
        segments = method.fit.sample(runs, replace(method.fitting, length=LONG, view=None, overlap=0))
        if residual.sensor_is_noisy(method, segments):
            return method, None, fitted
        reads = residual.reward_reads_outcome(method.fit, max(segments, key=len), self._parameters.nudged())
        before = reads or self._parameters.offers_masks or bool(log.transitions.terminated.any())
        state_is_wrong = fitted.wrong[:-1].any()
        wanted = np.full(len(fitted.wrong), state_is_wrong)
        wanted[-1] = log.has_rewards and (fitted.wrong[-1] or (before and not reads))

        def with_it(correction: Correction) -> Predictor:
            return self._predictor(with_correction(self._simulator, correction))

        correction = residual.learned(method.fit, segments, wanted, before, self._attributes, with_it)
        fit = method.fit.copy()
        fit.predictor = with_it(correction)
        fit.predictor.sets = self._plain.sets
        beside = fit.copy()  # the missing effect made the intervals wide, and beside the correction they need not be
        beside.refine(segments, Scheme(LONG, every=1))
        felt = {name: estimate for name, estimate in beside.found.items() if estimate.felt}
        corrected = replace(method, fit=fit, missed=missed_response(fit, runs, method.fitting), beside_correction=felt)
        (after,) = judged(corrected, runs, [fit.values])
        counted = fitted.wrong & np.append(np.ones(len(wanted) - 1, bool), not state_is_wrong)
        if np.mean((after.error / fitted.error)[counted]) < 1 - LEAST_GAIN:
            return corrected, correction, after
        return method, None, fitted

    def _either_side_of_a_change(self, whole: Findings) -> list[Findings]:
        """Returns the findings before and after the row at which a parameter changed, or none."""
        row = changes.suspected_row(whole.after, self._plain.spread)
        if row is None or not self._ranges or self._intake.tested_apart:
            return []
        lag = memory(whole.method.fit, whole.runs)[0] or changes.LEAST_ROWS
        sides = [self._tested(held_out(runs, self._plain.spaces)) for runs in changes.divided(whole.runs, row, lag)]
        earlier, later = (side.method.fit.found for side in sides)
        moved = any(
            earlier[name].rules_out(later[name].value) and later[name].rules_out(earlier[name].value)
            for name in self._ranges
        )
        column = (whole.after.beyond_noise / self._plain.spread)[:-1].argmax()
        with_one_fit = max(np.nanmean(np.square(part)) for part in np.split(whole.after.errors[:, column], [row]))
        with_two = max(side.after.overall[column] for side in sides)
        return sides if moved and with_one_fit**0.5 > changes.CLEAR * with_two else []

    def _with_family(self, findings: Findings) -> Findings:
        method, runs, ranges = findings.method, findings.runs, findings.ranges
        plant = self._simulator.plant
        unlogged = {name: ends for name, ends in self._starts.items() if plant and name in plant.file.disturbances}
        enclosure = enclosing(method, runs, findings.after, ranges, unlogged)
        if ranges and findings.after.wrong[:-1].any() and not (findings.correction or self._intake.tested_apart):
            # The held-out rows have something to add. They have also shown how far the intervals fall short.
            fit = method.fit.copy()
            every_row = [replace(run, fitted=len(run)) for run in runs]
            for _ in range(2):  # the sizes of the errors may be far off too, and the first descent mends those
                fit.refine(fit.sample(every_row, method.fitting), method.fitting)
            fit.fit_the_unfelt(every_row, method.fitting)
            method = replace(method, fit=fit, missed=missed_response(fit, every_row, method.fitting))
            findings = replace(findings, method=method, final=judged(method, runs, [fit.values])[0])
            enclosure = enclosing(method, runs, findings.final, ranges, unlogged, enclosure.doublings)
        return replace(findings, enclosure=enclosure, has_unlogged=bool(unlogged))

    def _trajectories(self, findings: Findings) -> dict[str, dict[str, list]]:
        """Returns all the runs end to end, in the columns that were furthest off."""
        fit, runs = findings.method.fit, findings.runs
        distances = np.nan_to_num(findings.before.error / fit.predictor.spread, nan=-1)
        shown = sorted(sorted(findings.columns, key=lambda column: -distances[column])[:SHOWN_COLUMNS])
        rows = slice(runs[0].row, None)
        stride = 1 + sum(map(len, runs)) // SHOWN_POINTS
        lines = {
            "log": by_column(fit, logged(fit.predictor.spaces, runs)),
            "before": findings.before.paths[rows],
            "after": findings.after.paths[rows],
            "held_out": np.tile(is_held_out(runs)[:, None], len(distances)).astype(float),
        }
        return {
            self._intake.names[column]: {
                name: [None if np.isnan(x) else float(f"{x:.6g}") for x in values[::stride, column].tolist()]
                for name, values in lines.items()
            }
            for column in shown
        }
