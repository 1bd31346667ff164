"""Learning what no parameter explains, as a correction of the simulator's state and reward."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hytq.calibration.columns import ROUNDING
from hytq.calibration.findings import Findings
from hytq.calibration.fitting import Fit
from hytq.calibration.prediction import Predictor
from hytq.calibration.replay import SEED, Play
from hytq.calibration.residuals import PRECISION, WHITE, correlation, rms
from hytq.calibration.ridge import Ridge
from hytq.calibration.schemes import Scheme
from hytq.calibration.scoring import score
from hytq.calibration.segments import longest, places
from hytq.runs.correction import Correction, Features, StateAttribute, situations
from hytq.simulators.shifts.parameters import Parameters
from hytq.spaces.layout import leaves

LEAST_GAIN = 0.2  # of the error that it is meant to remove, for a correction or a dead time to be kept
DRAWS = 2  # each gives two members, one to either side of the best fit
HEADROOM = 1.5  # how far a correction may exceed the largest that the log needs


def with_correction_if_it_helps(
    findings: Findings,
    parameters: Parameters,
    attributes: Sequence[StateAttribute],
    predictor_with: Callable[[Correction], Predictor],
) -> Findings:
    """Learns a correction from single steps. It writes readings into the state, so they must be the whole state."""
    fit = findings.fit
    log = findings.intake.log
    fitted = findings.fitted
    shows_the_state = fit.predictor.access.whole and len(findings.intake.observed) == parameters.spaces.num_columns
    if fit.predictor.plant or not (fitted.wrong.any() and shows_the_state):
        return findings
    steps = fit.by(Scheme(lead=fit.method.fitting.lead, every=1))
    errors = _step_errors(steps, fit.predictor)
    if _sensor_is_noisy(steps, errors, fit.method.scoring.every):
        return findings

    # The state is moved before the step wherever a reward, a mask or an end depends on where the step leads.
    reward_follows = _reward_follows_outcome(steps, parameters)
    moves_first = reward_follows or parameters.offers_masks or bool(log.transitions.terminated.any())
    spaces = parameters.spaces
    is_float = [np.full(leaf.shape or 1, np.dtype(leaf.dtype).kind == "f") for leaf in leaves(spaces.observation)]
    movable = np.flatnonzero(np.concatenate(is_float, axis=None))
    targets = np.zeros_like(errors)
    if fitted.a_reading_is_wrong:
        targets[:, movable] = np.nan_to_num(errors[:, movable])
    if moves_first and targets.any():
        targets[:, movable] = _moves_before_the_step(steps, movable, errors[:, movable])

    delay = int(fit.guess.values.get("action_delay", 0))
    actions = np.concatenate([part.actions[(np.arange(len(part)) - delay).clip(0)] for part in steps.segments])
    states = np.vstack([part.columns[:-1, :-1] for part in steps.segments])
    rows = np.isfinite(errors[:, :-1] + states).all(axis=1)
    points = situations(spaces, states[rows], spaces.simulator_actions(actions[rows]))
    correction = _regressed(points, targets[rows], moves_first, attributes)
    if log.has_rewards and (fitted.wrong[-1] or (moves_first and not reward_follows)):
        targets[:, -1] = np.nan_to_num(_step_errors(steps, predictor_with(correction))[:, -1])
        correction = _regressed(points, targets[rows], moves_first, attributes)

    corrected = replace(fit, predictor=predictor_with(correction))
    (after,) = score(corrected, findings.runs, [fit.guess])
    ratios = (after.error / fitted.error)[fitted.wrong]
    if fitted.a_reading_is_wrong and fitted.wrong[-1]:
        ratios = ratios[:-1]
    if not ratios.mean() < 1 - LEAST_GAIN:
        return findings
    # The missing effect made the intervals wide, and beside the correction they need not be.
    estimates = replace(steps, predictor=corrected.predictor).refined().estimates
    felt = {name: estimate for name, estimate in estimates.items() if estimate.felt}
    return replace(findings, fit=corrected, after=after, final=after, correction=correction, beside_correction=felt)


def _step_errors(fit: Fit, predictor: Predictor) -> np.ndarray:
    """Returns the errors of single steps on the fit's sample, [rows, columns]."""
    return predictor.columns.pooled(predictor.errors([fit.guess], fit.segments, 1)[0])


def _sensor_is_noisy(fit: Fit, step_errors: np.ndarray, every: int) -> bool:
    """Returns whether the errors of single steps are much undone at the next step, which is a sensor's mark."""
    predictor = fit.predictor
    spread = predictor.columns.spread
    noise = predictor.sensor_noise(predictor.errors([fit.guess], fit.segments, every)[0], fit.segments, every)
    undone = correlation(step_errors, places(fit.segments)) < -2 * WHITE
    return bool((undone & (rms(step_errors) > 10 * PRECISION * spread) & (noise > 0.02 * spread)).any())


def _reward_follows_outcome(fit: Fit, parameters: Parameters) -> bool:
    """Returns whether a step's reward changes with where the step leads, under other noise or nudged parameters."""
    segment = longest(fit.segments).first(20)
    play = Play(fit.guess.settings(segment.run), segment, every=1, noisy=True)
    nudged = [play._replace(settings={**play.settings, **nudge}) for nudge in parameters.nudged()]
    first, *others = fit.predictor.replay([play, play._replace(seed=SEED + 1), *nudged])
    changed = np.abs(others - first).max(axis=1) > 1e-3 * ROUNDING * fit.predictor.columns.spread  # [others, columns]
    leads_elsewhere = changed[:, :-1].any(axis=1)
    return not leads_elsewhere.any() or bool(changed[leads_elsewhere, -1].any())


def _moves_before_the_step(fit: Fit, movable: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Returns the change of the movable columns that would move the simulator's step by its errors in them."""
    columns = fit.predictor.columns

    def stepped(nudge: np.ndarray | int) -> np.ndarray:
        segments = [replace(part, columns=part.columns + nudge * columns.spread) for part in fit.segments]
        return (columns.means(fit.predictor.predicted([fit.guess], segments, 1)[0]) / columns.spread)[:, movable]

    nudged = np.stack([stepped(nudge) for nudge in 0.01 * np.eye(len(columns.spread))[movable]], axis=1)
    slopes = np.nan_to_num(nudged - stepped(0)[:, None]) / 0.01  # [rows, nudged column, column]
    normal = slopes @ slopes.swapaxes(1, 2) + 1e-3 * np.eye(len(movable))
    spread = columns.spread[movable]
    return np.linalg.solve(normal, slopes @ np.nan_to_num(errors / spread)[..., None])[..., 0] * spread


def _regressed(
    points: np.ndarray, targets: np.ndarray, moves_first: bool, attributes: Sequence[StateAttribute]
) -> Correction:
    largest = HEADROOM * np.quantile(np.abs(targets), 0.995, axis=0)
    targets = targets.clip(-largest, largest)
    features = Features.around(points, np.random.default_rng(0))
    design = features(points)
    ridge = Ridge(design, targets)
    predicted = design @ ridge.coefficients
    members = [ridge.coefficients]
    rng = np.random.default_rng(1)
    for _ in range(DRAWS):
        error = rms(targets - predicted) * ridge.posterior_error(rng)
        members += [ridge.coefficients - error, ridge.coefficients + error]
    limits = HEADROOM * np.abs(predicted).max(axis=0)
    ends = np.array([points.min(axis=0), points.max(axis=0)])
    return Correction(features, np.array(members), limits, True, moves_first, ends, attributes)
