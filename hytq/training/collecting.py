"""The learner's orders for rows to train on: which policy drives each slot, in what scenario, and how it explores."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hytq.config.modes import InEpisodes, InSlots
from hytq.config.plan import LONG, HytqPlan
from hytq.files import Arrays
from hytq.perturbations import Perturbations
from hytq.policies.policy import Policy
from hytq.randomness import Stream, uniforms
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import NEVER, Exploration, Positions, Result
from hytq.scenarios import Scenarios
from hytq.spaces import Spaces
from hytq.training.nature import Nature

# Slots start with uniform actions, for at most a tenth of the run. A body that is fitted on too few of them keeps the
# first gait that it stumbles on, such as running on its back.
LEAST_WARM_UP = 1600  # steps
WARM_UP_AN_ACTUATOR = 1000
BOLD_HOLD = 20  # steps for which a bold slot holds a uniform action
# An exploring slot's long episodes are cut short at first, so that an early mishap does not fill the data.
FIRST_LENGTH = 50
LENGTHENING = 1.1
CLONE_NOISE = 0.1  # the deviation of what is added to the clone's continuous actions, or its share of uniform ones
MOST_ITERATIONS = 30  # of whole episodes, in a step budget
_SCENARIOS = 3  # the stream of random numbers


class Behaviour(NamedTuple):
    """What the actors follow."""

    policy: Policy
    plain: Policy | None  # the policy with no caution, which drives a quarter of the slots, unperturbed
    perturbations: Perturbations


class Round(NamedTuple):
    """Where in the run a round of collection lies."""

    iteration: int  # from 0
    number: int  # within the iteration
    steps: int  # that have been trained on before it
    episodes: int  # that have ended before it
    steps_left: float  # of the budget


class Collector:
    def __init__(
        self, runner: Runner, plan: HytqPlan, spaces: Spaces, nature: Nature, state: Arrays, steps_to_reward: int
    ) -> None:
        """`steps_to_reward` is how long the log's episodes go before their rewards tell anything."""
        self._runner = runner
        self._plan = plan
        self._spaces = spaces
        self._nature = nature
        self._first_length = max(FIRST_LENGTH, 3 * steps_to_reward)
        self._positions = Positions.from_arrays(state) if state else None

    @property
    def state(self) -> Arrays:
        return self._positions.arrays() if self._positions else {}

    def order(self, behaviour: Behaviour, at: Round) -> Callable[[], Result]:
        """Orders a round, and returns the function that waits for it."""
        plan = self._plan
        collection = plan.collection
        rng = np.random.default_rng([plan.seed, at.iteration, at.number, _SCENARIOS])
        if isinstance(collection, InSlots):
            positions = self._positions or Positions.at_start(self._scenarios(collection.slots, rng))
            steps = int(np.clip(at.steps_left / collection.slots, 1, collection.segment_steps))
            exploration = self._exploration_in_slots(positions, at)
            upcoming = self._scenarios(collection.slots, rng)
        else:
            episodes = self._whole_episodes(collection, at)
            positions = Positions.at_start(self._scenarios(episodes, rng))
            steps = int(np.clip(at.steps_left / episodes, 1, plan.horizon))
            exploration = self._exploration_in_episodes(positions.slots, at, rng)
            upcoming = None

        def issue(policy: Policy, perturbations: Perturbations, slots: np.ndarray) -> Callable[[], Result]:
            starts = positions.take(slots)
            following = upcoming and upcoming.take(slots).perturbed(perturbations)
            if not upcoming:
                starts.scenarios = starts.scenarios.perturbed(perturbations)
            return self._runner.issue(policy, starts, steps, exploration.take(slots), following, plan.gamma)

        plain = self._plain_slots(positions.slots, at) & (behaviour.plain is not None)
        drivers = [(behaviour.policy, behaviour.perturbations, ~plain), (behaviour.plain, Perturbations(), plain)]
        orders = [issue(policy, sizes, slots) for policy, sizes, slots in drivers if policy and slots.any()]

        def gather() -> Result:
            result = Result.concatenate([self._runner.gather(order) for order in orders])
            if upcoming:
                self._positions = result.positions.take(result.positions.slots.argsort())
            return result

        return gather

    def _whole_episodes(self, collection: InEpisodes, at: Round) -> int:
        """Returns how many to play. Near the end of a budget, each must have room for three times the usual length."""
        plan = self._plan
        length = min(plan.horizon, at.steps / at.episodes) if at.episodes else plan.horizon
        episodes: float = collection.episodes
        if plan.chooses_episodes:  # so that a large budget is not spent in thousands of iterations
            episodes = max(episodes, plan.schedule.planned_steps / MOST_ITERATIONS / length)
        return int(np.clip(at.steps_left / min(plan.horizon, 3 * length), 1, episodes))

    def is_warming_up(self, steps: int) -> bool:
        """Returns whether slots still take uniform actions, after this many steps."""
        plan = self._plan
        actuators = self._spaces.action_size if self._spaces.continuous else 0
        warm_up = min(max(LEAST_WARM_UP, WARM_UP_AN_ACTUATOR * actuators), plan.schedule.planned_steps / 10)
        return isinstance(plan.collection, InSlots) and self._starts_afresh and steps < warm_up

    def is_greedy(self, slots: np.ndarray) -> np.ndarray:
        """A quarter of the slots do not explore, if nature or the limits' multiplier needs the policy's own returns."""
        plan = self._plan
        if not plan.exploration:
            return np.ones(len(slots), bool)
        return (slots % 4 == min(1, plan.collection.slots - 1)) & bool(plan.uncertain or plan.limits)

    @property
    def _starts_afresh(self) -> bool:
        plan = self._plan
        return plan.exploration > 0 and not (plan.inherits or plan.improves)

    def _plain_slots(self, slots: np.ndarray, at: Round) -> np.ndarray:
        """Where there are too few slots to give it a quarter, the plain policy has them in turns."""
        turn = at.iteration if len(slots) < 4 else 0
        return (slots + turn) % 4 == 2

    def _scenarios(self, count: int, rng: np.random.Generator) -> Scenarios:
        return Scenarios.at(self._nature.draw(rng, count), rng)

    def _first_exploration(self, slots: np.ndarray, hold: ArrayLike = 1, cut: ArrayLike = NEVER) -> Exploration:
        """The first rows set the run's scales, so their actions are uniform. Half follow the clone, if π_0 is one."""
        follows = (slots % 2 == 0) & self._plan.imitates
        if self._spaces.continuous:
            return Exploration.of(len(slots), ~follows, hold, dither=CLONE_NOISE * follows, cut=cut)
        return Exploration.of(len(slots), np.where(follows, CLONE_NOISE, 1), hold, cut=cut)

    def _exploration_in_episodes(self, slots: np.ndarray, at: Round, rng: np.random.Generator) -> Exploration:
        count = len(slots)
        if self._starts_afresh and not at.iteration:
            return self._first_exploration(slots)
        rate = self._plan.exploration * ~self.is_greedy(slots)
        if self._spaces.continuous:  # bold episodes leave a local optimum, and calm ones show what comes late
            return Exploration.of(count, dither=2 * rate * rng.random(count))
        return Exploration.of(count, uniform=rate, policy_noise=rate > 0)

    def _exploration_in_slots(self, positions: Positions, at: Round) -> Exploration:
        """In the first half of a run one slot in eight is bold, since jitter never finds a distant goal."""
        plan = self._plan
        slots = positions.slots
        explores = ~self.is_greedy(slots)
        left = max(0.0, 1 - at.steps / plan.schedule.planned_steps)
        bold = explores & (slots % 8 == 7)
        uniform = explores * (0.0 if self._spaces.continuous else plan.exploration * (0.1 + 0.9 * left))
        hold = np.ones(len(slots), int)
        if left > 0.5:
            uniform[bold] = np.where(slots[bold] % 16 == 7, 1.0, 0.5)
            hold[bold] = BOLD_HOLD
        luck = 0.5 + uniforms(Stream.EXPLORING, positions.scenarios.seeds, NEVER)[:, 0]
        lengths = (self._first_length * LENGTHENING ** np.minimum(positions.episodes, 150) * luck).round()
        cut = np.where(explores & ~bold & (plan.horizon > LONG), lengths, NEVER)
        if self.is_warming_up(at.steps):
            return self._first_exploration(slots, hold, cut)
        return Exploration.of(len(slots), uniform, hold, policy_noise=explores, cut=cut)
