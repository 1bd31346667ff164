"""Policies side by side on one stress test, and which of them to recommend."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from hytq.errors import InputError
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.stress import CONFIDENCE, Score, StressTest, worst_tenth
from hytq.evaluation.suites import figure, label

Progress = Callable[[str, int, int], None]  # told what is going on, how many parts are done, and how many there are


@dataclass(frozen=True)
class Entry:
    """One policy, or one setting trained with several seeds."""

    name: str
    runs: Sequence[TrainedRun]
    scores: Sequence[Sequence[Score]] = ()  # [run][point], with the nominal point first
    results: Sequence[dict[str, Any]] = ()  # what `eval --json` prints for each run

    @property
    def is_baseline(self) -> bool:
        """Not robust. PRO-RL has no divergence either, but it is a rival and no yardstick."""
        config = self.runs[0].config
        return config.chosen_divergence == "none" and config.algo != "prorl"

    @property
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

    def seed_variance(self, point: int) -> float:
        """Of the mean over runs, from one training seed to the next."""
        return float(self.means[:, point].var(ddof=1)) / len(self.runs) if len(self.runs) > 1 else 0.0

    def sampled(self, point: int) -> np.ndarray:
        """Each episode's return, averaged over runs. Zeros where the mean is exact, since they then add no noise."""
        if self.scores[0][point].exact:
            return np.zeros(1)
        return np.mean([row[point].returns for row in self.scores], axis=0)

    def at(self, point: int) -> dict[str, Any]:
        """The mean over runs, with an interval that counts the noise of both training seeds and episodes."""
        mean = float(self.means[:, point].mean())
        parts = [(self.seed_variance(point), len(self.runs)), _episode_variance(self.sampled(point))]
        reach = _reach(parts, (1 + CONFIDENCE) / 2)
        tenth = float(np.mean([worst_tenth(row[point].returns) for row in self.scores]))
        exact = self.scores[0][point].exact
        return {"mean": mean, "low": mean - reach, "high": mean + reach, "worst_tenth": tenth, "exact": exact}


def _episode_variance(returns: np.ndarray) -> tuple[float, int]:
    return (float(returns.var(ddof=1)) / len(returns) if len(returns) > 1 else 0.0), len(returns)


def _reach(parts: Sequence[tuple[float, int]], quantile: float) -> float:
    """Welch's half-width for a sum of means, given each one's variance and sample size."""
    if (variance := sum(part for part, _ in parts)) < 1e-24:
        return 0.0
    freedom = variance**2 / sum(part**2 / (size - 1) for part, size in parts if part > 0)
    return float(stdtrit(freedom, quantile)) * math.sqrt(variance)


def compare(
    groups: Mapping[str, Sequence[TrainedRun]], test: StressTest, fail_reward: float | None, progress: Progress
) -> list[Entry]:
    """Scores every run on the same episodes. A breakdown pays them all alike: by default, their lowest fail reward."""
    everyone = [run for runs in groups.values() for run in runs]
    for run in everyone:
        try:
            test.check(run.policy)
        except InputError as error:
            raise InputError(f"{run.folder.path}: {error}") from error
    fail_reward = min(run.fail_reward for run in everyone) if fail_reward is None else fail_reward
    entries = []
    for name, runs in groups.items():
        scores = []
        for run in runs:
            progress("evaluating", everyone.index(run), len(everyone))
            scores.append(test.run(run.policy, fail_reward))
        results = [run.result(test, row, fail_reward) for run, row in zip(runs, scores, strict=True)]
        entries.append(Entry(name, runs, scores, results))
    progress("evaluating", len(everyone), len(everyone))
    return entries


@dataclass(frozen=True)
class Budget:
    """How much nominal return may be given up."""

    amount: float = math.inf
    relative: bool = False  # to the size of the baseline's nominal return

    @classmethod
    def parse(cls, text: str | None) -> "Budget":
        if text is None:
            return cls()
        try:
            amount = float(text.strip().removesuffix("%"))
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise InputError(f"--max-loss takes a return or a percentage, as 1.5 or 10%, not {text!r}")
        return cls(amount / 100, True) if "%" in text else cls(amount)

    def floor(self, nominal: float) -> float:
        return nominal - (self.amount * abs(nominal) if self.relative else self.amount)


@dataclass(frozen=True)
class Verdict:
    baseline: Entry
    choice: Entry | None  # None if no robust setting beats the baseline
    floor: float  # the least nominal return allowed
    lines: list[str]


def recommend(entries: Sequence[Entry], test: StressTest, budget: Budget) -> Verdict | None:
    """The setting with the best worst point, of those within the budget whose gain over the baseline is beyond noise.

    None if there is no baseline or no robust setting to compare.
    """
    robust = sorted((one for one in entries if not one.is_baseline), key=lambda one: (-one.worst, -one.nominal))
    baselines = [one for one in entries if one.is_baseline]
    if not robust or not baselines:
        return None
    baseline = max(baselines, key=lambda one: one.worst)
    floor = budget.floor(baseline.nominal)
    allowed = [one for one in robust if one.nominal >= floor - 1e-9 * abs(baseline.nominal)]
    # Each comparison gets an equal share of the chance of a false alarm, so that trying more settings raises none.
    quantile = 1 - (1 - CONFIDENCE) / max(1, len(allowed))
    noise = {one.name: _noise(one, baseline, quantile) for one in allowed}
    rounding = 1e-9 * max(1, abs(baseline.worst))
    choice = next((one for one in allowed if one.worst - baseline.worst > noise[one.name] + rounding), None)

    def gain(one: Entry) -> str:
        spread = f" ± {figure(noise[one.name], 2)}" if noise[one.name] else ""
        return f"a gain of {figure(one.worst - baseline.worst, 3)}{spread}"

    if choice is not None:
        where = label(test.points[choice.worst_point].settings)
        lines = [
            f"Recommended: {choice.name}. Its worst point ({where}) returns {figure(choice.worst)} against "
            f"{figure(baseline.worst)} at the baseline's worst, {gain(choice)}. Its nominal return is "
            f"{figure(choice.nominal)} against {figure(baseline.nominal)}."
        ]
    else:
        within = " within the nominal loss" if math.isfinite(floor) else ""
        lines = [f"No robust setting{within} beats the baseline beyond the noise: keep {baseline.name}."]
    if allowed and allowed[0] is not choice and allowed[0].worst > baseline.worst + rounding:
        lines.append(
            f"{allowed[0].name} has {gain(allowed[0])} at its worst point; more seeds or episodes may settle it."
        )
    if all(robust[0] is not one for one in allowed) and robust[0].worst > baseline.worst:
        best = robust[0]
        lines.append(
            f"{best.name} has the best worst point, {figure(best.worst)}, but gives up "
            f"{figure(baseline.nominal - best.nominal, 3)} of nominal return, which is more than --max-loss allows."
        )
    if any(len(one.runs) == 1 for one in [baseline, *allowed]):
        lines.append("With one seed a setting, the noise of training is not measured.")
    return Verdict(baseline, choice, floor, lines)


def _noise(entry: Entry, baseline: Entry, quantile: float) -> float:
    """How far the gain between the two worst points could be off. Episodes pair up, since their seeds are the same."""
    seeds = [(one.seed_variance(one.worst_point), len(one.runs)) for one in (entry, baseline)]
    paired = entry.sampled(entry.worst_point) - baseline.sampled(baseline.worst_point)
    return _reach([*seeds, _episode_variance(paired)], quantile)
