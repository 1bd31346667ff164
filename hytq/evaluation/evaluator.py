"""Plays policies at the points of a stress test, in this process."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from hytq.errors import InputError, RunError, describe
from hytq.evaluation import known, load_steps
from hytq.evaluation.indicators import Watched
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.scoring import Score, score
from hytq.evaluation.stress import Point, StressTest
from hytq.evaluation.wording import label
from hytq.files import Json
from hytq.policies.policy import Policy
from hytq.processes import Result
from hytq.rollout.engine import Engine, Rules
from hytq.rollout.runner import Order, Runner
from hytq.rollout.tickets import Options, Ticket
from hytq.scenarios import Scenarios
from hytq.simulators.batches import Batch, open_batch
from hytq.simulators.probes import cohort, copies_of
from hytq.simulators.separate import SUCCESS, SeparateBatch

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
    """Plays on a batch that the caller has opened, and so can watch."""

    def __init__(self, batch: Batch, rules: Rules) -> None:
        super().__init__(batch.spaces, in_arrays=batch.capacity > cohort(batch.spaces))
        self._batch = batch
        self._rules = rules

    def _submit(self, policy: Policy, whole: Ticket) -> Order:
        result = Engine(self._batch, self._rules, whole.options, simulators_of=lambda *_: ()).serve(whole, policy)
        return lambda: result


class Evaluator:
    """Episodes pair up only if they are all drawn alike, so what one player needs holds for all of them."""

    def __init__(self, test: StressTest, players: Sequence[Player], most_steps: int | None = None) -> None:
        self.test = test
        self._options = Options(steps=most_steps)
        self.players = players
        self.spreads = not any(player.sequential for player in players)  # whether the work may go to other processes
        self._uses_models = all(player.policy.tabulates for player in players) and not test.limits

    def score(self, player: Player, point: Point, episodes: int, stream: int = SCORING_STREAM) -> Score:
        """Returns the player's score at a point, with no indicators."""
        return self._contained(point, lambda: self._score(player, point, self._open(player, point), episodes, stream))

    def inspect(self, player: Player, point: Point) -> Score:
        """Returns the player's score on the test's own episodes, with its indicators."""

        def inspect() -> Score:
            watched = Watched(self._open(player, point), self.test.limits, point.simulator.plant)
            plain = self._score(player, point, watched, self.test.episodes, SCORING_STREAM)
            kpis = watched.kpis()
            kpis |= dict.fromkeys(kpis.keys() & SUCCESS, plain.success or 0)  # a share of episodes, and not of steps
            return replace(plain, limits=watched.limits(), kpis=kpis, path=watched.path, clipped=bool(player.clips))

        return self._contained(point, inspect)

    def load_steps(self, player: Player) -> list[Json]:
        """Returns how the nominal plant's signals answer each load step. Other simulators have no such test."""
        test = self.test
        plant = test.simulator.plant
        if not (plant and plant.tracked):
            return []
        together = plant.model.takes_arrays and not player.sequential
        return self._contained(test.nominal, lambda: load_steps.responses(plant, test, player.policy, together))

    def notes(self) -> list[str]:
        """Returns what the user should know of how the simulator's copies were run."""
        test = self.test
        if test.nominal.model:
            return []
        return test.contained(lambda: copies_of(test.nominal.simulator, test.spaces, test.horizon).notes)

    def _open(self, player: Player, point: Point) -> Batch:
        horizon = self.test.horizon
        spaces = replace(self.test.spaces, masked=player.policy.spaces.masked)  # one trained with no masks gets none
        if point.model and self._uses_models:
            return known.ModelBatch(point.model, point.simulator, spaces)
        if self.spreads:
            return open_batch(point.simulator, spaces, horizon)
        copies = 1 if player.sequential else copies_of(point.simulator, spaces, horizon).count
        return SeparateBatch(point.simulator, spaces, horizon, lambda: None, copies)  # a vector form has other starts

    def _score(self, player: Player, point: Point, batch: Batch, episodes: int, stream: int) -> Score:
        test = self.test
        model = point.model if self._uses_models else None
        if model:
            episodes = max(episodes, MODEL_EPISODES)
        scenarios = Scenarios.nominal(episodes, np.random.default_rng(stream + test.seed))
        with closing(batch):
            runner = BatchRunner(batch, Rules(test.horizon, fail_reward=test.fail_reward))
            sampled = score(runner, player.policy, scenarios, self._options)
        if not model:
            return sampled
        mean = known.exact_mean(player.policy, model, test.horizon, point.simulator.breakdown, test.fail_reward)
        return replace(sampled, exact_mean=mean)

    def _contained(self, point: Point, function: Callable[[], Result]) -> Result:
        """Returns what the function returns. An error names the point."""
        try:
            with np.errstate(all="ignore"):
                return self.test.contained(function)
        except Exception as error:
            kind = InputError if isinstance(error, InputError) else RunError
            raise kind(f"the evaluation failed at {label(point.settings)}: {describe(error)}") from error
