"""`hytq calibrate --run`: is the plant still one that a policy was trained for?"""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hytq import user_code
from hytq.api.evaluating import evaluate
from hytq.calibration.verdict import listed, shown
from hytq.config.request import Config, parse
from hytq.errors import InputError, RunError
from hytq.evaluation.suites import figure
from hytq.runs.calibration import Calibration
from hytq.runs.correction import MEMBER
from hytq.runs.folder import Run, RunFolder
from hytq.simulators.make import Simulator

WIDER = 2  # a positive range is searched from its low end over this to its high end times this
SLACK = 0.05  # of an end's size, and of the range that the user gave: a parameter is out once it is further than one
WORSE = 2  # times the error that training's calibration, or noise, left

Ends = dict[str, tuple[float, float]]


def drift(
    run_dir: str | os.PathLike, given: Mapping[str, Any], factory: Any, fit: Callable[[Config, Simulator], Calibration]
) -> Calibration:
    """`given` are the user's settings, which override the run's. The summary gains `drift`."""
    run = RunFolder(run_dir).read_run()
    family = {name: x for name, x in run.config.uncertain.items() if name not in {MEMBER, *run.config.start}}
    asked = family | (run.calibration.given if run.calibration else {})
    logs = {"real": tuple(one if isinstance(one, str) else "<arrays>" for one in given["real"])}
    config = parse(run.config.model_dump() | {**given} | logs)
    if not config.env:
        raise InputError(f"{run_dir} has no simulator: name one with --env")
    simulator, own = Simulator.of(config, factory), parse({**given} | logs).uncertain
    try:
        ranges = {name: _wider(*ends) for name, ends in asked.items()} | own
        calibration = fit(config.updated(uncertain=ranges), simulator)
    except (InputError, RunError):  # the simulator may not take the wider values
        calibration = fit(config.updated(uncertain=(ranges := asked | own)), simulator)
    found = calibration.summary["parameters"]
    left = [name for name in family if _is_out(found[name], family[name], asked[name])]
    worse = [
        name for name, one in calibration.summary["error"].items() if one["after"] > WORSE * _usual(run, name, one)
    ]
    worse = [name for name in worse if name in calibration.summary["unexplained"]]
    simulating: dict[str, Any] = {
        "env": factory or given.get("env"),
        "env_args": given.get("env_args"),
        "corrected": bool(run.calibration),
    }
    scored = evaluate(run_dir, vary={name: [x] for name, x in calibration.values.items()}, grid=True, **simulating)
    now = [scored["nominal_point"], *scored["points"]][-1]
    result = {"drifted": bool(left or worse), "left": left, "worse": worse}
    result |= {"return": now["mean"], "trained_return": scored["nominal"], "limits": now["limits"]}
    command = _command(run_dir, config, ranges) if left or worse else None
    verdict = [*_verdict(calibration, family, result), *[f"To train for it as it now is: {command}"] * bool(command)]
    return replace(
        calibration, summary=calibration.summary | {"drift": result | {"command": command, "verdict": verdict}}
    )


def _wider(low: float, high: float) -> tuple[float, float]:
    if isinstance(low, int) and isinstance(high, int):
        return max(min(low, 1), low - 2) if low >= 0 else low - 2, high + 2
    if low >= 0 or high <= 0:
        return min(low * WIDER, low / WIDER), max(high * WIDER, high / WIDER)
    return low * WIDER, high * WIDER


def _is_out(found: dict[str, Any], family: tuple[float, float], asked: tuple[float, float]) -> bool:
    """Its whole 95% interval is."""
    below, above = (SLACK * min(abs(end), asked[1] - asked[0]) for end in family)
    return found["high"] < family[0] - below or found["low"] > family[1] + above


def _usual(run: Run, name: str, error: dict[str, float]) -> float:
    former = run.calibration.summary["error"] if run.calibration else {}
    return max(error["noise"], former.get(name, {}).get("after", 0))


def _verdict(calibration: Calibration, family: Ends, result: dict[str, Any]) -> Iterator[str]:
    found = calibration.summary["parameters"]
    for name in result["left"]:
        one, (low, high) = found[name], family[name]
        value, trained = shown(one["value"], one["low"], one["high"]), [shown(x, low, high) for x in (low, high)]
        yield f"{name} has left the family: it is now {value}, and the policy was trained for {' to '.join(trained)}."
    if result["worse"]:
        yield f"The plant has changed in a way that no parameter explains: see the error on {listed(result['worse'])}."
    if not result["drifted"]:
        yield "Nothing in this log puts the plant outside the family that the policy was trained for."
    if untold := [name for name in family if not found[name]["identified"] and name not in result["left"]]:
        yield f"The log says little about {listed(untold)}, so a change there could go unseen."
    if found:
        now, then = figure(result["return"]), figure(result["trained_return"])
        yield f"With the fitted parameters the policy earns {now} in simulation, against {then} as trained."
    for name, one in result["limits"].items():
        yield f"There, {one['broken']:.0%} of its episodes break the limit on {name}."


def _command(run_dir: str | os.PathLike, config: Config, ranges: Ends) -> str:
    words = ["hytq", "train", "--init", str(run_dir), *(word for log in config.real for word in ("--real", log))]
    words += ["--env", "FILE.py:NAME"] if config.env == user_code.FACTORY else []
    words += [
        word for name, (low, high) in ranges.items() for word in ("--uncertain", f"{name}={_text(low)}:{_text(high)}")
    ]
    return shlex.join([*words, "--out", f"{os.path.normpath(run_dir)}-new"])


def _text(end: float) -> str:
    """A whole end stays whole, and any other does not become so."""
    return str(end if isinstance(end, int) else float(f"{end:.4g}"))
