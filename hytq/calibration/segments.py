"""A log as calibration reads it: unbroken runs of actions, disturbances and readings."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hytq.spaces import Spaces
from hytq.transitions import Transitions

HELD_OUT = 4  # one run in this many, or this share of the end of each if there are fewer runs
IDLE_CHANCE = 0.05  # that a segment with still inputs is sampled, against the average one's


@dataclass(frozen=True, eq=False)
class Segment:
    """An unbroken run of the log, or a part of one."""

    columns: np.ndarray  # [steps + 1, columns] of the observation; NaN where nothing was read
    actions: np.ndarray  # stored ones
    rewards: np.ndarray  # NaN if the log has none
    disturbances: np.ndarray  # [steps, names]
    fitted: int  # how many of its first steps the fit may use. The rest are held out
    skipped: int = 0  # how many of its first steps count for nothing, while the simulator forgets its start
    row: int = 0  # the place of its first step in the log
    run: int = 0  # the place of its run's first step, which names the run

    def __len__(self) -> int:
        return len(self.actions)

    def part(self, start: int, stop: int, lead: int = 0) -> "Segment":
        """Returns those steps, after up to `lead` earlier ones that count for nothing."""
        first = max(0, start - lead)
        actions = self.actions[first:stop]
        return Segment(
            self.columns[first : stop + 1],
            actions,
            self.rewards[first:stop],
            self.disturbances[first:stop],
            fitted=min(max(0, self.fitted - first), len(actions)),
            skipped=max(start, self.skipped) - first,
            row=self.row + first,
            run=self.run,
        )

    def first(self, steps: int) -> "Segment":
        return self.part(0, steps)

    def inputs(self, spaces: Spaces) -> np.ndarray:
        """Returns the simulator's actions beside the disturbances, [steps, inputs]."""
        actions = spaces.simulator_actions(self.actions).reshape(len(self), spaces.action_size)
        return np.hstack([actions, self.disturbances], dtype=float)


def segments_of(
    rows: Transitions, spaces: Spaces, observed: Sequence[int], has_rewards: bool, first_row: int = 0
) -> list[Segment]:
    """Returns the runs, which hold every row. `observed` says which of the simulator's columns the rows show."""
    before, after = np.full((2, len(rows), spaces.num_columns), np.nan)
    before[:, observed] = rows.observations
    after[:, observed] = rows.next_observations
    after[~rows.bootstraps | (rows.terminated & (rows.observations == rows.next_observations).all(axis=1))] = np.nan
    rewards = rows.rewards.astype(float) if has_rewards else np.full(len(rows), np.nan)
    disturbances = rows.extras.get("disturbance", np.zeros((len(rows), 0)))
    unread = rows.extras.get("unread")
    runs = []
    for steps in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows.places) != 1) + 1):
        columns = np.vstack([before[steps[:1]], after[steps]])
        if unread is not None:
            columns[:-1, observed] = np.where(unread[steps], np.nan, columns[:-1, observed])
        row = first_row + int(steps[0])
        runs.append(Segment(columns, rows.actions[steps], rewards[steps], disturbances[steps], len(steps), 0, row, row))
    return runs


def without_holds(segments: list[Segment], spaces: Spaces) -> tuple[list[Segment], dict[int, int]]:
    """A sensor that changes only every so many rows was read only then. Also gives that period, by column."""
    periods = {}
    for column in np.flatnonzero(spaces.sizes == 0).tolist():
        changes = [np.flatnonzero(np.abs(np.diff(one.columns[:, column])) > 0) for one in segments]
        gaps = np.concatenate([np.diff(one) for one in changes])
        usual = int(np.median(gaps)) if len(gaps) >= 4 and gaps.min() > 1 else 0
        if usual and np.mean(np.abs((gaps + usual // 2) % usual - usual // 2) <= usual // 5) >= 0.9:
            periods[column] = usual
    segments = [replace(one, columns=one.columns.copy()) for one in segments]
    for one, column in ((one, column) for one in segments for column in periods):
        one.columns[1:, column][np.diff(one.columns[:, column]) == 0] = np.nan
    return segments, periods


def held_out(runs: list[Segment], spaces: Spaces) -> list[Segment]:
    """Holds out every fourth run, or else the end of each. A run that idles until near its end holds out less."""
    lengths = np.array([*map(len, runs)])
    if len(runs) >= HELD_OUT and 0.1 < lengths[HELD_OUT - 1 :: HELD_OUT].sum() / lengths.sum() < 0.5:
        return [replace(run, fitted=0 if at % HELD_OUT == HELD_OUT - 1 else len(run)) for at, run in enumerate(runs)]
    divided = []
    for run in runs:
        fitted = len(run) - len(run) // HELD_OUT
        inputs = run.inputs(spaces)
        moves = np.cumsum(np.square(np.diff(inputs, axis=0, prepend=inputs[:1]) / _scale(inputs)).sum(axis=1))
        if moves[fitted - 1] < moves[-1] / HELD_OUT:
            fitted = len(run) - (len(run) - int(moves.searchsorted(moves[-1] / HELD_OUT))) // HELD_OUT
        divided.append(replace(run, fitted=fitted))
    return divided


def cut(runs: Sequence[Segment], length: int, lead: int = 0, overlap: int = 0) -> list[Segment]:
    """Cuts each run into equal parts of at most `length` steps.

    A part begins `overlap` steps before the last one ends, and is played from `lead` steps before that.
    """
    parts = []
    for run in runs:
        count = 1 if len(run) <= length + lead + overlap else math.ceil(len(run) / length)
        ends = [len(run) * number // count for number in range(count + 1)]
        parts += [run.part(max(0, start - overlap), stop, lead) for start, stop in itertools.pairwise(ends)]
    return parts


def sample(segments: Sequence[Segment], spaces: Spaces, rows: int, most: int = 400) -> list[Segment]:
    """Returns at most `most` segments, with about `rows` rows that count, from all over the log.

    It is a systematic sample, in which a segment's chance follows how far its inputs move.
    """
    total = sum(len(segment) - segment.skipped for segment in segments)
    count = min(most, max(1, round(len(segments) * rows / max(1, total))))
    if count >= len(segments):
        return list(segments)
    inputs = [segment.inputs(spaces) for segment in segments]
    scale = _scale(np.vstack(inputs))
    moves = np.array([(values / scale).std(axis=0).sum() for values in inputs])
    chances = np.cumsum(moves + IDLE_CHANCE * (moves.mean() or 1))
    chosen = chances.searchsorted((np.arange(count) + 0.5) / count * chances[-1])
    return [segments[at] for at in np.unique(chosen)]


def _scale(inputs: np.ndarray) -> np.ndarray:
    ranges = np.ptp(inputs, axis=0)
    return np.where(ranges > 0, ranges, 1)


def outcomes(spaces: Spaces, columns: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """What is compared: the columns with discrete ones one-hot, and last the reward."""
    unknown = np.isnan(columns)[:, sources(spaces)[:-1]]
    return np.column_stack([np.where(unknown, np.nan, spaces.inputs(columns)), rewards])


def sources(spaces: Spaces) -> np.ndarray:
    """The column that each outcome comes from. The reward is one more column."""
    return np.repeat(np.arange(spaces.num_columns + 1), [*np.maximum(spaces.sizes, 1), 1])


def logged(spaces: Spaces, segments: Sequence[Segment]) -> np.ndarray:
    """[rows, outcomes]"""
    return np.vstack([outcomes(spaces, one.columns[1:], one.rewards) for one in segments])


def actions_of(spaces: Spaces, segments: Sequence[Segment]) -> np.ndarray:
    """[rows, actions] as the simulator takes them."""
    return np.vstack([segment.inputs(spaces)[:, : spaces.action_size] for segment in segments])


def places(segments: Sequence[Segment]) -> np.ndarray:
    """Each row's step within its run."""
    return np.concatenate([np.arange(len(one)) for one in segments])


def is_held_out(segments: Sequence[Segment]) -> np.ndarray:
    return np.concatenate([np.arange(len(one)) >= one.fitted for one in segments])


def log_rows(segments: Sequence[Segment]) -> np.ndarray:
    """Each row's place in the log, or −1 if it counts for nothing."""
    return np.concatenate([np.where(np.arange(len(x)) < x.skipped, -1, x.row + np.arange(len(x))) for x in segments])
