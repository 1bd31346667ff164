"""The report's first screen: what someone who decides would ask, answered from the figures below it."""

from collections.abc import Iterator, Sequence
from typing import Any

from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.suites import figure, label

_FAULTS = {"observation_noise": "more sensor noise", "action_delay": "delayed actions"}


def answers(entry: Entry, against: Sequence[dict[str, Any]], test: StressTest) -> dict[str, tuple[str, str]]:
    """By question: a mood, which is better, worse or empty, and the answer."""
    return {
        "Is it better?": _better(entry, against),
        "By how much?": ("", " ".join(_gains(entry, against, test))),
        "Is it safe?": _safe(entry, test),
        "How far can the model be trusted?": ("", _trust(entry, test)),
        "What was not tested?": ("", _untested(test)),
    }


def _better(entry: Entry, against: Sequence[dict[str, Any]]) -> tuple[str, str]:
    if not against:
        return "", "Nothing was compared with it. Give the controller that is in use as --against."
    moods, sentences = set(), []
    for rival in against:
        gap, rows = rival["difference"], rival["points"] or [rival["nominal_point"]]
        moods.add(mood := "better" if gap["low"] > 0 else "worse" if gap["high"] < 0 else "")
        sentence = f"it is {mood} than {rival['name']}" if mood else f"it cannot be told from {rival['name']}"
        if len(rows) > 1:
            worse = sum(row["difference"]["high"] < 0 for row in rows)
            sentence += f" on average, and worse on {worse or 'none'} of the {len(rows)} plants tried"
        sentences.append(sentence)
    mood = "worse" if "worse" in moods else "better" if moods == {"better"} else ""
    return mood, f"{'Yes' if mood == 'better' else 'No'}. In simulation {'; '.join(sentences)}."


def _gains(entry: Entry, against: Sequence[dict[str, Any]], test: StressTest) -> Iterator[str]:
    if not against:
        yield f"It earns {figure(entry.nominal)} on the nominal plant, and {figure(entry.worst)} at its worst point."
    for rival in against:
        gap = rival["difference"]
        share = f" ({gap['mean'] / abs(rival['average']):+.1%})" if rival["average"] else ""
        yield f"Its return is {figure(entry.average)}, against {figure(rival['average'])} for {rival['name']}{share}."
        if len(test.points) > 1:
            yield f"At the worst point of each, it is {figure(entry.worst)} against {figure(rival['worst'])}."


def _safe(entry: Entry, test: StressTest) -> tuple[str, str]:
    if not test.limits:
        return "", "No limit was given, so none was checked. A plant file's min and max, or --limit, name one."
    sentences, mood = [], "better"
    for name in test.limits.ends:
        rows = [entry.at(at)["limits"][name] for at in range(len(test.points))]
        at = max(range(len(rows)), key=lambda at: rows[at]["broken"])
        if broken := rows[at]["broken"]:
            where, count = label(test.points[at].settings, 3), f"{round(broken * test.episodes)} of {test.episodes}"
            sentences.append(f"{test.limits.text(name)} is broken in {count} episodes at {where}.")
            mood = "worse"
        else:
            sentences.append(f"{test.limits.text(name)} held in all {test.episodes * len(rows):,} episodes.")
    for one in ((entry.runs[0].outcome or {}).get("limits", {}) if entry.runs else {}).values():
        sentences.append(f"Training's last test puts the risk to {one['text']} at {one['upper']:.2%} or less.")
        mood = mood if one["met"] else "worse"
    return mood, " ".join(sentences)


def _trust(entry: Entry, test: StressTest) -> str:
    if not (entry.runs and (calibration := entry.runs[0].calibration)):
        return "It was not compared with a log of the real system, so these figures hold for the model alone."
    found = calibration.summary
    if not (errors := found["error"]):
        return " ".join(found["verdict"])
    worst = sorted(errors, key=lambda name: -found["gap"]["columns"][name]["after"])[:3]
    sizes = " and ".join(f"{errors[name]['after']:.2g} on {name}" for name in worst)
    left = "That is more than" if found["unexplained"] else "That is about what"
    return f"On logged rows that were held out from its fit, it is off by {sizes}. {left} noise would leave."


def _untested(test: StressTest) -> str:
    varied = f"changes in anything but {', '.join(test.axes)}" if test.axes else "any change in the plant"
    faults = [text for name, text in _FAULTS.items() if name not in test.axes]
    return "; ".join(["The real system", *faults, f"runs longer than {test.horizon} steps", f"and {varied}."])
