"""A log as calibration reads it: unbroken runs of actions, disturbances and readings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hytq.spaces import Spaces
from hytq.transitions import Transitions

HELD_OUT = 4  # one run in this many, or this share of the end of each if there are fewer runs


@dataclass(frozen=True, eq=False)
class Segment:
    columns: np.ndarray  # [steps + 1, columns] of the observation; NaN where nothing was read
    actions: np.ndarray  # stored ones
    rewards: np.ndarray  # NaN if the log has none
    disturbances: np.ndarray  # [steps, names]
    fitted: int  # how many of its first steps the fit may use. The rest are held out
    skipped: int = 0  # how many of its first steps count for nothing, as a washout

    def __len__(self) -> int:
        return len(self.actions)

    def first(self, steps: int) -> "Segment":
        fields = self.actions[:steps], self.rewards[:steps], self.disturbances[:steps]
        return Segment(self.columns[: steps + 1], *fields, min(self.fitted, steps), self.skipped)

    def after(self, steps: int) -> "Segment":
        fields = self.columns[steps:], self.actions[steps:], self.rewards[steps:], self.disturbances[steps:]
        return Segment(*fields, max(0, self.fitted - steps))


def segments_of(rows: Transitions, spaces: Spaces, observed: Sequence[int], has_rewards: bool) -> list[Segment]:
    """Every row is in one. `observed` says which of the simulator's columns the rows hold."""
    before, after = (np.full((len(rows), spaces.num_columns), np.nan) for _ in range(2))
    before[:, observed], after[:, observed] = rows.observations, rows.next_observations
    after[~rows.bootstraps | (rows.terminated & (rows.observations == rows.next_observations).all(axis=1))] = np.nan
    rewards = rows.rewards if has_rewards else np.full(len(rows), np.nan)
    pushes, unread = rows.extras.get("disturbance", np.zeros((len(rows), 0))), rows.extras.get("unread")
    found = []
    for own in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows.places) != 1) + 1):
        columns = np.vstack([before[own[:1]], after[own]])
        if unread is not None:
            columns[:-1, observed] = np.where(unread[own], np.nan, columns[:-1, observed])
        found.append(Segment(columns, rows.actions[own], rewards[own].astype(float), pushes[own], len(own)))
    return found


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


def held_out(segments: list[Segment]) -> list[Segment]:
    lengths = np.array([*map(len, segments)])
    if len(segments) >= HELD_OUT and 0.1 < lengths[HELD_OUT - 1 :: HELD_OUT].sum() / lengths.sum() < 0.5:
        return [replace(one, fitted=0) if at % HELD_OUT == HELD_OUT - 1 else one for at, one in enumerate(segments)]
    return [replace(one, fitted=len(one) - len(one) // HELD_OUT) for one in segments]


def thinned(segments: Sequence[Segment], rows: int, most: int = 400) -> list[Segment]:
    """About `rows` rows in at most `most` runs, from all over the log. A run that is too long loses its end."""
    count = min(most, max(1, round(len(segments) * rows / sum(map(len, segments)))), len(segments))
    chosen = [segments[at] for at in np.linspace(0, len(segments) - 1, count).round().astype(int)]
    return [one if len(one) <= rows else one.first(rows) for one in chosen]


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


def places(segments: Sequence[Segment]) -> np.ndarray:
    """Each row's step within its run."""
    return np.concatenate([np.arange(len(one)) for one in segments])


def is_held_out(segments: Sequence[Segment]) -> np.ndarray:
    return np.concatenate([np.arange(len(one)) >= one.fitted for one in segments])
