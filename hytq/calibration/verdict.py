"""What a calibration found, as JSON and in sentences. Each claim follows from a free run on held-out rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.calibration.fitting import Ends, Fit, Judgement
from hytq.calibration.intake import Intake
from hytq.calibration.replay import WHOLE


def listed(names: Sequence[str]) -> str:
    shown = [*names[:5], f"{len(names) - 5} more"] if len(names) > 6 else [*names]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shown(value: float, low: float, high: float) -> str:
    """With as many digits as the interval tells."""
    digits = (
        3 if high <= low or not value else math.floor(math.log10(abs(value))) - math.floor(math.log10(high - low)) + 2
    )
    return f"{value:.{min(7, max(3, digits))}g}"


@dataclass(frozen=True)
class Findings:
    intake: Intake
    fit: Fit
    ranges: Ends
    nominal: Mapping[str, float | None]
    before: Judgement
    fitted: Judgement
    after: Judgement
    corrected: bool
    family: Ends
    enclosed: float | None
    widened: bool
    refitted: bool
    held_out_rows: int
    notes: list[str]

    @property
    def _columns(self) -> list[int]:
        """Those that the verdict is about. The reward is one only if a parameter acts on it alone."""
        return [*self.intake.observed, *[len(self.intake.names) - 1] * self.fit.on_reward]

    def _wrong(self, stage: Judgement) -> list[str]:
        return [self.intake.names[at] for at in self._columns if stage.wrong[at]]

    @property
    def _moved(self) -> list[str]:
        found, nominal = self.fit.found, self.nominal
        return [name for name in self.ranges if (x := nominal[name]) is not None and found[name].rules_out(x)]

    @property
    def _transitions(self) -> bool:
        """Whether the log's rows are steps of the problem that training solves."""
        every = np.vstack([one.columns[:-1] for one in self.intake.segments])
        like_its_own = not self._wrong(self.after) and not self._noisier
        whole_state = self.fit.predictor.sets == "whole" and self.fit.by_steps
        return bool(np.isfinite(every).all() and not self.intake.disturbances and (like_its_own or whole_state))

    @property
    def _noisier(self) -> list[str]:
        after, spread = self.after, self.fit.predictor.spread
        noisier = after.noise > 1.3 * after.own_noise + 0.02 * spread
        return [self.intake.names[at] for at in self.intake.observed if noisier[at]]

    def summary(self) -> dict[str, Any]:
        stages = {
            "before": self.before.error,
            "fitted": self.fitted.error,
            "after": self.after.error,
            "noise": self.after.noise,
        }
        known = [at for at in self._columns if np.isfinite(self.before.error[at])]
        names, spread, predictor = self.intake.names, self.fit.predictor.spread, self.fit.predictor
        gaps = {names[at]: {stage: float(x[at] / spread[at]) for stage, x in stages.items()} for at in known}
        parameters = {
            name: {key: getattr(self.fit.found[name], key) for key in ("value", "low", "high", "identified")}
            | {"nominal": self.nominal[name], "range": [*ends], "family": [*self.family[name]]}
            for name, ends in self.ranges.items()
        }
        unused = [f"set_observation is not used, since {predictor.why_not}"] * bool(predictor.why_not)
        return {
            "matches": not (self._wrong(self.before) or self._moved),
            "error": {names[at]: {stage: float(x[at]) for stage, x in stages.items()} for at in known},
            "gap": {stage: math.sqrt(np.mean([one[stage] ** 2 for one in gaps.values()] or [0])) for stage in stages}
            | {"columns": gaps},
            "parameters": parameters,
            "unexplained": self._wrong(self.after),
            "corrected": self.corrected,
            "enclosed": self.enclosed,
            "transitions": self._transitions,
            "free_steps": None if self.fit.every >= max(map(len, self.intake.segments)) else self.fit.every,
            "sets_state": bool(predictor.sets),
            "rows": len(self.intake.log.transitions),
            "held_out_rows": self.held_out_rows,
            "verdict": [*self._as_given(), *self._of_parameters(), *self._what_is_left()],
            "notes": [*self.intake.notes, *self.notes, *unused],
        }

    def _size(self, stage: Judgement, names: list[str]) -> str:
        ats = [self.intake.names.index(name) for name in names]
        at = max(ats, key=lambda at: np.nan_to_num(stage.error[at] / self.fit.predictor.spread[at]))
        return f"{self.intake.names[at]} is off by {stage.error[at]:.3g}, where noise would leave {stage.noise[at]:.2g}"

    def _as_given(self) -> Iterator[str]:
        if wrong := self._wrong(self.before):
            size = self._size(self.before, wrong)
            yield f"As given, the simulator disagrees with the log on {listed(wrong)}: {size}."
        elif self._moved:
            yield f"As given, the simulator is close to the log, but the log asks for another {listed(self._moved)}."
        else:
            yield "As given, the simulator agrees with the log: a free run is off only as noise would be."
        if self.fit.every < min(WHOLE, max(map(len, self.intake.segments))):
            how = "starts again from the log" if self.fit.predictor.sets else "is cut off"
            yield f"Small errors grow in this plant, so each free run {how} after {self.fit.every} steps."

    def _of_parameters(self) -> Iterator[str]:
        found = {name: self.fit.found[name] for name in self.ranges}
        if tangled := [name for name, one in found.items() if one.tangled]:
            yield f"The log cannot tell {listed(tangled)} apart: they act together, as in a product."
        if idle := [name for name, one in found.items() if not one.felt]:
            yield f"No value of {listed(idle)} that was tried changes the replay of this log, so the range stays."
        if vague := [name for name, one in found.items() if one.felt and not (one.identified or one.tangled)]:
            yield f"The log tells {listed(vague)} only roughly: it is too short, too noisy or too unlike the simulator."
        if ends := [name for name, one in found.items() if one.at_end]:
            yield f"The best value of {listed(ends)} lies at an end of its range: widen the range."

    def _what_is_left(self) -> Iterator[str]:
        wrong, steps = (
            self._wrong(self.after),
            [*["the fitted parameters"] * bool(self.ranges), *["the correction"] * self.corrected],
        )
        if self.corrected:
            what = listed(self._wrong(self.fitted)) or "the reward"
            yield f"The simulator lacks an effect on {what}, and a correction learned from the log takes its place."
        if wrong and steps:
            size = self._size(self.after, wrong)
            yield f"With {listed(steps)}, the simulator still differs on {listed(wrong)}: {size}."
        elif steps and (self._wrong(self.before) or self._moved):
            yield f"With {listed(steps)}, the free run is off by no more than noise would leave."
        if wrong:
            yield "The cause may be a parameter, a missing effect, an action_delay, or noise that the simulator lacks."
        if self.refitted:
            yield "After that test, the values and intervals are fitted to the held-out rows too; --test avoids that."
        if self.enclosed is not None:
            how = "is widened, and its" if self.widened else "is wide enough as it is: its"
            how = how if self.enclosed >= 0.95 else "keeps the given ranges, and even so its"
            yield f"The family for training {how} replays enclose {self.enclosed:.0%} of the held-out readings."
        if self._noisier and not wrong:
            yield f"{listed(self._noisier)} is noisier than the simulator's: observation_noise would add that."
        if self.after.wrong[-1] and not (self.fit.on_reward or wrong or self._noisier):
            yield f"The log's rewards differ from the simulator's, by {self.after.error[-1]:.3g} a step."
