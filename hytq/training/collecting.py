"""The learner's orders to the actors: whole episodes, or the next steps of the lanes."""

import itertools
import json
import math

import numpy as np

from hytq.config.modes import InEpisodes, InLanes
from hytq.config.plan import HytqPlan
from hytq.files import Arrays
from hytq.policies.policy import Policy
from hytq.replay.dispatcher import Order, Result
from hytq.replay.messages import Place, Ticket, places
from hytq.training.drawing import Nominal
from hytq.training.runner import Runner

WARM_UP = 1600  # steps of uniform actions with which lanes start, but at most a tenth of the run
_POINTS = 64  # of a family, from which an iteration's lanes draw
# Streams of seeds.
_TRAINING = 3
_VALIDATION = 4
_RANKING = 7
_LANES = 8


class Collector:
    """Every order has a number of its own for its policy. Nothing in a result depends on that, or on the actors."""

    def __init__(self, runner: Runner, plan: HytqPlan, drawing: Nominal, state: Arrays) -> None:
        self.plan = plan
        self._dispatcher = runner.dispatcher
        self._drawing = drawing
        self._orders = runner.orders
        self._starts_afresh = not (plan.inherits or plan.improves)
        stored = json.loads(state["places"].tobytes()) if "places" in state else None
        self._places = places(stored) if stored else tuple(map(Place, plan.lanes))

    @property
    def state(self) -> Arrays:
        return {"places": np.frombuffer(json.dumps(self._places).encode(), np.uint8)} if self._places else {}

    def gather(self, order: Order) -> Result:
        result = self._dispatcher.gather(order)
        if moved := [place for found in result.findings for place in found.get("places", ())]:
            self._places = places(moved)
        return result

    def episodes(self, collection: InEpisodes, policy: Policy, k: int) -> Order:
        """Batch k. π_0 knows nothing, and what it collects sets the run's scales, so it only explores."""
        points = self._drawing.points(k, collection.episodes, False)
        like = Ticket(next(self._orders), False, 0, 0, 0, uniform=self._starts_afresh and not k, first=not k)
        return self._issue(like, policy, points, collection.ticket_episodes, k, _TRAINING)

    def validation(self, policy: Policy) -> Result:
        """Every iterate is validated on the same seeds."""
        return self._greedy(policy, self._drawing.points(0, self.plan.validation_episodes, True), 0, _VALIDATION)

    def monitoring(self, policy: Policy, episodes: int, shift: float) -> Result:
        """Greedy episodes for TensorBoard, with action noise of `shift` added."""
        return self._greedy(policy, self._drawing.points(0, episodes, True), 0, _VALIDATION, shift)

    def ranking(self, collection: InEpisodes, policy: Policy, k: int) -> tuple[np.ndarray, Result]:
        """Episodes with no exploring noise, at points that nature draws."""
        points = self._drawing.points(k, collection.episodes, False)
        return points, self._greedy(policy, points, k, _RANKING)

    def _greedy(self, policy: Policy, points: np.ndarray, k: int, stream: int, shift: float = 0.0) -> Result:
        if isinstance(collection := self.plan.collection, InLanes):
            size = math.ceil(len(points) / min(4, collection.lanes))
        else:
            size = collection.ticket_episodes
        like = Ticket(next(self._orders), True, 0, 0, 0, shift=shift, gamma=self.plan.gamma)
        return self.gather(self._issue(like, policy, points, size, k, stream))

    def _issue(self, like: Ticket, policy: Policy, points: np.ndarray, size: int, k: int, stream: int) -> Order:
        tickets = []
        for number, first in enumerate(range(0, len(points), size)):
            part = points[first : first + size]
            seed = self._seed(k, stream, number)
            ticket = like._replace(number=number, seed=seed, episodes=len(part), first=like.first and not number)
            tickets.append(ticket._replace(parameters=tuple(part.ravel().tolist())))
        return self._dispatcher.issue(tickets, policy)

    def segments(self, collection: InLanes, policy: Policy, k: int, number: int, steps: int) -> Order:
        """Round `number` of iteration k, which follows `steps` steps. The lanes are shared out among the seats."""
        seats = self._dispatcher.shares()
        if not number:
            self._points = tuple(self._drawing.points(k, _POINTS, False).ravel().tolist())
        like = Ticket(next(self._orders), False, 0, self._seed(k, _LANES, number), 0, self._points)
        like = like._replace(annealed=steps / collection.anneal_steps, uniform=self.warming_up(collection, steps))
        cuts = [0, *itertools.accumulate(seats.values() or [len(self._places)])]
        shares = [self._places[first:end] for first, end in itertools.pairwise(cuts)]
        tickets = [
            like._replace(number=at, episodes=len(share), places=share, first=not (steps or at))
            for at, share in enumerate(shares)
        ]
        return self._dispatcher.issue(tickets, policy, [*seats])

    def warming_up(self, collection: InLanes, steps: int) -> bool:
        return self.plan.exploration > 0 and self._starts_afresh and steps < min(WARM_UP, collection.anneal_steps / 10)

    def _seed(self, *entropy: int) -> int:
        return int(np.random.SeedSequence([self.plan.seed, *entropy]).generate_state(1, np.uint64)[0])
