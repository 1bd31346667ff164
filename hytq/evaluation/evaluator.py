"""Plays policies at the points of a stress test."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from hytq.errors import InputError, RunError, describe
from hytq.evaluation import known, load_steps
from hytq.evaluation.cores import run_jobs
from hytq.evaluation.indicators import Watched
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.scoring import Score
from hytq.evaluation.stress import Point, StressTest
from hytq.evaluation.wording import label
from hytq.exact.model import Model
from hytq.files import Json
from hytq.policies.policy import Policy
from hytq.rollout.engine import Engine, Rules
from hytq.rollout.runner import ARRAY_EPISODES, Order, Runner
from hytq.rollout.tickets import Options, Ticket
from hytq.scenarios import RUINED, Scenarios
from hytq.simulators.batches import Batch, open_batch
from hytq.simulators.make import Simulator
from hytq.simulators.probes import cohort, copies_of
from hytq.simulators.separate import SeparateBatch
from hytq.simulators.shifts.perturb import Shifted

MODEL_EPISODES = 4096  # the fewest that are drawn from a known model, for the worst tenth
# Training's seeds have at most 64 bits. Higher bits put the scores, and the searches, on random streams of their own.
SCORING_STREAM = 1 << 160
SEARCH_STREAM = 1 << 161


@dataclass(frozen=True, eq=False)
class Player:
    """A policy in a stress test. A user's controller is one too."""

    policy: Policy
    run: TrainedRun | None = None
    name: str = ""
    rival: bool = False
    sequential: bool = False  # whether its episodes must run one after another
    clips: set[bool] = field(default_factory=set)  # gains an element once an action has been held to its bounds


class BatchRunner(Runner):
    """Plays on a batch that the caller has opened, and so can watch.

    `simulators` has one for each episode, or is empty where all are the batch's own.
    """

    def __init__(self, batch: Batch, rules: Rules, simulators: Sequence[Simulator]) -> None:
        super().__init__(batch.spaces, in_arrays=batch.capacity > cohort(batch.spaces))
        self._batch = batch
        self._rules = rules
        self._simulators = simulators

    def _submit(self, policy: Policy, whole: Ticket) -> Order:
        engine = Engine(
            self._batch, self._rules, whole.options, lambda slots, _: self._simulators[slots[0] : slots[-1] + 1]
        )
        result = engine.serve(whole, policy)
        return lambda: result


class Request(NamedTuple):
    """How each point is played."""

    episodes: int
    stream: int = SCORING_STREAM
    steps: int | None = None  # the most of an episode, which is by default the horizon
    watched: bool = False  # whether the scores get their indicators
    tolerant: bool = False  # whether a point at which the simulator fails is only ruinous, and no error


class Evaluator:
    """Episodes pair up only if they are all drawn alike, so what one player needs holds for all of them."""

    def __init__(self, test: StressTest, players: Sequence[Player]) -> None:
        self.test = test
        self._side_by_side = not any(player.sequential for player in players)
        self._uses_models = all(player.policy.tabulates for player in players) and not test.limits
        plant = test.simulator.plant
        self._in_arrays = bool(plant and plant.model.takes_arrays and self._side_by_side)

    def scores(self, players: Sequence[Player], points: Sequence[Point], request: Request) -> Iterator[list[Score]]:
        """Yields each player's score at each point.

        A plant that steps its episodes as arrays plays many points at once, at little more than the cost of one.
        """
        size = max(1, ARRAY_EPISODES // request.episodes) if self._in_arrays else 1
        groups = [points[first : first + size] for first in range(0, len(points), size)]
        jobs = [partial(self._attempt, player, group, request) for player in players for group in groups]
        with closing(run_jobs(jobs, self._side_by_side)) as results:
            for _ in players:
                yield [score for _ in groups for score in next(results)]

    def load_steps(self, player: Player) -> list[Json]:
        """Returns how the nominal plant's signals answer each load step. Other simulators have no such test."""
        plant = self.test.simulator.plant
        if not (plant and plant.tracked):
            return []
        return self.test.contained(lambda: load_steps.responses(plant, self.test, player.policy, self._in_arrays))

    def _attempt(self, player: Player, points: Sequence[Point], request: Request) -> list[Score]:
        """Plays the points together, and after a failure one by one, to tell which is at fault."""
        try:
            return self.test.contained(lambda: self._play(player, points, request))
        except Exception as error:
            if len(points) > 1:
                return [self._attempt(player, [point], request)[0] for point in points]
            if request.tolerant:
                return [Score(np.full(request.episodes, RUINED))]
            kind = InputError if isinstance(error, InputError) else RunError
            raise kind(f"the evaluation failed at {label(points[0].settings)}: {describe(error)}") from error

    def _play(self, player: Player, points: Sequence[Point], request: Request) -> list[Score]:
        test = self.test
        first = points[0]
        model = first.model if self._uses_models else None
        episodes = max(request.episodes, MODEL_EPISODES) if model else request.episodes
        scenarios = Scenarios.nominal(episodes, np.random.default_rng(request.stream + test.seed))
        simulators = [point.simulator for point in points for _ in range(episodes)] if self._in_arrays else []
        batch = self._open(player, first.simulator, model)
        watched = Watched(batch, test.limits, first.simulator.plant, episodes)
        rules = Rules(test.horizon, fail_reward=test.fail_reward)
        with closing(batch):
            runner = BatchRunner(watched if request.watched else batch, rules, simulators)
            trials = runner.play(
                player.policy, Scenarios.concatenate([scenarios] * len(points)), Options(steps=request.steps)
            )
        scores = []
        for rows in np.arange(len(trials)).reshape(len(points), episodes):
            score = replace(Score.of(trials.take(rows)), clipped=bool(player.clips))
            if model:
                mean = known.exact_mean(player.policy, model, test.horizon, first.simulator.breakdown, test.fail_reward)
                score = replace(score, exact_mean=mean)
            scores.append(watched.with_indicators(score, rows) if request.watched else score)
        return scores

    def _open(self, player: Player, simulator: Shifted, model: Model | None) -> Batch:
        horizon = self.test.horizon
        spaces = replace(self.test.spaces, masked=player.policy.spaces.masked)  # one trained with no masks gets none
        if model:
            return known.ModelBatch(model, simulator, spaces)
        if self._side_by_side:
            return open_batch(simulator, spaces, horizon)
        copies = 1 if player.sequential else copies_of(simulator, spaces, horizon).count
        return SeparateBatch(simulator, spaces, horizon, lambda: None, copies)  # a vector form has other starts
