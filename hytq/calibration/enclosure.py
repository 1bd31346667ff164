"""Widening the family for training until its replays enclose the log."""

import itertools
from dataclasses import replace

import numpy as np

from hytq.calibration.findings import Findings
from hytq.calibration.prediction import Guess
from hytq.calibration.scoring import scored_samples
from hytq.calibration.segments import is_held_out

MOST_DOUBLINGS = 7
MOST_CORNERS = 16


def with_enclosing_family(findings: Findings) -> Findings:
    """Doubles the intervals until replays at the family's corners enclose the held-out readings."""
    fit = findings.fit
    if fit.method.drifts or not (findings.final.a_reading_is_wrong and (fit.ranges or findings.unlogged)):
        return replace(findings, doublings=0, enclosed=None)
    while True:
        findings = replace(findings, enclosed=_enclosed_share(findings))
        if findings.encloses or findings.widened == fit.ranges or findings.doublings == MOST_DOUBLINGS:
            return findings
        findings = replace(findings, doublings=findings.doublings + 1)


def _enclosed_share(findings: Findings) -> float:
    fit = findings.fit
    box = {**findings.widened, **findings.unlogged}
    if 2 ** len(box) <= MOST_CORNERS:
        corners = np.array([*itertools.product((0, 1), repeat=len(box))])
    else:
        corners = np.random.default_rng(0).integers(2, size=(MOST_CORNERS, len(box)))
    _, segments = scored_samples(fit, findings.runs)
    guesses = [fit.guess]
    for corner in corners:
        point = {name: box[name][end] for name, end in zip(box, corner, strict=True)}
        guesses.append(Guess({}, starts={part.run: {**fit.guess.settings(part.run), **point} for part in segments}))
    errors = fit.method.scoring.errors(fit.predictor, guesses, segments)[:, is_held_out(segments), :-1]
    slack = (2.5 * findings.final.noise.usual + 1e-3 * findings.spread)[fit.predictor.columns.source[:-1]]
    inside = (errors.min(axis=0) <= slack) & (errors.max(axis=0) >= -slack)
    return int(inside.sum()) / max(1, int(np.isfinite(errors[0]).sum()))
