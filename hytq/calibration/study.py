"""A whole calibration: the fit, the errors on held-out rows, the correction, and the family that encloses the log."""

import itertools
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from hytq.calibration import residual
from hytq.calibration.fitting import FITTED_ROWS, Ends, Fit, Judgement
from hytq.calibration.intake import Intake
from hytq.calibration.prediction import Predictor
from hytq.calibration.segments import is_held_out, logged, sources, thinned
from hytq.calibration.verdict import Findings
from hytq.config.ranges import Ranges
from hytq.runs.calibration import Calibration, Series
from hytq.runs.correction import Correction
from hytq.simulators.correction import with_correction
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters

SCORED_ROWS = 12_000
ENCLOSED = 0.95  # of the held-out readings
LEAST_GAIN = 0.2  # of the held-out error, for a correction to be kept
SHOWN_COLUMNS, SHOWN_POINTS = 6, 3000


class Study:
    """`simulator` has no noise on its actions and no bins. `starts` are fitted anew for each run."""

    def __init__(self, simulator: Simulator, intake: Intake, ranges: Ends, starts: Ends) -> None:
        self._simulator, self._intake, self._ranges, self._starts = simulator, intake, ranges, starts
        self._parameters, self._open = Parameters(simulator, "--uncertain"), ExitStack()
        self._nominal = {name: self._parameters.signed(name, ends) for name, ends in {**ranges, **starts}.items()}
        self._typical = {
            name: type(low)(np.clip((low + high) / 2 if (x := self._nominal[name]) is None else x, low, high))
            for name, (low, high) in {**ranges, **starts}.items()
        }
        fitted, held = ([one for one in intake.segments if bool(one.fitted) == kind] for kind in (True, False))
        most = 40 if starts else 400
        self._segments = [*thinned(fitted, SCORED_ROWS, most), *(thinned(held, SCORED_ROWS // 3, most) if held else [])]
        if not is_held_out(self._segments).any():  # the held-out end of a very long run was cut off
            self._segments = [replace(one, fitted=len(one) * 3 // 4) for one in self._segments]

    def _predictor(self, correction: Correction | None = None) -> Predictor:
        parameters = Parameters(with_correction(self._simulator, correction)) if correction else self._parameters
        predictor = Predictor(
            parameters, self._intake.segments, self._intake.disturbances, self._typical, bool(self._starts)
        )
        return self._open.enter_context(closing(predictor))

    def run(self, wants_rewards: bool = False) -> tuple[Calibration, np.ndarray | None]:
        """Also gives, if wanted, the calibrated simulator's reward for every row of the log."""
        with self._open:
            plain = self._predictor()
            fit, notes = Fit(plain, self._ranges, self._starts, self._typical), self._washout(plain)
            segments, held = self._segments, is_held_out(self._segments)
            fit.run(segments)
            fit.fit_starts(segments)
            given = {name: self._typical[name] for name in self._ranges if self._nominal[name] is None}
            before, fitted = fit.judged(segments, given, held), fit.judged(segments, None, held)
            paths = {"before": plain.predicted([fit.settings(segments, given)], segments, fit.every)[0]}
            correction, after = self._corrected(fit, fitted, held)
            paths["after"] = fit.predictor.predicted([fit.settings(segments)], segments, fit.every)[0]
            family, enclosed, doublings = self._family(fit, after, held)
            tested_apart = len(self._intake.segments) > self._intake.real_runs
            if refitted := bool(self._ranges and after.wrong[:-1].any() and not (correction or tested_apart)):
                # The held-out rows have something to add. They have also shown how far the intervals fall short.
                fit.refine([replace(one, fitted=len(one)) for one in segments], far=True)
                family, enclosed, doublings = self._family(fit, after, held, doublings)
            findings = Findings(
                self._intake,
                fit,
                self._ranges,
                self._nominal,
                before,
                fitted,
                after,
                correction is not None,
                family,
                enclosed,
                doublings > 0,
                refitted,
                int(np.isfinite(fit.errors(segments, fit.every)[held, :-1]).any(axis=1).sum()),
                notes,
            )
            calibration = Calibration(
                findings.summary(), self._trajectories(fit, paths, before), correction, self._series()
            )
            if not (wants_rewards and calibration.summary["transitions"]):
                return calibration, None
            every = self._intake.segments
            return calibration, np.nan_to_num(
                fit.predictor.predicted([fit.settings(every)], every, 1 if plain.sets else fit.every)[0, :, -1]
            )

    def _washout(self, predictor: Predictor) -> list[str]:
        far = [not self._starts and len(one) > 9 and predictor.starts_far(one, self._typical) for one in self._segments]
        self._segments = [
            replace(one, skipped=predictor.washout(one, self._typical)) if own else one
            for one, own in zip(self._segments, far, strict=True)
        ]
        note = (
            f"the simulator cannot start where {sum(far)} of the log's runs do, so up to "
            f"{max(one.skipped for one in self._segments)} first steps of each count for nothing; "
            "--start names a parameter that sets the start"
        )
        return [note] * any(far)

    def _corrected(self, fit: Fit, fitted: Judgement, held: np.ndarray) -> tuple[Correction | None, Judgement]:
        """It writes readings into the state, so they must be the whole state and have next to no noise."""
        plain, whole = fit.predictor, len(self._intake.observed) == fit.predictor.spaces.num_columns
        noisy = fit.sensor_is_noisy(self._segments)
        if not (fitted.wrong.any() and plain.sets == "whole" and whole) or noisy or self._simulator.plant:
            return None, fitted
        parts = thinned([one.first(one.fitted) for one in self._segments if one.fitted], FITTED_ROWS)
        rows, nudged = self._intake.log.transitions, self._parameters.nudged()
        reads = residual.reward_reads_outcome(fit, max(parts, key=len), nudged)
        before = reads or self._parameters.offers_masks or bool(rows.terminated.any())
        wanted = fitted.wrong | np.append(np.full(len(fitted.wrong) - 1, fitted.wrong[:-1].any()), False)
        wanted[-1] = self._intake.log.has_rewards and (fitted.wrong[-1] or (before and not reads))
        correction = residual.learned(fit, parts, wanted, before, self._predictor)
        fit.predictor = self._predictor(correction)
        fit.predictor.sets = plain.sets
        after = fit.judged(self._segments, None, held)
        judged = fitted.wrong & np.append(np.ones(len(wanted) - 1, bool), not fitted.wrong[:-1].any())
        if np.mean((after.error / fitted.error)[judged]) < 1 - LEAST_GAIN:
            return correction, after
        fit.predictor = plain
        return None, fitted

    def _family(
        self, fit: Fit, after: Judgement, held: np.ndarray, fewest: int = 0
    ) -> tuple[dict[str, tuple[float, float]], float | None, int]:
        """Twice the intervals. If something is unexplained, they double until they enclose the held-out log.

        It also gives the share of those readings that is enclosed, and how many doublings that took.
        """
        box, found = Ranges(self._ranges, logarithmic=True), [fit.found[name] for name in self._ranges]
        middle, low, high = (
            box.unit(np.array([getattr(one, key) for one in found], float)) for key in ("value", "low", "high")
        )
        corners = np.array(
            [*itertools.product((0, 1), repeat=len(found))]
            if len(found) <= 4
            else np.random.default_rng(0).integers(2, size=(16, len(found)))
        )
        source = sources(fit.predictor.spaces)
        for doublings in range(fewest, 8):
            ends = np.clip(
                middle
                + 2 ** (1 + doublings) * (np.array([low, high]) - middle)
                + [[-0.01], [0.01]] * np.array(2**doublings - 1),
                0,
                1,
            )
            lows, highs = (box.settings(box.nearest(end)) for end in ends)
            family = {name: (lows[name], highs[name]) for name in self._ranges}
            if not (after.wrong[:-1].any() and found):
                return family, None, 0
            points = [middle, *np.where(corners, ends[1], ends[0])]
            candidates = [fit.settings(self._segments, box.settings(box.nearest(point))) for point in points]
            errors = fit.predictor.errors(candidates, self._segments, fit.every)[:, held, :-1]
            slack = 2.5 * after.noise[source[:-1]] + 1e-3 * fit.predictor.spread[source[:-1]]
            inside = (errors.min(axis=0) <= slack) & (errors.max(axis=0) >= -slack)
            share = float(inside[np.isfinite(errors[0])].mean())
            if share >= ENCLOSED or (ends == [[0], [1]]).all():
                break
        return family, share, doublings

    def _series(self) -> Series | None:
        runs = [one.disturbances for one in self._intake.segments[: self._intake.real_runs]]
        return Series(self._intake.disturbances, runs) if self._intake.disturbances else None

    def _trajectories(self, fit: Fit, paths: Mapping[str, np.ndarray], before: Judgement) -> list:
        """All the runs end to end, in the columns that were furthest off. A discrete column is shown by its mean."""
        spaces, stride = fit.predictor.spaces, 1 + sum(map(len, self._segments)) // SHOWN_POINTS
        off = np.nan_to_num(before.error / fit.predictor.spread, nan=-1) * np.append(
            np.ones(spaces.num_columns), fit.on_reward
        )
        shown = [
            at
            for at in sorted(np.argsort(-off, kind="stable")[:SHOWN_COLUMNS])
            if at in self._intake.observed or off[at] > 0
        ]
        source, panels = sources(spaces), {}
        for at in shown:
            size = int((source == at).sum())
            values = spaces.starts[at] + np.arange(size) if size > 1 else np.ones(1)
            own = {
                name: x[::stride, source == at] @ values
                for name, x in {"log": logged(spaces, self._segments), **paths}.items()
            }
            own["held_out"] = is_held_out(self._segments)[::stride].astype(float)
            panels[self._intake.names[at]] = {
                name: [None if np.isnan(x) else float(f"{x:.6g}") for x in path.tolist()] for name, path in own.items()
            }
        return [panels]
