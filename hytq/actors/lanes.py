"""Lanes: episodes that stay under way between tickets, so that each next few steps follow a newer policy.

What a lane does follows from its ticket alone. An actor that does not hold it plays its episode again from the seed.
"""

import base64
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from hytq.config.defaults import segment_steps
from hytq.config.settings import Collecting
from hytq.policies.continuous import ActorPolicy, soft_deviations
from hytq.policies.memory import Window
from hytq.policies.policy import Policy
from hytq.replay.messages import Place, Ticket
from hytq.simulators.make import no_exit
from hytq.simulators.stepping.batches import Batch
from hytq.simulators.stepping.rollout import Episodes, check_step, masks_of
from hytq.spaces import Spaces
from hytq.transitions import Transitions

_ONLY = np.zeros(1, int)
CALM = 4  # in a family, one lane in this many does not explore, so that nature can rank plants by its returns
BOLD = 8  # one lane in this many holds uniform actions for long, early in a run: jitter never finds a distant goal
FIRST_LENGTH, LENGTHENING = 100, 1.3  # an exploring lane's episodes are cut short at first, so that it sees more starts

# Given an episode's point in the family and its lane's last batch, a batch of one for it, and its --noise.
Opener = Callable[[tuple[float, ...], Batch | None], tuple[Batch, float]]


class Lane:
    def __init__(self, window: Window, settings: Collecting, opener: Opener, is_cut: Callable[[int], bool]) -> None:
        self._window, self._spaces, self._settings, self._opener = window, window.spaces, settings, opener
        self._is_cut = is_cut
        self.action_type = self._spaces.action.dtype if self._spaces.continuous else np.dtype(np.int32)
        self.batch: Batch | None = None
        self.place: Place | None = None  # as of its last segment

    def go_to(self, place: Place) -> None:
        if place == self.place:
            return
        self.start(place.lane, place.episode, place.point)
        shape = (1, self._spaces.action_size) if self._spaces.continuous else (1,)
        for action in np.frombuffer(base64.b64decode(place.actions), self.action_type).reshape(-1, *shape):
            if self.step(action, False):  # a simulator that does not repeat itself may end sooner
                self.start(place.lane, place.episode, place.point)
                break

    def start(self, lane: int, episode: int, point: tuple[float, ...]) -> None:
        self.lane, self.episode, self.point = lane, episode, point
        self._rng = np.random.default_rng([self._settings.seed, lane, episode, 6])
        self.batch, self._noise = self._opener(point, self.batch)
        self._columns = self.batch.reset(self._rng.integers(2**31, size=1))
        check_step(self.batch, self._columns, np.zeros(0), 0)
        self.mask = masks_of(self.batch, _ONLY, np.zeros(1, bool), 0)
        self.total, self._actions = 0.0, list[bytes]()
        length = FIRST_LENGTH * LENGTHENING ** min(episode, 99) * self._rng.uniform(0.5, 1.5)
        self._length, self.whole = round(length) if self._is_cut(lane) else None, False
        self.recent: deque[tuple] = deque(maxlen=max(1, self._window.length - 1))  # rows

    def seen(self) -> np.ndarray:
        """The columns that the policy reads."""
        if (older := self._window.length - 1) == 0:
            return self._columns
        past = [*reversed(self.recent)]
        observations = [self._columns, *(row[0] for row in past)]
        actions = [self._window.noted(row[1]) for row in past]
        nothing, lacking = np.zeros((1, self._window.action_width), np.float32), older - len(past)
        return self._window.columns(observations + observations[-1:] * lacking, actions + [nothing] * lacking)

    def step(self, action: np.ndarray, explored: bool) -> bool:
        """Adds a row to `recent`, and returns whether the episode has ended. A time limit is no termination."""
        assert self.batch is not None
        taken, h = action, len(self._actions)
        if self._noise and self._rng.random() < self._noise:
            taken = self._spaces.uniform_actions(self._rng.random(action.shape), self.mask)
        after, reward, terminated, truncated = self.batch.step(_ONLY, taken)
        check_step(self.batch, after, reward, h)
        last = h + 1 == self._settings.horizon
        self.whole = bool(terminated[0] or truncated[0] or last)
        ended = np.array([self.whole or h + 1 == self._length])
        mask = masks_of(self.batch, _ONLY, ended, h + 1)
        row = self._columns, action, reward, after, terminated & (not last), ended, [h], self.mask, mask, [explored]
        self.recent.append((*row, np.array([self.point])))
        self._actions.append(action.tobytes())
        self._columns, self.mask, self.total = after, mask, self.total + float(reward[0])
        return bool(ended[0])

    def pause(self) -> Place:
        self.place = Place(self.lane, self.episode, self.point, base64.b64encode(b"".join(self._actions)).decode())
        return self.place


class Lanes:
    """Those that one actor holds: at most `copies` at a time."""

    def __init__(self, window: Window, settings: Collecting, opener: Opener, copies: int, parameters: int) -> None:
        self._window, self._spaces, self._settings, self._opener = window, window.spaces, settings, opener
        self._copies, self._parameters = copies, parameters
        self._held: list[Lane] = []

    def serve(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """The rows, lane after lane; the returns of the episodes that ended; and where the lanes now are."""
        inner = policy.members[0] if self._window.length > 1 else policy  # type: ignore[attr-defined]
        parts, places, ended = list[Transitions](), list[Place](), list[Any]()
        with no_exit():
            for first in range(0, len(ticket.places), self._copies):
                lanes = self._at(ticket.places[first : first + self._copies], ticket)
                parts += self._segments(lanes, ticket, inner, ended)
                places += [lane.pause() for lane in lanes]
        ended.sort(key=lambda one: one[:2])
        steps = len(places) * segment_steps(self._settings.lanes)
        calm = [[total, *point] for lane, _, total, point in ended if self._is_calm(lane)]
        episodes = Episodes(np.array([one[2] for one in ended]), Transitions.concatenate(parts), steps)
        return episodes, {"places": places, "calm": calm}

    def _is_calm(self, lane: int) -> bool:
        return bool(self._parameters) and lane % CALM == min(1, self._settings.lanes - 1)

    def _is_cut(self, lane: int) -> bool:
        return bool(self._settings.exploration) and not self._is_calm(lane) and lane % BOLD != BOLD - 1

    def _at(self, places: tuple[Place, ...], ticket: Ticket) -> list[Lane]:
        ready = {lane.place: lane for lane in self._held if lane.place in places}
        spare = [lane for lane in self._held if lane not in ready.values()]
        lanes = []
        for place in places:
            if (lane := ready.get(place) or (spare.pop() if spare else None)) is None:
                self._held.append(lane := Lane(self._window, self._settings, self._opener, self._is_cut))
            lane.go_to(place if place.point else place._replace(point=self._point(ticket, place.lane, place.episode)))
            lane.place = None  # until this segment is whole
            lanes.append(lane)
        return lanes

    def _point(self, ticket: Ticket, lane: int, episode: int) -> tuple[float, ...]:
        if not (size := self._parameters):
            return ()
        first = size * int(np.random.default_rng([ticket.seed, lane, episode]).integers(len(ticket.parameters) // size))
        return ticket.parameters[first : first + size]

    def _segments(self, lanes: list[Lane], ticket: Ticket, policy: Policy, ended: list[Any]) -> list[Transitions]:
        """With --history, each starts with the rows that its first one remembers, marked as no transitions."""
        spaces, count, steps = self._spaces, self._settings.lanes, segment_steps(self._settings.lanes)
        rows = [[*lane.recent] if self._window.length > 1 else [] for lane in lanes]
        draws = [self._exploring(ticket, lane.lane, steps) for lane in lanes]
        explores, uniform, normal = (np.stack(field, axis=1) for field in zip(*draws, strict=True))
        # The last bits of a matrix product depend on its shape and on the row, so each lane has its own of them all.
        seats, mine = [lane.lane for lane in lanes], np.zeros(count, int)
        mine[seats] = np.arange(len(lanes))
        for t in range(steps):
            columns = np.concatenate([lane.seen() for lane in lanes])
            mask = np.concatenate([lane.mask for lane in lanes]) if spaces.masked else None
            if isinstance(policy, ActorPolicy):
                outputs = policy.actor(policy.spaces, columns[mine])[seats]
                chosen = spaces.from_unit(np.tanh(sampled(outputs, normal[t])))
            else:
                chosen = policy.choose(columns[mine], 0, None if mask is None else mask[mine])[seats]
            chosen = np.where(explores[t], spaces.uniform_actions(uniform[t], mask).T, chosen.T).T
            for at, lane in enumerate(lanes):
                over = lane.step(chosen[at : at + 1].astype(lane.action_type), explores[t, at])
                rows[at].append(lane.recent[-1])
                if lane.whole:
                    ended.append((lane.lane, lane.episode, lane.total, lane.point))
                if over:
                    lane.start(lane.lane, lane.episode + 1, self._point(ticket, lane.lane, lane.episode + 1))
        return [_transitions(spaces, own, steps) for own in rows]

    def _exploring(self, ticket: Ticket, lane: int, steps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each step: whether it takes a uniform action, the numbers for that, and the soft actor's noise."""
        own, rng, spaces = self._settings, np.random.default_rng([ticket.seed, lane]), self._spaces
        shape = (steps, spaces.action_size) if spaces.continuous else (steps,)
        uniform, normal, (starts, holds) = (
            rng.random(shape),
            rng.standard_normal(shape, np.float32),
            rng.random((2, steps)),
        )
        left = max(0.0, 1 - ticket.annealed)
        rate, persistence = own.exploration * (not spaces.continuous) * (0.1 + 0.9 * left), own.persistence
        if not own.exploration or self._is_calm(lane):
            rate, normal = 0.0, 0 * normal
        elif lane % BOLD == BOLD - 1 and left > 0.5:
            rate, persistence = 1.0 if lane % (2 * BOLD) == BOLD - 1 else 0.05, 0.95
        explores = starts < (1 if ticket.uniform else rate)
        for t in range(1, steps):
            if explores[t - 1] and holds[t] < persistence:
                explores[t], uniform[t] = True, uniform[t - 1]
        return explores, uniform, normal

    def close(self) -> None:
        while self._held:
            if batch := self._held.pop().batch:
                batch.close()


def sampled(outputs: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """An actor's action before its tanh: with its own noise, if it is a soft one."""
    means, spreads = outputs[:, : normal.shape[1]], outputs[:, normal.shape[1] :]
    return means + soft_deviations(spreads) * normal if spreads.size else means


def _transitions(spaces: Spaces, rows: list[tuple], steps: int) -> Transitions:
    fields: Any = (None if field[0] is None else np.concatenate(field) for field in zip(*rows, strict=True))
    before, actions, rewards, after, terminated, ended, h, mask, next_mask, explored, points = fields
    flags = terminated, ended & ~terminated, h, np.arange(len(rows)) >= len(rows) - steps
    extras = {"mask": mask, "next_mask": next_mask, "explored": explored, "parameters": points if points.size else None}
    return Transitions.of(spaces.frames(before), actions, rewards, spaces.frames(after), *flags, **extras)
