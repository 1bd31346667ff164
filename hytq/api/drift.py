"""`hytq calibrate --run`: is the plant still one that a policy was trained for?"""

import json
import os
import shlex
from collections.abc import Callable
from typing import Any

import numpy as np

from hytq import user_code
from hytq.api.evaluating import evaluate
from hytq.calibration.fitting import Ends, is_delay
from hytq.calibration.study import MAX_DELAY
from hytq.calibration.summary import Json
from hytq.calibration.verdict import Sentences, listed, shown
from hytq.config.calibrating import OF_THE_LOG, SETTINGS
from hytq.config.request import PAIR_FLAGS, RANGE_FLAGS, Config, flag, parse
from hytq.errors import InputError, RunError
from hytq.evaluation.wording import figure
from hytq.runs.calibration import Calibration
from hytq.runs.correction import MEMBER
from hytq.runs.folder import RunFolder
from hytq.runs.run import Run
from hytq.simulators.make import Simulator

WIDER = 2  # a positive range is searched from its low end over this to its high end times this
SLACK = 0.05  # of an end's size, and of the range that the user gave: a parameter is out once it is further than one
WORSE = 2  # times the error that training's calibration, or noise, left

Fitter = Callable[[Config, Simulator], tuple[Calibration, object]]


def drift(run_dir: str | os.PathLike, given: Json, factory: Callable | None, fit: Fitter) -> Calibration:
    """Returns a calibration whose summary also has `drift`. The user's `given` settings override the run's."""
    run = RunFolder(run_dir).read_run()
    family = {name: ends for name, ends in run.config.uncertain.items() if name not in {MEMBER, *run.config.start}}
    fitted = run.calibration.summary["parameters"] if run.calibration else {}
    asked = family | {name: tuple(parameter["range"]) for name, parameter in fitted.items()}
    config = parse(run.config.model_dump() | given)
    if not config.env:
        raise InputError(f"{run_dir} has no simulator: name one with --env")
    simulator = Simulator.of(config, factory)
    given_ranges = parse(given).uncertain
    try:
        config = config.updated(uncertain={name: _wider(name, *ends) for name, ends in asked.items()} | given_ranges)
        calibration, _ = fit(config, simulator)
    except (InputError, RunError):  # the simulator may not take the wider values
        config = config.updated(uncertain=asked | given_ranges)
        calibration, _ = fit(config, simulator)

    summary = calibration.summary
    for name, parameter in summary["parameters"].items():
        if parameter["tried"]:  # a dead time that the policy was trained without
            family[name] = parameter["nominal"], parameter["nominal"]
            asked[name] = parameter["range"]
    left = _outside(summary["parameters"], family, asked)
    left_before = _outside(summary["change"]["before"], family, asked) if summary["change"] else []
    worse = [name for name in summary["unexplained"] if _is_worse(run, summary, name)]
    scored = evaluate(
        run_dir,
        vary={name: [value] for name, value in calibration.values.items()},
        grid=True,
        env=factory or given.get("env"),
        env_args=given.get("env_args"),
        corrected=bool(run.calibration),
    )
    now = [scored["nominal_point"], *scored["points"]][-1]
    summary["drift"] = {
        "drifted": bool(left or left_before or worse),
        "left": left,
        "left_before": left_before,
        "worse": worse,
        "return": now["mean"],
        "trained_return": scored["nominal"],
        "limits": now["limits"],
        "command": _command(run_dir, config, given) if left or worse else None,
    }
    summary["drift"]["verdict"] = [*_verdict(summary, family)]
    return calibration


def _wider(name: str, low: float, high: float) -> tuple[float, float]:
    """Returns a range that reaches further to either side, and keeps its sign."""
    if name == "action_delay":
        return max(0, low - 2), min(high + 2, MAX_DELAY)
    if isinstance(low, int) and isinstance(high, int):
        return max(min(low, 1), low - 2) if low >= 0 else low - 2, high + 2
    if is_delay(name):
        return 0.0, high * WIDER
    return min(low * WIDER, low / WIDER), max(high * WIDER, high / WIDER)


def _outside(parameters: Json, family: Ends, asked: Ends) -> list[str]:
    """Returns the parameters whose whole 95% interval is outside the family."""
    names = []
    for name, (low, high) in family.items():
        below, above = SLACK * np.minimum(np.abs([low, high]), np.ptp(asked[name]))
        if name in parameters and (parameters[name]["high"] < low - below or parameters[name]["low"] > high + above):
            names.append(name)
    return names


def _is_worse(run: Run, summary: Json, name: str) -> bool:
    """Returns whether a column's error has grown: on all rows, on those held out, or twice as far in a stretch."""
    former = run.calibration.summary if run.calibration else {"error": {}, "all_rows": {}}
    error = summary["error"][name]
    all_rows = summary["all_rows"][name]
    usual = max(error["noise"], former["error"].get(name, {}).get("after", 0))
    usual_worst = max(2 * usual, former["all_rows"].get(name, {}).get("worst", 0))
    return max(error["after"], all_rows["error"]) > WORSE * usual or all_rows["worst"] > WORSE * usual_worst


def _verdict(summary: Json, family: Ends) -> Sentences:
    parameters = summary["parameters"]
    change = summary["change"]
    result = summary["drift"]
    for name in dict.fromkeys([*result["left"], *result["left_before"]]):
        trained = f"the policy was trained for {' to '.join(shown(end, *family[name]) for end in family[name])}"
        if name not in result["left"]:
            value = change["before"][name]["value"]
            yield f"{name} was outside the family until {change['when']}: it was {value:.3g}, and {trained}."
            continue
        value = shown(*(parameters[name][key] for key in ("value", "low", "high")))
        since = f" by {change['when']}" if change and name not in result["left_before"] else ""
        yield f"{name} has left the family{since}: it is now {value}, and {trained}."
    for name in result["worse"]:
        yield (
            f"The plant has changed in a way that no one setting of the parameters explains: {name} is furthest off "
            f"from {summary['all_rows'][name]['when']}."
        )
    if not result["drifted"]:
        yield "Nothing in this log puts the plant outside the family that the policy was trained for."
    if untold := [name for name in family if not parameters[name]["identified"] and name not in result["left"]]:
        yield f"The log says little about {listed(untold)}, so a change there could go unseen."
    if parameters:
        yield (
            f"With the fitted parameters the policy earns {figure(result['return'])} in simulation, "
            f"against {figure(result['trained_return'])} as trained."
        )
    for name, limit in result["limits"].items():
        yield f"There, {limit['broken']:.0%} of its episodes break the limit on {name}."
    if result["command"]:
        yield f"To train for it as it now is: {result['command']}"


def _command(run_dir: str | os.PathLike, config: Config, given: Json) -> str:
    """Returns the command that retrains. `--init` brings none of the log's settings, so those are spelled out."""
    words = ["hytq", "train", "--init", str(run_dir)]
    changed = config.model_dump(exclude_defaults=True)
    if config.env == user_code.FACTORY:
        words += ["--env", "FILE.py:NAME"]
    for name in SETTINGS:
        if name in changed and name in {*OF_THE_LOG, *given, "uncertain"} and changed[name] != user_code.FACTORY:
            words += _as_flags(name, changed[name])
    return shlex.join([*words, "--out", f"{os.path.normpath(run_dir)}-new"])


def _as_flags(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag(name if value else f"no_{name}")]
    if name in RANGE_FLAGS:
        texts = [f"{key}={_text(low)}:{_text(high)}" for key, (low, high) in value.items()]
    elif name in PAIR_FLAGS:
        texts = [f"{key}={json.dumps(x) if name == 'env_args' else x}" for key, x in value.items()]
    else:
        texts = [*map(str, value if isinstance(value, list | tuple) else [value])]
    return [word for text in texts for word in (flag(name), text)]


def _text(end: float) -> str:
    """Writes an end of a range so that a whole one stays whole, and no other becomes so."""
    return str(end if isinstance(end, int) else float(f"{end:.4g}"))
