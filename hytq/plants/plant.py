"""A plant file, checked against its model: its spaces, its names, and the settings that it stands for."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hytq import user_code
from hytq.config.request import Config
from hytq.errors import InputError, describe
from hytq.plants import schema
from hytq.plants.equations import Equations, ForAllCopies
from hytq.policies import actuators
from hytq.spaces import Spaces


def load(path: str | Path) -> "Plant":
    """Read once for each content that its files have had."""
    return _loaded(Path(path).expanduser().resolve(), *user_code.digests("env", str(path)).values())


@lru_cache(maxsize=16)
def _loaded(path: Path, *digests: str) -> "Plant":
    return Plant(path)


class Plant:
    def __init__(self, path: Path) -> None:
        self.path, self.file = path, (file := schema.read(path))
        names = [*file.parameters, *file.actions, *file.disturbances, *{*file.states, *file.measured}]
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise InputError(f"{path}: {name} is in two tables, and a name may stand for one thing only")
        self.tracked = {name: one for name, one in file.measured.items() if one.setpoint}
        self.shown = [name for name, one in file.disturbances.items() if one.measured]
        self.setpoints = [f"{name}_setpoint" for name in self.tracked]
        self.observed = [*file.measured, *self.setpoints, *self.shown]
        # What an episode draws for itself, unless it is given: a range by name.
        self.drawn = {name: one.range for name, one in file.parameters.items() if one.start and one.range} | file.states
        for name, one in file.disturbances.items():
            self.drawn[name] = one.range or [one.value or 0.0] * 2
        inputs = dict(zip(file.actions, self.actuators[actuators.START].tolist(), strict=True))
        inputs |= {name: sum(self.drawn[name]) / 2 for name in file.disturbances}
        self.model: Any
        self.native = file.model.lower().endswith(".fmu")  # so that it may crash its process
        if self.native:
            from hytq.plants.fmu import Fmu

            self.model = Fmu(path, file, inputs)
        elif user_code.is_reference(file.model):
            self.model = Equations(path, file, inputs)
        else:
            raise schema.refusal(path, ["model"], f"should name a FILE.fmu or a file.py:function, not {file.model!r}")
        self.signals = [*self.model.signals, *self.setpoints, *inputs]
        self.reward = self._reward(file.reward, inputs) if file.reward else None

    def _reward(self, reference: str, inputs: Mapping[str, float]) -> ForAllCopies:
        function = user_code.load(user_code.anchored(reference, self.path.parent))
        try:
            return ForAllCopies(
                lambda signals: {"reward": function(signals) + 0.0}, [dict.fromkeys(self.signals, 1.0) | {**inputs}]
            )
        except Exception as error:
            advice = (
                schema.near(str(error.args[0]), self.signals) if isinstance(error, KeyError) else "it takes one dict"
            )
            raise schema.refusal(self.path, ["reward"], f"failed with {describe(error)}; {advice}") from error

    @cached_property
    def actuators(self) -> np.ndarray:
        """As `policies.actuators` has them."""
        own = self.file.actions.values()
        table = actuators.free(*np.array([one.ends for one in own]).reshape(-1, 2).T)
        levels = np.full((max((len(one.levels or ()) for one in own), default=0), len(own)), np.nan, np.float32)
        for at, one in enumerate(own):
            levels[:, at] = np.resize(one.levels, len(levels)) if one.levels else np.nan
            start = min(one.levels, key=abs) if one.levels else table[actuators.START, at]
            table[actuators.RATE :, at] = (
                one.rate or table[actuators.RATE, at],
                start if one.start is None else one.start,
            )
        return np.vstack([table, levels])

    @cached_property
    def spaces(self) -> Spaces:
        largest = np.finfo(np.float32).max
        return Spaces(Box(-largest, largest, (len(self.observed),)), Box(*self.actuators[: actuators.RATE]))

    @property
    def arguments(self) -> dict[str, float]:
        """All that can be set, with its value. What an episode draws stands at the middle of its range."""
        return self.model.defaults | {name: sum(ends) / 2 for name, ends in self.drawn.items()}

    def check(self, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            if name not in self.arguments:
                raise InputError(f"{self.path} has no parameter {name!r}; {schema.near(name, self.arguments)}")
            if not isinstance(value, int | float | np.number) or not np.isfinite(value):
                raise InputError(f"{self.path}: {name} takes a number, not {value!r}")

    def unit(self, name: str) -> str:
        tables: Any = self.file.measured | self.file.actions | self.file.disturbances
        return getattr(tables.get(name), "unit", None) or ""

    def column(self, name: str) -> str:
        """In a log."""
        tables: Any = self.file.measured | self.file.actions | self.file.disturbances
        return getattr(tables.get(name), "column", None) or name

    def reading(self, config: Config, observed: list[str]) -> Config:
        """The config with the step and the columns of a log of these signals, where --column does not name them."""
        fields = {"observation": observed, "action": [*self.file.actions]}
        own = {f"{field}_{at}": self.column(name) for field, names in fields.items() for at, name in enumerate(names)}
        own = {key: name for key, name in own.items() if key.partition("_")[0] not in config.columns}
        return config.updated(columns=own | config.columns, step_seconds=self.file.step)

    @property
    def limits(self) -> dict[str, tuple[float | None, float | None]]:
        return {
            name: (one.min, one.max) for name, one in self.file.measured.items() if (one.min, one.max) != (None, None)
        }

    def completed(self, config: Config) -> Config:
        """The config with what the file says, under what the flags say. It is for training and calibration."""
        own = {name: one.range for name, one in self.file.parameters.items() if one.range and not one.start}
        own = {name: ends for name, ends in own.items() if name not in {*config.env_args, *config.start}}
        if config.step_seconds not in (None, self.file.step):
            raise InputError(
                f"--step-seconds is {config.step_seconds:g}, and the step in {self.path} is {self.file.step:g}"
            )
        return config.updated(uncertain=own | config.uncertain, step_seconds=self.file.step)
