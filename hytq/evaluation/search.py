"""The worst point of a grid that is too large to try in full."""

import itertools
from collections.abc import Callable, Sequence

Place = tuple[int, ...]  # for each name, the index of its value
SPREAD = 64  # points that stand for the whole grid
ROUNDS = 4


def spread(sizes: Sequence[int]) -> list[Place]:
    """Returns places that fill the grid evenly."""
    from scipy.stats import qmc  # half a second to import

    units = qmc.Sobol(len(sizes), seed=0).random(SPREAD)
    return list(dict.fromkeys(map(tuple, (units * sizes).astype(int).tolist())))


def worst(sizes: Sequence[int], score: Callable[[list[Place]], Sequence[float]]) -> Place:
    """Tries the corners and an even spread, then every change of one value from the worst so far, until none is worse.

    `score` takes many places at once, so that they can run side by side.
    """
    scores: dict[Place, float] = {}

    def lowest(places: list[Place]) -> Place:
        new = [place for place in dict.fromkeys(places) if place not in scores]
        scores.update(zip(new, score(new), strict=True))
        return min(places, key=scores.__getitem__)

    worst = lowest([*_corners(sizes), *spread(sizes)])
    for _ in range(ROUNDS):
        lines = [
            [(*worst[:axis], index, *worst[axis + 1 :]) for index in range(size)] for axis, size in enumerate(sizes)
        ]
        one_change = lowest([worst, *itertools.chain(*lines)])
        if one_change == worst:
            break
        every_change = tuple(lowest([worst, *line])[axis] for axis, line in enumerate(lines))
        worst = lowest([one_change, every_change])
    return worst


def _corners(sizes: Sequence[int]) -> list[Place]:
    """Returns all the corners, or an even spread of them where there are too many."""
    if 2 ** len(sizes) <= SPREAD:
        return list(itertools.product(*[(0, size - 1) for size in sizes]))
    return [
        tuple(high * (size - 1) for high, size in zip(corner, sizes, strict=True))
        for corner in spread([2] * len(sizes))
    ]
