"""Nature's side of a family: which parameters θ to play, and what each row is worth.

With J(θ) the policy's return and A the tail, the objective is the mean of J over the worst share A of the box,

    max_g  g − E_θ[(g − J(θ))₊] / A

so nature's answer to a policy is a density on θ: 1/A where J is below g, and 0 elsewhere. Densities are held at a few
hundred evenly spread *sites*, each standing for the points nearest to it.
"""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.spatial import KDTree, distance
from scipy.stats import qmc

from hytq.config.ranges import Ranges
from hytq.files import Arrays
from hytq.training.nature import Nature

if TYPE_CHECKING:
    from hytq.learner.buffer import ReplayBuffer

SITES = 256
UNIFORM_DRAWS = 0.25  # the share of the episodes that ignores nature's answers
UNIFORM_FIT = 0.1  # and the share of the fit
CORNERS = EDGES = 0.125  # shares of the episodes that are moved there
REWEIGHING = 1 + 1 / 32  # the growth of the rows after which they are all weighed anew
_BANDWIDTHS = np.geomspace(1, 0.03, 7)  # in widths of the box
_MEMORIES = np.array([32, 128, 512, 2048])  # episodes, after which a return counts 1/e as much


def answer(values: np.ndarray, masses: np.ndarray, tail: float) -> np.ndarray:
    """The density, over `masses` that sum to 1, that keeps the lowest share `tail` of `values`. Ties share evenly."""
    _, level = np.unique(values, return_inverse=True)
    mass = np.bincount(level, masses)
    return (np.clip(tail - (np.cumsum(mass) - mass), 0, mass) / mass / tail)[level]


class Adversary(Nature):
    """`state` is all that it remembers. With a tail of 1 it draws uniformly, and weighs all rows alike."""

    def __init__(self, ranges: Ranges, tail: float, state: Arrays) -> None:
        self._ranges = ranges
        self._tail = tail
        sites, counts = np.unique(ranges.unit(ranges.points(_spread(ranges, SITES))), axis=0, return_counts=True)
        self._tree = KDTree(sites)
        self._masses = counts / SITES
        squares = distance.cdist(sites, sites, "sqeuclidean")
        self._kernels = np.exp(-squares / (2 * _BANDWIDTHS[:, None, None] ** 2)) + 1e-12  # far from all, the mean
        self._has_weighed = False  # in this launch
        self.state = {
            "answers": np.ones(len(sites)),  # the average of nature's answers
            "played": np.zeros(len(sites)),  # the sum, over episodes, of the density that each was drawn from
            "recent": np.zeros((2, len(_MEMORIES), len(sites))),  # sums of returns, and numbers of episodes
            "errors": np.zeros((len(_BANDWIDTHS), len(_MEMORIES))),  # in predicting each batch from those before
            "rounds": np.zeros(1),
            "ratios": np.ones(len(sites)),  # by which the rows were last weighed
            "weighed": np.zeros(1, int),  # how many rows had come by then
        } | state

    def draw(self, rng: np.random.Generator, episodes: int) -> np.ndarray:
        """[episodes, P] points."""
        ranges = self._ranges
        pool = ranges.points(rng.random((16 * SITES + episodes, len(ranges.names))))
        if self._tail == 1:
            return pool[:episodes]
        odds = self._mixed(UNIFORM_DRAWS)[self._sites(pool)]
        points = rng.choice(pool, episodes, p=odds / odds.sum())
        # The worst point usually lies on the boundary, which a density never draws. A whole number's ends need no help.
        luck = rng.random((episodes, 1))
        axis = rng.integers(len(ranges.names), size=(episodes, 1))
        moved = (luck < CORNERS) | ((luck < CORNERS + EDGES) & (axis == np.arange(len(ranges.names))))
        return np.where(moved & ~ranges.whole, ranges.points(ranges.unit(points).round()), points)

    def observe(self, points: np.ndarray, returns: np.ndarray) -> float:
        """Answers the policy that earned these returns, and estimates its tail's return.

        J is a kernel average of recent returns, as wide and as far back as has best predicted new ones. Where returns
        are mostly luck that is wide and far, so one bad episode does not make a bad plant. In the average, answers
        count in proportion to their round, since early policies say little of late ones.
        """
        old = self.state
        sites = self._sites(points)
        kept = np.exp(-len(returns) / _MEMORIES)
        sums, counts = (np.bincount(sites, each, len(self._masses)) for each in (returns, None))
        misses = self._regressed(old["recent"]) - sums / np.maximum(counts, 1)
        errors = kept[2] * old["errors"] + misses**2 @ counts
        recent = kept[:, None] * old["recent"] + np.array([sums, counts])[:, None]
        values = self._regressed(recent)[np.unravel_index(errors.argmin(), errors.shape)]
        new = answer(values.astype(np.float32), self._masses, self._tail)  # float32, so that equal returns tie
        rounds = old["rounds"] + 1
        played = old["played"] + len(returns) * self._mixed(UNIFORM_DRAWS)
        answers = old["answers"] + (new - old["answers"]) * 2 / (rounds + 2)
        self.state = old | {"answers": answers, "played": played, "recent": recent, "errors": errors, "rounds": rounds}
        return float(self._masses * new @ values)

    def weigh(self, buffer: "ReplayBuffer") -> None:
        """It reads every row, so a long run does it ever more seldom. Until the next time, new rows count 1."""
        if self._tail == 1 or not self.state["rounds"][0]:
            return
        rows = buffer.dropped + len(buffer.online)
        if rows > REWEIGHING * self.state["weighed"][0]:
            played = self.state["played"] / (self._masses @ self.state["played"])
            self.state = self.state | {"ratios": self._mixed(UNIFORM_FIT) / played, "weighed": np.array([rows])}
        elif self._has_weighed:
            return
        parameters = buffer.online.extras["parameters"]
        starts = np.flatnonzero(np.r_[True, (parameters[1:] != parameters[:-1]).any(axis=1)])  # of episodes
        ratios = self.state["ratios"][self._sites(parameters[starts])]
        weights = np.repeat(ratios, np.diff(starts, append=len(parameters)))
        weights[max(0, self.state["weighed"][0] - buffer.dropped) :] = 1
        buffer.set_row_weights(weights)
        self._has_weighed = True

    def validation_points(self, episodes: int) -> np.ndarray:
        """Evenly spread points, each twice so that luck can be told from θ. Below a tail of 1 they include corners."""
        ranges = self._ranges
        count = math.ceil(episodes / 2)
        unit = _spread(ranges, count)
        free = np.flatnonzero(~ranges.whole)
        moved = np.zeros(count, bool)
        for corner in itertools.islice(itertools.product((0, 1), repeat=len(free)), count * (self._tail < 1)):
            nearest = np.argmin(np.where(moved, np.inf, np.abs(unit[:, free] - corner).sum(axis=1)))
            unit[nearest, free] = corner
            moved[nearest] = True
        return np.repeat(ranges.points(unit), 2, axis=0)[:episodes]

    def tail_return(self, points: np.ndarray, returns: np.ndarray) -> float:
        """The mean return over the worst share of the points, without the spread that luck explains."""
        _, place, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        means = np.bincount(place, returns) / counts
        masses = counts / len(returns)
        mean = returns.mean()
        variance = ((returns - means[place]) ** 2).sum() / max(len(returns) - len(counts), 1)  # at one point
        luck = variance * (len(counts) - 1) / len(returns)
        spread = masses @ (means - mean) ** 2
        values = mean + (math.sqrt(1 - luck / spread) if spread > luck else 0) * (means - mean)
        return float(masses * answer(values, masses, self._tail) @ values)

    def _mixed(self, uniform: float) -> np.ndarray:
        return uniform + (1 - uniform) * self.state["answers"]

    def _sites(self, points: np.ndarray) -> np.ndarray:
        return self._tree.query(self._ranges.unit(points))[1]

    def _regressed(self, recent: np.ndarray) -> np.ndarray:
        """J, [bandwidths, memories, sites]."""
        sums, counts = np.einsum("bij,kmj->kbmi", self._kernels, recent)
        return sums / np.maximum(counts, 1e-300)


def _spread(ranges: Ranges, count: int) -> np.ndarray:
    """[count, P] places that fill the unit cube evenly."""
    bits = (count - 1).bit_length()
    return qmc.Sobol(len(ranges.names), scramble=False).random_base2(bits)[:count] + 0.5 / 2**bits
