"""A simulator as the learner sees it under a `Regulator`: wide observations, and departures for actions."""

import numpy as np

from hytq.files import Arrays
from hytq.policies.moment import moment
from hytq.policies.regulator import Regulator
from hytq.simulators.stepping.batches import Batch, Outcome
from hytq.transitions import Transitions


class Regulated:
    """`gains`, if set, holds a PID for each seat, [rows of gains, seats, actions]."""

    def __init__(self, batch: Batch, base: Regulator, horizon: int) -> None:
        self.spaces = base.wide
        self.capacity = batch.capacity
        self.simulators = batch.simulators
        self.batch = batch
        self.gains: np.ndarray | None = None
        self._base = base
        self._horizon = horizon
        self._propose = base.proposer()
        self._memory = np.zeros((self.capacity, base.memory_size), np.float32)
        self._h = np.zeros(self.capacity, int)
        self._proposals = np.zeros(self.capacity, int)
        if base.spaces.continuous:
            self._proposals = np.zeros((self.capacity, base.spaces.action_size), base.spaces.action.dtype)

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        started = np.arange(len(seeds)) if seats is None else seats
        self._memory[started] = 0
        self._h[started] = 0
        return self._wide(started, self.batch.reset(seeds, seats))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        taken, self._memory[live] = self._base.departed(self._memory[live], self._proposals[live], actions)
        columns, rewards, terminated, truncated = self.batch.step(live, taken)
        self._h[live] = np.minimum(self._h[live] + 1, self._horizon - 1)
        return self._wide(live, columns), rewards, terminated, truncated

    def _wide(self, seats: np.ndarray, columns: np.ndarray) -> np.ndarray:
        proposals = self._proposed(seats, columns) if self._base.controller else None
        gains = None if self.gains is None else self.gains[:, seats]
        wide, self._memory[seats], self._proposals[seats] = self._base.observe(
            columns, self._memory[seats], proposals, np, gains
        )
        return wide

    def _proposed(self, seats: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Asks the user's controller, once for each step that the seats are at. Each seat is an episode to it."""
        masks = self.batch.masks(seats) if self.spaces.masked else None
        proposals, steps = self._proposals[seats], self._h[seats]
        for h in set(steps.tolist()):
            rows = steps == h
            mask = None if masks is None else masks[rows] | ~masks[rows].any(axis=1, keepdims=True)
            proposals[rows] = self._propose(moment(columns[rows], h, mask, seats[rows]))
        return proposals

    def masks(self, live: np.ndarray) -> np.ndarray:
        return self._base.wide_mask(self.batch.masks(live), self._proposals[live])

    def signals(self, live: np.ndarray) -> Arrays:
        return self.batch.signals(live)

    def close(self) -> None:
        self.batch.close()


def as_departures(base: Regulator, rows: Transitions) -> Transitions:
    """A log's rows in the wide problem. One whose action lies beyond the authority is no transition there."""
    own, before, after, departures, masks = base.spaces, [], [], [], rows.extras.get("mask")
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows.places) != 1) + 1):
        memory, propose = np.zeros((1, base.memory_size), np.float32), base.proposer()
        for h, columns in enumerate(rows.columns(np.append(rows.places[run], rows.places[run[-1]] + 1))[:, None]):
            mask = (
                None if masks is None else masks[run[h : h + 1]] if h < len(run) else rows.extras["next_mask"][run[-1:]]
            )
            wide, memory, proposal = base.observe(columns, memory, propose(moment(columns, min(h, len(run) - 1), mask)))
            after += [(wide, proposal)] * (h > 0)
            if h < len(run):
                before.append((wide, proposal))
                action = rows.actions[run[h : h + 1]]
                gap = (own.to_unit(action) - own.to_unit(proposal)) / (2 * base.authority) if own.continuous else None
                departures.append((action - proposal) % own.num_actions if gap is None else gap)
                memory = base.departed(memory, proposal, departures[-1])[1]
    (seen, proposals), (successors, next_proposals) = (
        map(np.concatenate, zip(*one, strict=True)) for one in (before, after)
    )
    taken, wide = np.concatenate(departures).astype(np.float32 if own.continuous else np.int32), base.wide
    within = (np.abs(taken) <= 1 + 1e-5).all(axis=1) if own.continuous else np.ones(len(rows), bool)
    extras = {
        "mask": base.wide_mask(masks, proposals),
        "next_mask": base.wide_mask(rows.extras.get("next_mask"), next_proposals),
    }
    flags = rows.terminated, rows.truncated, rows.steps, rows.bootstraps
    return Transitions.of(wide.frames(seen), taken, rows.rewards, wide.frames(successors), *flags, **extras)[within]
