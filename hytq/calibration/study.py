"""A whole calibration: the fit, a trial of dead times, the errors, the correction, and the family for training."""

import math
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from hytq.calibration import changes
from hytq.calibration.correcting import LEAST_GAIN, with_correction_if_it_helps
from hytq.calibration.dynamics import memory
from hytq.calibration.enclosure import with_enclosing_family
from hytq.calibration.findings import Findings
from hytq.calibration.fitting import Ends, Fit, is_delay, largest_error, within
from hytq.calibration.intake import Intake
from hytq.calibration.methods import fit_log
from hytq.calibration.prediction import Guess, Predictor
from hytq.calibration.replay import Settings
from hytq.calibration.scoring import replay_log, score
from hytq.calibration.segments import Segments, actions_of, longest
from hytq.calibration.starts import Access
from hytq.calibration.summary import summary, trajectories
from hytq.runs.calibration import Calibration, Series
from hytq.runs.correction import Correction
from hytq.simulators.correction import state_attributes, with_correction, with_state
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters

MISSED_AT_ONCE = 0.5  # of the first step's response to an action: a fit that misses more may lack a dead time
MAX_DELAY = 20  # steps of a Gymnasium simulator's `action_delay`
MOST_TRIED_DELAY = 200  # steps of a plant's dead time
MOST_TRIED_ACTIONS = 8


class Study:
    def __init__(self, simulator: Simulator, intake: Intake, ranges: Ends, start_ranges: Ends) -> None:
        """Takes a simulator with no noise on its actions and no bins. The starts are fitted anew for each run."""
        self._simulator = simulator
        self._intake = intake
        self._ranges = ranges
        self._start_ranges = start_ranges
        self._parameters = Parameters(simulator, "--uncertain")
        self._typical = Guess(within(ranges, self._nominal(ranges)), within(start_ranges, self._nominal(start_ranges)))
        self._attributes = state_attributes(simulator)
        self._open = ExitStack()
        self._predictor = self._predictor_of(with_state(simulator, self._attributes))

    def run(self, wants_rewards: bool = False) -> tuple[Calibration, np.ndarray | None]:
        """Returns the calibration and, if they are wanted and can be used, its rewards for every row of the log."""
        intake = self._intake
        with self._open:
            *earlier, findings = map(self._with_family, self._periods(self._tested(intake.runs)))
            series = Series(intake.disturbances, [run.disturbances for run in intake.runs[: intake.real_runs]])
            calibration = Calibration(
                summary(findings, *earlier),
                [trajectories(findings)],
                findings.correction,
                series if series.names else None,
            )
            if wants_rewards and calibration.summary["transitions"]:
                return calibration, self._rewards(findings.fit)
            return calibration, None

    def _nominal(self, ranges: Ends) -> dict[str, float | None]:
        return {name: self._parameters.signed(name, ends) for name, ends in ranges.items()}

    def _predictor_of(self, simulator: Simulator, access: Access | None = None) -> Predictor:
        parameters = self._parameters if simulator is self._simulator else Parameters(simulator)
        predictor = Predictor(parameters, self._intake.runs, self._intake.disturbances, self._typical, access)
        return self._open.enter_context(closing(predictor))

    def _predictor_with(self, correction: Correction) -> Predictor:
        return self._predictor_of(with_correction(self._simulator, correction), self._predictor.access)

    def _tested(self, runs: Segments) -> Findings:
        """Fits the rows that are not held out, and scores every row."""
        runs = self._with_washouts(runs)
        fit = self._with_dead_times(self._fitted(runs, self._ranges, self._typical.values))
        guesses = [fit.guess]
        if fit.ranges:
            nominal = self._nominal(self._ranges)
            given = {name: value for name, value in self._typical.values.items() if nominal[name] is None}
            guesses.insert(0, replace(fit.guess, values=given))
        scores = score(fit, runs, guesses)

        plant = self._simulator.plant
        unlogged = {
            name: ends for name, ends in self._start_ranges.items() if plant and name in plant.file.disturbances
        }
        tried = [name for name in fit.ranges if name not in self._ranges]
        fitted = scores[-1]
        findings = Findings(
            self._intake, runs, fit, self._nominal(fit.ranges), tried, unlogged, scores[0], fitted, fitted, fitted
        )
        return with_correction_if_it_helps(findings, self._parameters, self._attributes, self._predictor_with)

    def _with_washouts(self, runs: Segments) -> Segments:
        """Where the simulator cannot start near a run's first reading, the steps until it forgets that do not count."""
        if self._start_ranges or self._predictor.access.whole:
            return runs
        far = {run for run in runs if len(run) > 9 and self._predictor.starts_far(run)}
        if not far:
            return runs
        steps = memory(self._predictor, self._typical.values, longest(runs)).steps
        washouts = {run: steps if steps and steps < len(run) // 2 else min(len(run) // 5, 500) for run in far}
        return [replace(run, skipped=washouts.get(run, run.skipped)) for run in runs]

    def _fitted(self, runs: Segments, ranges: Ends, values: Settings) -> Fit:
        """Returns a fit of these ranges that begins at these values."""
        delays = {name: high for name, (_, high) in ranges.items() if is_delay(name)}
        if plant := self._simulator.plant:  # its own are in seconds
            delays |= {
                name: delays.get(name, self._parameters.nominal(name)) / plant.file.step for name in plant.delays
            }
        first = replace(self._typical, values=within(ranges, values))
        fit = Fit.first(self._predictor, runs, ranges, self._start_ranges, first)
        return fit_log(fit, math.ceil(max(delays.values(), default=0))).with_unfelt_fitted().with_all_starts()

    def _with_dead_times(self, fit: Fit) -> Fit:
        """If the fit misses the response to the actions, this tries a dead time on each, and keeps any that helps."""
        untried = self._untried_delays(fit.runs)
        if not untried or fit.missed.shares[0].max() < MISSED_AT_ONCE:
            return fit
        nominal = {name: self._parameters.nominal(name) for name in untried}
        trial = self._fitted(fit.runs, {**fit.ranges, **untried}, {**fit.guess.values, **nominal})
        kept = {name: ends for name, ends in untried.items() if trial.estimates[name].rules_out(nominal[name])}
        still_missed = trial.missed.sizes.max() / fit.missed.sizes.max()
        still_off = largest_error(trial.raw_errors) / largest_error(fit.raw_errors)
        # A dead time can also stand in for a force that the simulator lacks. It then mends only the later response.
        spoils_first_step = trial.missed.sizes[0].max() > (1 + LEAST_GAIN) * fit.missed.sizes[0].max()
        if still_off > 1 - LEAST_GAIN and (still_missed > 1 - LEAST_GAIN or spoils_first_step or not kept):
            return fit
        # Even if none is kept, the trial has found a better minimum to go on from.
        return trial if kept == untried else self._fitted(fit.runs, {**fit.ranges, **kept}, trial.guess.values)

    def _untried_delays(self, runs: Segments) -> Ends:
        """Returns a range for each dead time of an action that the user has given neither a range nor an --env-arg."""
        steps = len(longest(runs)) // 4
        if plant := self._simulator.plant:
            spans = np.ptp(actions_of(runs), axis=0)
            names = [f"{name}.delay" for name, span in zip(plant.file.actions, spans, strict=True) if span]
            ranges = dict.fromkeys(names[:MOST_TRIED_ACTIONS], (0.0, plant.file.step * min(steps, MOST_TRIED_DELAY)))
        else:
            ranges = {"action_delay": (0, min(steps, MAX_DELAY))}
        given = {*self._ranges, *self._simulator.args}
        return {name: ends for name, ends in ranges.items() if steps and name not in given}

    def _periods(self, whole: Findings) -> list[Findings]:
        """Returns the findings before and after the row at which a parameter changed, or else the whole log's."""
        if self._ranges and not self._intake.tested_apart and (row := changes.suspected_row(whole)):
            periods = [*map(self._tested, changes.divided(whole, row))]
            if changes.is_clear(whole, *periods):
                return periods
        return [whole]

    def _with_family(self, findings: Findings) -> Findings:
        """Widens the family. If something is unexplained, the held-out rows have had their say, and are fitted too."""
        findings = with_enclosing_family(findings)
        fit = findings.fit
        if findings.correction or self._intake.tested_apart or not (fit.ranges and findings.after.a_reading_is_wrong):
            return findings
        fit = replace(fit, runs=[replace(run, fitted=len(run)) for run in fit.runs])
        fit = fit.refined().refined().with_unfelt_fitted()  # the first descent mends the scales of the second
        (final,) = score(fit, findings.runs, [fit.guess])
        return with_enclosing_family(replace(findings, fit=fit, final=final))

    def _rewards(self, fit: Fit) -> np.ndarray:
        scheme = replace(fit.method.scoring, filter=None)
        if fit.predictor.access.some:
            scheme = replace(scheme, every=1)
        paths, _ = replay_log(fit.predictor, self._intake.runs, scheme, [fit.guess])
        return np.nan_to_num(paths[0, :, -1])
