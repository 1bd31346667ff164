"""What a comparison comes to: which setting to recommend, what its gain is owed to, and how it meets its rivals."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hytq.config.request import OPERATIONAL, flag
from hytq.errors import InputError
from hytq.evaluation.comparison import Entry
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.scoring import CONFIDENCE
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import figure, label
from hytq.runs.correction import MEMBER

# Settings that make no run another kind of run: they are luck, are read off the data, or go with the divergence.
_INCIDENTAL = (OPERATIONAL - {"iterations"}) | {"seed", "fail_reward", "lam", "alpha", "rho", "dual"}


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


def baselines(entries: Sequence[Entry]) -> list[Entry]:
    """Those that ask for no robustness: no divergence, no tail, and the least slip. PRO-RL is a rival, not one."""
    plain = [entry for entry in entries if not entry.rival and entry.runs and _is_plain(entry.runs[0])]
    least_slip = min((entry.runs[0].plan.slip for entry in plain), default=0)
    return [entry for entry in plain if entry.runs[0].plan.slip == least_slip]


def _is_plain(run: TrainedRun) -> bool:
    has_tail = run.plan.tail < 1 and run.config.uncertain.keys() - {MEMBER}  # with no range given, none was asked for
    return run.config.chosen_divergence == "none" and run.config.algo != "prorl" and not has_tail


def recommend(entries: Sequence[Entry], test: StressTest, budget: Budget) -> Verdict | None:
    """The setting with the best worst point, of those within the budget whose gain over the baseline is beyond noise.

    None if there is no baseline or no robust setting to compare.
    """
    trained = [one for one in entries if not one.rival and one.runs]
    plain = baselines(entries)
    robust = sorted((one for one in trained if one not in plain), key=lambda one: (-one.worst, -one.nominal))
    if not robust or not plain:
        return None
    baseline = max(plain, key=lambda one: one.worst)
    floor = budget.floor(baseline.nominal)
    allowed = [one for one in robust if one.nominal >= floor - 1e-9 * abs(baseline.nominal)]
    # Each comparison gets an equal share of the probability of a false alarm, so that trying more settings raises none.
    quantile = 1 - (1 - CONFIDENCE) / max(1, len(allowed))
    rounding = 1e-9 * max(1, abs(baseline.worst))

    def gain(one: Entry, other: Entry) -> tuple[float, float]:
        return one.lead(other, [one.worst_point], [other.worst_point], quantile)

    choice = next((one for one in allowed if one.worst - baseline.worst > gain(one, baseline)[1] + rounding), None)
    if choice is not None:
        where = label(test.points[choice.worst_point].settings)
        lines = [
            f"Recommended: {choice.name}. Its worst point ({where}) returns {figure(choice.worst)} against "
            f"{figure(baseline.worst)} at the baseline's worst, a gain of {_within(*gain(choice, baseline))}. "
            f"Its nominal return is {figure(choice.nominal)} against {figure(baseline.nominal)}.",
            " ".join(_owed(choice, baseline, trained)),
        ]
    else:
        within = " within the nominal loss" if math.isfinite(floor) else ""
        lines = [f"No robust setting{within} beats the baseline beyond the noise: keep {baseline.name}."]
    if allowed and allowed[0] is not choice and allowed[0].worst > baseline.worst + rounding:
        lines.append(
            f"{allowed[0].name} has a gain of {_within(*gain(allowed[0], baseline))} at its worst point; "
            "more seeds or episodes may settle it."
        )
    if robust[0] not in allowed and robust[0].worst > baseline.worst:
        best = robust[0]
        lines.append(
            f"{best.name} has the best worst point, {figure(best.worst)}, but gives up "
            f"{figure(baseline.nominal - best.nominal, 3)} of nominal return, which is more than --max-loss allows."
        )
    if any(len(one.runs) == 1 for one in [baseline, *allowed]):
        lines.append("With one seed a setting, the noise of training is not measured.")
    return Verdict(baseline, choice, floor, [line for line in lines if line])


def _within(mean: float, half_width: float) -> str:
    return figure(mean, 3) + (f" ± {figure(half_width, 2)}" if half_width else "")


def _differences(entry: Entry, other: Entry) -> list[str]:
    """The settings in which two entries were trained differently."""

    def settings(run: TrainedRun) -> dict[str, Any]:
        return run.config.model_dump(exclude=_INCIDENTAL) | {
            "divergence": (run.config.chosen_divergence, run.config.level),
            "tail": run.plan.tail,
            "slip": run.plan.slip,
            "tie_break": run.breaks_ties,
        }

    ours = settings(entry.runs[0])
    theirs = settings(other.runs[0])
    return [name for name in ours if ours[name] != theirs[name]]


def _owed(choice: Entry, baseline: Entry, entries: Sequence[Entry]) -> Iterator[str]:
    """A part is credited only by a run that lacks that part and nothing else."""
    parts = _differences(choice, baseline)
    if len(parts) == 1:
        yield f"It differs from {baseline.name} in {flag(parts[0])} alone, so the gain is owed to that."
    elif parts:
        yield f"It differs from {baseline.name} in {' and '.join(map(flag, parts))}."
        for part in parts:
            twins = (one for one in entries if _differences(one, choice) == [part])
            if twin := next((one for one in twins if part not in _differences(one, baseline)), None):
                lead = choice.lead(twin, [choice.worst_point], [twin.worst_point], CONFIDENCE)
                yield f"Its {flag(part)} earns {_within(*lead)}, by comparison with {twin.name}."
            else:
                yield f"No run tells what its {flag(part)} earns."


def standing(name: str, against: dict[str, Any]) -> str:
    """One entry of a result's `against`, in words."""
    rows = against["points"] or [against["nominal_point"]]
    mean = against["difference"]
    better = sum(row["difference"]["low"] > 0 for row in rows)
    worse = [row for row in rows if row["difference"]["high"] < 0]
    most = min(worse, key=lambda row: row["difference"]["mean"], default=None)
    where = f" (most at {label(most['settings'])})" if most else ""
    return (
        f"{name} less {against['name']}: {_within(mean['mean'], mean['high'] - mean['mean'])} on average. "
        f"It is better at {better} of {len(rows)} points, worse at {len(worse)}{where}, "
        f"and within the noise at {len(rows) - better - len(worse)}."
    )
