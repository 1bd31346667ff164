"""A search on the return itself, from the controller's own behaviour, through the actors.

Under limits, a quarter of each generation's episodes are hard ones: those in which the policy has lately come nearest
to a limit, at that limit's worst point.
"""

import math
from collections.abc import Callable
from typing import cast

import numpy as np

from hytq import files
from hytq.config.modes import ReturnSearch
from hytq.config.ranges import Ranges
from hytq.control import worst_case
from hytq.control.evolution import Evolution
from hytq.files import under
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import Population
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.runs import migrations
from hytq.runs.selection import SEARCH
from hytq.scenarios import Scenarios
from hytq.training.nature import nature_of
from hytq.training.session import Candidates, Session

WIDTH = 8
DEVIATIONS = {"w": 0.07, "b": 0.07, "head": 0.012, "bias": 0.012}  # of the first generation
GENERATIONS = 180  # that the steps are shared among, if they suffice
REPORTS = 10  # how often the state is saved
REFRESH = 15  # generations between two searches for hard episodes


def search(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    base = cast(Regulator, session.run.base)
    if not session.folder.holds_progress():
        session.folder.write_policy(base)
    return candidates | {SEARCH: base.over(Search(session, runner).run())}


class Search:
    def __init__(self, session: Session, runner: Runner) -> None:
        self._session = session
        self._runner = runner
        self._drawing = nature_of(session.run.hytq, under("training/nature", session.checkpoint.state))
        self._play = runner.play
        self._run = run = session.run
        self._path = session.folder.path / "search.npz"

        budget = cast(ReturnSearch, run.hytq.search).search_steps // run.hytq.horizon  # in episodes
        self._size = 2 ** int(np.clip(math.log2(max(1, budget / GENERATIONS)) // 2 + 2.5, 4 + run.takes_arrays, 7))
        self._episodes = max(8 if run.takes_arrays else 2, round(budget / GENERATIONS / self._size))
        self._generations = max(1, budget // (self._size * self._episodes))
        self._hard_episodes = math.ceil(self._episodes / 4) if run.hytq.limits else 0

        rng = np.random.default_rng([run.hytq.seed, 14])
        self._first = networks.first_weights("shortcut", rng, run.spaces, WIDTH, run.spaces.action_size)
        rows = session.folder.read_offline() or session.folder.read_online(0)
        self._standardiser = Standardiser.fit(run.spaces, rows.observations[:, : run.spaces.num_columns])

    def run(self) -> Policy:
        """Returns the policy. It goes on from its last saved generation."""
        evolution, hard, done = self._saved()
        sizes = f"{self._generations} generations of {self._size} policies × {self._episodes} episodes"
        self._session.say(f"searching on the return (--search-steps): {sizes}")
        while done < self._generations:
            rng = np.random.default_rng([self._run.hytq.seed, done, 15])
            if self._hard_episodes and not (done % REFRESH and len(hard.seeds)):
                hard = self._refreshed(hard, evolution, rng)
            evolution, scalars = self._generation(done, evolution, hard, rng)
            done += 1
            steps = done * self._size * self._episodes * self._run.hytq.horizon
            self._session.show(scalars, steps)
            self._session.report(scalars, steps)
            self._session.advance("searching", done, self._generations, f"return {scalars['search/return']:.4g}")
            late = self._session.must_end()
            if late or done == self._generations or not done % max(1, self._generations // REPORTS):
                self._save(evolution, hard, done)
            if late:
                break
        self._session.cut_short = done < self._generations
        return self._policy(evolution.mean[None])

    def _generation(
        self, number: int, evolution: Evolution, hard: Scenarios, rng: np.random.Generator
    ) -> tuple[Evolution, dict[str, float]]:
        """Returns the next distribution, and this one's scalars."""
        ordinary = self._episodes - self._hard_episodes
        scenarios = Scenarios.at(self._drawing.draw(rng, ordinary), rng)
        scenarios = scenarios.then(hard.take(rng.permutation(len(hard.seeds))[: self._hard_episodes]))
        members = evolution.population(rng, self._size)
        population = cast(Regulator, self._run.base).over(self._policy(members, Population))
        trials = self._play(population, scenarios.for_members(self._size), Options(tolerant=True))
        returns = trials.returns.reshape(self._size, -1)[:, :ordinary]
        peaks = trials.peaks.reshape(self._size, len(scenarios.seeds), len(self._run.margins))
        pace = 2 * min(1.0, 0.1 + 2 * (1 - number / self._generations))
        evolution = evolution.updated(members, returns, peaks / np.array(self._run.margins), pace)

        scalars = {"search/return": float(np.median(returns.mean(axis=1)))}
        if self._hard_episodes:
            scalars["search/multiplier"] = evolution.multiplier
            scalars["search/broken"] = float((peaks[:, :ordinary] > 0).any(axis=2).mean())
        return evolution, scalars

    def _refreshed(self, hard: Scenarios, evolution: Evolution, rng: np.random.Generator) -> Scenarios:
        """The episodes that are hardest for the distribution's mean, and as many of the latest older ones."""
        policy = cast(Regulator, self._run.base).over(self._policy(evolution.mean[None]))

        def peaks_of(scenarios: Scenarios) -> np.ndarray:
            return self._play(policy, scenarios).peaks

        ranges = Ranges(self._run.hytq.uncertain)
        effort, episodes = (128, 512) if self._run.takes_arrays else (16, 32)
        newest = worst_case.find(peaks_of, ranges, len(self._run.margins), effort, episodes, rng).hardest
        return newest.then(hard.take(slice(len(newest.seeds))))

    def _policy(self, points: np.ndarray, kind: Callable[..., Policy] = ActorPolicy) -> Policy:
        """A policy with a slot for each row of weights."""
        ends = np.cumsum([like.size for like in self._first.values()])
        parts = zip(self._first.items(), np.split(points.astype(np.float32), ends[:-1], axis=1), strict=True)
        weights = {name: part.reshape(-1, *like.shape) for (name, like), part in parts}
        actor = Function("shortcut", weights, np.zeros(1, np.int64), self._standardiser)
        return kind(self._run.spaces, None, actor)

    def _saved(self) -> tuple[Evolution, Scenarios, int]:
        """Returns the distribution, the hard episodes and the number of generations that are done."""
        mean = np.concatenate([like.ravel() for like in self._first.values()]).astype(float)
        deviations = np.concatenate([np.full(like.size, DEVIATIONS[name]) for name, like in self._first.items()])
        evolution = Evolution(mean, deviations)
        hard = Scenarios(np.zeros((0, len(self._run.hytq.uncertain))), np.zeros(0, int))
        stored = migrations.read(self._path, "search") if self._path.exists() else None
        if not stored or stored.content["iteration"] != self._session.checkpoint.iteration:
            return evolution, hard, 0
        arrays = stored.arrays
        content = stored.content
        evolution = Evolution(arrays["mean"], arrays["deviations"], content["multiplier"])
        return evolution, Scenarios(arrays["points"], arrays["seeds"]), content["generation"]

    def _save(self, evolution: Evolution, hard: Scenarios, done: int) -> None:
        about = {
            "iteration": self._session.checkpoint.iteration,
            "generation": done,
            "multiplier": evolution.multiplier,
        }
        arrays = {
            "mean": evolution.mean,
            "deviations": evolution.deviations,
            "points": hard.points,
            "seeds": hard.seeds,
        }
        files.write_arrays(self._path, "search", about, arrays)
