"""The report's first screen: what someone who decides would ask, answered from the figures below it."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import figure, label

SAME_PLANT = 0.02  # of a parameter's size: values that span less than this are one plant
SLIGHT, SMALL = 0.01, 0.05  # of a rival's return: a gain that counts for nothing, and one that slower settling undoes
SLOWER = 1.05  # times a rival's settling time
_FAULTS = {"observation_noise": "more sensor noise", "action_delay": "delayed actions"}

Answer = tuple[str, str]  # a mood, which is better, worse or empty, and the text


def answers(entry: Entry, against: Sequence[dict[str, Any]], test: StressTest) -> dict[str, Answer]:
    return {
        "Is it better?": _better(entry, against, test),
        "By how much?": ("", " ".join(_gains(entry, against, test))),
        "Is it safe?": _safe(entry, test),
        "How far can the model be trusted?": _trust(entry),
        "What was varied?": ("", " ".join(_variation(test))),
        "What was not tested?": ("", _untested(test)),
    }


def _misfit(entry: Entry) -> str:
    """The signals on which a run's model does not follow its log."""
    return ", ".join(dict.fromkeys(name for run in entry.runs if run.calibration for name in run.calibration.misfit))


def _better(entry: Entry, against: Sequence[dict[str, Any]], test: StressTest) -> Answer:
    if not against:
        return "", "Nothing was compared with it. Give the controller that is in use as --against."
    moods, clauses = zip(*(_against(entry, rival, test) for rival in against), strict=True)
    text = f"In simulation {'; '.join(clauses)}."
    if "worse" in moods:
        return "worse", f"No. {text}"
    if "" in moods:
        return "", f"No. {text}"
    if misfit := _misfit(entry):
        return "", f"That is not known, since the model does not follow the log on {misfit}. {text}"
    return "better", f"Yes. {text}"


def _against(entry: Entry, rival: dict[str, Any], test: StressTest) -> Answer:
    name, gap = rival["name"], rival["difference"]
    share = gap["mean"] / max(abs(rival["average"]), 1e-12)
    slower = _slower(entry.at(0)["kpis"], rival["nominal_point"]["kpis"])
    if gap["high"] < 0:
        mood, clause = "worse", f"it is worse than {name}"
    elif gap["low"] <= 0:
        mood, clause = "", f"it cannot be told from {name}"
    elif share < (SMALL if slower else SLIGHT):
        mood, clause = "", f"it gains only {share:.1%} over {name}"
    else:
        mood, clause = "better", f"it is better than {name}"
    varied = _varied(test)
    plants: dict[str, bool] = {}  # whether it is worse, on each that really differs from the others
    for row in rival["points"]:
        plant = repr([row["settings"].get(axis) for axis in varied])
        plants[plant] = plants.get(plant, False) or row["difference"]["high"] < 0
    if len(plants) > 1:
        clause += f" on average, and is worse on {sum(plants.values()) or 'none'} of the {len(plants)} plants tried"
    return mood, ", and ".join([clause, *slower])


def _slower(ours: dict[str, float], theirs: dict[str, float]) -> list[str]:
    """A clause for each signal that settles more slowly than under the rival."""
    return [
        f"{key.rpartition('.')[0]} settles more slowly, in {figure(ours[key], 3)} s against {figure(time, 3)} s"
        for key, time in theirs.items()
        if key.endswith(".settling_time") and ours.get(key, 0) > SLOWER * time
    ]


def _gains(entry: Entry, against: Sequence[dict[str, Any]], test: StressTest) -> Iterator[str]:
    if not against:
        yield f"It earns {figure(entry.nominal)} on the nominal plant, and {figure(entry.worst)} at its worst point."
    for rival in against:
        gap = rival["difference"]
        share = f" ({gap['mean'] / abs(rival['average']):+.1%})" if rival["average"] else ""
        yield f"Its return is {figure(entry.average)}, against {figure(rival['average'])} for {rival['name']}{share}."
        if _varied(test):
            yield f"At the worst point of each, it is {figure(entry.worst)} against {figure(rival['worst'])}."


def _safe(entry: Entry, test: StressTest) -> Answer:
    """It is green only where training's own test, which searches for the worst point, has met every limit."""
    if not test.limits:
        return "", "No limit was given, so none was checked. A plant file's min and max, or --limit, name one."
    moods, sentences = zip(*(_of_limit(entry, test, name) for name in test.limits.ends), strict=True)
    text = " ".join(sentences)
    if misfit := _misfit(entry):
        text = f"That is not proven, since the model does not follow the log on {misfit}. On that model, {text}"
    if misfit or "worse" in moods:
        return "worse", text
    return "" if "" in moods else "better", text


def _of_limit(entry: Entry, test: StressTest, name: str) -> Answer:
    limit = test.limits.text(name)
    shares = [entry.at(at)["limits"][name]["broken"] for at in range(len(test.points))]
    most = max(shares)
    seen = f"{limit} held in all {test.episodes * len(shares):,} episodes."
    if most:
        where = label(test.points[shares.index(most)].settings, 3)
        seen = f"{limit} is broken in {round(most * test.episodes)} of {test.episodes} episodes at {where}."
    tests = [(run.outcome or {}).get("limits", {}).get(name, {}) for run in entry.runs]
    if not tests or any(earlier.get("text") != limit for earlier in tests):
        return "worse" if most else "", f"{seen} Its worst point was not searched for."
    text = f"{seen} Training's last test puts the risk to {limit} at {max(x['upper'] for x in tests):.2%} or less."
    if most > entry.runs[0].config.risk or not all(earlier["met"] for earlier in tests):
        return "worse", text
    if not all(earlier["plants"] is not None for earlier in tests):
        return "", f"{text} An earlier release made that test, without the guard."
    return "" if most else "better", text


def _trust(entry: Entry) -> Answer:
    if not (entry.runs and (calibration := entry.runs[0].calibration)):
        return "", "It was not compared with a log of the real system, so these figures hold for the model alone."
    summary, mood = calibration.summary, "worse" if calibration.misfit else ""
    if not (errors := summary["error"]):
        return mood, " ".join(summary["verdict"])
    worst = sorted(errors, key=lambda name: -summary["gap"]["columns"][name]["after"])[:3]
    sizes = " and ".join(f"{errors[name]['after']:.2g} on {name}" for name in worst)
    left = "That is more than" if summary["unexplained"] else "That is about what"
    return mood, f"On logged rows that were held out from its fit, it is off by {sizes}. {left} noise would leave."


def _spans(test: StressTest) -> dict[str, tuple[float, float] | None]:
    """The lowest and the highest value of each name, with its nominal one; or None if they are not numbers."""
    spans: dict[str, tuple[float, float] | None] = {}
    for name, values in test.axes.items():
        every = [value for value in (*values, test.nominal_values[name]) if value is not None]
        spans[name] = (min(every), max(every)) if all(isinstance(x, numbers.Real) for x in every) else None
    return spans


def _relative(span: tuple[float, float]) -> float:
    low, high = map(float, span)
    return (high - low) / max(abs(low), abs(high), 1e-300)


def _varied(test: StressTest) -> list[str]:
    """The names whose values differ enough to make another plant."""
    return [name for name, span in _spans(test).items() if span is None or _relative(span) >= SAME_PLANT]


def _variation(test: StressTest) -> Iterator[str]:
    spans, varied = _spans(test), _varied(test)
    if not varied:
        yield "Nothing, so these are the figures of one plant."
    for name, span in spans.items():
        if span is None:
            yield f"{name} took {len(test.axes[name])} values."
        elif name in varied:
            yield f"{name} went from {figure(span[0], 3)} to {figure(span[1], 3)}."
        else:
            yield f"{name} spans only {_relative(span):.1%}, which is as good as fixed."


def _untested(test: StressTest) -> str:
    varied = _varied(test)
    changes = f"changes in anything but {', '.join(varied)}" if varied else "any change in the plant"
    faults = [text for name, text in _FAULTS.items() if name not in varied]
    return "; ".join(["The real system", *faults, f"runs longer than {test.horizon} steps", f"and {changes}."])
