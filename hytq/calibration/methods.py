"""Choosing how to fit a log, by what the plant is like and by what its errors turn out to be.

| The plant, or its errors | What is fitted |
|---|---|
| The log shows its state, and the errors of single steps are independent | single steps |
| It forgets its start | free runs, which start again from the log if it is unstable |
| It integrates | short segments, whose starts are left open |
| The errors last, and do not follow the actions: a disturbance | their innovations |
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hytq.calibration import errors as sizes
from hytq.calibration.autoregression import MOST_ORDER, Influence, detrended, influence, innovations
from hytq.calibration.fitting import SEARCHED_ROWS, Fit
from hytq.calibration.intervals import Estimate
from hytq.calibration.schemes import Scheme
from hytq.calibration.segments import Segment, actions_of, logged

FIRST_STEPS = 8  # of the first replays, where single steps cannot be played
SHORT, LONG = 128, 1000  # steps of a fitted segment: where the start is set or left open, and of a free run
SCORED, LONGEST = 5000, 30_000  # steps of a scored free run: of a plant that forgets its start, and of any other
MOST_LEAD = 4000
AHEAD = 10  # steps for which a plant that drifts away is predicted
FORGOTTEN = 0.03  # of a response at its largest
CLOSE = 0.2  # of the spread: an integrating plant whose free run is this near the log does not drift away
WHITENINGS = 3  # times that the filter is fitted, since feedback may have biased the first errors
WIDENING = 1.15  # of a whitened fit's intervals: on made-up plants, the plain ones held the truth only 90 times in 100
FAR = 2.0  # of it: a free run that is this far off is not worth fitting
DISTURBANCE = 0.05  # errors are a disturbance's if the actions explain less than this share of their innovations


class Missed(NamedTuple):
    """The response to the actions that is left in a fit's errors. Both are [horizons, outcomes but the reward]."""

    sizes: np.ndarray = np.zeros((1, 1))  # as shares of the log's spread
    shares: np.ndarray = np.zeros((1, 1))  # as shares of the log's own response, where it shows one
    error: float = 0.0  # the fit's whole error in the outcome that is furthest off, as a share of its spread


@dataclass(frozen=True)
class Method:
    fit: Fit
    fitting: Scheme
    scoring: Scheme
    by_steps: bool = False
    disturbed: bool = False  # its errors last, and do not follow the actions
    drifts: bool = False  # so that its errors are those of a prediction `AHEAD` steps ahead
    missed: Missed = field(default_factory=Missed)
    beside_correction: Mapping[str, Estimate] = field(default_factory=dict)  # if a correction takes up the rest


def memory(fit: Fit, runs: Sequence[Segment]) -> tuple[int | None, bool]:
    """Returns the steps in which the response to an action settles, or None; and whether the plant integrates."""
    longest = max(runs, key=len)
    for length in (LONG, 2 * MOST_LEAD):
        segment = longest.first(length)
        response = fit.predictor.response(segment, fit.settings([segment])[0])
        integrates = response[-1] > 0.5 * response.max()
        if integrates:  # it settles when its slope first fades, though friction may stir it again
            slopes = np.abs(np.diff(response, prepend=0))
            faded = (slopes <= FORGOTTEN * slopes.max()) & (np.arange(len(slopes)) >= slopes.argmax())
            steps = int(np.append(faded, True).argmax())
        else:
            steps = int(np.flatnonzero(response > FORGOTTEN * response.max()).max(initial=-1)) + 1
        settled = steps < 0.7 * len(response)
        if (settled and not integrates) or len(longest) < 2 * length:
            break
    return steps if settled else None, integrates and len(longest) > SHORT


def missed_response(fit: Fit, runs: Sequence[Segment], scheme: Scheme) -> Missed:
    segments = fit.sample(runs, scheme)
    errors = fit.errors(segments, replace(scheme, view=None))
    readings = logged(fit.predictor.spaces, segments) + 0 * errors
    missed, whole = (_influence(fit, values, segments, scheme).sizes / fit.scale[:-1] for values in (errors, readings))
    shares = missed / np.where(whole > 10 * sizes.PRECISION, whole, np.inf)
    return Missed(missed, shares, _distance(fit, errors))


def _influence(fit: Fit, values: np.ndarray, segments: Sequence[Segment], scheme: Scheme) -> Influence:
    return influence(values[:, :-1], scheme.places(segments), actions_of(fit.predictor.spaces, segments))


def fit_log(fit: Fit, runs: Sequence[Segment], delay: int) -> Method:
    """Fits the rows that are not held out. `delay` is the most steps that any dead time may have.

    Short replays come first, since a long one that is far off shows no way back.
    """
    method = _by_steps(fit, runs, delay) or _by_free_runs(fit, runs, delay)
    method.fit.fit_the_unfelt(runs, method.fitting)
    return replace(method, missed=missed_response(method.fit, runs, method.fitting))


def _by_steps(fit: Fit, runs: Sequence[Segment], delay: int) -> Method | None:
    """Moves the fit by short replays. Returns the fit of single steps, if their errors are independent."""
    predictor = fit.predictor
    if predictor.sets != "whole":
        if len(runs) >= 3:
            fit.search([run.first(FIRST_STEPS + run.skipped) for run in runs], Scheme(LONG))
        return None
    steps = Scheme(SHORT, delay, every=1)
    fit.search(runs, steps)
    segments = fit.sample(runs, steps, SEARCHED_ROWS)
    if not _white(fit, segments, steps):
        return None
    # Errors that follow the actions are the model's own. Only a Gymnasium simulator can have them corrected.
    if predictor.of_plant and _influence(fit, fit.errors(segments, steps), segments, steps).shares.max() > DISTURBANCE:
        return None
    fit.refine(fit.sample(runs, steps), steps)
    every = predictor.free_steps(fit.settings(runs[:1])[0])
    return Method(fit, steps, Scheme(SCORED, delay, every), by_steps=True)


def _by_free_runs(fit: Fit, runs: Sequence[Segment], delay: int) -> Method:
    for searched in (False, True):  # what the plant is like depends on the values
        settings = fit.settings(runs[:1])[0]
        steps, integrates = memory(fit, runs)
        if integrates and fit.predictor.free_steps(settings, or_lost=False) > SHORT:
            return _in_segments(fit, runs, delay + min(steps or 0, LONG))
        lead = MOST_LEAD if steps is None else min(steps, MOST_LEAD)
        length = max(LONG, lead)
        if fit.predictor.sets == "whole" and not delay:
            lead = 0
        free = Scheme(length, lead + delay, fit.predictor.free_steps(settings))
        free = _with_enough_lead(fit, runs, free, sizes.TOLERANCE / 5)
        if not searched:
            fit.search(runs, free)

    segments = fit.sample(runs, free)
    fit.refine(segments, free)
    scoring = replace(free, length=SCORED)
    if _white(fit, segments, free):
        return Method(fit, free, scoring)
    trial = fit.copy()
    whitened = replace(free, whitens=True, widening=WIDENING)
    for _ in range(WHITENINGS):
        trial.refine(segments, whitened, evaluations=6)
    if _leaves_a_disturbance(trial, segments, whitened):
        return Method(trial, whitened, scoring, disturbed=True)
    return Method(fit, free, scoring)


def _in_segments(fit: Fit, runs: Sequence[Segment], lead: int) -> Method:
    """A free run of an integrating plant drifts away with any disturbance, so it is fitted only where it stays near."""
    readings = np.isfinite(np.vstack([run.columns for run in runs])).sum(axis=0)
    period = round(sum(map(len, runs)) / readings[readings > 0].min()) or 1  # of the slowest sensor
    short = Scheme(max(SHORT * period, lead), lead, view=detrended, overlap=MOST_ORDER * period)
    short = _with_enough_lead(fit, runs, short, 2 * FORGOTTEN)
    whole = Scheme(LONGEST if max(map(len, runs)) <= LONGEST else SCORED, short.lead, cuts=short.cuts)
    ahead = max(1, AHEAD // period)
    predicted = replace(short, view=partial(innovations, ahead=ahead), overlap=(MOST_ORDER + ahead - 1) * period)
    fit.search(runs, short)
    segments = fit.sample(runs, short)

    if _white(fit, segments, short):  # only the sensor is noisy, as it is in a run's first reading
        level = replace(whole, length=SCORED, view=partial(detrended, slope=False))
        trial = fit.copy()
        parts = trial.sample(runs, level)
        trial.refine(parts, level)
        if _white(trial, parts, level):
            return Method(trial, level, level)

    whitened = replace(short, view=innovations, widening=WIDENING)
    # Where the next reading can be told almost exactly, the log is sampled so fast that innovations are mere rounding.
    oversampled = _distance(fit, fit.errors(segments, whitened)) < sizes.PRECISION
    if oversampled and (method := _staying_close(fit, runs, whole)):
        return method
    trial = fit.copy()
    trial.refine(segments, whitened, evaluations=15)
    if _leaves_a_disturbance(trial, segments, whitened):
        return Method(trial, whitened, predicted, disturbed=True, drifts=True)
    if not oversampled and (method := _staying_close(fit, runs, whole)):
        return method
    fit.refine(segments, short)
    return Method(fit, short, predicted, drifts=True)


def _with_enough_lead(fit: Fit, runs: Sequence[Segment], scheme: Scheme, tolerance: float) -> Scheme:
    """Doubles the lead until replays that start in mid-run follow the simulator's own log, to a share of its spread.

    If none does, as with a hidden clock, the runs are not cut.
    """
    predictor, run = fit.predictor, max(runs, key=len)
    if predictor.sets == "whole" or len(run) <= scheme.length + scheme.lead:
        return scheme
    (settings,) = fit.settings([run])
    lead = scheme.lead
    while len(run) > scheme.length + lead:
        made_up = predictor.own_log(run.first(lead + LONG), settings, scheme.every)
        stops = range(len(made_up), lead + SHORT - 1, -2 * SHORT)
        parts = [made_up.part(stop - SHORT, stop, lead) for stop in stops]
        if _distance(fit, scheme.errors(predictor, [[settings] * len(parts)], parts)[0]) < tolerance:
            return replace(scheme, lead=lead)
        if lead >= MOST_LEAD:
            break
        lead = min(2 * lead + SHORT // 4, MOST_LEAD)
    return replace(scheme, cuts=False)


def _staying_close(fit: Fit, runs: Sequence[Segment], whole: Scheme) -> Method | None:
    """Returns the fit of an integrating plant's free runs, if they stay close to the log."""
    trial = fit.copy()
    segments = trial.sample(runs, whole)
    if _distance(trial, trial.errors(segments, whole)) > FAR:
        return None
    trial.refine(segments, whole, evaluations=12)
    return Method(trial, whole, whole) if _distance(trial, trial.errors(segments, whole)) < CLOSE else None


def _leaves_a_disturbance(fit: Fit, segments: Sequence[Segment], scheme: Scheme) -> bool:
    """Whether the errors of a prediction-error fit are a disturbance's, and not the model's own."""
    errors = fit.errors(segments, replace(scheme, view=None))
    return bool(_influence(fit, errors, segments, scheme).shares.max() < DISTURBANCE)


def _white(fit: Fit, segments: Sequence[Segment], scheme: Scheme) -> bool:
    return sizes.are_white(fit.errors(segments, scheme)[:, :-1], scheme.places(segments), fit.scale[:-1])


def _distance(fit: Fit, errors: np.ndarray) -> float:
    """Returns the error of the outcome that is furthest off, as a share of its spread."""
    errors = errors[:, :-1] / fit.scale[:-1]
    return float(np.nan_to_num(sizes.rms(errors, np.arange(errors.shape[1]))).max())
