"""The search: a small network of departures from the controller, which the optimiser tunes from no departure."""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from hytq import files
from hytq.config.modes import ReturnSearch
from hytq.control.evolution import Evolution, Fitness
from hytq.control.optimiser import Optimiser
from hytq.control.rig import Rig
from hytq.policies import networks
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.policy import Policy
from hytq.policies.scripted import Population
from hytq.rollout.runner import Runner
from hytq.runs import migrations
from hytq.runs.selection import SEARCH
from hytq.scenarios import Scenarios
from hytq.training.nature import nature_of
from hytq.training.session import Candidates, Session

WIDTH = 8
DEVIATIONS = {"w": 0.07, "b": 0.07, "head": 0.012, "bias": 0.012}  # of each kind of weight, in the first generation
GENERATIONS = 180  # that the steps are shared among, if they suffice
SAVES = 10  # of the state, in a search
REFRESH = 15  # generations between two searches for hard episodes
_WEIGHTS_STREAM = 14  # of random numbers
_GENERATIONS_STREAM = 15


class _Sizes(NamedTuple):
    generations: int
    members: int
    episodes: int  # of each member

    @classmethod
    def within(cls, budget: int, takes_arrays: bool) -> "_Sizes":
        """Shares out a budget of episodes. The population grows with the square root of a generation's share."""
        share = max(1, budget / GENERATIONS)
        members = int(np.clip(2 ** (math.log2(share) // 2 + 2), 32 if takes_arrays else 16, 128))
        episodes = max(8 if takes_arrays else 2, round(share / members))
        return cls(max(1, budget // (members * episodes)), members, episodes)


@dataclass
class _State:
    evolution: Evolution
    hard: Scenarios
    generation: int = 0  # how many are done


def search(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Goes on from the last saved generation, and adds the mean of the final one to the candidates."""
    if not session.folder.holds_progress():
        session.folder.write_policy(session.base)  # until a test on fresh episodes says otherwise
    return candidates | {SEARCH: _Search(session, Rig.of(session, runner)).run()}


class _Search:
    def __init__(self, session: Session, rig: Rig) -> None:
        self._session = session
        self._rig = rig
        self._plan = plan = session.run.hytq
        self._path = session.folder.path / "search.npz"
        self._nature = nature_of(plan, files.under("training/nature", session.checkpoint.state))
        self._sizes = _Sizes.within(cast(ReturnSearch, plan.search).search_steps // plan.horizon, rig.takes_arrays)
        hard_episodes = math.ceil(self._sizes.episodes / 4) if plan.limits else 0
        self._optimiser = Optimiser(rig, self._population, self._sizes.members, hard_episodes)

        spaces = session.run.spaces
        rng = np.random.default_rng([plan.seed, _WEIGHTS_STREAM])
        self._first_weights = networks.first_weights("shortcut", rng, spaces, WIDTH, spaces.action_size)
        rows = session.folder.read_offline() or session.folder.read_online(0)
        self._standardiser = Standardiser.fit(spaces, rows.observations)

    def run(self) -> Policy:
        session = self._session
        generations, members, episodes = self._sizes
        session.say(f"the search has {generations} generations of {members} policies × {episodes} episodes")
        state = self._load()
        while state.generation < generations:
            fitness = self._advance(state)
            self._report(state, fitness)
            ends = session.must_end() or state.generation == generations
            if ends or not state.generation % max(1, generations // SAVES):
                self._save(state)
            if ends:
                break
        session.cut_short = state.generation < generations
        return session.base.over(ActorPolicy(session.run.spaces, None, self._actors(state.evolution.mean[None])))

    def _advance(self, state: _State) -> Fitness:
        """Plays one generation. Its random numbers follow from its number, so a resumed search has the same bits."""
        optimiser = self._optimiser
        number = state.generation
        rng = np.random.default_rng([self._plan.seed, number, _GENERATIONS_STREAM])
        if optimiser.hard_episodes and not (state.hard and number % REFRESH):
            episodes = 512 if self._rig.takes_arrays else 32
            state.hard, _ = optimiser.hardened(state.evolution.mean, state.hard, episodes, rng)
        points = self._nature.draw(rng, self._sizes.episodes - optimiser.hard_episodes)
        ordinary = Scenarios.at(points, rng)
        learning_rate = 2 * min(1.0, 0.1 + 2 * (1 - number / self._sizes.generations))
        state.evolution, fitness = optimiser.generation(state.evolution, ordinary, state.hard, learning_rate, rng)
        state.generation += 1
        return fitness

    def _report(self, state: _State, fitness: Fitness) -> None:
        median = float(np.median(fitness.returns.mean(axis=1)))
        scalars = {"search/return": median}
        if self._plan.limits:
            ordinary_peaks = fitness.peaks[:, : fitness.returns.shape[1]]
            scalars["search/broken"] = float((ordinary_peaks > 0).any(axis=2).mean())
            scalars["search/multiplier"] = state.evolution.multiplier
        steps = state.generation * self._sizes.members * self._sizes.episodes * self._plan.horizon
        self._session.report(scalars, steps)
        self._session.advance("searching", state.generation, self._sizes.generations, f"return {median:.4g}")

    def _population(self, members: np.ndarray) -> Policy:
        return self._session.base.over(Population(self._session.run.spaces, None, self._actors(members)))

    def _actors(self, members: np.ndarray) -> Function:
        """Returns the network of each of the [members, parameters]."""
        weights = {}
        rest = members.astype(np.float32)
        for name, first in self._first_weights.items():
            part, rest = np.hsplit(rest, [first.size])
            weights[name] = part.reshape(-1, *first.shape)
        return Function("shortcut", weights, np.zeros(1, np.int64), self._standardiser)

    def _load(self) -> _State:
        """A saved search is dropped if the learner has gone on since."""
        stored = migrations.read(self._path, "search") if self._path.exists() else None
        if stored and stored.content["iteration"] == self._session.checkpoint.iteration:
            arrays = stored.arrays
            evolution = Evolution(arrays["mean"], arrays["deviations"], stored.content["multiplier"])
            return _State(evolution, Scenarios(arrays["points"], arrays["seeds"]), stored.content["generation"])
        weights = self._first_weights
        mean = np.concatenate([*weights.values()], axis=None, dtype=float)
        deviations = np.concatenate([np.full(weights[name].size, DEVIATIONS[name]) for name in weights])
        return _State(Evolution(mean, deviations), self._rig.draw(0, np.random.default_rng(0)))

    def _save(self, state: _State) -> None:
        evolution = state.evolution
        about = {"iteration": self._session.checkpoint.iteration, "generation": state.generation}
        arrays = {"mean": evolution.mean, "deviations": evolution.deviations}
        arrays |= {"points": state.hard.points, "seeds": state.hard.seeds}
        files.write_arrays(self._path, "search", about | {"multiplier": evolution.multiplier}, arrays)
