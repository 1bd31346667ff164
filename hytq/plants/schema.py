"""The keys of a plant file. `docs/reference/plant-file.md` explains them."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import tomli
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from hytq.errors import InputError

MOST_SIGNALS = 200  # of each table
MOST_LEVELS = 64  # of an action


def _ordered(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError("should be a range of two numbers, the low end first")
    return ends


def _wide(ends: list[float]) -> list[float]:
    if ends[0] == ends[1]:
        raise ValueError("should have its low end below its high end")
    return ends


def _as_range(value: object) -> list:
    return value if isinstance(value, list) else [value, value]


def _as_table(value: object) -> dict:
    return value if isinstance(value, dict) else {"value": value}


Range = Annotated[list[float], AfterValidator(_ordered)]
NumberOrRange = Annotated[Range, BeforeValidator(_as_range)]
Interval = Annotated[Range, AfterValidator(_wide)]
Size = Annotated[float, Field(ge=0)]
Steps = Annotated[int, Field(ge=1)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class _Quantity(_Table):
    """A number, a range, or both."""

    value: float | None = None
    range: Range | None = None

    @property
    def nominal(self) -> float:
        """Its value, or else the middle of its range, or else 0."""
        if self.value is not None:
            return self.value
        return sum(self.range) / 2 if self.range else 0.0

    @property
    def ends(self) -> list[float]:
        return self.range or [self.nominal, self.nominal]


class Signal(_Table):
    unit: str | None = None
    column: str | None = None


class Parameter(_Quantity):
    start: bool = False
    unit: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "Parameter":
        if self.start and self.range is None:
            raise ValueError("has start = true, and no range to draw from")
        return self


class Delay(_Quantity):
    """A dead time in seconds."""

    @model_validator(mode="after")
    def _causal(self) -> "Delay":
        if min(self.nominal, *self.ends) < 0:
            raise ValueError("should be 0 seconds or more")
        return self


DelayOrSeconds = Annotated[Delay, BeforeValidator(_as_table)]


class Action(Signal):
    low: float | None = None
    high: float | None = None
    levels: Annotated[list[float], Field(min_length=2, max_length=MOST_LEVELS)] | None = None
    rate: Annotated[float, Field(gt=0)] | None = None
    move_cost: Size = 0.0
    price: float = 0.0
    start: float | None = None
    fallback: float | None = None
    delay: DelayOrSeconds = Delay()

    @property
    def ends(self) -> tuple[float, float]:
        return (min(self.levels), max(self.levels)) if self.levels else (self.low or 0.0, self.high or 0.0)

    @model_validator(mode="after")
    def _bounded(self) -> "Action":
        low, high = self.ends
        bounds_left_out = [self.low, self.high].count(None)
        if low >= high or bounds_left_out != (2 if self.levels else 0):
            raise ValueError("should have either low below high, or different levels")
        for name, value in (("start", self.start), ("fallback", self.fallback)):
            if value is not None and not (value in self.levels if self.levels else low <= value <= high):
                raise ValueError(f"has a {name} that the action cannot take")
        if self.rate and self.levels and np.diff(sorted(self.levels)).max() > self.rate * 1.000001:
            raise ValueError("has a rate below the step between two levels")
        return self


class Measured(Signal):
    noise: Size = 0.0
    setpoint: NumberOrRange | None = None
    hold: Steps | None = None
    weight: Size = 1.0
    min: float | None = None
    max: float | None = None
    valid: Interval | None = None
    delay: DelayOrSeconds = Delay()

    @model_validator(mode="after")
    def _consistent(self) -> "Measured":
        if self.setpoint is None and self.model_fields_set & {"hold", "weight"}:
            raise ValueError("has a hold or a weight, and no setpoint")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("should have its min below its max")
        return self


class Disturbance(_Quantity, Signal):
    hold: Steps | None = None
    measured: bool = False
    valid: Interval | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "Disturbance":
        if self.hold and self.range is None:
            raise ValueError("has a hold, and no range to draw from")
        if self.valid and not self.measured:
            raise ValueError("has a valid range, and is not measured")
        return self


class PlantFile(_Table):
    model: str
    step: Annotated[float, Field(gt=0)]
    horizon: Annotated[int, Field(ge=1, le=10**6)]
    reward: str | None = None
    tolerance: Annotated[float, Field(ge=1e-10, le=0.01)] = 1e-4
    substeps: Annotated[int, Field(ge=1, le=10**6)] | None = None
    parameters: dict[str, Annotated[Parameter, BeforeValidator(_as_table)]] = {}
    states: dict[str, NumberOrRange] = {}
    actions: Annotated[dict[str, Action], Field(max_length=MOST_SIGNALS)] = {}
    measured: Annotated[dict[str, Measured], Field(min_length=1, max_length=MOST_SIGNALS)]
    disturbances: dict[str, Annotated[Disturbance, BeforeValidator(_as_table)]] = {}


_TABLES: dict[str, type[_Table]] = {
    "parameters": Parameter,
    "actions": Action,
    "measured": Measured,
    "disturbances": Disturbance,
}


def read(path: Path) -> PlantFile:
    try:
        return PlantFile(**tomli.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        # A misspelt key is the cause of any other problem.
        problem = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        place = [str(part) for part in problem["loc"] if not isinstance(part, int)]
        if problem["type"] == "extra_forbidden":
            raise unknown(path, place, "is not a key", _table_at(place).model_fields) from None
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise refusal(path, place, "is missing" if problem["type"] == "missing" else message) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid UTF-8 TOML file: {error}") from error


def _table_at(place: Sequence[str]) -> type[_Table]:
    """Returns the kind of table that holds the key at this place."""
    if len(place) == 1:
        return PlantFile
    return Delay if len(place) > 3 else _TABLES[place[0]]


def refusal(path: Path, place: Sequence[str], problem: str) -> InputError:
    where = f"[{place[0]}] {'.'.join(place[1:])}" if len(place) > 1 else place[0]
    return InputError(f"{path}: {where} {problem}")


def unknown(path: Path, place: Sequence[str], problem: str, known: Iterable[str]) -> InputError:
    return refusal(path, place, f"{problem}; {near(place[-1], known)}")


def near(name: str, known: Iterable[str]) -> str:
    """Returns advice for a name that is not among the `known` ones."""
    by_case = {word.casefold(): word for word in known}
    close = [by_case[word] for word in difflib.get_close_matches(name.casefold(), by_case, 3, 0.5)]
    if close:
        return f"did you mean {' or '.join(map(repr, close))}?"
    return f"there {'are ' + ', '.join([*by_case.values()][:12]) if by_case else 'is none'}"
