"""A simulator as the learner sees it under a `Regulator`: wide observations, and departures for actions."""

import numpy as np

from hytq.policies.arrays import rows_of
from hytq.policies.moment import moment
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import no_actions
from hytq.simulators.batches import Batch, BatchWrapper, Outcome
from hytq.transitions import Transitions


class Regulated(BatchWrapper):
    def __init__(self, batch: Batch, base: Regulator, horizon: int) -> None:
        super().__init__(batch)
        self.spaces = base.wide
        self.masks = self._wide_masks
        self._base = base
        self._horizon = horizon
        self._propose = base.proposer()
        self._memory = base.blank_memory(self.capacity)
        self._h = np.zeros(self.capacity, int)
        self._proposals = no_actions(base.spaces, self.capacity)

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        started = np.arange(len(seeds)) if slots is None else slots
        self._memory[started] = 0
        self._h[started] = 0
        return self._wide(started, self.batch.reset(seeds, slots))

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        taken, self._memory[live] = self._base.depart(self._memory[live], self._proposals[live], actions)
        columns, rewards, terminated, truncated = self.batch.step(live, taken)
        self._h[live] = np.minimum(self._h[live] + 1, self._horizon - 1)
        return self._wide(live, columns), rewards, terminated, truncated

    def _wide(self, slots: np.ndarray, columns: np.ndarray) -> np.ndarray:
        proposals = self._proposed(slots, columns) if self._base.controller else None
        wide, self._memory[slots], self._proposals[slots] = self._base.observe(self._memory[slots], columns, proposals)
        return wide

    def _proposed(self, slots: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Asks the user's controller, once for each step that the slots are at. Each slot is an episode to it."""
        masks = self.batch.masks(slots) if self.spaces.masked else None
        proposals = self._proposals[slots]
        steps = self._h[slots]
        for h in set(steps.tolist()):
            rows = steps == h
            mask = None if masks is None else masks[rows] | ~masks[rows].any(axis=1, keepdims=True)
            proposals[rows] = self._propose(moment(columns[rows], h, mask, slots[rows]))
        return proposals

    def _wide_masks(self, live: np.ndarray) -> np.ndarray:
        return np.asarray(self._base.wide_mask(self.batch.masks(live), self._proposals[live]))


def as_departures(base: Regulator, rows: Transitions) -> Transitions:
    """Returns a log's rows in the wide problem. One whose action lies beyond the authority is no transition there."""
    spaces = base.spaces
    masks = rows.extras.get("mask")
    next_masks = rows.extras.get("next_mask")
    wide = []
    proposals = []
    departures = []
    runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows.places) != 1) + 1)
    for run in runs:
        memory = base.blank_memory(1)
        propose = base.proposer()
        for h, columns in enumerate(rows.columns(np.append(rows.places[run], rows.places[run[-1]] + 1))[:, None]):
            row = run[h : h + 1]  # empty at the run's last observation
            mask = rows_of(masks, row) if len(row) else rows_of(next_masks, run[-1:])
            seen, memory, proposal = base.observe(memory, columns, propose(moment(columns, min(h, len(run) - 1), mask)))
            wide.append(seen)
            proposals.append(proposal)
            if len(row):
                departures.append(base.departure(memory, proposal, rows.actions[row]))
                _, memory = base.depart(memory, proposal, departures[-1])
    frames = base.wide.frames(np.concatenate(wide))
    proposed = np.concatenate(proposals)
    at = np.concatenate([run + number for number, run in enumerate(runs)])  # each run has one frame more than rows
    taken = np.concatenate(departures)
    extras = {"mask": base.wide_mask(masks, proposed[at]), "next_mask": base.wide_mask(next_masks, proposed[at + 1])}
    flags = rows.terminated, rows.truncated, rows.steps, rows.bootstraps
    within = (np.abs(taken) <= 1 + 1e-5).all(axis=1) if spaces.continuous else np.ones(len(rows), bool)
    return Transitions.of(frames[at], taken, rows.rewards, frames[at + 1], *flags, **extras)[within]
