"""`hytq init`: a commented plant file from an FMU's own description."""

import json
import os
import re
from pathlib import Path

from hytq.plants.fmu_description import Scalar, read

_MOST = 60  # lines of a table


def first_file(model: Path, out: Path) -> str:
    description = read(model)
    scalars = {name: scalar for name, scalar in description.scalars.items() if not scalar.is_alias}
    step = description.default_step or 1.0
    if internal := description.internal_step:
        step = float(f"{max(1, round(step / internal)) * internal:.12g}")
    by_kind = {
        kind: [*{name: scalar for name, scalar in scalars.items() if scalar.variable.causality == kind}.items()][:_MOST]
        for kind in ("parameter", "input", "output")
    }
    bounded = {name: _bounds(scalar) for name, scalar in by_kind["input"]}
    pushes = [(name, scalar) for name, scalar in by_kind["input"] if not bounded[name] and any(bounded.values())]
    lines = [
        f"# {_comment(description.xml.description or description.xml.modelName)}",
        f"model = {_quoted(os.path.relpath(model, out.parent))}",
        f"step = {step!r}  # seconds between decisions: set this to your controller's",
        "horizon = 200  # steps in an episode",
        "\n[parameters]  # for one that a log should fit, remove the # and add range = [LOW, HIGH]",
        *("# " + _entry(name, scalar, f"value = {scalar.start or 0.0!r}") for name, scalar in by_kind["parameter"]),
        '\n[actions]  # also: rate, move_cost, price, and column = "its name in a log"',
        *(
            _entry(name, scalar, bounded[name] or "low = 0, high = 1", "" if bounded[name] else "set its bounds")
            for name, scalar in by_kind["input"]
            if name not in dict(pushes)
        ),
        "\n[measured]  # add setpoint = VALUE or [LOW, HIGH] to each signal to control; also hold, min, max, column",
        *(_entry(name, scalar, "noise = 0.0") for name, scalar in by_kind["output"]),
        "\n[disturbances]  # inputs with no bounds. Also: range = [LOW, HIGH], measured, column",
        *(_entry(name, scalar, f"value = {scalar.start or 0.0!r}") for name, scalar in pushes),
    ]
    return "\n".join(lines) + "\n"


def _bounds(scalar: Scalar) -> str:
    low, high = scalar.declared_ends
    if levels := scalar.levels(low, high):
        return f"levels = {[*map(int, levels)]}"
    if -1e30 < low < high < 1e30:
        return f"low = {low!r}, high = {high!r}"
    return ""


def _entry(name: str, scalar: Scalar, keys: str, advice: str = "") -> str:
    if scalar.unit:
        keys += f", unit = {_quoted(scalar.unit)}"
    key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)
    line = f"{key} = {{ {keys} }}"
    about = "; ".join(filter(None, [_comment(scalar.variable.description or ""), advice]))
    return f"{line}  # {about}" if about else line


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
