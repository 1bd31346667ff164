"""Every stored file is read through here, and brought from its stored format version to today's.

A step changes one kind of file in place, from one version to the next. It works on plain JSON and arrays, and spells
out what that version held, so that it stays right whatever becomes of today's classes. To change a format, raise its
number in `files.VERSIONS`, add the step to `_STEPS`, and keep a file of the old version in `tests/fixtures`.
"""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hytq import files
from hytq.files import Json, Stored
from hytq.policies.networks import first_weights
from hytq.spaces import Spaces
from hytq.transitions import Transitions

# Settings that went with their code. They are dropped from the configs of runs and from sweeps.
_SIZES = ("iteration_steps", "anneal_steps", "patience", "ticket_episodes", "validation_episodes")
DROPPED_SETTINGS = ("tie_break", "persistence", *_SIZES)


def read(path: Path, kind: str) -> Stored:
    """The file in today's format."""
    return upgraded(files.read(path, kind))


def upgraded(stored: Stored) -> Stored:
    with files.reading(stored.path):
        while stored.version < files.VERSIONS[stored.kind]:
            _STEPS[stored.kind][stored.version](stored)
            stored.version += 1
    return stored


def history_in(checkpoint: Stored) -> list[Json]:
    """Returns the reports that an early checkpoint held itself. Later ones leave them to `history.jsonl`."""
    return checkpoint.content.get("history", [])


def inherited_files(folder: Path) -> list[Path]:
    """Returns the files of the rows that came with --init, which early runs kept in one file."""
    return sorted([*folder.glob("inherited.npz"), *folder.glob("inherited/*.npz")])


def _unchanged(stored: Stored) -> None:
    """The next version only added things that a file may lack."""


def _run_of(stored: Stored) -> Json:
    """The `config.json` of the run that holds this file."""
    folder = stored.path.parent
    return read((folder if stored.path.stem.isalpha() else folder.parent) / "config.json", "config").content


def _without_dropped(settings: Json) -> Json:
    return {name: value for name, value in settings.items() if name not in DROPPED_SETTINGS}


# From version 1 (commit 16ea556) to version 2 (commit 2c8ab63).


def _config_1_to_2(stored: Stored) -> None:
    """Version 1 made the backward pass with no overlap, never shrank a table, and broke a network's ties under TV."""
    config = stored.content["config"]
    config |= {"backups": 0, "shrink": False, "overlap": False, "threads": 1}
    if config["algo"] == "hytq":
        config["memory"] = 1e6
    stored.content["derives_lam"] = config["lam"] is None


def _checkpoint_1_to_2(stored: Stored) -> None:
    algo = _run_of(stored)["config"]["algo"]
    if algo == "rpq":
        stored.arrays["mean/q"] = stored.arrays.pop("mean")
        for role in ("q", "dual"):
            if f"{role}/weights" in stored.arrays:
                _name_weights(stored, role)
    if algo == "hytq":
        for report in stored.content["history"]:
            report["steps/simulator"] = report["tables/online_rows"]
    if (stored.path.resolve().parent.parent.parent / "sweep.json").exists() and stored.content["history"]:
        _add_lams(stored)


def _add_lams(stored: Stored) -> None:
    """A sweep takes its default levels from the λ in its baseline's last report, which version 1 did not give.

    That of `tv` is the value's margin over failing at once, and that of `kl` a quarter of the range of one backup.
    """
    config = _run_of(stored)["config"]
    report = stored.content["history"][-1]
    paths = [stored.path.with_name("offline.npz"), *stored.path.parent.glob("online/*.npz")]
    rewards = np.concatenate([[0], *(read(path, "transitions").arrays["rewards"] for path in paths)])
    fail_reward = rewards.min() if config["fail_reward"] is None else config["fail_reward"]
    steps = config["horizon"] if config["algo"] == "hytq" else 1 / (1 - config["gamma"])
    value = report["value/robust"]
    report["lam/tv"] = float(max(value - fail_reward * steps, np.ptp(rewards))) or 1.0
    report["lam/kl"] = float(max(abs(value), np.ptp(rewards))) / 4 or 1.0


def _name_weights(stored: Stored, role: str) -> None:
    """Version 1 held a network's weights as one flat array. Its optimiser starts afresh."""
    run = _run_of(stored)
    flat = stored.arrays.pop(f"{role}/weights")
    spaces = Spaces.from_json(run["spaces"])
    model = run["config"]["model"]
    model = f"{stored.path.parent / 'model.py'}:{model.rpartition(':')[2]}" if ":" in model else model
    first = first_weights(model, np.random.default_rng(0), spaces, run["config"]["width"], spaces.num_actions + 1)
    for name, like in first.items():
        part = flat[: like.size].reshape(like.shape)
        flat = flat[like.size :]
        zero = np.zeros_like(part)
        stored.arrays |= {f"{role}/weights/{name}": part, f"{role}/mean/{name}": zero, f"{role}/square/{name}": zero}
    stored.arrays[f"{role}/updates"] = np.zeros((), np.float32)
    del stored.arrays[f"{role}/momentum"], stored.arrays[f"{role}/variance"]


def _transitions_1_to_2(stored: Stored) -> None:
    """Version 1 held both observations of each row, as float32."""
    pairs: Json = stored.arrays
    rows = Transitions.of(**pairs)
    spaces = Spaces.from_json(_run_of(stored)["spaces"])
    stored.arrays = replace(rows, frames=spaces.frames(rows.frames)).arrays()


def _sweep_1_to_2(stored: Stored) -> None:
    stored.content |= {"slips": [], "tails": [], "against": []}


# From version 2 (commit 2c8ab63) to version 3.


_VERSION_2_DEFAULTS = {"action_mask": False, "lookahead": 1, "doubt": 0.25}


def _config_2_to_3(stored: Stored) -> None:
    """Version 2 kept a simulator's normalisers, so its policies expect what those give."""
    stored.content["config"] = {**_VERSION_2_DEFAULTS, **_without_dropped(stored.content["config"]), "unwrap": False}
    config = stored.content["config"]
    if config["algo"] == "hytq":
        config |= {"lanes": 0, "slip": config["slip"] or 0.0}
    stored.content["derived"] = ["lam"] if stored.content.pop("derives_lam") else []


def _checkpoint_2_to_3(stored: Stored) -> None:
    """A table is exact, and stays. A network and its optimiser's state go, and today's learner fits the rows anew."""
    config = _run_of(stored)["config"]
    if config["algo"] == "hytq" and config["model"] != "tabular":
        stored.arrays = {name: x for name, x in stored.arrays.items() if name.startswith(("lam", "nature/"))}


def _sweep_2_to_3(stored: Stored) -> None:
    stored.content["settings"] = _without_dropped(stored.content["settings"]) | {"unwrap": False}
    stored.content["settings"].setdefault("action_mask", False)


# From version 3 (commit c894339) to version 4.


def _with_no_filter(gains: Any) -> np.ndarray:
    """Version 3's PID took its reading as it came."""
    return np.vstack([gains, np.ones(len(gains[0]))]).astype(np.float32)


def _reports_of(stored: Stored) -> list[Json]:
    """Returns the history of the run that holds this file, but for a last line that a crash cut short."""
    path = stored.path.with_name("history.jsonl")
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return history_in(stored) or [json.loads(line) for line in lines]


def _leave_sizes_to_the_plan(config: Json, derived: list[str], reports: list[Json]) -> None:
    """Version 3 stored the sizes that it derived from the budget, and had flags for them."""
    if config["algo"] == "hytq" and reports and _had_stopped(config, reports):
        config["iterations"] = reports[-1]["iteration"]
    elif config.get("lanes"):
        most_steps = config["iterations"] * config["iteration_steps"]
        if (config["step_budget"] or math.inf) <= most_steps or (config["patience"] and not config["step_budget"]):
            config["iterations"] = None
    if config.get("backups") and "backups" in derived:
        config["backups"] = None


def _had_stopped(config: Json, reports: list[Json]) -> bool:
    """Returns whether version 3's step budget or its patience had ended the run."""
    if budget := config.get("step_budget"):
        reserve = config["validation_episodes"] * config["horizon"] if config["lanes"] else 0
        if reports[-1]["steps/simulator"] >= budget - min(reserve, budget // 10):
            return True
    patience = config.get("patience")
    scores = [report.get("return/validation") for report in reports]
    if not patience or len(scores) <= patience or None in scores:
        return False
    earlier = np.array(scores[:-patience])
    is_late = reports[-patience]["steps/simulator"] >= (config["anneal_steps"] or 0) / 2
    return bool(is_late and np.max(np.array(scores[-patience:])) <= earlier.max() + 0.01 * np.ptp(earlier))


def _progress_in(reports: list[Json], select: str) -> Json:
    """Version 3 kept how far it had come, and so which iterate it handed over, only in its reports."""
    iterates = [
        {
            "name": report["iteration"],
            "caution": {
                "level": report.get("caution/strength", 0),
                "lam": report.get("caution/lam"),
                "slip": report.get("caution/slip", 0),
            },
            "value": report.get("value/robust"),
            "value_is_measured": "value/estimate" in report,
            "score": report.get("return/validation", 0),
            "broken": report.get("limits/broken", 0),
        }
        for report in reports
    ]
    validated = [iterate for iterate, report in zip(iterates, reports, strict=True) if "return/validation" in report]
    chosen = iterates[-1]
    best = None
    if validated and select in ("best", "cautious"):
        chosen = max(reversed(validated), key=lambda iterate: (-iterate["broken"], iterate["score"]))
        best = chosen["score"]
        good = [x for x in validated if x["broken"] == chosen["broken"] and x["score"] >= best - 0.05 * abs(best)]
        if select == "cautious" and "caution/strength" in reports[-1]:
            validated = [x for x in validated if x in good or not x["caution"]["level"]]  # it kept no other's file
            chosen = max(reversed(good), key=lambda iterate: (iterate["caution"]["level"], iterate["score"]))
        elif select == "cautious":
            chosen = good[-1]
    last = reports[-1]
    monitoring = last.get("steps/monitoring", 0)
    return {
        "steps": last["steps/simulator"],
        "validation_steps": last.get("steps/validation", 0) - monitoring,
        "monitoring_steps": monitoring,
        "validated": validated,
        "chosen": chosen,
        "plain_score": best,
    }


def _config_3_to_4(stored: Stored) -> None:
    """Version 3 did not know what a plant's sensors can read, so that will follow from what training sees."""
    stored.content = {"base": None, "margins": [], "takes_arrays": False, "held_out_shifts": []} | stored.content
    reports = _reports_of(stored)
    stored.content["deterministic"] = bool(reports and reports[0].get("caution/deterministic"))
    if stored.content["deterministic"]:
        stored.content["held_out_shifts"] = [{"noise": 0.3}]
    _leave_sizes_to_the_plan(stored.content["config"], stored.content["derived"], reports)
    stored.content["config"] = _without_dropped(stored.content["config"])
    if not stored.content["base"]:
        return
    about, arrays = stored.content["base"]
    if "gains" in arrays:
        arrays["gains"][1] = _with_no_filter(arrays["gains"][1]).tolist()
    if "actuators" in arrays:
        columns = Spaces.from_json(about["spaces"]).num_columns
        arrays["sensors"] = ["<f4", [[None] * columns] * 4 + [[0] * columns]]


def _sweep_3_to_4(stored: Stored) -> None:
    stored.content["settings"] = _without_dropped(stored.content["settings"])


def _checkpoint_3_to_4(stored: Stored) -> None:
    """Version 3 wrote what it learned into its config, where it stays, as the values from which the run goes on."""
    stored.arrays.pop("lanes/places", None)  # so its slots start new episodes
    config = _run_of(stored)["config"]
    reports = [report for report in _reports_of(stored) if report["iteration"] <= stored.content["iteration"]]
    stored.content["learned"] = {}
    if config["algo"] == "hytq" and reports:
        stored.content["learned"]["progress"] = _progress_in(reports, config["select"])
    if config["algo"] != "prorl":
        stored.arrays = _learner_3_to_4(stored.arrays)
    if config["algo"] == "rpq":
        stored.arrays["backups"] = np.array(stored.content["iteration"])


def _learner_3_to_4(old: files.Arrays) -> files.Arrays:
    """The networks and their optimisers stay. The target networks and the running mean start again from them."""
    renamed = {"q/table": "q/weights/table", "actor/temperature": "temperature"}
    arrays = {}
    for stored_name, array in old.items():
        name = stored_name.removeprefix("robust/").replace("nature/", "training/nature/")
        if not (name.startswith(("mean/", "target/")) or name.endswith(("/pace", "dual/table"))):
            arrays[renamed.get(name, name)] = array
    if "lam" in arrays and arrays["lam"].ndim:
        arrays["lam_outgrown"] = arrays["lam"][1] > 0
        arrays["lam"] = arrays["lam"][0]
    return arrays


def _policy_3_to_4(stored: Stored) -> None:
    """Version 3's guard had one range, which is now that of training. The valid range is wider by its size."""
    arrays = stored.arrays
    for name in arrays.keys() & {"gains", "0/gains"}:
        arrays[name] = _with_no_filter(arrays[name])
    if stored.content["kind"] == "guarded":
        low, high = arrays.pop("ranges")
        size = np.maximum(high, 0) - np.minimum(low, 0)
        arrays["sensors"] = np.array([low - size, high + size, low, high, 0 * low])
        stored.content["recovery"] = 200


def _outcome_1_to_2(stored: Stored) -> None:
    """Version 1 (commit c894339) tested the policy before its guard was added, and at the family's corners alone."""
    if stored.content["limits"]:
        stored.content["verdict"].append(
            "an earlier release made that test, without the guard: train anew to repeat it"
        )
    for test in stored.content["limits"].values():
        test |= {"plants": None, "spacing": None}


def _search_1_to_2(stored: Stored) -> None:
    """Version 1 (commit c894339) kept no hard episodes."""
    parameters = len(_run_of(stored)["config"]["uncertain"])
    stored.arrays |= {"points": np.zeros((0, parameters)), "seeds": np.zeros(0, int)}


def _calibration_1_to_2(stored: Stored) -> None:
    """Version 1 (commit 2c8ab63) fitted single steps, so it has no free-run errors. It trained on the intervals."""
    stored.content["series"] = None
    summary = stored.content["summary"]
    summary["error"] = {}
    for parameter in summary["parameters"].values():
        parameter["family"] = [parameter["low"], parameter["high"]]
    if stored.content["correction"]:
        stored.content["correction"] |= {"before": False, "ends": None}


def _is_slow(log: np.ndarray, replay: np.ndarray) -> bool:
    """Whether the replay's error changes much less than the log does, over four rows."""
    of_error, of_log = (np.nansum(np.square(values[4:] - values[:-4])) for values in (log - replay, log))
    return bool(of_error < 0.4**2 * of_log)


def _calibration_2_to_3(stored: Stored) -> None:
    """Version 2 (commit c894339) did not measure the response to the actions. So an error that it left unexplained is
    a misfit unless it is small, or it is slow and twice the intervals enclosed it."""
    summary = stored.content["summary"]
    parameters = summary["parameters"].values()
    widened = any(x["family"][1] - x["family"][0] > 3.5 * (x["high"] - x["low"]) for x in parameters)
    enclosed = not widened and (summary.get("enclosed") or 0) >= 0.95
    summary["misfit"] = []
    for name in summary["unexplained"]:
        paths = stored.content["trajectories"][0].get(name) if enclosed else None
        harmless = 0.5 if paths and _is_slow(np.array(paths["log"], float), np.array(paths["after"], float)) else 0.05
        if summary["gap"]["columns"][name]["after"] > harmless:
            summary["misfit"].append(name)
    summary |= {"all_rows": {}, "change": None}
    for parameter in parameters:
        parameter["tried"] = False
    if stored.content["correction"]:
        stored.content["correction"]["attributes"] = []


_STEPS: dict[str, dict[int, Callable[[Stored], None]]] = {  # by kind, and by the version that a step starts from
    "config": {1: _config_1_to_2, 2: _config_2_to_3, 3: _config_3_to_4},
    "checkpoint": {1: _checkpoint_1_to_2, 2: _checkpoint_2_to_3, 3: _checkpoint_3_to_4},
    "policy": {1: _unchanged, 2: _unchanged, 3: _policy_3_to_4},
    "outcome": {1: _outcome_1_to_2},
    "search": {1: _search_1_to_2},
    "calibration": {1: _calibration_1_to_2, 2: _calibration_2_to_3},
    "transitions": {1: _transitions_1_to_2, 2: _unchanged},
    "log": {1: _unchanged},
    "sweep": {1: _sweep_1_to_2, 2: _sweep_2_to_3, 3: _sweep_3_to_4},
}
