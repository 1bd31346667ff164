"""Choosing how to fit a log, by what the plant is like and by what its errors turn out to be.

| The plant, or its errors | What is fitted |
|---|---|
| The log shows its state, and the errors of single steps are independent | single steps |
| It forgets its start | free runs, which start again from the log if it is unstable |
| It integrates | short segments, whose starts are left open |
| The errors last, and do not follow the actions: a disturbance | their innovations |
"""

from dataclasses import replace
from functools import partial

import numpy as np

from hytq.calibration.autoregression import MOST_ORDER, centred, detrended, innovations
from hytq.calibration.dynamics import FORGOTTEN, free_steps, memory
from hytq.calibration.fitting import Fit, largest_error
from hytq.calibration.replay import Play
from hytq.calibration.residuals import PRECISION, TOLERANCE
from hytq.calibration.schemes import LONG, Scheme
from hytq.calibration.segments import Segments, longest, total_steps

FIRST_STEPS = 8  # of the first replays, where single steps cannot be played
SHORT = 128  # steps of a fitted segment whose start is set, or is left open
SCORED = 5000  # steps of a scored free run of a plant that forgets its start
LONGEST = 30_000  # and of any other
MOST_LEAD = 4000
AHEAD = 10  # steps for which a plant that drifts away is predicted
CLOSE = 0.2  # of the spread: an integrating plant whose free run is this near the log does not drift away
FAR = 2.0  # of the spread: a free run that is this far off is not worth fitting
WHITENINGS = 3  # times that the filter is fitted, since feedback may have biased the first errors
DISTURBANCE = 0.05  # errors are a disturbance's if the actions explain less than this share of their innovations


def fit_log(fit: Fit, delay: int) -> Fit:
    """Fits the rows that are not held out. `delay` is the most steps that any dead time may have.

    Short replays come first, since a long one that is far off shows no way back.
    """
    predictor = fit.predictor
    if predictor.access.whole:
        steps = Scheme(SHORT, delay, every=1)
        fit = fit.by(steps).searched()
        # Errors that follow the actions are the model's own. Only a Gymnasium simulator can have them corrected.
        if fit.is_white and (not predictor.plant or _leaves_a_disturbance(fit)):
            fit = fit.refined()
            scoring = Scheme(SCORED, delay, free_steps(predictor, fit.guess.settings(fit.runs[0].run)))
            return fit.by(steps, scoring, by_steps=True)
    elif len(fit.runs) >= 3:
        openings = [run.first(FIRST_STEPS + run.skipped) for run in fit.runs]
        fit = replace(fit, guess=replace(fit, runs=openings).searched().guess)

    scheme, integrates = _free_run_scheme(fit, delay)
    if not integrates:
        if predictor.takes_arrays and scheme.cuts:  # a replay then takes as long as its longest segment
            scheme = replace(scheme, length=scheme.length // 4)
        fit = fit.by(scheme).searched()
        scheme, integrates = _free_run_scheme(fit, delay)  # what the plant is like depends on the values
    if integrates:
        return _fit_integrating(fit.by(scheme).searched())
    return _fit_settling(fit.by(scheme, replace(scheme, length=SCORED)))


def _free_run_scheme(fit: Fit, delay: int) -> tuple[Scheme, bool]:
    """Returns the segments that suit the plant at this guess, and whether it integrates."""
    predictor = fit.predictor
    run = longest(fit.runs)
    settings = fit.guess.settings(fit.runs[0].run)
    steps, integrates = memory(predictor, fit.guess.settings(run.run), run)
    if integrates and len(run) > SHORT and free_steps(predictor, settings, or_lost=False) > SHORT:
        lead = delay + min(steps or 0, LONG)
        period = _reading_period(fit.runs)
        scheme = Scheme(max(SHORT * period, lead), lead, filter=detrended, overlap=MOST_ORDER * period)
        return _with_enough_lead(fit, scheme, 2 * FORGOTTEN), True
    lead = MOST_LEAD if steps is None else min(steps, MOST_LEAD)
    needs_lead = delay or not predictor.access.whole
    scheme = Scheme(max(LONG, lead), lead + delay if needs_lead else 0, free_steps(predictor, settings))
    return _with_enough_lead(fit, scheme, TOLERANCE / 5), False


def _reading_period(runs: Segments) -> int:
    """Returns the steps between two readings of the slowest sensor."""
    counts = np.isfinite(np.vstack([run.columns[:, :-1] for run in runs])).sum(axis=0)
    return max(1, round(total_steps(runs) / counts[counts > 0].min()))


def _with_enough_lead(fit: Fit, scheme: Scheme, tolerance: float) -> Scheme:
    """Doubles the lead until replays that start in mid-run follow the simulator's own log, to a share of its spread.

    If none does, as with a hidden clock, the runs are not cut.
    """
    predictor = fit.predictor
    run = longest(fit.runs)
    lead = scheme.lead
    if predictor.access.whole or len(run) <= scheme.length + lead:
        return scheme
    while len(run) > scheme.length + lead:
        segment = run.first(lead + LONG)
        (path,) = predictor.replay([Play(fit.guess.settings(run.run), segment, scheme.every)])
        columns = np.where(np.isnan(segment.columns), np.nan, np.vstack([segment.columns[0], path]))
        made_up = replace(segment, columns=columns)
        parts = [made_up.part(stop - SHORT, stop, lead) for stop in range(len(segment), lead + SHORT - 1, -2 * SHORT)]
        if largest_error(predictor.columns.relative(scheme.errors(predictor, [fit.guess], parts)[0])) < tolerance:
            return replace(scheme, lead=lead)
        if lead >= MOST_LEAD:
            break
        lead = min(2 * lead + SHORT // 4, MOST_LEAD)
    return replace(scheme, cuts=False)


def _leaves_a_disturbance(fit: Fit) -> bool:
    """Returns whether the errors are a disturbance's, and not the model's own."""
    return fit.influence.shares.max() < DISTURBANCE


def _fit_settling(fit: Fit) -> Fit:
    """Fits free runs, and whitens their errors if those last and are a disturbance's."""
    fit = fit.refined()
    if fit.is_white:
        return fit
    whitened = fit.by(fit.method.fitting, fit.method.scoring, disturbed=True)
    for _ in range(WHITENINGS):
        whitened = whitened.refined(evaluations=6)
    return whitened if _leaves_a_disturbance(whitened) else fit


def _fit_integrating(fit: Fit) -> Fit:
    """Goes on from a fit of short segments. Free runs drift with any disturbance, so they serve only if close."""
    short = fit.method.fitting
    whole = Scheme(LONGEST if len(longest(fit.runs)) <= LONGEST else SCORED, short.lead, cuts=short.cuts)
    period = _reading_period(fit.runs)
    ahead = max(1, AHEAD // period)
    predicted = replace(short, filter=partial(innovations, ahead=ahead), overlap=(MOST_ORDER + ahead - 1) * period)

    if fit.is_white:  # only the sensor is noisy, as it is in a run's first reading
        trial = fit.by(replace(whole, length=SCORED, filter=centred)).refined()
        if trial.is_white:
            return trial

    whitened = fit.by(replace(short, filter=innovations), predicted, disturbed=True, drifts=True)
    # Where the next reading can be told almost exactly, the log is sampled so fast that innovations are mere rounding.
    if largest_error(whitened.errors) < PRECISION:
        best = _if_close(fit.by(whole)) or _if_disturbed(whitened)
    else:
        best = _if_disturbed(whitened) or _if_close(fit.by(whole))
    return best or fit.by(short, predicted, drifts=True).refined()


def _if_disturbed(fit: Fit) -> Fit | None:
    fit = fit.refined(evaluations=15)
    return fit if _leaves_a_disturbance(fit) else None


def _if_close(fit: Fit) -> Fit | None:
    if largest_error(fit.errors) > FAR:
        return None
    fit = fit.refined(evaluations=12)
    return fit if largest_error(fit.errors) < CLOSE else None
