"""What a calibration found, in sentences. Each gives the numbers that it follows from."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from hytq.calibration import changes
from hytq.calibration.findings import Findings
from hytq.calibration.methods import AHEAD
from hytq.calibration.residuals import TOLERANCE
from hytq.calibration.scoring import STRETCH, Score
from hytq.calibration.segments import longest

Sentences = Iterator[str]


def listed(names: Sequence[str]) -> str:
    if len(names) > 6:
        names = [*names[:5], f"{len(names) - 5} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def shown(value: float, low: float, high: float) -> str:
    """Writes a value with as many digits as its interval tells."""
    digits = 3
    if value and low < high:
        digits = np.clip(math.floor(math.log10(abs(value))) - math.floor(math.log10(high - low)) + 2, 3, 7)
    return f"{value:.{digits}g}"


def worst_stretch(findings: Findings, score: Score, column: int) -> tuple[float, str]:
    """Returns the error of the stretch that is furthest off, and where it begins."""
    errors = score.stretches[:, column]
    return float(errors.max()), findings.intake.when(max(findings.runs[0].row, STRETCH * int(errors.argmax())))


def free_steps(findings: Findings) -> int | None:
    """Returns the steps for which a scored replay runs free, or None if it does so to the end of every run."""
    method = findings.fit.method
    steps = AHEAD if method.drifts else method.scoring.every
    return steps if steps < len(longest(findings.runs)) else None


def notes(findings: Findings) -> Sentences:
    if washouts := [run.skipped for run in findings.runs if run.skipped]:
        yield (
            f"the simulator cannot start where {len(washouts)} of the log's runs do, so up to {max(washouts)} first "
            "steps of each count for nothing; --start names a parameter that sets the start"
        )
    if reason := findings.fit.predictor.access.why_not:
        yield f"set_observation is not used, since {reason}"


def sentences(findings: Findings, earlier: Findings | None) -> Sentences:
    """Yields the verdict. If the plant changed, `earlier` is of the rows before that."""
    if earlier:
        yield from _of_change(earlier, findings)
    yield from _as_given(findings)
    yield from _of_parameters(findings)
    yield from _what_is_left(findings)
    yield from _of_family(findings)


def _furthest(findings: Findings, sizes: np.ndarray, among: np.ndarray) -> int:
    return max((at for at in findings.columns if among[at]), key=lambda at: np.nan_to_num(sizes / findings.spread)[at])


def _difference(findings: Findings, score: Score) -> str:
    """Names the columns that are wrong, and gives the largest error on the rows that show it. Empty if none is."""
    wrong = findings.named(score.wrong)
    if not wrong:
        return ""
    at = _furthest(findings, score.overall, score.wrong)
    if score.wrong_held_out[at]:
        size = f"{score.error[at]:.3g}"
    elif score.wrong_overall[at]:
        size = f"{score.overall[at]:.3g} over all rows"
    else:
        worst, when = worst_stretch(findings, score, at)
        size = f"{worst:.3g} in the {STRETCH} rows from {when}"
    name = findings.intake.names[at]
    return f"{listed(wrong)}: {name} is off by {size}, where its noise would leave {score.noise.usual[at]:.2g}"


def _agreement(findings: Findings, score: Score) -> str:
    """Says how large an error is that is not judged wrong."""
    subject = "prediction" if findings.fit.method.drifts else "free run"
    above = score.error > score.noise.most
    if not findings.named(above):
        return f"{subject} is off by no more than noise would leave"
    at = _furthest(findings, score.error, above)
    size = f"{subject} is off by {score.error[at]:.2g} on {findings.intake.names[at]}"
    if score.error[at] <= TOLERANCE * findings.spread[at]:
        return f"{size}, which is under {TOLERANCE:.0%} of its deviation"
    if score.error[at] <= 1.5 * score.noise.most[at]:
        return f"{size}, a little more than the {score.noise.most[at]:.2g} that noise may leave by chance"
    return f"{size}, through a few rows that look like glitches"


def _of_change(earlier: Findings, later: Findings) -> Sentences:
    moves = [
        f"{name} went from {earlier.fit.guess.values[name]:.3g} to {later.fit.guess.values[name]:.3g}"
        for name in changes.moved(earlier, later)
    ]
    yield f"The plant changed shortly before {later.intake.when(later.runs[0].row)}: {listed(moves)}."
    if difference := _difference(earlier, earlier.final):
        yield f"Before that, even with its own fit, the simulator differs on {difference}."
    yield "The values and errors are those of the rows since then. The family for training covers both plants."


def _as_given(findings: Findings) -> Sentences:
    if difference := _difference(findings, findings.before):
        yield f"As given, the simulator disagrees with the log on {difference}."
    elif findings.moved:
        yield f"As given, the simulator is close to the log, but the log asks for another {listed(findings.moved)}."
    else:
        yield f"As given, the simulator agrees with the log: a {_agreement(findings, findings.before)}."
    if findings.fit.method.drifts:
        yield (
            "This plant integrates, so a free run drifts away. It is fitted in segments, and its errors are those of "
            f"a prediction {AHEAD} steps ahead of the readings."
        )
    elif steps := free_steps(findings):
        how = "starts again from the log" if findings.fit.predictor.access.some else "is cut off"
        yield f"Small errors grow in this plant, so each free run {how} after {steps} steps."


def _of_parameters(findings: Findings) -> Sentences:
    for name in findings.tried:
        unit = "steps" if name == "action_delay" else "s"
        yield f"The log shows a dead time that was not given: {name} is {findings.fit.guess.values[name]:.3g} {unit}."
    estimates = findings.fit.estimates.items()
    if tangled := [name for name, x in estimates if x.tangled]:
        yield f"The log cannot tell {listed(tangled)} apart: they act together, as in a product."
    if idle := [name for name, x in estimates if not x.felt]:
        yield f"No value of {listed(idle)} that was tried changes the replay of this log, so the range stays."
    if vague := [name for name, x in estimates if x.felt and not (x.identified or x.tangled)]:
        yield f"The log tells {listed(vague)} only roughly: it is too short, too noisy or too unlike the simulator."
    if at_ends := [name for name, x in estimates if x.at_end]:
        yield f"The best value of {listed(at_ends)} lies at an end of its range: widen the range."


def _what_is_left(findings: Findings) -> Sentences:
    fit = findings.fit
    final = findings.final
    remedies = ["the fitted parameters"] if fit.ranges else []
    if findings.correction:
        remedies.append("the correction")
        what = listed(findings.named(findings.fitted.wrong)) or "the reward"
        yield f"The simulator lacks an effect on {what}, and a correction learned from the log takes its place."
    if remedies and (difference := _difference(findings, findings.after)):
        yield f"With {listed(remedies)}, the simulator still differs on {difference}."
    elif remedies and not findings.matches:
        yield f"With {listed(remedies)}, the {_agreement(findings, findings.after)}."

    unexplained = findings.named(final.wrong)
    if final is not findings.after:
        yield "After that test, the values and intervals are fitted to the held-out rows too; --test avoids that."
        if not unexplained:
            yield f"With those values, the {_agreement(findings, final)}."
    if unexplained and fit.method.disturbed and not fit.missed.sizes.any():
        yield "What is left does not follow the actions: it is a disturbance, or noise that the simulator lacks."
    elif unexplained:
        yield "The cause may be a parameter, a missing effect, or noise that the simulator lacks."
    elif noisier := findings.named(findings.noisier):
        yield f"{listed(noisier)} is noisier than the simulator's: observation_noise would add that."
    elif final.wrong[-1]:
        yield f"The log's rewards differ from the simulator's, by {final.overall[-1]:.3g} a step."


def _of_family(findings: Findings) -> Sentences:
    fit = findings.fit
    if missed := findings.named(findings.missed):
        yield f"The simulator does not respond to the actions as {listed(missed)} does in the log."
    elif lost := findings.named(findings.lost):
        at = _furthest(findings, findings.final.overall, findings.lost)
        yield (
            f"The simulator does not follow the log on {listed(lost)}: over all rows, {findings.intake.names[at]} is "
            f"off by {findings.final.overall[at]:.3g}, and its deviation is {findings.spread[at]:.3g}."
        )
    if fit.ranges and not findings.narrows:
        yield "So the family for training keeps the given ranges."
    elif findings.enclosed is not None and findings.narrows:
        if findings.family == fit.ranges:
            how = "keeps the given ranges"
        else:
            how = "is widened" if findings.doublings else "is twice the intervals"
        amount = f"{'' if findings.encloses else 'only '}{math.floor(100 * findings.enclosed)}%"
        yield f"The family for training {how}, and its replays enclose {amount} of the held-out readings."
    if misfit := findings.named(findings.misfit):
        yield f"The family does not explain the misfit on {listed(misfit)}, so no limit can be called met."
        if fit.method.disturbed and findings.trusted and fit.predictor.plant:
            yield "Log the disturbance, or give it a range under [disturbances] that is wide enough."
