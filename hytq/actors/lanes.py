"""Lanes: episodes that stay under way between tickets, so that each next few steps follow a newer policy.

What a lane does follows from its ticket alone. An actor that does not hold it plays its episode again from the seed.
"""

import base64
import itertools
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from hytq.config.modes import segment_steps
from hytq.config.plan import HytqPlan
from hytq.policies.arrays import Mask, rows_of
from hytq.policies.memory import Window
from hytq.policies.policy import Context, Policy
from hytq.replay.messages import Place, Ticket
from hytq.simulators.batches import Batch
from hytq.simulators.make import no_exit
from hytq.simulators.stepping.rollout import Episodes, check_step, masks_of
from hytq.spaces import Spaces
from hytq.transitions import Transitions

CALM = 4  # in a family, one lane in this many does not explore, so that nature can rank plants by its returns
BOLD = 8  # one lane in this many holds uniform actions for long, early in a run: jitter never finds a distant goal
# An exploring lane's episodes are cut short at first, so that it sees more starts.
FIRST_LENGTH = 50
LENGTHENING = 1.1

# For an episode's point in the family: its simulator, or None for the batch's own; and its --noise.
Opener = Callable[[tuple[float, ...]], tuple[Any, float]]
Excess = Callable[[np.ndarray, np.ndarray], np.ndarray | None]  # past each limit, given the seats and their columns


class Lane:
    """One episode under way, in one seat of a batch."""

    def __init__(self, seat: int, window: Window) -> None:
        self.seat = seat
        self._window = window
        self.place: Place | None = None  # as of its last segment

    def begin(self, place: Place, rng: np.random.Generator, noise: float, columns: np.ndarray, mask: Mask) -> None:
        self.lane, self.episode, self.point = place[:3]
        self._rng = rng
        self._noise = noise
        self.columns = columns
        self.mask = mask
        self.total = 0.0
        self.actions = list[bytes]()
        self.whole = False
        self.length = round(FIRST_LENGTH * LENGTHENING ** min(self.episode, 300) * rng.uniform(0.5, 1.5))
        self.recent: deque[tuple] = deque(maxlen=max(1, self._window.length - 1))  # rows
        self.memory = np.zeros((1, self._window.memory_size), np.float32)

    def slipped(self, action: np.ndarray) -> np.ndarray:
        if self._noise and self._rng.random() < self._noise:
            return self._window.spaces.uniform_actions(self._rng.random(action.shape), self.mask)
        return action

    def record(self, action: np.ndarray, reward: np.ndarray, after: np.ndarray, *rest: Any) -> None:
        """Adds a row to `recent`."""
        terminated, ended, mask, explored, excess = rest
        row = self.columns, action, reward, after, terminated, ended, [len(self.actions)], self.mask, mask, explored
        self.recent.append((*row, np.array([self.point]), excess))
        self.actions.append(action.tobytes())
        self.memory = self._window.remembered(self.memory, self.columns, action)
        self.columns = after
        self.mask = mask
        self.total += float(reward[0])

    def pause(self) -> Place:
        self.place = Place(self.lane, self.episode, self.point, base64.b64encode(b"".join(self.actions)).decode())
        return self.place


class Lanes:
    """Those that one actor holds, a seat of the batch each."""

    def __init__(self, batch: Batch, window: Window, plan: HytqPlan, opener: Opener, excess: Excess) -> None:
        self._batch = batch
        self._window = window
        self._spaces = window.spaces
        self._plan = plan
        self._opener = opener
        self._excess = excess
        self._count = len(plan.lanes)
        self._parameters = len(plan.uncertain)
        self._action_type = self._spaces.action.dtype if self._spaces.continuous else np.dtype(np.int32)
        self._held: list[Lane] = []  # the least recently used first

    def serve(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """The rows, lane after lane; the returns of the episodes that ended; and where the lanes now are."""
        parts = list[Transitions]()
        places = list[Place]()
        ended = list[Any]()
        self._replayed = 0
        with no_exit():
            for first in range(0, len(ticket.places), self._batch.capacity):
                lanes = self._at(ticket.places[first : first + self._batch.capacity], ticket)
                parts += self._segments(lanes, ticket, policy, ended)
                places += [lane.pause() for lane in lanes]
        ended.sort(key=lambda one: one[:2])
        steps = len(places) * segment_steps(self._count)
        calm = [[total, *point] for lane, _, total, point in ended if self._is_calm(lane)]
        episodes = Episodes(np.array([one[2] for one in ended]), Transitions.concatenate(parts), steps)
        return episodes, {"places": places, "calm": calm, "replayed": self._replayed}

    def _is_calm(self, lane: int) -> bool:
        return bool(self._parameters) and lane % CALM == min(1, self._count - 1)

    def _is_cut(self, lane: int) -> bool:
        return bool(self._plan.exploration) and not self._is_calm(lane) and lane % BOLD != BOLD - 1

    def _at(self, places: tuple[Place, ...], ticket: Ticket) -> list[Lane]:
        own = {lane.place.lane: lane for lane in self._held if lane.place}
        lanes = [own.get(place.lane) for place in places]
        spare = sorted((lane for lane in self._held if lane not in lanes), key=lambda lane: lane.place is not None)
        count = len(self._held)
        chosen = list[Lane]()
        for lane in lanes:
            if lane is None and count < self._batch.capacity and not (spare and spare[0].place is None):
                lane = Lane(count, self._window)
                count += 1
            chosen.append(lane or spare.pop(0))
        self._held = spare + chosen
        behind = {lane: place for lane, place in zip(chosen, places, strict=True) if lane.place != place}
        for lane in chosen:
            lane.place = None  # until this segment is whole
        for lane, place in behind.items():
            self._start(lane, place._replace(point=place.point or self._point(ticket, place.lane, place.episode)))
        self._catch_up(behind)
        return chosen

    def _catch_up(self, behind: dict[Lane, Place]) -> None:
        shape = (self._spaces.action_size,) if self._spaces.continuous else ()
        left = {
            lane: deque(np.frombuffer(base64.b64decode(place.actions), self._action_type).reshape(-1, *shape))
            for lane, place in behind.items()
        }
        while lanes := [lane for lane in left if left[lane]]:
            self._replayed += len(lanes)
            actions = np.array([left[lane].popleft() for lane in lanes])
            for lane in itertools.compress(lanes, self._step(lanes, actions, np.zeros(len(lanes), bool))):
                self._start(lane, Place(lane.lane, lane.episode, lane.point))  # it does not repeat itself
                left[lane].clear()

    def _start(self, lane: Lane, place: Place) -> None:
        rng = np.random.default_rng([self._plan.seed, place.lane, place.episode, 6])
        seat = np.array([lane.seat])
        simulator, noise = self._opener(place.point)
        if simulator:
            self._batch.simulators[lane.seat] = simulator
        columns = self._batch.reset(rng.integers(2**31, size=1), seat)
        check_step(self._batch, seat, columns, np.zeros(1), 0)
        lane.begin(place, rng, noise, columns, masks_of(self._batch, seat, np.zeros(1, bool), 0))

    def _step(self, lanes: list[Lane], actions: np.ndarray, explored: np.ndarray) -> np.ndarray:
        """Returns whose episodes have ended. A time limit is no termination."""
        seats = np.array([lane.seat for lane in lanes])
        h = np.array([len(lane.actions) for lane in lanes])
        taken = np.concatenate([lane.slipped(actions[at : at + 1]) for at, lane in enumerate(lanes)])
        after, rewards, terminated, truncated = self._batch.step(seats, taken)
        check_step(self._batch, seats, after, rewards, h)
        last = h + 1 == self._plan.horizon
        whole = terminated | truncated | last
        ended = whole | (h + 1 == [lane.length * self._is_cut(lane.lane) for lane in lanes])
        masks = masks_of(self._batch, seats, ended, int(h.max()) + 1)
        fields = actions, rewards, after, terminated & ~last, ended, masks, explored, self._excess(seats, after)
        for at, lane in enumerate(lanes):
            lane.record(*(None if field is None else field[at : at + 1] for field in fields))  # type: ignore[arg-type]
            lane.whole = whole[at]
        return ended

    def _point(self, ticket: Ticket, lane: int, episode: int) -> tuple[float, ...]:
        if not (size := self._parameters):
            return ()
        first = size * int(np.random.default_rng([ticket.seed, lane, episode]).integers(len(ticket.parameters) // size))
        return ticket.parameters[first : first + size]

    def _segments(self, lanes: list[Lane], ticket: Ticket, policy: Policy, ended: list[Any]) -> list[Transitions]:
        """With --history, each starts with the rows that its first one remembers, marked as no transitions."""
        spaces = self._spaces
        count = self._count
        steps = segment_steps(self._count)
        rows = [[*lane.recent] if self._window.length > 1 else [] for lane in lanes]
        draws = [self._exploring(ticket, lane.lane, steps) for lane in lanes]
        explores, uniform, normal = (np.stack(field, axis=1) for field in zip(*draws, strict=True))
        # The last bits of a matrix product depend on its shape and on the row, so each lane has its own of them all.
        seats = [lane.lane for lane in lanes]
        mine = np.zeros(count, int)
        mine[seats] = np.arange(len(lanes))
        for t in range(steps):
            memory = np.concatenate([lane.memory for lane in lanes])
            columns = np.concatenate([lane.columns for lane in lanes])
            mask = np.concatenate([lane.mask for lane in lanes]) if spaces.masked else None
            context = Context(0, normal=normal[t][mine])
            chosen = policy.step(memory[mine], columns[mine], rows_of(mask, mine), context).action[seats]
            chosen = np.where(explores[t], spaces.uniform_actions(uniform[t], mask).T, chosen.T).T
            over = self._step(lanes, chosen.astype(self._action_type), explores[t])
            for at, lane in enumerate(lanes):
                rows[at].append(lane.recent[-1])
                if lane.whole:
                    ended.append((lane.lane, lane.episode, lane.total, lane.point))
                if over[at]:
                    following = lane.lane, lane.episode + 1
                    self._start(lane, Place(*following, self._point(ticket, *following)))
        return [_transitions(spaces, own, steps) for own in rows]

    def _exploring(self, ticket: Ticket, lane: int, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each step: whether it takes a uniform action, the numbers for that, and the soft actor's noise."""
        rng = np.random.default_rng([ticket.seed, lane])
        spaces = self._spaces
        shape = (steps, spaces.action_size) if spaces.continuous else (steps,)
        uniform = rng.random(shape)
        normal = rng.standard_normal(shape, np.float32)
        starts, holds = rng.random((2, steps))
        left = max(0.0, 1 - ticket.annealed)
        rate = self._plan.exploration * (not spaces.continuous) * (0.1 + 0.9 * left)
        persistence = self._plan.persistence
        if not self._plan.exploration or self._is_calm(lane):
            rate = 0.0
            normal = 0 * normal
        elif lane % BOLD == BOLD - 1 and left > 0.5:
            rate = 1.0 if lane % (2 * BOLD) == BOLD - 1 else 0.05
            persistence = 0.95
        explores = starts < (1 if ticket.uniform else rate)
        for t in range(1, steps):
            if explores[t - 1] and holds[t] < persistence:
                explores[t] = True
                uniform[t] = uniform[t - 1]
        return explores, uniform, normal

    def close(self) -> None:
        self._held = []
        self._batch.close()


def _transitions(spaces: Spaces, rows: list[tuple], steps: int) -> Transitions:
    fields: Any = (None if field[0] is None else np.concatenate(field) for field in zip(*rows, strict=True))
    before, actions, rewards, after, terminated, ended, h, mask, next_mask, explored, points, excess = fields
    flags = terminated, ended & ~terminated, h, np.arange(len(rows)) >= len(rows) - steps
    extras = {"mask": mask, "next_mask": next_mask, "explored": explored, "parameters": points if points.size else None}
    return Transitions.of(
        spaces.frames(before), actions, rewards, spaces.frames(after), *flags, **extras, excess=excess
    )
