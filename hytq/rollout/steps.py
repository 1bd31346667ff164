"""The steps that slots have taken, the checks on them, and the rows that they make."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hytq.errors import InputError, RunError
from hytq.files import Arrays
from hytq.policies.arrays import Mask
from hytq.records import Index, Records
from hytq.scenarios import Trials
from hytq.simulators.batches import Batch
from hytq.simulators.make import LARGEST
from hytq.spaces import Spaces
from hytq.transitions import Transitions


@dataclass(eq=False)
class Steps(Records):
    """Each array has a row for each step of a slot."""

    slots: np.ndarray
    h: np.ndarray
    columns: np.ndarray
    actions: np.ndarray  # as they were commanded
    rewards: np.ndarray
    next_columns: np.ndarray
    terminated: np.ndarray
    ended: np.ndarray
    extras: Arrays  # as `Transitions` has them
    signals: Arrays  # the numbers in `info`


def tally(
    trials: Trials, live: Index, step: Steps, gamma: float, successes: np.ndarray | None, status: np.ndarray | None
) -> None:
    """Adds one step to the figures of the `live` trials."""
    trials.returns[live] += step.rewards
    trials.discounted[live] += step.rewards * gamma**step.h if gamma < 1 else step.rewards
    trials.lengths[live] = step.h + 1
    if "excess" in step.extras:
        trials.peaks[live] = peaks = np.maximum(trials.peaks[live], step.extras["excess"])
        trials.steps_kept[live] += peaks <= 0
    if successes is not None:
        trials.success[live] = np.fmax(trials.success[live], successes)
    if status is not None:
        trials.tripped[live] = np.fmax(trials.tripped[live], status[:, 0] > 0)
    if trials.extremes.size:
        trials.extremes[live, 0] = np.minimum(trials.extremes[live, 0], step.next_columns)
        trials.extremes[live, 1] = np.maximum(trials.extremes[live, 1], step.next_columns)


class Means:
    """Each slot's mean of each signal, over the steps at which that was finite."""

    def __init__(self, slots: int) -> None:
        self._sums: Arrays = defaultdict(lambda: np.zeros(slots))
        self._counts: Arrays = defaultdict(lambda: np.zeros(slots))

    def add(self, live: Index, signals: Arrays) -> None:
        for name, values in signals.items():
            known = np.isfinite(values)
            self._sums[name][live] += np.where(known, values, 0)
            self._counts[name][live] += known

    def by_name(self) -> Arrays:
        with np.errstate(invalid="ignore"):
            return {name: sums / self._counts[name] for name, sums in self._sums.items()}


class Log:
    """Turns steps into rows, slot after slot.

    With --history, a slot's rows begin with those of earlier tickets that its first one remembers. They are marked as
    no transitions.
    """

    def __init__(self, spaces: Spaces, history: int) -> None:
        self._spaces = spaces
        self._reach = history - 1
        self._remembered: Steps | None = None

    def rows(self, replayed: list[Steps], taken: list[Steps], trials: Trials) -> tuple[Transitions, Arrays]:
        """Returns the rows of the steps `taken`, and their signals. `trials` are the slots' latest episodes."""
        earlier = [self._remembered] if self._remembered else []
        if self._reach:
            earlier += replayed
        steps = Steps.concatenate([*earlier, *taken])
        new = np.arange(len(steps)) >= sum(map(len, earlier))
        order = np.argsort(steps.slots, kind="stable")
        steps = steps.take(order)
        new = new[order]
        if self._reach:
            steps, new = self._with_memory(steps, new, trials)
        spaces = self._spaces
        rows = Transitions.of(
            spaces.frames(steps.columns),
            steps.actions.astype(spaces.action.dtype if spaces.continuous else np.int32),
            steps.rewards,
            spaces.frames(steps.next_columns),
            steps.terminated,
            steps.ended & ~steps.terminated,
            steps.h,
            new,
            **steps.extras,
        )
        return rows, steps.signals

    def _with_memory(self, steps: Steps, new: np.ndarray, trials: Trials) -> tuple[Steps, np.ndarray]:
        """Keeps each slot's last steps for its next ticket, and returns the new ones with those that they remember."""
        needed = new.copy()
        kept = ~np.isin(steps.slots, trials.slots)
        firsts = np.flatnonzero(new)[steps.slots[new].searchsorted(trials.slots)]
        ends = steps.slots.searchsorted(trials.slots, "right")
        for first, end, length in zip(firsts, ends, trials.lengths, strict=True):
            needed[first - min(self._reach, steps.h[first]) : first] = True
            kept[end - min(self._reach, length) : end] = True
        self._remembered = steps.take(kept)
        if "explored" in steps.extras:  # which a replay does not know
            steps.extras["explored"] &= new
        return steps.take(needed), new[needed]


def masks_of(batch: Batch, slots: np.ndarray, ended: np.ndarray, h: np.ndarray) -> Mask:
    """Returns the allowed actions. An episode's last observation may allow nothing, and then allows everything."""
    if not batch.spaces.masked:
        return None
    mask = batch.masks(slots)
    empty = ~mask.any(axis=1)
    if (stuck := empty & ~ended).any():
        raise RunError(
            f"at step {h[stuck][0]}, the simulator's mask allows no action, and yet the episode has not ended"
        )
    return mask | empty[:, None]


def check_step(batch: Batch, slots: np.ndarray, columns: np.ndarray, rewards: np.ndarray, h: np.ndarray) -> None:
    """Refuses observations and rewards that cannot be learned from, and says where they came."""
    if not _fault(batch.spaces, columns, rewards):
        return
    for row, slot in enumerate(slots.tolist()):
        if fault := _fault(batch.spaces, columns[row : row + 1], rewards[row : row + 1]):
            where = f"at step {h[row]}"
            simulator = batch.simulators[slot] if batch.simulators else None
            if simulator and simulator.label:
                where += f" with {simulator.label}"
            if simulator and simulator.plant and simulator.plant.model.failure:
                fault += f"; {simulator.plant.model.failure}"
            raise RunError(f"{where}, {fault}")


def _fault(spaces: Spaces, columns: np.ndarray, rewards: np.ndarray) -> str | None:
    try:
        spaces.check(columns)
    except InputError as error:
        return str(error)
    if np.count_nonzero(np.abs(rewards) <= LARGEST) < len(rewards):
        return f"the reward is NaN or infinite, or past ±{LARGEST:.2g}, the range of float32"
    return None
