"""A resolved config, in the small parts that each role reads. None of them holds None."""

import math
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from hytq.config.models import traits
from hytq.config.request import LEVELS, Config

T = TypeVar("T")
DERIVE = math.inf  # as a level: λ is to come from the data


@dataclass(frozen=True)
class Robustness:
    """What one backup computes."""

    divergence: str
    level: float  # λ, α or ρ
    gamma: float
    fail_reward: float = 0.0
    slip: float = 0.0
    dual: str = "fitted"
    doubt: float = 0.25

    @property
    def derives(self) -> bool:
        return self.level == DERIVE and self.divergence != "none"


@dataclass(frozen=True)
class Table:
    shrink: bool


@dataclass(frozen=True)
class Fitting:
    model: str
    width: int
    fit_steps: int
    batch_size: int
    learning_rate: float


@dataclass(frozen=True)
class Passes:
    """Of HyTQ's backward pass."""

    horizon: int
    share_steps: bool
    seed: int


@dataclass(frozen=True)
class Collecting:
    horizon: int
    lanes: int  # 0 where whole episodes are collected
    noise: float
    exploration: float
    persistence: float
    overlap: bool
    memory: float  # GB, for the online rows
    seed: int


@dataclass(frozen=True)
class Launching:
    launch: str
    actors: int
    threads: int


@dataclass(frozen=True)
class Guarding:
    guard: bool
    guard_threshold: float

    @property
    def margin(self) -> float:
        """In log-odds."""
        return -math.log(self.guard_threshold)


def part(kind: type[T], config: Config, **known: Any) -> T:
    """Those of the config's values that `kind` names."""
    values = {field.name: known.get(field.name, getattr(config, field.name)) for field in fields(kind)}  # type: ignore[arg-type]
    if unresolved := [name for name, value in values.items() if value is None]:
        raise ValueError(f"{unresolved[0]} has not been resolved")
    return kind(**values)


def robustness(config: Config, derive: bool = False) -> Robustness:
    derived = config.level is None or (derive and LEVELS[config.chosen_divergence] == "lam")
    return part(Robustness, config, level=DERIVE if derived else config.level)


def fitting(config: Config, model: str) -> Fitting | Table:
    """`model` is the config's, as it is found on this machine."""
    return part(Table, config) if traits(model).exact else part(Fitting, config, model=model)
