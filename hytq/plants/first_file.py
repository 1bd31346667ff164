"""`hytq init`: a commented plant file from an FMU's own description."""

import json
import os
import re
from pathlib import Path
from typing import Any

from hytq.plants.fmu import Scalar, described

_MOST = 60  # lines of a table


def first_file(model: Path, out: Path) -> str:
    description, scalars = described(model)
    experiment = description.defaultExperiment
    step = float(getattr(experiment, "stepSize", None) or 1)
    by_kind = {
        kind: [*{name: one for name, one in scalars.items() if one.variable.causality == kind}.items()][:_MOST]
        for kind in ("parameter", "input", "output")
    }
    bounded = {name: _bounds(one) for name, one in by_kind["input"]}
    pushes = [(name, one) for name, one in by_kind["input"] if not bounded[name] and any(bounded.values())]
    lines = [
        f"# {_comment(description.description or description.modelName)}",
        f"model = {_quoted(os.path.relpath(model, out.parent))}",
        f"step = {step!r}  # seconds between decisions: set this to your controller's",
        "horizon = 200  # steps in an episode",
        "\n[parameters]  # for one that a log should fit, remove the # and add range = [LOW, HIGH]",
        *("# " + _entry(name, one, f"value = {one.start or 0.0!r}") for name, one in by_kind["parameter"]),
        '\n[actions]  # also: rate, move_cost, price, and column = "its name in a log"',
        *(
            _entry(name, one, bounded[name] or "low = 0, high = 1", "" if bounded[name] else "set its bounds")
            for name, one in by_kind["input"]
            if name not in dict(pushes)
        ),
        "\n[measured]  # add setpoint = VALUE or [LOW, HIGH] to each signal to control; also hold, min, max, column",
        *(_entry(name, one, "noise = 0.0") for name, one in by_kind["output"]),
        "\n[disturbances]  # inputs with no bounds. Also: range = [LOW, HIGH], measured, column",
        *(_entry(name, one, f"value = {one.start or 0.0!r}") for name, one in pushes),
    ]
    return "\n".join(lines) + "\n"


def _bounds(one: Scalar) -> str:
    if one.variable.type == "Boolean":
        return "levels = [0, 1]"
    ends: list[Any] = [
        getattr(one.variable, end) or getattr(one.variable.declaredType, end, None) for end in ("min", "max")
    ]
    finite = all(end is not None and abs(float(end)) < 1e30 for end in ends) and float(ends[0]) < float(ends[1])
    return f"low = {float(ends[0])!r}, high = {float(ends[1])!r}" if finite else ""


def _entry(name: str, one: Scalar, keys: str, advice: str = "") -> str:
    unit = f", unit = {_quoted(one.unit)}" if one.unit else ""
    about = "; ".join(filter(None, [_comment(one.variable.description or ""), advice]))
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)
    return f"{key} = {{ {keys}{unit} }}" + f"  # {about}" * bool(about)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
