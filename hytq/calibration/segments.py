"""A log as calibration reads it: unbroken runs of actions, disturbances and readings."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hytq.spaces import Spaces
from hytq.transitions import Transitions

HELD_OUT = 4  # one run in this many is held out, or this share of the end of each if there are fewer runs
IDLE_CHANCE = 0.05  # that a segment with still inputs is sampled, against the average one's
MOST_SAMPLED = 400  # segments


@dataclass(frozen=True, eq=False)
class Segment:
    """An unbroken run of the log, or a part of one."""

    spaces: Spaces
    columns: np.ndarray  # [steps + 1, columns]: the observation, and last the reward for reaching it. NaN if not read
    actions: np.ndarray  # stored ones
    disturbances: np.ndarray  # [steps, names]
    fitted: int  # how many of its first steps the fit may use. The rest are held out
    row: int  # the place of its first step in the log
    run: int  # the place of its run's first step, which names the run
    skipped: int = 0  # how many of its first steps count for nothing, while the simulator forgets its start

    def __len__(self) -> int:
        return len(self.actions)

    def part(self, start: int, stop: int, lead: int = 0) -> "Segment":
        """Returns those steps, after up to `lead` earlier ones that count for nothing."""
        first = max(0, start - lead)
        actions = self.actions[first:stop]
        return replace(
            self,
            columns=self.columns[first : stop + 1],
            actions=actions,
            disturbances=self.disturbances[first:stop],
            fitted=min(max(0, self.fitted - first), len(actions)),
            row=self.row + first,
            skipped=max(start, self.skipped) - first,
        )

    def first(self, steps: int) -> "Segment":
        return self.part(0, steps)

    @property
    def simulator_actions(self) -> np.ndarray:
        """The actions as the simulator takes them, [steps, actions]."""
        return self.spaces.simulator_actions(self.actions).reshape(len(self), self.spaces.action_size)

    @property
    def inputs(self) -> np.ndarray:
        return np.hstack([self.simulator_actions, self.disturbances], dtype=float)


Segments = Sequence[Segment]


def runs_of(
    rows: Transitions, spaces: Spaces, observed: Sequence[int], has_rewards: bool, first_row: int = 0
) -> list[Segment]:
    """Returns the runs, which hold every row. `observed` says which of the simulator's columns the rows show."""
    before, after = np.full((2, len(rows), spaces.num_columns + 1), np.nan)
    before[:, observed] = rows.observations
    after[:, observed] = rows.next_observations
    after[~rows.bootstraps | (rows.terminated & (rows.observations == rows.next_observations).all(axis=1))] = np.nan
    if has_rewards:
        after[:, -1] = rows.rewards
    disturbances = rows.extras.get("disturbance", np.zeros((len(rows), 0)))
    runs = []
    for steps in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows.places) != 1) + 1):
        columns = np.vstack([before[steps[0]], after[steps]])
        if "unread" in rows.extras:
            columns[:-1, observed] = np.where(rows.extras["unread"][steps], np.nan, columns[:-1, observed])
        row = first_row + int(steps[0])
        runs.append(Segment(spaces, columns, rows.actions[steps], disturbances[steps], len(steps), row, row))
    return runs


def drop_held_readings(runs: Segments, column: int) -> int:
    """Blanks the repeats of a sensor that changes only every so many rows, in place. Returns that period, or 0."""
    changes = [np.diff(run.columns[:, column]) for run in runs]
    gaps = np.concatenate([np.diff(np.flatnonzero(np.abs(change) > 0)) for change in changes])
    if len(gaps) < 4 or gaps.min() == 1:
        return 0
    period = int(np.median(gaps))
    jitter = np.abs(gaps - period * np.round(gaps / period))
    if np.mean(jitter <= period // 5) < 0.9:
        return 0
    for run, change in zip(runs, changes, strict=True):
        run.columns[1:, column][change == 0] = np.nan
    return period


def held_out(runs: Segments) -> list[Segment]:
    """Holds out every fourth run, or else the end of each."""
    every_fourth = runs[HELD_OUT - 1 :: HELD_OUT]
    if 0.1 < total_steps(every_fourth) / total_steps(runs) < 0.5:
        chosen = set(every_fourth)
        return [replace(run, fitted=0 if run in chosen else len(run)) for run in runs]
    return [replace(run, fitted=len(run) - _steps_to_hold_out(run)) for run in runs]


def _steps_to_hold_out(run: Segment) -> int:
    """Returns a quarter of the run. Of one that idles until near its end, it is a quarter of what follows."""
    inputs = run.inputs
    moves = np.cumsum(np.square(np.diff(inputs, axis=0, prepend=inputs[:1]) / _ranges(inputs)).sum(axis=1))
    idle = int(moves.searchsorted(moves[-1] / HELD_OUT))
    steps = len(run) // HELD_OUT
    return steps if idle < len(run) - steps else (len(run) - idle) // HELD_OUT


def cut(runs: Segments, length: int, lead: int, overlap: int) -> list[Segment]:
    """Cuts each run into equal parts of at most `length` steps.

    A part begins `overlap` steps before the last one ends, and is played from `lead` steps before that.
    """
    parts = []
    for run in runs:
        count = 1 if len(run) <= length + lead + overlap else math.ceil(len(run) / length)
        ends = [len(run) * number // count for number in range(count + 1)]
        parts += [run.part(max(0, start - overlap), stop, lead) for start, stop in itertools.pairwise(ends)]
    return parts


def sample(segments: Segments, rows: int) -> Segments:
    """Returns segments from all over the log, with about `rows` rows that count.

    It is a systematic sample, in which a segment's chance follows how far its inputs move.
    """
    total = sum(len(segment) - segment.skipped for segment in segments)
    count = np.clip(round(len(segments) * rows / max(1, total)), 1, MOST_SAMPLED)
    if count >= len(segments):
        return segments
    inputs = [segment.inputs for segment in segments]
    ranges = _ranges(np.vstack(inputs))
    moves = np.array([(values / ranges).std(axis=0).sum() for values in inputs])
    chances = np.cumsum(moves + IDLE_CHANCE * (moves.mean() or 1))
    chosen = chances.searchsorted((np.arange(count) + 0.5) / count * chances[-1])
    return [segments[at] for at in np.unique(chosen)]


def _ranges(inputs: np.ndarray) -> np.ndarray:
    ranges = np.ptp(inputs, axis=0)
    return np.where(ranges > 0, ranges, 1)


def total_steps(segments: Segments) -> int:
    return sum(map(len, segments))


def longest(segments: Segments) -> Segment:
    return max(segments, key=len)


# Each of these has a row for every step of the segments, end to end.


def readings_of(segments: Segments) -> np.ndarray:
    """Returns the columns after each step."""
    return np.vstack([segment.columns[1:] for segment in segments])


def actions_of(segments: Segments) -> np.ndarray:
    return np.vstack([segment.simulator_actions for segment in segments], dtype=float)


def places(segments: Segments) -> np.ndarray:
    """Returns each row's step within its segment."""
    return np.concatenate([np.arange(len(segment)) for segment in segments])


def is_held_out(segments: Segments) -> np.ndarray:
    return np.concatenate([np.arange(len(segment)) >= segment.fitted for segment in segments])


def is_skipped(segments: Segments) -> np.ndarray:
    return np.concatenate([np.arange(len(segment)) < segment.skipped for segment in segments])


def log_rows(segments: Segments) -> np.ndarray:
    """Returns each row's place in the log."""
    return np.concatenate([segment.row + np.arange(len(segment)) for segment in segments])
