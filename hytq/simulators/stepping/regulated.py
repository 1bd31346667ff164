"""A simulator as the learner sees it under a `Regulator`: wide observations, and departures for actions."""

from typing import Any

import numpy as np

from hytq.files import Arrays
from hytq.policies.moment import moment
from hytq.policies.regulator import Regulator
from hytq.simulators.stepping.batches import Batch, Outcome
from hytq.transitions import Transitions


class Regulated:
    """`gains`, if set, holds a PID for each seat, [rows of gains, seats, actions]."""

    def __init__(self, batch: Batch, base: Regulator, horizon: int) -> None:
        self.spaces, self.capacity, self.simulators = base.wide, batch.capacity, batch.simulators
        self._batch, self._base, self._horizon, own = batch, base, horizon, base.spaces
        self._memory, self._h = np.zeros((self.capacity, base.own_size), np.float32), np.zeros(self.capacity, int)
        self._proposals = (
            np.zeros((self.capacity, own.action_size), own.action.dtype) if own.continuous else 0 * self._h
        )
        self._proposers: dict[int, Any] = {}
        self.gains: np.ndarray | None = None

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        own = np.arange(len(seeds)) if seats is None else seats
        self._memory[own] = self._h[own] = 0
        self._proposers |= {seat: self._base.proposer() for seat in own.tolist()} if self._base.controller else {}
        return self._wide(own, self._batch.reset(seeds, seats))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        taken, self._memory[live] = self._base.departed(self._memory[live], self._proposals[live], actions)
        columns, rewards, terminated, truncated = self._batch.step(live, taken)
        self._h[live] = np.minimum(self._h[live] + 1, self._horizon - 1)
        return self._wide(live, columns), rewards, terminated, truncated

    def _wide(self, seats: np.ndarray, columns: np.ndarray) -> np.ndarray:
        proposals, gains = None, None if self.gains is None else self.gains[:, seats]
        if self._base.controller:
            masks = self._batch.masks(seats) if self.spaces.masked else None
            masks = None if masks is None else masks | ~masks.any(axis=1, keepdims=True)
            rows = ((seat, slice(at, at + 1)) for at, seat in enumerate(seats.tolist()))
            asked = (
                (seat, moment(columns[at], int(self._h[seat]), None if masks is None else masks[at]))
                for seat, at in rows
            )
            proposals = np.concatenate([self._proposers[seat](now) for seat, now in asked])
        wide, self._memory[seats], self._proposals[seats] = self._base.observe(
            columns, self._memory[seats], proposals, np, gains
        )
        return wide

    def masks(self, live: np.ndarray) -> np.ndarray:
        return self._base.wide_mask(self._batch.masks(live), self._proposals[live])

    def signals(self, live: np.ndarray) -> Arrays:
        return self._batch.signals(live)

    def close(self) -> None:
        self._batch.close()


def as_departures(base: Regulator, rows: Transitions) -> Transitions:
    """A log's rows in the wide problem. One whose action lies beyond the authority is no transition there."""
    own, before, after, departures, masks = base.spaces, [], [], [], rows.extras.get("mask")
    for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows.places) != 1) + 1):
        memory, propose = np.zeros((1, base.own_size), np.float32), base.proposer()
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
