"""The last stage: a search on the return itself, from the controller's own behaviour, through the actors."""

import math

import numpy as np

from hytq import files
from hytq.config.ranges import Ranges
from hytq.evolution import Evolution
from hytq.learner.fitting.cache import Cache
from hytq.learner.loops.collecting import Collector
from hytq.learner.loops.drawing import Nominal
from hytq.learner.loops.session import Session
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser

WIDTH = 8
DEVIATIONS = {"w": 0.07, "b": 0.07, "head": 0.012, "bias": 0.012}  # of the first generation
GENERATIONS, REPORTS = 180, 10  # that the steps are shared among, if they suffice; and how often the state is saved


def searched(
    session: Session, collector: Collector, drawing: Nominal, cache: Cache, worst: np.ndarray
) -> tuple[ActorPolicy, bool]:
    """The policy, and whether the search was cut short. It goes on from its last saved generation.

    `worst` holds each limit's worst point for the controller.
    """
    run, config, path = session.run, session.run.config, session.folder.path / "search.npz"
    budget = (config.search_steps or 0) // (config.horizon or 1)
    size = 2 ** int(np.clip(math.log2(max(1, budget / GENERATIONS)) // 2 + 2.5, 4 + run.takes_arrays, 7))
    episodes = max(8 if run.takes_arrays else 2, round(budget / GENERATIONS / size))
    generations, share = max(1, budget // (size * episodes)), size // (2 if run.takes_arrays else 16)
    first = networks.first_weights(
        "shortcut", np.random.default_rng([config.seed, 14]), run.spaces, WIDTH, run.spaces.action_size
    )
    rows = cache.offline if len(cache.offline) else cache.online
    standardiser = Standardiser.fit(run.spaces, rows.observations[:, : run.spaces.num_columns])

    def policy(points: np.ndarray) -> ActorPolicy:
        parts = np.split(points.astype(np.float32), np.cumsum([x.size for x in first.values()])[:-1], axis=1)
        weights = {name: part.reshape(-1, *like.shape) for (name, like), part in zip(first.items(), parts, strict=True)}
        return ActorPolicy(run.spaces, None, Function("shortcut", weights, np.zeros(1, np.int64), standardiser))

    deviations = np.concatenate([np.full(x.size, DEVIATIONS[name]) for name, x in first.items()])
    search, done = Evolution(np.concatenate([x.ravel() for x in first.values()]).astype(float), deviations), 0
    if path.exists() and (stored := files.read(path, "search")).content["iteration"] == session.checkpoint.iteration:
        search, done = Evolution(**stored.arrays, multiplier=stored.content["multiplier"]), stored.content["generation"]
    session.begin(
        "the search",
        f"searching on the return (--search-steps): {generations} generations of {size} policies × {episodes} episodes",
    )
    for generation in range(done, generations):
        rng, points = (
            np.random.default_rng([config.seed, generation, 15]),
            drawing.points(10**6 + generation, episodes, False),
        )
        if config.limit and config.uncertain:  # a limit has its own worst plant, which is usually a corner
            ranges = Ranges(config.uncertain)
            points[::2] = ranges.points(ranges.unit(points[::2]).round())
            points[::4] = worst[rng.integers(len(worst), size=len(points[::4]))]
        members = search.population(rng, size)
        result = collector.population(policy(members), size, share, points, generation)
        peaks = np.array([one for found in result.findings for one in found["peaks"]]).reshape(
            size, episodes, -1 if config.limit else 0
        )
        pace = 2 * min(1.0, 0.1 + 2 * (1 - generation / generations))
        search = search.updated(
            members, result.returns.reshape(size, episodes), peaks / np.array(run.margins), config.risk / 4, pace
        )
        scalars = {"search/return": float(np.median(result.returns.reshape(size, -1).mean(axis=1)))}
        if config.limit:
            scalars |= {"search/multiplier": search.multiplier, "search/broken": float((peaks > 0).any(axis=2).mean())}
        session.show((generation + 1) * result.steps, scalars)
        if (late := session.must_end()) or not (generation + 1) % max(1, generations // REPORTS):
            about = {
                "iteration": session.checkpoint.iteration,
                "generation": generation + 1,
                "multiplier": search.multiplier,
            }
            files.write_arrays(path, "search", about, {"mean": search.mean, "deviations": search.deviations})
            session.say(f"generation {generation + 1}/{generations}, return {scalars['search/return']:.4g}")
        if late:
            return policy(search.mean[None]), generation + 1 < generations
    return policy(search.mean[None]), False
