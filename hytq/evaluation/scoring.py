"""One policy or controller at one point: its episodes, and its exact mean where the model is known."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from scipy.special import stdtrit

from hytq.config.limits import Limits
from hytq.config.request import Config
from hytq.errors import InputError, RunError, describe
from hytq.evaluation import known, load_steps
from hytq.evaluation.indicators import Watched
from hytq.evaluation.wording import label
from hytq.exact.model import Model
from hytq.exact.solver import solve
from hytq.files import Arrays
from hytq.plants.batch import PlantBatch
from hytq.policies.controllers.controller import Controller
from hytq.policies.policy import Policy
from hytq.processes import call_in_worker
from hytq.simulators.batches import Batch, open_batch
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of
from hytq.simulators.separate import SeparateBatch
from hytq.simulators.shifts.perturb import Shifted
from hytq.simulators.stepping.faults import Faulty
from hytq.simulators.stepping.rollout import Chooser, Following, Moment, rollout
from hytq.spaces import Spaces

CONFIDENCE = 0.95
MODEL_EPISODES = 4096  # the fewest drawn from a known model, for the worst tenth
LARGEST_RETURN = 1e100  # an interval takes its square

Player = Policy | Controller
T = TypeVar("T")


@dataclass(frozen=True)
class Point:
    settings: dict[str, Any]  # empty for the nominal simulator
    simulator: Shifted
    model: Model | None
    found: bool = False  # by the search for the worst, and so no part of the average


@dataclass(frozen=True, eq=False)
class Score:
    """A policy's undiscounted return at one point."""

    mean: float
    exact: bool
    returns: np.ndarray  # of the sampled episodes
    clipped: bool = False  # whether a controller's action was held to its bounds
    figures: dict[str, Any] = field(default_factory=lambda: {"limits": {}, "kpis": {}})  # and `guard_trips`
    path: Arrays = field(default_factory=dict)  # the first episode's signals

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Score) and self.mean == other.mean and np.array_equal(self.returns, other.returns)

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return 0.0 if self.exact else float(self.returns.std(ddof=1)) / math.sqrt(len(self.returns))

    def to_json(self) -> dict[str, Any]:
        half_width = float(stdtrit(len(self.returns) - 1, (1 + CONFIDENCE) / 2)) * self.error
        interval = {"mean": self.mean, "low": self.mean - half_width, "high": self.mean + half_width}
        return interval | {"worst_tenth": worst_tenth(self.returns), "exact": self.exact} | self.figures


def worst_tenth(returns: np.ndarray) -> float:
    """The mean of the lowest tenth."""
    return float(np.sort(returns)[: math.ceil(len(returns) / 10)].mean())


def made_for(player: Player) -> tuple[Spaces | None, int | None]:
    """The spaces and the horizon that a policy or its ONNX file names. A function names neither."""
    source = player.onnx if isinstance(player, Controller) else player
    return (source.spaces, source.horizon) if source else (None, None)


def wants_mask(player: Player) -> bool:
    return player.masked if isinstance(player, Controller) else player.spaces.masked


def contained(simulator: Simulator, function: Callable[[], T]) -> T:
    """An FMU is native code, so it runs in a fork, where a crash or a hang is only an error."""
    return (
        call_in_worker(function, Config().actor_timeout) if simulator.plant and simulator.plant.native else function()
    )


class Trial(NamedTuple):
    player: int
    point: Point
    episodes: int
    seed: int


@dataclass
class Scorer:
    """All that a process needs to score trials."""

    players: Sequence[Player]
    spaces: Spaces
    horizon: int
    fail_reward: float  # what a breakdown pays for each step left
    registered: EnvSpec | None  # perhaps by the caller's own program, which a new process does not run
    singly: Sequence[Controller] = ()  # whose episodes must run one after another
    limits: Limits = field(default_factory=lambda: Limits({}))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.registered:
            gymnasium.registry.setdefault(self.registered.id, self.registered)

    def __call__(self, trial: Trial) -> Score:
        with self._blaming(trial), np.errstate(all="ignore"):
            score = contained(trial.point.simulator, lambda: self._score(trial))
            if not np.abs([score.mean, *score.returns]).max() <= LARGEST_RETURN:
                raise RunError(f"a return is NaN or past {LARGEST_RETURN:g}, too large to work with")
        return score

    @contextmanager
    def _blaming(self, trial: Trial) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            misfit = isinstance(error, InputError) and isinstance(self.players[trial.player], Controller)
            kind, where = InputError if misfit else RunError, label(trial.point.settings)
            raise kind(f"the evaluation failed at {where}: {describe(error)}") from error

    def _score(self, trial: Trial) -> Score:
        player, point, clips, trips = self.players[trial.player], trial.point, list[bool](), None
        if isinstance(player, Controller):
            returns, seen = self._returns(trial, player.chooser(self._spaces_of(player), lambda: clips.append(True)))
        else:
            returns, seen = self._returns(trial, choose := Following(player))
            trips = choose.trips
        figures = seen.figures() | ({} if trips is None else {"guard_trips": trips / len(returns)})
        score = Score(float(returns.mean()), False, returns, bool(clips), figures, seen.path)
        if (model := self._model(point)) is None or isinstance(player, Controller):
            return score
        failing = known.with_fail_state(model, point.simulator.breakdown, self.fail_reward)
        means = [
            solve(failing, self.horizon, 1.0, policy=one).value for one in known.tables(player, model, self.horizon)
        ]
        return replace(score, mean=float(np.mean(means)), exact=True)

    def _model(self, point: Point) -> Model | None:
        """A model scores only what can be tabulated, and episodes pair up only if all are drawn alike."""
        tabulated = all(player.tabulates for player in self.players)
        return point.model if tabulated and not self.limits else None

    def _spaces_of(self, player: Player) -> Spaces:
        """Each acts in its own bins, so that a binned policy can meet a continuous one."""
        own, _ = made_for(player)
        return replace(self.spaces, action_bins=own.action_bins if own else None)

    def _returns(self, trial: Trial, choose: Chooser, steps: int | None = None) -> tuple[np.ndarray, Watched]:
        player, simulator = self.players[trial.player], trial.point.simulator
        spaces, noise, episodes = self._spaces_of(player), simulator.noise, trial.episodes
        batch: Batch
        if model := self._model(trial.point):
            batch, noise, episodes = known.ModelBatch(model, spaces), 0, max(episodes, MODEL_EPISODES)
        elif self.singly:  # a vector form would give the others other episodes
            copies = 1 if player in self.singly else copies_of(simulator, spaces, self.horizon).count
            batch = SeparateBatch(simulator, spaces, self.horizon, lambda: None, copies)
        else:
            batch = open_batch(simulator, spaces, self.horizon)
        seeing = choose if wants_mask(player) else lambda now: choose(now._replace(mask=None))
        seen = Watched(batch, self.limits, simulator.plant)
        with closing(Faulty(seen, simulator, self.horizon, self.fail_reward)) as faulty:
            horizon = min(steps or self.horizon, self.horizon)
            played = rollout(
                faulty, seeing, episodes=episodes, horizon=horizon, seed=trial.seed, noise=noise, record=False
            )
        return played.returns, seen

    def load_steps(self, player: Player, point: Point) -> list[dict[str, Any]]:
        """How a plant's signals answer a load step under this player. Any other simulator has no such test."""
        simulator = point.simulator
        if not ((plant := simulator.plant) and plant.tracked):
            return []
        choose = player.chooser(self.spaces) if isinstance(player, Controller) else Following(player)
        copies = load_steps.MOST_LOADS if plant.model.takes_arrays and player not in self.singly else 1

        def measure() -> list[dict[str, Any]]:
            with closing(PlantBatch(plant, simulator, self.spaces, 2 * self.horizon, lambda: None, copies)) as batch:
                return load_steps.responses(plant, batch, choose, self.horizon)

        with np.errstate(all="ignore"):
            return contained(simulator, measure)

    def steady(self, controller: Controller, trial: Trial) -> bool:
        """Whether it gives the same actions when it is asked again, in the reverse order."""
        choose, asked = controller.chooser(self._spaces_of(controller)), []

        def recording(now: Moment) -> np.ndarray:
            asked.append((now, choose(now)))
            return asked[-1][1]

        def repeats() -> bool:
            self._returns(trial, recording, steps=100)
            return controller.remembers or all(np.array_equal(choose(now), then) for now, then in reversed(asked))

        with self._blaming(trial):
            return contained(trial.point.simulator, repeats)
