"""Policies side by side on one stress test, and the differences between them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hytq.evaluation import search
from hytq.evaluation.evaluator import SEARCH_STREAM, Evaluator, Player, Request
from hytq.evaluation.margins import margins
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.scoring import Score
from hytq.evaluation.statistics import TWO_SIDED, Estimate, half_width, worst_tenth
from hytq.evaluation.stress import Point, StressTest
from hytq.evaluation.suites import FEW_EPISODES
from hytq.files import Json
from hytq.simulators.probes import copies_of

Progress = Callable[[str, int, int], None]  # is told what is going on, how many parts are done, and how many there are


@dataclass(frozen=True, eq=False)
class Entry:
    """One policy, one setting trained with several seeds, or a controller, which has no runs.

    A point is named by its index, and the nominal simulator is point 0.
    """

    name: str
    runs: Sequence[TrainedRun]
    points: Sequence[Point] = ()
    scores: Sequence[Sequence[Score]] = ()  # by seed and point
    margins: Sequence[Json] = ()
    load_steps: Sequence[Json] = ()
    rival: bool = False  # whether it is there for the others to be measured against

    @property
    def family(self) -> Mapping[str, tuple[float, float]]:
        """The ranges that it was trained on."""
        return self.runs[0].family if self.runs else {}

    @property
    def seeds(self) -> list["Entry"]:
        """An entry for each of its seeds alone."""
        return [replace(self, runs=self.runs[seed : seed + 1], scores=[row]) for seed, row in enumerate(self.scores)]

    @cached_property
    def means(self) -> np.ndarray:
        """The mean returns, [seeds, points]."""
        return np.array([[score.mean for score in row] for row in self.scores])

    @property
    def nominal(self) -> float:
        return float(self.means[:, 0].mean())

    @property
    def worst_point(self) -> int:
        """The shifted point with the lowest mean. With no shifts it is the nominal one."""
        return min(range(1, len(self.points)), key=self.means.mean(axis=0).__getitem__, default=0)

    @property
    def worst(self) -> float:
        return float(self.means[:, self.worst_point].mean())

    @property
    def _averaged(self) -> list[int]:
        return [index for index, point in enumerate(self.points) if index and not point.searched] or [0]

    @property
    def average(self) -> float:
        """The mean under shift. With no shifts it is the nominal return."""
        return float(self.means[:, self._averaged].mean())

    def _samples(self, points: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the mean over these points for each seed, and for each episode. An exact mean adds no noise."""
        sampled = [row[point].returns for row in self.scores for point in points if not row[point].is_exact]
        by_episode = sum(sampled, np.zeros(1)) / (len(self.scores) * len(points))
        return self.means[:, points].mean(axis=1), by_episode

    def over(self, points: Sequence[int]) -> Estimate:
        """Returns the mean over these points, with an interval that counts the noise of seeds and of episodes."""
        by_seed, by_episode = self._samples(points)
        return Estimate(float(by_seed.mean()), half_width([by_seed, by_episode]))

    def lead(self, other: "Entry", ours: Sequence[int], theirs: Sequence[int], quantile: float = TWO_SIDED) -> Estimate:
        """Returns our mean over some points less theirs over others. Episodes are paired by their seeds."""
        our_seeds, our_episodes = self._samples(ours)
        their_seeds, their_episodes = other._samples(theirs)
        width = half_width([our_seeds, their_seeds, our_episodes - their_episodes], quantile)
        lead = Estimate(float(our_seeds.mean() - their_seeds.mean()), width)
        return lead.beyond_rounding(max(abs(self.nominal), abs(self.worst)))

    @cached_property
    def rows(self) -> list[Json]:
        """Each point's figures, as `--json` prints them."""
        return [self._row(index) for index in range(len(self.points))]

    def _row(self, point: int) -> Json:
        """Indicators are means over the seeds, and each limit's figures are of the seed that breaks it most."""
        settings = self.points[point].settings
        values = list(settings.values())
        scores = [row[point] for row in self.scores]
        first = scores[0]
        row = {
            "name": ",".join(settings) or "nominal",
            "value": values[0] if len(values) == 1 else values or None,
            "settings": settings,
            **self.over([point]).to_json(),
            "worst_tenth": float(np.mean([worst_tenth(score.returns) for score in scores])),
            "exact": first.is_exact,
            "success": None if first.success is None else float(np.mean([score.success or 0 for score in scores])),
            "limits": {
                name: max((score.limits[name] for score in scores), key=lambda figures: figures["broken"])
                for name in first.limits
            },
            "kpis": {
                name: float(np.mean([score.kpis.get(name, value) for score in scores]))
                for name, value in first.kpis.items()
            },
        }
        if first.guard_trips is not None:
            row["guard_trips"] = max(score.guard_trips or 0 for score in scores)
        return row

    def to_json(self) -> Json:
        return {
            "nominal": self.nominal,
            "worst": self.worst,
            "average": self.average,
            "worst_point": self.points[self.worst_point].settings,
            "nominal_point": self.rows[0],
            "points": self.rows[1:],
            "margins": self.margins,
            "load_steps": self.load_steps,
        }

    def against(self, rival: "Entry") -> Json:
        """Returns the rival's figures, with our return less its own at each point and on average."""

        def difference(points: list[int]) -> Json:
            return {"difference": self.lead(rival, points, points).to_json()}

        rows = [row | difference([index]) for index, row in enumerate(rival.rows)]
        differences = {"nominal_point": rows[0], "points": rows[1:], **difference(self._averaged)}
        return {"name": rival.name, **rival.to_json(), **differences}


def compare(test: StressTest, groups: Sequence[Sequence[Player]], progress: Progress = lambda *_: None) -> list[Entry]:
    """Scores everyone on the same episodes. A group holds the seeds of one setting, and gives one entry."""
    players = [player for group in groups for player in group]
    evaluator = Evaluator(test, players)
    if test.searches:
        for done, group in enumerate(groups, 1):
            _add_worst_point(evaluator, group)
            progress("searching", done, len(groups))
    scores = {}
    progress("evaluating", 0, len(players))
    for player, row in zip(
        players, evaluator.scores(players, test.points, Request(test.episodes, watched=True)), strict=True
    ):
        scores[player] = row
        progress("evaluating", len(scores), len(players))
    entries = []
    for group in groups:
        first = group[0]
        runs = [player.run for player in group if player.run]
        rows = [scores[player] for player in group]
        entries.append(
            Entry(
                first.name,
                runs,
                test.points,
                rows,
                margins(evaluator, group, rows),
                evaluator.load_steps(first),
                first.rival,
            )
        )
        if entries[-1].margins:
            progress("finding margins", len(entries), len(groups))
    if not test.nominal.model:
        test.notes += test.contained(lambda: copies_of(test.nominal.simulator, test.spaces, test.horizon).notes)
    return entries


def _add_worst_point(evaluator: Evaluator, group: Sequence[Player]) -> None:
    """The search has episodes of its own, so the bad luck that it selects is not in the point's score."""
    test = evaluator.test
    request = Request(min(test.episodes, FEW_EPISODES), SEARCH_STREAM)

    def means(places: list[search.Place]) -> list[float]:
        points = [test.untried_point(test.settings_at(place)) for place in places]
        return np.mean(
            [[score.mean for score in row] for row in evaluator.scores(group, points, request)], axis=0
        ).tolist()

    test.add_worst(test.settings_at(search.worst(test.sizes, means)))


def remarks(entries: Sequence[Entry], test: StressTest | None) -> list[str]:
    """Returns what a reader of the figures should know."""
    notes = [*test.notes, *_unread_settings(entries, test)] if test else []
    for entry in entries:
        for run in entry.runs:
            notes += run.notes(test.simulator if test else None)
        if any(score.clipped for row in entry.scores for score in row):
            notes.append(f"{entry.name} chose actions outside the simulator's bounds, and they were held to them")
    return list(dict.fromkeys(notes))


def _unread_settings(entries: Sequence[Entry], test: StressTest) -> list[str]:
    """A setting can exist and still go unread, as LunarLander's `wind_power` does without `enable_wind`."""
    notes = []
    for name, values in test.axes.items():
        lines: dict[str, list[int]] = {}  # the points that differ in this setting alone
        for index, point in enumerate(test.points):
            if name in point.settings or not index:
                lines.setdefault(repr(point.settings | {name: None}), []).append(index)
        pairs = [(line[0], index) for line in lines.values() for index in line[1:]]
        compared = [(row[a], row[b]) for entry in entries for row in entry.scores for a, b in pairs]
        same = all(a.mean == b.mean and np.array_equal(a.returns, b.returns) for a, b in compared)
        moved = not all(np.array_equal(value, test.nominal_values[name]) for value in values)
        if pairs and same and moved and not (test.searches or test.is_default):
            notes.append(f"{name} changed no episode's return: the policy is unaffected, or the simulator ignores it")
    return notes
