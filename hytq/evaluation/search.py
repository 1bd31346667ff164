"""The worst point of a grid that is too large to try in full."""

import itertools
from collections.abc import Callable, Sequence

Place = tuple[int, ...]  # for each name, the index of its value
SPREAD = 64  # points that stand for the whole grid
ROUNDS = 4


def spread(sizes: Sequence[int]) -> list[Place]:
    """Places that fill the grid evenly."""
    from scipy.stats import qmc  # half a second to import

    units = qmc.Sobol(len(sizes), seed=0).random(SPREAD)
    return [*dict.fromkeys(map(tuple, (units * sizes).astype(int).tolist()))]


def worst(sizes: Sequence[int], score: Callable[[list[Place]], Sequence[float]]) -> Place:
    """Tries the corners and an even spread, then every change of one value from the worst so far, until none is worse.

    `score` takes many places at once, so that they can run side by side.
    """
    known: dict[Place, float] = {}

    def lowest(places: list[Place]) -> Place:
        new = [place for place in dict.fromkeys(places) if place not in known]
        known.update(zip(new, score(new), strict=True))
        return min(places, key=known.__getitem__)

    ends = [(0, size - 1) for size in sizes]
    few = 2 ** len(sizes) <= SPREAD
    halves = itertools.product((0, 1), repeat=len(sizes)) if few else spread([2] * len(sizes))
    corners = [tuple(end[half] for end, half in zip(ends, corner, strict=True)) for corner in halves]
    best = lowest([*corners, *spread(sizes)])
    for _ in range(ROUNDS):
        lines = [[(*best[:at], one, *best[at + 1 :]) for one in range(size)] for at, size in enumerate(sizes)]
        single = lowest([best, *itertools.chain(*lines)])
        if single == best:
            break
        together = tuple(lowest([best, *line])[at] for at, line in enumerate(lines))  # each name's worst change
        best = lowest([single, together])
    return best
