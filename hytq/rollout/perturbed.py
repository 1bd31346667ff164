"""A batch whose actuators and sensors are a little wrong. It needs nothing of a simulator but `reset` and `step`."""

from functools import cached_property

import numpy as np

from hytq.perturbations import Errors, miscalibrated
from hytq.policies.arrays import Mask
from hytq.policies.scripted import no_actions
from hytq.randomness import Stream, normals, uniforms
from hytq.records import widened
from hytq.simulators.batches import Batch, BatchWrapper, Outcome
from hytq.simulators.shifts.perturb import Shifted
from hytq.spaces import Spaces
from hytq.spaces.layout import column_type, leaves

_FAULTLESS = Shifted("")


class Perturbed(BatchWrapper):
    """Applies each episode's `Errors`, added to those of its slot's simulator, and that simulator's two faults.

    - With chance `noise`, a uniform action is taken in place of the given one.
    - With chance `breakdown`, a step ends the episode, which is paid `fail_reward` for each step left.

    A delay blends the two nearest actions, and until it has passed the first action is held. Noise on a discrete
    column is the chance of reading a uniform value. Where the readings are to be `stored`, a byte stays a byte.
    What befalls an episode depends on its seed alone, and an episode with no errors keeps its exact bits.
    """

    def __init__(self, batch: Batch, horizon: int, fail_reward: float = 0.0, stored: bool = False) -> None:
        super().__init__(batch)
        self._horizon = horizon
        self._fail_reward = fail_reward
        self._stored = stored
        self._seeds = np.zeros(self.capacity, int)
        self._h = np.zeros(self.capacity, int)
        self._slips = np.zeros(self.capacity)
        self._breakdowns = np.zeros(self.capacity)
        self._errors = Errors.of(self.capacity)
        self._next_errors: Errors | None = None
        self._past_actions = no_actions(self.spaces, self.capacity, 1)  # the newest first
        self._present: set[str] = set()  # the kinds that some episode has had, so that the others cost nothing
        self.true_columns = np.zeros(0)  # of the last call

    def prepare(self, errors: Errors) -> None:
        """Gives the errors of the episodes that the next reset starts."""
        self._next_errors = errors

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        started = np.arange(len(seeds)) if slots is None else slots
        self._seeds[started] = seeds
        self._h[started] = 0
        drawn = self._next_errors
        self._next_errors = None
        simulators, places = self._distinct_simulators(started)
        if self._present or drawn or any(simulator.has_faults for simulator in simulators):
            self._configure(started, simulators, np.array(places), drawn or Errors.of(len(seeds)))
        return self._read(started, self.batch.reset(seeds, slots))

    def _distinct_simulators(self, slots: np.ndarray) -> tuple[list[Shifted], list[int]]:
        """Returns the simulators of these slots, each once, and the place of each slot's among them."""
        if not self.simulators:
            return [_FAULTLESS], [0] * len(slots)
        simulators = [self.simulators[slot] for slot in slots.tolist()]
        keys = [*map(id, simulators)]
        distinct = dict(zip(keys, simulators, strict=True))
        places = {key: place for place, key in enumerate(distinct)}
        return [*map(Shifted.of_simulator, distinct.values())], [places[key] for key in keys]

    def _configure(self, slots: np.ndarray, simulators: list[Shifted], places: np.ndarray, drawn: Errors) -> None:
        spaces = self.spaces
        self._slips[slots] = np.array([simulator.noise for simulator in simulators])[places]
        self._breakdowns[slots] = np.array([simulator.breakdown for simulator in simulators])[places]
        fixed = Errors.concatenate([simulator.errors or Errors.of(1) for simulator in simulators]).take(places)
        errors = Errors.of(len(slots))
        for kind, values in vars(fixed).items():
            width = spaces.num_columns if kind in ("bias", "noise") else spaces.action_size
            setattr(errors, kind, widened(values, width) + widened(getattr(drawn, kind), width))
        errors.delay = np.minimum(errors.delay, self._horizon)
        self._errors.put(slots, errors)
        self._past_actions = widened(self._past_actions, int(errors.delay.max(initial=0)) + 2)
        faults = {"slips": self._slips, "breakdowns": self._breakdowns}
        self._present |= {kind for kind, values in (vars(errors) | faults).items() if np.count_nonzero(values)}

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        if not self._present:  # the steps go uncounted, since an episode with no errors never reads their number
            outcome = self.batch.step(live, actions)
            self.true_columns = outcome[0]
            return outcome
        if "slips" in self._present:
            actions = self._slipped(live, actions)
        if "delay" in self._present:
            actions = self._delayed(live, actions)
        if self._present & {"gain", "offset"}:
            actions = miscalibrated(self.spaces, actions, self._errors.gain[live], self._errors.offset[live])
        columns, rewards, terminated, truncated = self.batch.step(live, actions)
        self._h[live] += 1
        if "breakdowns" in self._present:
            luck = uniforms(Stream.BREAKDOWN, self._seeds[live], self._h[live])[:, 0]
            broken = (luck < self._breakdowns[live]) & ~(terminated | truncated)
            rewards = rewards + broken * self._fail_reward * (self._horizon - self._h[live])
            terminated = terminated | broken
        return self._read(live, columns), rewards, terminated, truncated

    def _slipped(self, live: np.ndarray, actions: np.ndarray) -> np.ndarray:
        mask = self.masks(live) if self.spaces.masked else None
        draws = uniforms(Stream.SLIPS, self._seeds[live], self._h[live], 1 + self.spaces.action_size)
        return with_uniform_actions(self.spaces, actions, draws[:, 0] < self._slips[live], draws[:, 1:], mask)

    def _delayed(self, live: np.ndarray, actions: np.ndarray) -> np.ndarray:
        past = np.concatenate([actions[:, None], self._past_actions[live, :-1]], axis=1)
        starting = self._h[live] == 0
        past[starting] = actions[starting, None]
        self._past_actions[live] = past
        share, whole = np.modf(self._errors.delay[live])
        rows = np.arange(len(live))
        if not self.spaces.continuous:
            return past[rows, whole[:, 0].astype(int)]
        newer, older = (past[rows[:, None], whole.astype(int) + back, np.arange(past.shape[2])] for back in (0, 1))
        return np.where(share == 0, newer, self.spaces.bounded(newer + share * (older - newer)))

    def _read(self, slots: np.ndarray, columns: np.ndarray) -> np.ndarray:
        self.true_columns = columns
        if not self._present & {"bias", "noise"}:
            return columns
        spaces = self.spaces
        moment = self._seeds[slots], self._h[slots]
        noise = self._errors.noise[slots]
        seen = columns + (self._errors.bias[slots] + noise * normals(Stream.READING_NOISE, *moment, spaces.num_columns))
        if spaces.sizes.any():
            luck, picks = np.hsplit(uniforms(Stream.MISREADING, *moment, 2 * spaces.num_columns), 2)
            misread = np.where(luck < noise, spaces.starts + np.floor(picks * spaces.sizes), columns)
            seen = np.where(spaces.sizes > 0, misread, seen)
        if not self._stored:
            return seen.astype(np.promote_types(columns.dtype, np.float32))
        return np.where(self._bytes, seen.round().clip(0, 255), seen).astype(columns.dtype)

    @cached_property
    def _bytes(self) -> np.ndarray:
        """Whether each column is stored as a byte."""
        parts = [np.full(leaf.shape or 1, column_type(leaf) == np.uint8) for leaf in leaves(self.spaces.observation)]
        return np.concatenate(parts, axis=None)


def with_uniform_actions(
    spaces: Spaces, actions: np.ndarray, replaced: np.ndarray, draws: np.ndarray, mask: Mask
) -> np.ndarray:
    """Returns the actions with uniform ones in the `replaced` rows, given [B, action_size] numbers in [0, 1)."""
    if not np.count_nonzero(replaced):
        return actions
    uniform = spaces.uniform_actions(draws if spaces.continuous else draws[:, 0], mask)
    return np.where(replaced, uniform.T, actions.T).T
