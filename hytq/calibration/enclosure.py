"""The family for training: twice the intervals, and wider where that is needed to enclose the log."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hytq.calibration.fitting import Ends
from hytq.calibration.methods import Method
from hytq.calibration.scoring import Judgement, scored_sample
from hytq.calibration.segments import Segment, is_held_out, sources
from hytq.config.ranges import Ranges

ENCLOSED = 0.95  # of the held-out readings
MOST_DOUBLINGS = 7
MOST_CORNERS = 16


class Enclosure(NamedTuple):
    family: Ends
    share: float | None = None  # of the held-out readings that its replays enclose, if that was measured
    doublings: int = 0


def widened(method: Method, ranges: Ends, doublings: int) -> Ends:
    box = Ranges(ranges, logarithmic=True)
    estimates = [method.beside_correction.get(name, method.fit.found[name]) for name in ranges]
    middle, *ends = box.unit(np.array([(x.value, x.low, x.high) for x in estimates], float).reshape(-1, 3).T)
    margins = 2 ** (1 + doublings) * (ends - middle) + (2**doublings - 1) * np.array([[-0.01], [0.01]])
    lows, highs = (box.settings(box.nearest(end)) for end in (middle + margins).clip(0, 1))
    values = method.fit.values
    return {name: (min(lows[name], values[name]), max(highs[name], values[name])) for name in ranges}


def enclosing(
    method: Method, runs: Sequence[Segment], judgement: Judgement, ranges: Ends, unlogged: Ends, doublings: int = 0
) -> Enclosure:
    """Doubles the family until replays at its corners enclose the held-out readings.

    `unlogged` are the disturbances that training draws from a range, and that the log does not show.
    """
    family = widened(method, ranges, doublings)
    if method.drifts or not judgement.wrong[:-1].any() or not (ranges or unlogged):
        return Enclosure(widened(method, ranges, 0))
    segments = [part for part in scored_sample(method, runs) if part.fitted < len(part)]
    while True:
        share = _enclosed_share(method, segments, judgement, {**family, **unlogged})
        if share >= ENCLOSED or family == ranges or doublings == MOST_DOUBLINGS:
            return Enclosure(family, share, doublings)
        doublings += 1
        family = widened(method, ranges, doublings)


def _enclosed_share(method: Method, segments: Sequence[Segment], judgement: Judgement, box: Ends) -> float:
    fit, source = method.fit, sources(method.fit.predictor.spaces)[:-1]
    if 2 ** len(box) <= MOST_CORNERS:
        corners = np.array([*itertools.product((0, 1), repeat=len(box))])
    else:
        corners = np.random.default_rng(0).integers(2, size=(MOST_CORNERS, len(box)))
    points = [{name: box[name][end] for name, end in zip(box, corner, strict=True)} for corner in corners]
    candidates = [[{**settings, **point} for settings in fit.settings(segments)] for point in [{}, *points]]
    errors = method.scoring.errors(fit.predictor, candidates, segments)[:, is_held_out(segments), :-1]
    slack = 2.5 * judgement.noise[source] + 1e-3 * fit.predictor.spread[source]
    inside = (errors.min(axis=0) <= slack) & (errors.max(axis=0) >= -slack)
    counted = np.isfinite(errors[0])
    return float(inside[counted].mean()) if counted.any() else 0.0
