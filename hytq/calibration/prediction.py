"""What a simulator predicts for a log: how its replays start, how long they may run free, and how noisy they are."""

import itertools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from hytq.calibration.replay import WHOLE, Play, Replayer, Settings
from hytq.calibration.segments import Segment, log_rows, logged, outcomes, places, sources
from hytq.simulators import states
from hytq.simulators.shifts.parameters import Parameters
from hytq.spaces import Spaces

SEED = 1_234_567_000  # far from the seeds that a made-up log is likely to have used
STILL = 1e-3  # of the spread: a smaller difference is rounding
DRAWS, RESETS = 4, 256

BySegment = Sequence[Settings]  # the settings for each run of a log


def spread_of(spaces: Spaces, segments: Sequence[Segment]) -> np.ndarray:
    """The deviation of each column, and last of the reward. One that is discrete, constant or missing has 1."""
    values = np.ma.masked_invalid(np.vstack([np.column_stack([one.columns[1:], one.rewards]) for one in segments]))
    deviations, sizes = values.std(axis=0).filled(0), np.abs(values).max(axis=0).filled(0)
    return np.where(
        (deviations > 1e-6 * sizes) & (np.append(spaces.sizes, 0) == 0), deviations, np.maximum(1, sizes * 0.01)
    )


class Predictor:
    """It tries the simulator at the `typical` settings. `fitted_starts` says that parameters set where a run starts."""

    def __init__(
        self,
        parameters: Parameters,
        segments: Sequence[Segment],
        disturbances: Sequence[str],
        typical: Settings,
        fitted_starts: bool = False,
    ) -> None:
        self.spaces, self._typical = parameters.spaces, typical
        self.of_plant = parameters.base.plant is not None
        self.spread, self._sources = spread_of(self.spaces, segments), sources(self.spaces)
        self._observed = np.isfinite(np.vstack([one.columns for one in segments])).any(axis=0)
        limits = np.where(self._observed & (self.spaces.sizes == 0), self.spread[:-1], np.inf)
        self.replay = Replayer(parameters, disturbances, limits)
        self._longest = sorted(segments, key=len)[-8:]
        self.sets, self.why_not = self._tried_setting(parameters)
        self._resets: np.ndarray | None = None
        self._anchors: dict[bytes, tuple[np.ndarray, np.ndarray]] = {}
        trial = self._longest[-1].first(40)
        first, *others = self.replay([Play(typical, trial, SEED + draw, WHOLE * bool(self.sets)) for draw in range(4)])
        rewarded = bool(np.isfinite(trial.rewards).any())
        self.random = any(self._differ(first, other, rewarded) for other in others)
        if self.random and not (self.sets or fitted_starts):
            resets = self.replay.starts(typical, SEED + np.arange(RESETS))
            self._resets = resets if np.ptp(resets[:, self._observed], axis=0).any() else None

    def _differ(self, one: np.ndarray, other: np.ndarray, reward: bool = False) -> bool:
        return bool((np.abs(one - other) > STILL * self.spread)[:, np.append(self._observed, reward)].any())

    def _tried_setting(self, parameters: Parameters) -> tuple[str, str]:
        """ "whole", "part" or nothing: how much of the state the log's readings set. And why, if a way was not used."""
        if plant := parameters.base.plant:
            known = bool({*plant.model.settable} & {*plant.file.measured})
        else:
            with closing(parameters.base.make()) as env:
                known = states.can_put(env)
        if not known:
            return "", ""
        rng, like, blank = np.random.default_rng(0), self._longest[-1], np.full((8, self.spaces.num_columns), np.nan)
        rows, whole, felt, moved = np.resize(np.arange(len(like)), 7), True, False, False
        for seed in range(SEED, SEED + 3):
            base = Segment(blank, like.actions[rows], like.rewards[rows], like.disturbances[rows], 0)
            uniform = self.spaces.uniform_actions(rng.random(base.actions[:3].shape))
            other = replace(base, actions=np.concatenate([uniform, base.actions[3:]]))
            own, apart = self.replay([Play(self._typical, one, seed, 1) for one in (base, other)])
            seen = np.vstack([blank[:1], np.where(self._observed, own[:, :-1], np.nan)])
            third = np.where(np.arange(8)[:, None] == 3, seen, np.nan)
            again, joined = self.replay(
                [Play(self._typical, replace(one, columns=x), seed, 1) for one, x in ((base, seen), (other, third))]
            )
            if self._differ(own, again):
                return (
                    "",
                    "giving it the simulator's own observation changes the run, as a wrapper would",
                )
            whole &= not self._differ(own[3:], joined[3:])
            felt, moved = felt or self._differ(apart[3:], joined[3:]), moved or self._differ(own[3:], apart[3:])
        if moved and not felt:
            return "", "it changes nothing that the next steps show"
        return "whole" if whole else "part", ""

    def _starts(self, segment: Segment, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Seeds, and the weights with which their replays are averaged.

        Where the state cannot be set, they interpolate between the resets nearest to the log's first reading.
        """
        if self._resets is None:
            seeds = SEED + DRAWS * number + np.arange(DRAWS) if self.random else np.array([SEED])
            return seeds, np.full(len(seeds), 1 / len(seeds))
        if (key := segment.columns[0].tobytes()) not in self._anchors:
            offsets = self._offsets(segment)
            nearest = np.argsort(np.square(offsets).sum(axis=1), kind="stable")[: min(2 * offsets.shape[1] + 2, 16)]
            middle = offsets[nearest].mean(axis=0)
            centred = offsets[nearest] - middle
            ridge = 1e-4 * np.square(centred).sum() / max(1, len(middle)) + 1e-12
            tilt = centred @ np.linalg.solve(centred.T @ centred + ridge * np.eye(len(middle)), -middle)
            self._anchors[key] = (
                SEED + nearest,
                1 / len(nearest) + tilt * min(1, 10 / max(float(np.linalg.norm(tilt)), 1e-9)),
            )
        return self._anchors[key]

    def _offsets(self, segment: Segment) -> np.ndarray:
        """Of each reset from the first reading, in what that shows."""
        resets = np.asarray(self._resets, float)
        start = outcomes(self.spaces, segment.columns[:1], np.full(1, np.nan))
        offsets = (outcomes(self.spaces, resets, np.zeros(len(resets))) - start) / self.spread[self._sources]
        return offsets[:, np.isfinite(start[0])]

    def starts_far(self, segment: Segment, settings: Settings) -> bool:
        """Whether the simulator starts clearly away from its first reading, in a state that cannot be set wholly."""
        seeds, weights = self._starts(segment, 0)
        offsets = (weights @ self.replay.starts(settings, seeds) - segment.columns[0]) / self.spread[:-1]
        return self.sets != "whole" and bool((np.abs(offsets[self.spaces.sizes == 0]) > 0.5).any())

    def response(self, segment: Segment, settings: Settings) -> np.ndarray:
        """Returns how far other first actions move the readings at each later step, as shares of their spread."""
        first = segment.actions[:2]
        shares = np.broadcast_to(np.random.default_rng(0).uniform(0, 0.2, first.shape[1:]), first.shape)
        near_either_end = [self.spaces.uniform_actions(end) for end in (shares, 1 - shares)]
        furthest = max(near_either_end, key=lambda actions: np.abs(actions - first).sum())
        other = replace(segment, actions=np.concatenate([furthest, segment.actions[2:]]))
        plain, moved = self.replay([Play(settings, played, SEED) for played in (segment, other)])
        return (np.abs(moved - plain) / self.spread)[:, :-1][:, self._observed].max(axis=1)

    def own_log(self, segment: Segment, settings: Settings, every: int) -> Segment:
        """Returns the segment with the simulator's own readings in place of the log's."""
        (path,) = self.replay([Play(settings, segment, SEED, every if self.sets else 0)])
        columns = np.vstack([segment.columns[:1], path[:, :-1]])
        return replace(segment, columns=np.where(np.isnan(segment.columns), np.nan, columns))

    def errors(self, candidates: Sequence[BySegment], segments: Sequence[Segment], every: int) -> np.ndarray:
        """The log less the replays, [candidates, rows, outcomes]. NaN where nothing counts.

        The state is set from the log after each `every` steps. Where it cannot be, only the first so many count.
        """
        return self.errors_of(self.predicted(candidates, segments, every), segments, every)

    def errors_of(self, predicted: np.ndarray, segments: Sequence[Segment], every: int) -> np.ndarray:
        errors = logged(self.spaces, segments) - predicted
        errors[:, (log_rows(segments) < 0) | ((places(segments) >= every) & (not self.sets))] = np.nan
        return errors

    def predicted(self, candidates: Sequence[BySegment], segments: Sequence[Segment], every: int) -> np.ndarray:
        played = [one if self.sets else one.first(every) for one in segments]
        starts = [self._starts(one, number) for number, one in enumerate(segments)]
        plays = [
            Play(settings, segment, seed, every * bool(self.sets))
            for candidate in candidates
            for settings, segment, (seeds, _) in zip(candidate, played, starts, strict=True)
            for seed in seeds.tolist()
        ]
        paths, rows = iter(self.replay(plays)), []
        for _ in candidates:
            for segment, (_, weights) in zip(segments, starts, strict=True):
                mean: Any = sum(weight * self._outcomes(next(paths)) for weight in weights)
                rows += [mean, np.full((len(segment) - len(mean), mean.shape[1]), np.nan)]
        return np.vstack(rows).reshape(len(candidates), -1, len(self._sources))

    def _outcomes(self, path: np.ndarray) -> np.ndarray:
        return outcomes(self.spaces, path[:, :-1], path[:, -1]) if self.spaces.sizes.any() else path

    def own_errors(
        self, settings: BySegment, segments: Sequence[Segment], every: int, sensor: np.ndarray, draws: int
    ) -> np.ndarray:
        """What `errors` would give for noisy logs of the simulator itself. `sensor` is the noise of the readings."""
        rng = np.random.default_rng(0)
        like = self.errors([settings], segments, every)[0]
        mean = logged(self.spaces, segments) - like
        blur = sensor[:-1] * (self.spaces.sizes == 0)
        seeds = SEED + 10**6 + np.arange(draws * len(segments)).reshape(draws, -1)
        plays = []
        for draw in seeds.tolist():
            for values, segment, seed in zip(settings, segments, draw, strict=True):
                blurred = replace(segment, columns=segment.columns + blur * rng.standard_normal(segment.columns.shape))
                plays.append(Play(values, blurred, seed, every if self.sets else 0, noisy=True))
        paths = iter(self.replay(plays))
        errors = []
        for draw in seeds:
            made = np.vstack([self._outcomes(next(paths)) for _ in segments])
            if self._resets is not None:  # each starts elsewhere, and so has a prediction of its own
                firsts = np.where(self._observed, self.replay.starts(self._typical, draw), np.nan)
                starts = [
                    replace(segment, columns=np.vstack([first, segment.columns[1:]]))
                    for segment, first in zip(segments, firsts, strict=True)
                ]
                mean = self.predicted([settings], starts, every)[0]
            errors.append(np.where(np.isnan(like), np.nan, made - mean))
        return np.array(errors)

    def free_steps(self, settings: Settings, or_lost: bool = True) -> int:
        """How many steps a replay can run before a small error in its start has grown too large.

        With `or_lost`, a replay also ends once it has lost the log and does not forget, as it will never find it.
        """
        rng, real = np.random.default_rng(0), self._observed & (self.spaces.sizes == 0)
        if not real.any() or not (self.sets or self._resets is not None):
            return 1 if self.sets == "whole" else WHOLE
        plays, gaps, ends = [], [], []
        # A wrong simulator soon leaves the states in which the plant is unstable, so it starts from all along the log.
        shares = (0, 0.25, 0.5, 0.75) if self.sets == "whole" else (0,)
        for run, share in itertools.product(self._longest, shares):
            one = run.part(int(share * len(run)), len(run)).first(1000)
            if self.sets:
                gaps.append(STILL * real * rng.choice([-1, 1], len(real)))
                nudged = replace(one, columns=one.columns + gaps[-1] * self.spread[:-1])
                plays += [Play(settings, own, SEED, WHOLE) for own in (one, nudged)]
            else:
                seeds = self._starts(one, 0)[0][[0, -1]]
                gaps.append(np.subtract(*np.asarray(self._resets)[seeds - SEED]) / self.spread[:-1])
                plays += [Play(settings, one, seed) for seed in seeds.tolist()]
        paths = self.replay(plays)
        for gap, play, path, other in zip(gaps, plays[::2], paths[::2], paths[1::2], strict=True):
            apart = (np.abs(path - other) / self.spread)[:, :-1][:, real].max(axis=1)
            grown = apart > (30 * STILL if self.sets else max(4 * np.abs(gap[real]).max(), 0.5))
            if self.sets == "whole" and or_lost:
                lost = (np.abs(path[:, :-1] - play.segment.columns[1:]) > self.spread[:-1])[:, real].any(axis=1)
                grown |= lost & (apart > STILL)
            ends.append(int(grown.argmax()) if grown.any() else WHOLE)
        return max(2, sorted(ends)[(len(ends) - 1) // 2])

    def close(self) -> None:
        self.replay.close()
