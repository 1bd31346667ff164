"""What a calibration found, as JSON and in sentences. Each sentence gives the numbers that it follows from."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hytq.calibration.enclosure import ENCLOSED
from hytq.calibration.errors import TOLERANCE
from hytq.calibration.findings import Findings
from hytq.calibration.methods import AHEAD
from hytq.calibration.scoring import STRETCH, Judgement


def listed(names: Sequence[str]) -> str:
    shown = [*names[:5], f"{len(names) - 5} more"] if len(names) > 6 else [*names]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def shown(value: float, low: float, high: float) -> str:
    """With as many digits as the interval tells."""
    digits = (
        3 if high <= low or not value else math.floor(math.log10(abs(value))) - math.floor(math.log10(high - low)) + 2
    )
    return f"{value:.{min(7, max(3, digits))}g}"


def summary(findings: Findings, earlier: Findings | None = None) -> dict[str, Any]:
    """Returns what `--json` prints. If the plant changed, `earlier` is of the rows before that."""
    intake, predictor, names = findings.intake, findings.method.fit.predictor, findings.intake.names
    periods = [earlier, findings] if earlier else [findings]
    stages = {stage: getattr(findings, stage).error for stage in ("before", "fitted", "after")}
    stages["noise"] = findings.after.noise
    known = [at for at in findings.columns if np.isfinite(findings.before.error[at])]
    gaps = {names[at]: {stage: float(x[at] / findings.spread[at]) for stage, x in stages.items()} for at in known}
    first = findings.runs[0].row
    parameters = _parameters(findings)
    for name in findings.ranges.keys() & (earlier.ranges if earlier else ()):
        ends = [end for period in periods for end in period.family[name]]
        parameters[name]["family"] = [min(ends), max(ends)]
    sentences = [*_as_given(findings), *_of_parameters(findings), *_what_is_left(findings), *_of_family(findings)]
    return {
        "matches": not (earlier or findings.named(findings.before.wrong) or findings.moved),
        "error": {names[at]: {stage: float(x[at]) for stage, x in stages.items()} for at in known},
        "gap": {stage: math.sqrt(np.mean([gap[stage] ** 2 for gap in gaps.values()] or [0])) for stage in stages}
        | {"columns": gaps},
        "all_rows": {names[at]: _on_all_rows(periods, at) for at in known},
        "parameters": parameters,
        "change": {"row": first, "when": intake.when(first), "before": _parameters(earlier)} if earlier else None,
        "unexplained": findings.named(np.any([period.final.wrong for period in periods], axis=0)),
        "misfit": findings.named(np.any([period.misfit for period in periods], axis=0)),
        "corrected": findings.correction is not None,
        "enclosed": findings.enclosure.share if findings.family == findings.enclosure.family else None,
        "transitions": findings.transitions and not earlier,
        "free_steps": _free_steps(findings),
        "sets_state": bool(predictor.sets),
        "rows": len(intake.log.transitions),
        "held_out_rows": findings.after.held_out_rows,
        "verdict": [*(_of_change(earlier, findings) if earlier else ()), *sentences],
        "notes": [*intake.notes, *_notes(findings)],
    }


def _parameters(findings: Findings) -> dict[str, dict[str, Any]]:
    parameters = {}
    for name, ends in findings.ranges.items():
        estimate = findings.method.fit.found[name]
        parameters[name] = {
            "value": estimate.value,
            "low": estimate.low,
            "high": estimate.high,
            "identified": estimate.identified and findings.trusted,
            "nominal": findings.nominal[name],
            "range": [*ends],
            "family": [*findings.family[name]],
            "tried": name in findings.tried,
        }
    return parameters


def _on_all_rows(periods: Sequence[Findings], column: int) -> dict[str, Any]:
    errors = np.concatenate([period.final.errors[:, column] for period in periods])
    size, when = max(_worst_stretch(period, period.final, column) for period in periods)
    return {"error": float(np.sqrt(np.nanmean(np.square(errors)))), "worst": size, "when": when}


def _worst_stretch(findings: Findings, stage: Judgement, column: int) -> tuple[float, str]:
    stretches = np.nan_to_num(stage.stretches[:, column])
    return float(stretches.max()), findings.intake.when(max(findings.runs[0].row, STRETCH * int(stretches.argmax())))


def _free_steps(findings: Findings) -> int | None:
    steps = AHEAD if findings.method.drifts else findings.method.scoring.every
    return steps if steps < max(map(len, findings.runs)) else None


def _notes(findings: Findings) -> Iterator[str]:
    if washouts := [run.skipped for run in findings.runs if run.skipped]:
        yield (
            f"the simulator cannot start where {len(washouts)} of the log's runs do, so up to {max(washouts)} first "
            "steps of each count for nothing; --start names a parameter that sets the start"
        )
    if reason := findings.method.fit.predictor.why_not:
        yield f"set_observation is not used, since {reason}"


def _replay(findings: Findings) -> str:
    return "prediction" if findings.method.drifts else "free run"


def _furthest(findings: Findings, sizes: np.ndarray, among: np.ndarray) -> int:
    return max((at for at in findings.columns if among[at]), key=lambda at: np.nan_to_num(sizes / findings.spread)[at])


def _difference(findings: Findings, stage: Judgement) -> str:
    """Names the columns that are wrong, and gives the largest error on the rows that show it."""
    at = _furthest(findings, stage.overall, stage.wrong)
    if stage.wrong_on["held out"][at]:
        size = f"{stage.error[at]:.3g}"
    elif stage.wrong_on["all"][at]:
        size = f"{stage.overall[at]:.3g} over all rows"
    else:
        worst, when = _worst_stretch(findings, stage, at)
        size = f"{worst:.3g} in the {STRETCH} rows from {when}"
    name = findings.intake.names[at]
    return (
        f"{listed(findings.named(stage.wrong))}: {name} is off by {size}, where noise would leave {stage.noise[at]:.2g}"
    )


def _agreement(findings: Findings, stage: Judgement) -> str:
    """Says how large an error is that is not judged wrong."""
    above = stage.error > stage.most_noise
    if not findings.named(above):
        return "off by no more than noise would leave"
    at = _furthest(findings, stage.error, above)
    size = f"off by {stage.error[at]:.2g} on {findings.intake.names[at]}"
    if stage.error[at] <= TOLERANCE * findings.spread[at]:
        return f"{size}, which is under {TOLERANCE:.0%} of its deviation"
    if stage.error[at] <= 1.5 * stage.most_noise[at]:
        return f"{size}, a little more than the {stage.noise[at]:.2g} that noise would leave"
    return f"{size}, through a few rows that look like glitches"


def _of_change(earlier: Findings, later: Findings) -> Iterator[str]:
    moves = []
    for name, now in later.method.fit.found.items():
        then = earlier.method.fit.found.get(name)
        if then and then.rules_out(now.value) and now.rules_out(then.value):
            moves.append(f"{name} went from {then.value:.3g} to {now.value:.3g}")
    yield f"The plant changed shortly before {later.intake.when(later.runs[0].row)}: {listed(moves)}."
    if earlier.named(earlier.final.wrong):
        yield f"Before that, even with its own fit, the simulator differs on {_difference(earlier, earlier.final)}."
    yield "The values and errors are those of the rows since then. The family for training covers both plants."


def _as_given(findings: Findings) -> Iterator[str]:
    if findings.named(findings.before.wrong):
        yield f"As given, the simulator disagrees with the log on {_difference(findings, findings.before)}."
    elif findings.moved:
        yield f"As given, the simulator is close to the log, but the log asks for another {listed(findings.moved)}."
    else:
        agreement = _agreement(findings, findings.before)
        yield f"As given, the simulator agrees with the log: a {_replay(findings)} is {agreement}."
    if findings.method.drifts:
        yield (
            "This plant integrates, so a free run drifts away. It is fitted in segments, and its errors are those of "
            f"a prediction {AHEAD} steps ahead of the readings."
        )
    elif steps := _free_steps(findings):
        how = "starts again from the log" if findings.method.fit.predictor.sets else "is cut off"
        yield f"Small errors grow in this plant, so each free run {how} after {steps} steps."


def _of_parameters(findings: Findings) -> Iterator[str]:
    estimates = {name: findings.method.fit.found[name] for name in findings.ranges}
    for name in findings.tried:
        unit = " steps" if name == "action_delay" else " s"
        yield f"The log shows a dead time that was not given: {name} is {estimates[name].value:.3g}{unit}."
    if tangled := [name for name, x in estimates.items() if x.tangled]:
        yield f"The log cannot tell {listed(tangled)} apart: they act together, as in a product."
    if idle := [name for name, x in estimates.items() if not x.felt]:
        yield f"No value of {listed(idle)} that was tried changes the replay of this log, so the range stays."
    if vague := [name for name, x in estimates.items() if x.felt and not (x.identified or x.tangled)]:
        yield f"The log tells {listed(vague)} only roughly: it is too short, too noisy or too unlike the simulator."
    if ends := [name for name, x in estimates.items() if x.at_end]:
        yield f"The best value of {listed(ends)} lies at an end of its range: widen the range."


def _what_is_left(findings: Findings) -> Iterator[str]:
    after, final = findings.after, findings.final
    means = ["the fitted parameters"] if findings.ranges else []
    if findings.correction:
        means.append("the correction")
        what = listed(findings.named(findings.fitted.wrong)) or "the reward"
        yield f"The simulator lacks an effect on {what}, and a correction learned from the log takes its place."
    if means and findings.named(after.wrong):
        yield f"With {listed(means)}, the simulator still differs on {_difference(findings, after)}."
    elif means and (findings.named(findings.before.wrong) or findings.moved):
        yield f"With {listed(means)}, the {_replay(findings)} is {_agreement(findings, after)}."
    if final is not after:
        yield "After that test, the values and intervals are fitted to the held-out rows too; --test avoids that."
        if not findings.named(final.wrong):
            yield f"With those values, the {_replay(findings)} is {_agreement(findings, final)}."

    if findings.named(final.wrong) and findings.method.disturbed and not findings.method.missed.sizes.any():
        yield "What is left does not follow the actions: it is a disturbance, or noise that the simulator lacks."
    elif findings.named(final.wrong):
        yield "The cause may be a parameter, a missing effect, or noise that the simulator lacks."
    elif noisier := findings.named(findings.noisier):
        yield f"{listed(noisier)} is noisier than the simulator's: observation_noise would add that."
    elif final.wrong[-1]:
        yield f"The log's rewards differ from the simulator's, by {final.overall[-1]:.3g} a step."


def _of_family(findings: Findings) -> Iterator[str]:
    if missed := findings.named(findings.missed):
        yield f"The simulator does not respond to the actions as {listed(missed)} does in the log."
    elif lost := findings.named(findings.lost):
        at = _furthest(findings, findings.final.overall, findings.lost)
        yield (
            f"The simulator does not follow the log on {listed(lost)}: over all rows, {findings.intake.names[at]} is "
            f"off by {findings.final.overall[at]:.3g}, and its deviation is {findings.spread[at]:.3g}."
        )
    share = findings.enclosure.share
    if findings.ranges and not findings.narrows:
        yield "So the family for training keeps the given ranges."
    elif share is not None and findings.narrows:
        if findings.family == findings.ranges:
            how = "keeps the given ranges"
        else:
            how = "is widened" if findings.enclosure.doublings else "is twice the intervals"
        amount = f"{'' if share >= ENCLOSED else 'only '}{math.floor(100 * share)}%"
        yield f"The family for training {how}, and its replays enclose {amount} of the held-out readings."
    if misfit := findings.named(findings.misfit):
        yield f"The family does not explain the misfit on {listed(misfit)}, so no limit can be called met."
        if findings.method.disturbed and findings.trusted and findings.method.fit.predictor.of_plant:
            yield "Log the disturbance, or give it a range under [disturbances] that is wide enough."
