"""`hytq init`: a commented plant file from an FMU's own description."""

import json
import os
import re
from pathlib import Path

import jinja2

from hytq.plants.fmu_description import Scalar, read

_MOST = 60  # lines of a table


def first_file(model: Path, out: Path) -> str:
    """Returns the text for `out`. Inputs with no bounds become disturbances, unless no input has any."""
    description = read(model)
    step = description.default_step or 1.0
    if internal := description.internal_step:
        step = float(f"{max(1, round(step / internal)) * internal:.12g}")

    def scalars(causality: str) -> dict[str, Scalar]:
        names = [name for name in description.named(causality) if not description.scalars[name].is_alias]
        return {name: description.scalars[name] for name in names[:_MOST]}

    bounds = {name: _bounds(scalar) for name, scalar in scalars("input").items()}
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), trim_blocks=True)
    environment.filters |= {"key": _key, "quoted": _quoted, "comment": _comment}
    return environment.get_template("first_file.jinja").render(
        title=description.xml.description or description.xml.modelName,
        model=os.path.relpath(model, out.parent),
        step=step,
        parameters=scalars("parameter"),
        inputs=scalars("input"),
        outputs=scalars("output"),
        bounds=bounds,
        disturbances=[name for name in bounds if not bounds[name] and any(bounds.values())],
    )


def _bounds(scalar: Scalar) -> str:
    low, high = scalar.declared_ends
    if levels := scalar.levels(low, high):
        return f"levels = {[*map(int, levels)]}"
    if -1e30 < low < high < 1e30:
        return f"low = {low!r}, high = {high!r}"
    return ""


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
