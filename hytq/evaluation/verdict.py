"""What a comparison comes to: which setting to recommend, and what its gain is owed to."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hytq.config.request import OPERATIONAL, flag
from hytq.errors import InputError
from hytq.evaluation.comparison import Entry
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.statistics import CONFIDENCE, Estimate
from hytq.evaluation.wording import figure, label
from hytq.files import Json
from hytq.runs.correction import MEMBER

# Settings that make no run another kind of run: they are luck, are read off the data, or go with the divergence.
_INCIDENTAL = (OPERATIONAL - {"iterations"}) | {"seed", "fail_reward", "lam", "alpha", "rho", "dual"}


@dataclass(frozen=True)
class MaxLoss:
    """How much nominal return may be given up."""

    amount: float = math.inf
    relative: bool = False  # to the size of the baseline's nominal return

    @classmethod
    def parse(cls, given: str | float | None) -> "MaxLoss":
        if given is None:
            return cls()
        text = str(given)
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


def recommend(entries: Sequence[Entry], max_loss: MaxLoss) -> Verdict | None:
    """Chooses the setting with the best worst point, of those that lose little and beat the baseline beyond the noise.

    Returns None if there is no baseline, or no robust setting to compare with it.
    """
    trained = [entry for entry in entries if entry.runs and not entry.rival]
    baselines = _baselines(trained)
    robust = [entry for entry in trained if entry not in baselines]
    if not (robust and baselines):
        return None
    robust.sort(key=lambda entry: (-entry.worst, -entry.nominal))
    baseline = max(baselines, key=lambda entry: entry.worst)
    floor = max_loss.floor(baseline.nominal)
    allowed = [entry for entry in robust if entry.nominal >= floor - 1e-9 * abs(baseline.nominal)]
    # Each comparison gets an equal share of the probability of a false alarm, so that trying more settings raises none.
    gains = {entry: _gain(entry, baseline, 1 - (1 - CONFIDENCE) / len(allowed)) for entry in allowed}
    choice = next((entry for entry in allowed if gains[entry].low > 0), None)
    if choice:
        lines = [
            f"Recommended: {choice.name}. Its worst point ({label(choice.points[choice.worst_point].settings)}) "
            f"returns {figure(choice.worst)} against {figure(baseline.worst)} at the baseline's worst, a gain of "
            f"{gains[choice]}. Its nominal return is {figure(choice.nominal)} against {figure(baseline.nominal)}.",
            " ".join(_credit(choice, baseline, trained)),
        ]
    else:
        within = " within the nominal loss" if math.isfinite(floor) else ""
        lines = [f"No robust setting{within} beats the baseline beyond the noise: keep {baseline.name}."]
    if allowed and allowed[0] is not choice and 0 < gains[allowed[0]].mean < gains[allowed[0]].half_width:
        lines.append(
            f"{allowed[0].name} has a gain of {gains[allowed[0]]} at its worst point; "
            "more seeds or episodes may settle it."
        )
    best = robust[0]
    if best not in allowed and best.worst > baseline.worst:
        lines.append(
            f"{best.name} has the best worst point, {figure(best.worst)}, but gives up "
            f"{figure(baseline.nominal - best.nominal, 3)} of nominal return, which is more than --max-loss allows."
        )
    if any(len(entry.runs) == 1 for entry in [baseline, *allowed]):
        lines.append("With one seed a setting, the noise of training is not measured.")
    return Verdict(baseline, choice, floor, list(filter(None, lines)))


def _baselines(trained: Sequence[Entry]) -> list[Entry]:
    """Returns those that ask for no robustness: no divergence, no tail, and the least slip and perturbation."""
    plain = [entry for entry in trained if _is_plain(entry.runs[0])]
    cautions = {entry: (entry.runs[0].plan.slip, entry.runs[0].perturb) for entry in plain}
    return [entry for entry in plain if cautions[entry] == min(cautions.values())]


def _is_plain(run: TrainedRun) -> bool:
    has_tail = run.plan.tail < 1 and run.family.keys() - {MEMBER}  # with no range given, none was asked for
    return run.config.chosen_divergence == "none" and run.config.algo != "prorl" and not has_tail


def _gain(entry: Entry, other: Entry, quantile: float) -> Estimate:
    """Returns how much better the entry's worst point is than the other's."""
    return entry.lead(other, [entry.worst_point], [other.worst_point], quantile)


def _differences(entry: Entry, other: Entry) -> list[str]:
    """Returns the settings in which two entries were trained differently."""

    def settings(run: TrainedRun) -> Json:
        return run.config.model_dump(exclude=_INCIDENTAL) | {
            "divergence": (run.config.chosen_divergence, run.config.level),
            "tail": run.plan.tail,
            "slip": run.plan.slip,
            "perturb": run.perturb,
            "tie_break": run.policy.breaks_ties,
        }

    theirs = settings(other.runs[0])
    return [name for name, value in settings(entry.runs[0]).items() if value != theirs[name]]


def _credit(choice: Entry, baseline: Entry, entries: Sequence[Entry]) -> Iterator[str]:
    """Says what the gain is owed to. A part is credited only by a run that lacks that part and nothing else."""
    parts = _differences(choice, baseline)
    if len(parts) == 1:
        yield f"It differs from {baseline.name} in {flag(parts[0])} alone, so the gain is owed to that."
    elif parts:
        yield f"It differs from {baseline.name} in {' and '.join(map(flag, parts))}."
        for part in parts:
            for twin in entries:
                if _differences(twin, choice) == [part] and part not in _differences(twin, baseline):
                    yield f"Its {flag(part)} earns {_gain(choice, twin, CONFIDENCE)}, by comparison with {twin.name}."
                    break
            else:
                yield f"No run tells what its {flag(part)} earns."
