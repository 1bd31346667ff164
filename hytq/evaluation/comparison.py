"""Policies side by side on one stress test, and the differences between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hytq.evaluation import suites
from hytq.evaluation.candidates import Candidate, player
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.scoring import CONFIDENCE, Score, worst_tenth
from hytq.evaluation.stress import Progress, StressTest

_ROUNDING = 1e-5  # of a return: as much as float32 may part a policy from its own export
_TWO_SIDED = (1 + CONFIDENCE) / 2


@dataclass(frozen=True, eq=False)
class Entry:
    """One policy, one setting trained with several seeds, or a controller, which has no runs."""

    name: str
    runs: Sequence[TrainedRun]
    scores: Sequence[Sequence[Score]] = ()  # [run][point], with the nominal point first
    results: Sequence[dict[str, Any]] = ()  # what `eval --json` prints for each run
    rival: bool = False  # there for the others to be measured against

    @property
    def family(self) -> Mapping[str, tuple[float, float]]:
        """The ranges that it was trained on."""
        return self.runs[0].config.uncertain if self.runs else {}

    @cached_property
    def means(self) -> np.ndarray:
        """[runs, points]"""
        return np.array([[score.mean for score in row] for row in self.scores])

    @property
    def nominal(self) -> float:
        return float(self.means[:, 0].mean())

    @property
    def worst_point(self) -> int:
        means = self.means.mean(axis=0)
        return 1 + int(means[1:].argmin()) if len(means) > 1 else 0

    @property
    def worst(self) -> float:
        return float(self.means[:, self.worst_point].mean())

    @property
    def average(self) -> float:
        return float(np.mean([result["average"] for result in self.results]))

    def _by_seed(self, points: Sequence[int]) -> np.ndarray:
        return self.means[:, points].mean(axis=1)

    def _by_episode(self, points: Sequence[int]) -> np.ndarray:
        """Each episode's return, averaged over runs and points. An exact mean counts 0, since it adds no noise."""
        sampled = (row[at].returns for row in self.scores for at in points if not row[at].exact)
        return sum(sampled, np.zeros(1)) / (len(self.scores) * len(points))

    def over(self, points: Sequence[int]) -> dict[str, Any]:
        """The mean over runs and points, with an interval that counts the noise of training seeds and of episodes."""
        seeds = self._by_seed(points)
        return _interval(float(seeds.mean()), _half_width([seeds, self._by_episode(points)], _TWO_SIDED))

    def at(self, point: int) -> dict[str, Any]:
        tenth = float(np.mean([worst_tenth(row[point].returns) for row in self.scores]))
        figures = _pooled([row[point].figures for row in self.scores])
        return self.over([point]) | {"worst_tenth": tenth, "exact": self.scores[0][point].exact} | figures

    def lead(self, other: "Entry", ours: Sequence[int], theirs: Sequence[int], quantile: float) -> tuple[float, float]:
        """Our mean over some points less theirs, and how far it could be off. Episodes pair up, by their seeds."""
        seeds, paired = (
            (self._by_seed(ours), other._by_seed(theirs)),
            self._by_episode(ours) - other._by_episode(theirs),
        )
        return float(seeds[0].mean() - seeds[1].mean()), _half_width([*seeds, paired], quantile)

    def against(self, rival: "Entry", test: StressTest) -> dict[str, Any]:
        """The rival's figures, with our return less its own at each point and on average."""

        def difference(points: Sequence[int]) -> dict[str, Any]:
            mean, half_width = self.lead(rival, points, points, _TWO_SIDED)
            rounding = _ROUNDING * max(abs(self.nominal), abs(self.worst))
            return {"difference": _interval(mean, max(half_width, abs(mean)) if abs(mean) < rounding else half_width)}

        rows = [suites.named(one.settings) | rival.at(at) | difference([at]) for at, one in enumerate(test.points)]
        figures = {"nominal": rival.nominal, "worst": rival.worst, "average": rival.average}
        return {
            "name": rival.name,
            **figures,
            **difference(test.averaged),
            "nominal_point": rows[0],
            "points": rows[1:],
            "load_steps": rival.results[0]["load_steps"],
        }


def _pooled(seeds: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The indicators' means over seeds, and each limit's figures for the seed that breaks it most."""
    first = seeds[0]
    limits = {name: max((one["limits"][name] for one in seeds), key=lambda x: x["broken"]) for name in first["limits"]}
    kpis = {name: float(np.mean([one["kpis"].get(name, x) for one in seeds])) for name, x in first["kpis"].items()}
    trips = {"guard_trips": max(one.get("guard_trips", 0) for one in seeds)} if "guard_trips" in first else {}
    return {"limits": limits, "kpis": kpis, **trips}


def _interval(mean: float, half_width: float) -> dict[str, Any]:
    return {"mean": mean, "low": mean - half_width, "high": mean + half_width}


def _half_width(samples: Sequence[np.ndarray], quantile: float) -> float:
    """Welch's half-width for a sum of the samples' means. A spread that is only rounding counts as none."""
    varying = [one for one in samples if np.ptp(one) > 1e-12 * np.abs(one).max()]
    parts = np.array([one.var(ddof=1) / len(one) for one in varying])
    if not parts.sum():
        return 0.0
    freedom = 1 / ((parts / parts.sum()) ** 2 / [len(one) - 1 for one in varying]).sum()
    return float(stdtrit(freedom, quantile)) * math.sqrt(parts.sum())


def compare(
    groups: Mapping[str, Sequence[Candidate]],
    rivals: Mapping[str, Candidate],
    test: StressTest,
    fail_reward: float,
    progress: Progress,
) -> list[Entry]:
    """Scores everyone on the same episodes. The rivals come last."""
    named = [*groups.items(), *((name, [rival]) for name, rival in rivals.items())]
    scored = test.run([[*map(player, group)] for _, group in named], fail_reward, progress)
    entries: list[Entry] = []
    for (name, group), scores in zip(named, scored, strict=True):
        results = [_result(one, test, row, fail_reward) for one, row in zip(group, scores, strict=True)]
        runs = [one for one in group if isinstance(one, TrainedRun)]
        entries.append(Entry(name, runs, scores, results, rival=len(entries) >= len(groups)))
    return entries


def _result(candidate: Candidate, test: StressTest, scores: list[Score], fail_reward: float) -> dict[str, Any]:
    loads = {"load_steps": test.load_steps(player(candidate))}
    if isinstance(candidate, TrainedRun):
        return candidate.result(test, scores, fail_reward) | loads
    return test.summary(scores) | {"guarantee": None} | loads


def remarks(entries: Sequence[Entry], test: StressTest | None) -> list[str]:
    """What a reader of the figures should know. A policy that one shift spares needs no remark, if others feel it."""
    first, *others = [result["notes"] for entry in entries for result in entry.results] or [[]]
    notes = [*(test.notes if test else []), *(note for note in first if all(note in notes for notes in others))]
    for entry in entries:
        notes += [note for run in entry.runs for note in run.notes(test.simulator if test else None)]
        if any(score.clipped for row in entry.scores for score in row):
            notes.append(f"{entry.name} chose actions outside the simulator's bounds, and they were held to them")
    return [*dict.fromkeys(notes)]
