"""The learner's orders for rows to train on: the scenario of each slot, and how it explores."""

import numpy as np

from hytq.config.modes import InEpisodes, InLanes
from hytq.config.plan import HytqPlan
from hytq.files import Arrays
from hytq.policies.policy import Policy
from hytq.policies.regulator import Regulator
from hytq.randomness import Stream, uniforms
from hytq.rollout.runner import Order, Runner
from hytq.rollout.tickets import NEVER, Exploration, Options, Positions, Result
from hytq.scenarios import Scenarios
from hytq.training.drawing import Nominal

WARM_UP = 1600  # steps of uniform actions with which slots start, but at most a tenth of the run
CALM = 4  # in a family, one slot in this many does not explore, so that nature can rank plants by its returns
BOLD = 8  # one slot in this many holds uniform actions for long, early in a run: jitter never finds a distant goal
BOLD_HOLD = 20  # steps
# An exploring slot's episodes are cut short at first, so that it sees more starts.
FIRST_LENGTH = 50
LENGTHENING = 1.1
# Streams of seeds.
_TRAINING = 3
_VALIDATION = 4
_RANKING = 7
_SLOTS = 8


class Collector:
    def __init__(self, runner: Runner, plan: HytqPlan, base: Regulator | None, drawing: Nominal, state: Arrays) -> None:
        self.plan = plan
        self._runner = runner
        self._base = base
        self._drawing = drawing
        self._starts_afresh = not (plan.inherits or plan.improves)
        self._positions = Positions.from_arrays(state) if state else None

    @property
    def state(self) -> Arrays:
        return self._positions.arrays() if self._positions else {}

    def gather(self, order: Order) -> Result:
        result = self._runner.gather(order)
        if isinstance(self.plan.collection, InLanes):
            self._positions = result.positions
        return result

    def episodes(self, collection: InEpisodes, policy: Policy, k: int) -> Order:
        """Batch k. π_0 knows nothing, and what it collects sets the run's scales, so it only explores."""
        count = collection.episodes
        rng = np.random.default_rng([self.plan.seed, k, _TRAINING])
        positions = Positions.at_start(Scenarios.at(self._drawing.points(k, count, False), rng))
        rate = self.plan.exploration
        if rate and self._starts_afresh and not k:
            exploration = Exploration.of(count, uniform=1)
        elif policy.spaces.continuous:
            exploration = Exploration.of(count, dither=2 * rate * rng.random(count))
        else:
            exploration = Exploration.of(count, uniform=rate, policy_noise=rate > 0)
        return self._runner.issue(self._whole(policy), positions, self.plan.horizon, exploration)

    def validation(self, policy: Policy) -> Result:
        """Every iterate is validated on the same seeds."""
        return self.monitoring(policy, self.plan.validation_episodes, 0.0)

    def monitoring(self, policy: Policy, episodes: int, shift: float) -> Result:
        """Greedy episodes for TensorBoard, with action noise of `shift` added."""
        settings = {"noise": min(1.0, self.plan.noise + shift)} if shift else {}
        options = Options(settings, gamma=self.plan.gamma, info=True)
        return self._greedy(policy, self._drawing.points(0, episodes, True), [0, _VALIDATION], options)

    def ranking(self, collection: InEpisodes, policy: Policy, k: int) -> tuple[np.ndarray, Result]:
        """Episodes with no exploring noise, at points that nature draws."""
        points = self._drawing.points(k, collection.episodes, False)
        return points, self._greedy(policy, points, [k, _RANKING], Options())

    def _greedy(self, policy: Policy, points: np.ndarray, stream: list[int], options: Options) -> Result:
        scenarios = Scenarios.at(points, np.random.default_rng([self.plan.seed, *stream]))
        return self._runner.gather(self._runner.start(self._whole(policy), scenarios, options))

    def segments(self, collection: InLanes, policy: Policy, k: int, number: int, steps: int) -> Order:
        """Round `number` of iteration k, which follows `steps` steps."""
        rng = np.random.default_rng([self.plan.seed, k, _SLOTS, number])
        if not number:
            self._points = self._drawing.points(k, 64, False)
        first, upcoming = (Scenarios.at(rng.choice(self._points, collection.lanes), rng) for _ in range(2))
        positions = self._positions or Positions.at_start(first)
        exploration = self._exploration(collection, positions, steps, policy.spaces.continuous)
        return self._runner.issue(self._whole(policy), positions, collection.segment_steps, exploration, upcoming)

    def _exploration(self, collection: InLanes, positions: Positions, steps: int, continuous: bool) -> Exploration:
        slots = positions.slots
        if not self.plan.exploration:
            return Exploration.of(len(slots))
        calm = bool(self.plan.uncertain) & (slots % CALM == min(1, len(slots) - 1))
        bold = slots % BOLD == BOLD - 1
        left = max(0.0, 1 - steps / collection.anneal_steps)
        rate = 0.0 if continuous else self.plan.exploration * (0.1 + 0.9 * left)
        luck = 0.5 + uniforms(Stream.EXPLORING, positions.scenarios.seeds, NEVER)[:, 0]
        lengths = (FIRST_LENGTH * LENGTHENING ** np.minimum(positions.episodes, 150) * luck).round()
        cut = np.where(calm | bold, NEVER, lengths)
        exploration = Exploration.of(len(slots), uniform=rate * ~calm, policy_noise=~calm, cut=cut)
        if left > 0.5:
            exploration.uniform[bold] = np.where(slots[bold] % (2 * BOLD) == BOLD - 1, 1.0, 0.5)
            exploration.hold[bold] = BOLD_HOLD
        if self.warming_up(collection, steps):
            exploration.uniform[:] = 1
        return exploration

    def warming_up(self, collection: InLanes, steps: int) -> bool:
        return self.plan.exploration > 0 and self._starts_afresh and steps < min(WARM_UP, collection.anneal_steps / 10)

    def _whole(self, policy: Policy) -> Policy:
        return self._base.over(policy) if self._base else policy
