"""What a calibration found, as numbers and in plain words."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.calibration.gaps import TOLERANCE, Gaps
from hytq.calibration.parameters import Estimate
from hytq.simulators.states import METHOD

STAGES = (
    "before",
    "fitted",
    "after",
)  # the simulator as given, with the fitted parameters, and with the correction too
_NAMED = 4  # columns in one sentence
_IMITATED = (
    "the simulator's state cannot be set from an observation, so a regression on its episodes stands in for it; "
    f"where the observation is the whole state, a method {METHOD}(observation) is quicker and tighter"
)


@dataclass(frozen=True)
class Findings:
    """The arrays have an entry for each column and the reward."""

    names: list[str]  # of the columns, and of the reward if the log has it
    rows: int
    ranges: Mapping[str, tuple[float, float]]
    nominal: Mapping[str, Any]
    found: Mapping[str, Estimate]
    stages: list[Gaps]  # on the held-out rows
    wrong_before: np.ndarray
    wrong_after: np.ndarray  # with the fitted parameters
    corrected: np.ndarray

    def summary(self) -> dict[str, Any]:
        """What `hytq calibrate --json` prints."""
        sizes = {stage: gaps.size for stage, gaps in zip(STAGES, self.stages, strict=True)}
        sizes = {stage: size[: len(self.names)] for stage, size in (sizes | {"noise": self.stages[-1].noise}).items()}
        columns = {name: {stage: float(x[at]) for stage, x in sizes.items()} for at, name in enumerate(self.names)}
        return {
            "matches": not self.wrong_before.any(),
            "verdict": [*self._on_the_gap(), *self._on_parameters(), *self._on_the_rest()],
            "parameters": {name: self._parameter(name) for name in self.found},
            "gap": {stage: float(np.sqrt(np.mean(size**2))) for stage, size in sizes.items()} | {"columns": columns},
            "unexplained": self._names(self.wrong_after),
            "corrected": bool(self.corrected.any()),
            "sets_state": self.stages[0].exact,
            "notes": [] if self.stages[0].exact else [_IMITATED],
            "rows": self.rows,
            "held_out_rows": len(self.stages[0].evidence),
        }

    def _parameter(self, name: str) -> dict[str, Any]:
        one, nominal = self.found[name], self.nominal[name]
        numbers = {"value": one.value, "low": one.low, "high": one.high, "identified": one.identified}
        return numbers | {"nominal": nominal, "range": list(self.ranges[name])}

    def _names(self, marked: np.ndarray) -> list[str]:
        """The furthest off first."""
        return [self.names[at] for at in np.argsort(-self.stages[0].size, kind="stable") if marked[at]]

    def _on_the_gap(self) -> Iterator[str]:
        if not self.wrong_before.any():
            yield "The simulator agrees with the log: the gap is no more than noise would leave."
            return
        before, names = self.stages[0], self._names(self.wrong_before)
        worst = self.names.index(names[0])
        yield f"The simulator disagrees with the log on {listed(names)}: {before.in_words(worst, names[0])}."

    def _on_parameters(self) -> Iterator[str]:
        for name, one in self.found.items():
            value, low, high = (shown(number, one.low, one.high) for number in (one.value, one.low, one.high))
            between, nominal = f"{low} to {high}", self.nominal[name]
            if one.at_end:
                yield f"{name} is at the end of its range, {value}, and the log asks for more: widen the range."
            elif one.identified and nominal is not None and not one.low <= nominal <= one.high:
                change = f", {one.value / nominal - 1:+.0%}" if nominal else ""
                yield f"{name} is {value} ({between}) where the simulator has {nominal:g}{change}."
            elif one.identified:
                yield f"{name} is {value} ({between})" + ("." if nominal is None else ", as in the simulator.")
            elif not one.felt:
                yield f"The log cannot tell {name}, which changes nothing that it shows."
            elif not one.tangled:
                yield f"The log cannot tell {name}: anything from {between} fits."
        if tangled := [name for name, one in self.found.items() if one.tangled]:
            yield f"The log cannot tell {listed(tangled)} apart: it fixes only a combination of them."

    def _on_the_rest(self) -> Iterator[str]:
        if not self.wrong_after.any():
            if self.wrong_before.any():
                yield "These values explain the gap: what is left is no more than noise would leave."
            return
        fitted, after = self.stages[1:]
        if self.found:
            yield (
                f"No value of these parameters explains all of {listed(self._names(self.wrong_after))}. "
                "They may have moved to make up for something else, so trust their intervals less."
            )
        else:
            yield "No parameter was named: --uncertain NAME=LOW:HIGH lets the log set one."
        if names := self._names(self.corrected):
            worst = self.names.index(names[0])
            yield (
                f"A correction learned from the log takes the gap in {names[0]} from {fitted.size[worst]:.1%} to "
                f"{after.size[worst]:.1%} on held-out rows, so the simulator lacks an effect there."
            )
        left = self.wrong_after & (~self.corrected | (after.size > 2 * after.noise + 5 * TOLERANCE))
        if names := self._names(left):
            yield f"What is left in {listed(names)} {self._cause(self.names.index(names[0]))}."

    def _cause(self, column: int) -> str:
        after = self.stages[-1]
        if after.evidence.widths[column] > 1:
            return "is in discrete values, which only parameters can correct"
        if after.size[column] < after.noise[column] / 2:
            return "is that the simulator is noisier than the log"
        if after.late[column] > 0.25:
            return "follows the action of the step before, as a delay does: try --uncertain action_delay=0:3"
        if after.persistence[column] < -0.25:
            return "jumps back at the next step, as a noisy sensor does: try --uncertain observation_noise=0:HIGH"
        if after.persistence[column] > 0.25:
            return "lasts from step to step, as a state that the log does not show does: train with --history"
        return "shows no pattern: the real system is noisier than the simulator"


def listed(names: Iterable[str]) -> str:
    *firsts, last = names
    if len(firsts) > _NAMED:
        firsts, last = firsts[:_NAMED], f"{len(firsts) + 1 - _NAMED} more"
    return f"{', '.join(firsts)} and {last}" if firsts else last


def shown(number: float, low: float, high: float) -> str:
    """With the figures that it takes to tell the interval's ends apart."""
    share = (high - low) / max(abs(low), abs(high), 1e-300)
    return f"{number:.{int(np.clip(2 - np.log10(share), 3, 8)) if share else 8}g}"
