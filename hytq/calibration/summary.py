"""What a calibration found, as the JSON that `calibrate --json` prints and that a run stores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hytq.calibration import verdict
from hytq.calibration.findings import Findings
from hytq.calibration.residuals import rms
from hytq.calibration.segments import is_held_out, readings_of, total_steps

SHOWN_COLUMNS = 6
SHOWN_POINTS = 3000

Json = dict[str, Any]


def summary(findings: Findings, earlier: Findings | None = None) -> Json:
    """Returns what `docs/reference/results.md` lists. If the plant changed, `earlier` is of the rows before that."""
    intake = findings.intake
    stages = ("before", "fitted", "after", "noise")
    errors = np.array(
        [findings.before.error, findings.fitted.error, findings.after.error, findings.after.noise.usual]
    ).T
    gaps = errors / findings.spread[:, None]
    known = {intake.names[at]: at for at in findings.columns if np.isfinite(findings.before.error[at])}

    def by_stage(values: np.ndarray) -> Json:
        return dict(zip(stages, values.tolist(), strict=True))

    periods = [findings]
    parameters = _parameters(findings)
    change = None
    if earlier:
        periods.append(earlier)
        row = findings.runs[0].row
        change = {"row": row, "when": intake.when(row), "before": _parameters(earlier)}
        for name in parameters.keys() & earlier.family:
            ends = [*earlier.family[name], *findings.family[name]]
            parameters[name]["family"] = [min(ends), max(ends)]
    return {
        "matches": findings.matches and not earlier,
        "error": {name: by_stage(errors[at]) for name, at in known.items()},
        "gap": {
            **by_stage(np.nan_to_num(rms(gaps[[*known.values()]]))),
            "columns": {name: by_stage(gaps[at]) for name, at in known.items()},
        },
        "all_rows": {name: _on_all_rows(periods, at) for name, at in known.items()},
        "parameters": parameters,
        "change": change,
        "unexplained": findings.named(np.any([period.final.wrong for period in periods], axis=0)),
        "misfit": findings.named(np.any([period.misfit for period in periods], axis=0)),
        "corrected": findings.correction is not None,
        "enclosed": findings.enclosed if findings.family == findings.widened else None,
        "transitions": findings.transitions and not earlier,
        "free_steps": verdict.free_steps(findings),
        "sets_state": findings.fit.predictor.access.some,
        "rows": len(intake.log.transitions),
        "held_out_rows": int(np.isfinite(findings.after.held_out[:, :-1]).any(axis=1).sum()),
        "verdict": [*verdict.sentences(findings, earlier)],
        "notes": [*intake.notes, *verdict.notes(findings)],
    }


def _parameters(findings: Findings) -> Json:
    family = findings.family
    parameters = {}
    for name, ends in findings.fit.ranges.items():
        estimate = findings.fit.estimates[name]
        parameters[name] = {
            "value": estimate.value,
            "low": estimate.low,
            "high": estimate.high,
            "identified": estimate.identified and findings.trusted,
            "nominal": findings.nominal[name],
            "range": [*ends],
            "family": [*family[name]],
            "tried": name in findings.tried,
        }
    return parameters


def _on_all_rows(periods: Sequence[Findings], column: int) -> Json:
    error = rms(np.vstack([period.final.errors for period in periods]))[column]
    worst, when = max(verdict.worst_stretch(period, period.final, column) for period in periods)
    return {"error": float(error), "worst": worst, "when": when}


def trajectories(findings: Findings) -> Json:
    """Returns the lines of the picture: all the runs end to end, in the columns that were furthest off."""
    runs = findings.runs
    distances = np.nan_to_num(findings.before.error / findings.spread, nan=-1)
    shown = sorted(findings.columns, key=lambda column: -distances[column])[:SHOWN_COLUMNS]
    stride = 1 + total_steps(runs) // SHOWN_POINTS
    lines = {
        "log": readings_of(runs),
        "before": findings.before.paths[runs[0].row :],
        "after": findings.after.paths[runs[0].row :],
        "held_out": np.outer(is_held_out(runs), np.ones(len(distances))),
    }
    return {
        findings.intake.names[column]: {
            name: [None if np.isnan(x) else float(f"{x:.6g}") for x in values[::stride, column].tolist()]
            for name, values in lines.items()
        }
        for column in sorted(shown)
    }
