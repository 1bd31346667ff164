"""What an FMU says of itself in its modelDescription.xml, and whether a plant file agrees with that."""

import math
import re
import zipfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import fmpy
import numpy as np
from fmpy.model_description import ModelDescription, ScalarVariable

from hytq.errors import InputError
from hytq.plants import schema

_EXPORT = "export it for co-simulation, with FMI 2 or 3 and a binary for 64-bit Linux"


class Scalar(NamedTuple):
    """A variable, or one element of an array, which is named as in y[1]."""

    variable: ScalarVariable
    place: int
    size: int
    is_alias: bool = False

    @property
    def start(self) -> float | None:
        if self.variable.start is None:
            return None
        words = self.variable.start.replace("true", "1").replace("false", "0").split()
        return float(words[self.place % len(words)])

    @property
    def unit(self) -> str | None:
        return self._attribute("unit")

    @property
    def is_whole(self) -> bool:
        return self.variable.type not in ("Real", "Float32", "Float64")

    @property
    def declared_ends(self) -> tuple[float, float]:
        if self.variable.type == "Boolean":
            return 0, 1
        items = self._items or [-math.inf, math.inf]
        return float(self._attribute("min") or min(items)), float(self._attribute("max") or max(items))

    def levels(self, low: float, high: float) -> list[float] | None:
        """Returns the whole values that it can take between these ends, if there are few enough for an action."""
        if self._items:
            levels = [item for item in self._items if low <= item <= high]
        elif self.is_whole and high - low < schema.MOST_LEVELS:
            levels = [*map(float, range(math.ceil(low), math.floor(high) + 1))]
        else:
            return None
        return levels if 2 <= len(levels) <= schema.MOST_LEVELS else None

    def refusal(self, value: float) -> str | None:
        """Returns what it takes, if it is a whole number and cannot take the one nearest to `value`."""
        if not self.is_whole:
            return None
        low, high = self.declared_ends
        if self.variable.type not in ("Boolean", "Enumeration"):
            limits = np.iinfo(self.variable.type.replace("Integer", "Int32").lower())
            low = max(low, limits.min)
            high = min(high, limits.max)
        if self._items and np.round(value) not in self._items:
            return f"takes only {', '.join(f'{item:g}' for item in self._items)}, not {value:g}"
        if not low <= float(np.round(value)) <= high:
            return f"takes whole numbers from {low:.0f} to {high:.0f}, not {value:g}"
        return None

    @property
    def _items(self) -> list[float]:
        """The values of an enumeration."""
        return sorted(float(item.value) for item in getattr(self.variable.declaredType, "items", None) or ())

    def _attribute(self, name: str) -> str | None:
        return getattr(self.variable, name) or getattr(self.variable.declaredType, name, None)


class Description(NamedTuple):
    path: Path
    xml: ModelDescription
    scalars: dict[str, Scalar]

    @property
    def is_fmi3(self) -> bool:
        return self.xml.fmiVersion.startswith("3")

    @property
    def internal_step(self) -> float:
        """The step of its own fixed-step solver, or 0 if it names none."""
        return float(self.xml.coSimulation.fixedInternalStepSize or 0)

    @property
    def varies_its_step(self) -> bool:
        return self.xml.coSimulation.canHandleVariableCommunicationStepSize

    @property
    def default_step(self) -> float | None:
        return self.experiment("stepSize")

    def experiment(self, name: str) -> float | None:
        """Returns an attribute of its DefaultExperiment."""
        text = getattr(self.xml.defaultExperiment, name, None)
        return None if text is None else float(text)

    def named(self, causality: str) -> list[str]:
        return [name for name, scalar in self.scalars.items() if scalar.variable.causality == causality]


def read(path: Path) -> Description:
    try:
        xml = fmpy.read_model_description(path, validate=False)
        platforms = fmpy.supported_platforms(path)
        aliases = _aliases(path)
    except Exception as error:
        raise InputError(f"cannot read {path} as an FMU: {getattr(error, 'strerror', None) or error}") from error
    if xml.coSimulation is None or xml.fmiVersion.startswith("1"):
        raise InputError(f"{path} is for {'FMI 1' if xml.coSimulation else 'model exchange alone'}: {_EXPORT}")
    if fmpy.platform not in platforms:
        raise InputError(f"{path} has {'only ' + ', '.join(platforms) if platforms else 'no binary'}: {_EXPORT}")
    scalars = {}
    for variable in xml.modelVariables:
        if variable.type in ("String", "Binary", "Clock"):
            continue
        shape = variable.shape or ()
        for name in (variable.name, *aliases.get(variable.name, ())):
            for place, index in enumerate(np.ndindex(*shape)):
                suffix = f"[{','.join(str(at + 1) for at in index)}]" if index else ""
                scalars[name + suffix] = Scalar(variable, place, math.prod(shape), name != variable.name)
    return Description(path, xml, scalars)


def _aliases(path: Path) -> dict[str, list[str]]:
    """Returns the other names of FMI 3's variables, which FMPy leaves out."""
    with zipfile.ZipFile(path) as archive:
        root = ElementTree.fromstring(archive.read("modelDescription.xml"))
    variables = root.iterfind("ModelVariables/*[Alias]")
    return {node.attrib["name"]: [alias.attrib["name"] for alias in node.iterfind("Alias")] for node in variables}


def check(path: Path, file: schema.PlantFile, description: Description) -> None:
    """Refuses the names, units and values in the plant file at `path` that the FMU does not have or take."""
    scalars = description.scalars
    with_start = [
        name
        for name, scalar in scalars.items()
        if scalar.start is not None and scalar.variable.variability != "constant"
    ]
    setters: dict[tuple[str, int, int], str] = {}
    for table, known, kind in (
        ("parameters", [name for name in description.named("parameter") if name in with_start], "a parameter"),
        ("states", with_start, "a variable with a start"),
        ("actions", description.named("input"), "an input"),
        ("disturbances", description.named("input"), "an input"),
        ("measured", [*scalars], "a variable"),
    ):
        for name, entry in getattr(file, table).items():
            if name not in known:
                raise schema.unknown(path, [table, name], f"is not {kind} of {description.path.name}", known)
            scalar = scalars[name]
            unit = getattr(entry, "unit", None)
            if scalar.unit and unit and _plain(scalar.unit) != _plain(unit):
                problem = f"is {unit!r}, and the FMU has {scalar.unit!r}; hytq converts none"
                raise schema.refusal(path, [table, name, "unit"], problem)
            if table == "measured":
                continue
            if scalar.variable.initial != "exact":
                problem = (
                    f'is only a guess to the FMU (initial="{scalar.variable.initial}"), which would not start there; '
                    "set the parameter that it starts from, or export the model with this start fixed"
                )
                raise schema.refusal(path, [table, name], problem)
            other = setters.setdefault((scalar.variable.type, scalar.variable.valueReference, scalar.place), name)
            if other != name:
                raise schema.refusal(path, [table, name], f"is another name for {other}, which is set already")
            for value in _values(entry):
                if refusal := scalar.refusal(value):
                    raise schema.refusal(path, [table, name], refusal)
    if not divides(description.internal_step or file.step, file.step):
        problem = f"should be a multiple of the FMU's own fixed step, {description.internal_step:g} s"
        raise schema.refusal(path, ["step"], problem)


def divides(part: float, whole: float) -> bool:
    return math.isclose(whole / part, round(whole / part))


def _values(entry: schema.Action | schema.Parameter | schema.Disturbance | list[float]) -> list[float]:
    """Returns the values that an entry of a plant file names."""
    if isinstance(entry, list):
        return entry
    if isinstance(entry, schema.Action):
        return entry.levels or [*entry.ends]
    return [value for value in (entry.value, *(entry.range or ())) if value is not None]


def _plain(unit: str) -> str:
    unit = re.sub(r"[\s.·*()^]", "", unit).replace("°", "deg").replace("²", "2").replace("³", "3")
    return {"C": "degC", "F": "degF", "percent": "%", "sec": "s"}.get(unit, unit)
