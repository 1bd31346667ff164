"""The report's first screen: what someone who decides would ask, answered from the figures below it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from hytq.evaluation.axes import are_numbers
from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import figure, label, shortened
from hytq.files import Json

SAME_PLANT = 0.02  # of a parameter's size: values that span less than this are one plant
SLIGHT_GAIN = 0.01  # of a rival's return: less counts for nothing
SMALL_GAIN = 0.05  # less is undone by slower settling
SLOWER = 1.05  # times a rival's settling time
_FAULTS = {"observation_noise": "more sensor noise", "action_delay": "delayed actions"}


class Answer(NamedTuple):
    text: str
    mood: Literal["better", "worse", ""] = ""


def answers(entry: Entry, against: Sequence[Json], test: StressTest) -> dict[str, Answer]:
    variation = _variation(test)
    varied = [name for name, (differs, _) in variation.items() if differs]
    sentences = [sentence for _, sentence in variation.values()]
    if not varied:
        sentences.insert(0, "Nothing, so these are the figures of one plant.")
    return {
        "Is it better?": _is_it_better(entry, against, varied),
        "By how much?": Answer(" ".join(_gains(entry, against, varied))),
        "Is it safe?": _is_it_safe(entry, test),
        "How far can the model be trusted?": _trust(entry),
        "What was varied?": Answer(" ".join(sentences)),
        "What was not tested?": _untested(test, varied + [margin["name"] for margin in entry.margins]),
    }


def _misfit(entry: Entry) -> str:
    """Returns the signals on which a run's model does not follow its log."""
    return ", ".join(dict.fromkeys(name for run in entry.runs if run.calibration for name in run.calibration.misfit))


def _is_it_better(entry: Entry, against: Sequence[Json], varied: list[str]) -> Answer:
    if not against:
        return Answer("Nothing was compared with it. Give the controller that is in use as --against.")
    clauses, moods = zip(*(_against(entry, rival, varied) for rival in against), strict=True)
    text = f"In simulation {'; '.join(clauses)}."
    if set(moods) != {"better"}:
        return Answer(f"No. {text}", "worse" if "worse" in moods else "")
    if misfit := _misfit(entry):
        return Answer(f"That is not known, since the model does not follow the log on {misfit}. {text}")
    return Answer(f"Yes. {text}", "better")


def _against(entry: Entry, rival: Json, varied: list[str]) -> Answer:
    name = rival["name"]
    gain = rival["difference"]
    share = gain["mean"] / max(abs(rival["average"]), 1e-12)
    ours = entry.rows[0]["kpis"]
    slower = [
        f"{key.rpartition('.')[0]} settles more slowly, in {figure(ours[key], 3)} s against {figure(theirs, 3)} s"
        for key, theirs in rival["nominal_point"]["kpis"].items()
        if key.endswith(".settling_time") and ours.get(key, 0) > SLOWER * theirs
    ]
    if gain["high"] < 0:
        answer = Answer(f"it is worse than {name}", "worse")
    elif gain["low"] <= 0:
        answer = Answer(f"it cannot be told from {name}")
    elif share < (SMALL_GAIN if slower else SLIGHT_GAIN):
        answer = Answer(f"it gains only {share:.1%} over {name}")
    else:
        answer = Answer(f"it is better than {name}", "better")

    def plant_at(point: Json) -> str:
        return repr([point["settings"].get(setting) for setting in varied])

    plants = set(map(plant_at, rival["points"]))
    worse = {plant_at(point) for point in rival["points"] if point["difference"]["high"] < 0}
    clause = answer.text
    if len(plants) > 1:
        clause += f" on average, and is worse on {len(worse) or 'none'} of the {len(plants)} plants tried"
    return Answer(", and ".join([clause, *slower]), answer.mood)


def _gains(entry: Entry, against: Sequence[Json], varied: list[str]) -> Iterator[str]:
    if not against:
        yield f"It earns {figure(entry.nominal)} on the nominal plant, and {figure(entry.worst)} at its worst point."
    for rival in against:
        share = f" ({rival['difference']['mean'] / abs(rival['average']):+.1%})" if rival["average"] else ""
        yield f"Its return is {figure(entry.average)}, against {figure(rival['average'])} for {rival['name']}{share}."
        if varied:
            yield f"At the worst point of each, it is {figure(entry.worst)} against {figure(rival['worst'])}."
    if (success := entry.rows[0]["success"]) is not None:
        least = min(row["success"] or 0 for row in entry.rows)
        yield f"It succeeds in {success:.0%} of nominal episodes, and in {least:.0%} where it does so least."


def _is_it_safe(entry: Entry, test: StressTest) -> Answer:
    """The answer is green only where training's own test, which searches for the worst point, has met every limit."""
    if not test.limits:
        return Answer("No limit was given, so none was checked. A plant file's min and max, or --limit, name one.")
    sentences, moods = zip(*(_of_limit(entry, test, name) for name in test.limits.ends), strict=True)
    text = " ".join(sentences)
    if misfit := _misfit(entry):
        doubt = f"That is not proven, since the model does not follow the log on {misfit}."
        return Answer(f"{doubt} On that model, {text}", "worse")
    return Answer(text, min(moods, key=["worse", "", "better"].index))


def _of_limit(entry: Entry, test: StressTest, name: str) -> Answer:
    limit = test.limits.text(name)
    worst = max(entry.rows, key=lambda row: row["limits"][name]["broken"])
    broken = worst["limits"][name]["broken"]
    text = f"{limit} held in all {test.episodes * len(entry.rows):,} episodes."
    if broken:
        where = label(worst["settings"], 3)
        text = f"{limit} is broken in {round(broken * test.episodes)} of {test.episodes} episodes at {where}."
    earlier = [(run.outcome or {}).get("limits", {}).get(name, {}) for run in entry.runs]
    if {figures.get("text") for figures in earlier} != {limit}:
        return Answer(f"{text} Its worst point was not searched for.", "worse" if broken else "")
    risk = max(figures["upper"] for figures in earlier)
    text += f" Training's last test puts the risk to {limit} at {risk:.2%} or less."
    if broken > entry.runs[0].config.risk or not all(figures["met"] for figures in earlier):
        return Answer(text, "worse")
    if any(figures["plants"] is None for figures in earlier):
        return Answer(f"{text} An earlier release made that test, without the guard.")
    return Answer(text, "" if broken else "better")


def _trust(entry: Entry) -> Answer:
    calibration = entry.runs[0].calibration if entry.runs else None
    if calibration is None:
        return Answer("It was not compared with a log of the real system, so these figures hold for the model alone.")
    summary = calibration.summary
    text = " ".join(summary["verdict"])
    if errors := summary["error"]:
        worst = sorted(errors, key=lambda name: -summary["gap"]["columns"][name]["after"])[:3]
        sizes = " and ".join(f"{errors[name]['after']:.2g} on {name}" for name in worst)
        compared = "more than" if summary["unexplained"] else "about what"
        text = (
            f"On logged rows that were held out from its fit, it is off by {sizes}. "
            f"That is {compared} noise would leave."
        )
    return Answer(text, "worse" if calibration.misfit else "")


def _variation(test: StressTest) -> dict[str, tuple[bool, str]]:
    """Returns for each setting whether its values differ enough to make another plant, and a sentence on them."""
    variation = {}
    for name, values in test.axes.items():
        every = [value for value in (*values, test.nominal_values[name]) if value is not None]
        if not are_numbers(every):
            variation[name] = True, f"{name} took the values {shortened(', '.join(map(str, values)), 60)}."
            continue
        span = (max(every) - min(every)) / max(*map(abs, every), 1e-300)
        if span < SAME_PLANT:
            variation[name] = False, f"{name} spans only {span:.1%}, which is as good as fixed."
        else:
            variation[name] = True, f"{name} went from {figure(min(every), 3)} to {figure(max(every), 3)}."
    return variation


def _untested(test: StressTest, varied: list[str]) -> Answer:
    changes = f"changes in anything but {', '.join(dict.fromkeys(varied))}" if varied else "any change in the plant"
    faults = [text for name, text in _FAULTS.items() if name not in varied]
    return Answer("; ".join(["The real system", *faults, f"runs longer than {test.horizon} steps", f"and {changes}."]))
