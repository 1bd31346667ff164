"""A plant file, checked against its model: its spaces, its names, and the settings that it stands for."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from hytq import user_code
from hytq.config.ranges import FAULTS, OWN
from hytq.config.request import Config
from hytq.errors import InputError
from hytq.plants import schema
from hytq.plants.equations import Equations
from hytq.plants.functions import Table, UserFunction
from hytq.plants.model import Model, Ranges, middles
from hytq.policies import actuators
from hytq.spaces import Spaces

_DELAY_KEY = "for a dead time, give an action or a measured signal the key delay = SECONDS"


def _means_delay(name: str) -> bool:
    return "delay" in name.lower() or "dead" in name.lower()


def load(path: str | Path) -> "Plant":
    """Reads the plant once for each content that its files have had."""
    return _loaded(Path(path).expanduser().resolve(), *user_code.digests("env", str(path)).values())


@lru_cache(maxsize=16)
def _loaded(path: Path, *digests: str) -> "Plant":
    return Plant(path)


class Plant:
    def __init__(self, path: Path) -> None:
        file = schema.read(path)
        self.native = file.model.lower().endswith(".fmu")  # so that it may crash its process
        self.path = path
        self.file = file
        self.tracked = {name: sensor for name, sensor in file.measured.items() if sensor.setpoint}
        self.shown = [name for name, disturbance in file.disturbances.items() if disturbance.measured]
        self.setpoints = [f"{name}_setpoint" for name in self.tracked]
        self.observed = [*file.measured, *self.setpoints, *self.shown]
        self.delays = {f"{name}.delay": table.delay for name, table in (file.actions | file.measured).items()}
        names = [*file.parameters, *file.actions, *file.disturbances, *{*file.states, *file.measured}, *self.delays]
        for name, count in Counter(names).items():
            if count > 1:
                raise InputError(f"{path}: {name} is in two tables, and a name may stand for one thing only")

        # What an episode draws for itself, unless it is given: a range by name.
        self.drawn = {name: table.range for name, table in file.parameters.items() if table.start and table.range}
        self.drawn |= file.states
        self.drawn |= {name: table.ends for name, table in file.disturbances.items()}
        inputs = {name: [*table.ends] for name, table in (file.actions | file.disturbances).items()}
        self.model = self._model(inputs)
        self.file = file.model_copy(update={"actions": self.model.actions})
        self.settable = [name for name in file.measured if name in self.model.settable]  # from a log's readings
        self.signals = [*self.model.signals, *self.setpoints, *inputs]

        # All that can be set, with its value. What an episode draws stands at the middle of its range.
        self.arguments = self.model.defaults | middles(self.drawn)
        self.arguments |= {name: delay.nominal for name, delay in self.delays.items()}
        self.reward = self._reward(file.reward, inputs) if file.reward else None
        self._refuse_unread()

    def _model(self, inputs: Ranges) -> Model:
        if self.native:
            from hytq.plants.fmu import Fmu

            return Fmu(self.path, self.file, inputs)
        if self.file.substeps:
            raise schema.refusal(self.path, ["substeps"], "is for an FMU; equations follow their tolerance")
        if user_code.is_reference(self.file.model):
            return Equations(self.path, self.file, inputs)
        problem = f"should name a FILE.fmu or a file.py:function, not {self.file.model!r}"
        raise schema.refusal(self.path, ["model"], problem)

    def _reward(self, function: str, inputs: Ranges) -> UserFunction:
        ranges = {name: self.drawn.get(name, [1.0, 1.0]) for name in self.signals} | dict(inputs)
        ranges |= {name: [self.arguments[name]] * 2 for name in self.file.parameters}
        example = {name: value or 1.0 for name, value in middles(ranges).items()}  # so that it may divide by any
        table = Table("the signals or the parameters", ranges, example)
        return UserFunction(self.path, function, [table], "take one dict and give a number", "reward")

    def _refuse_unread(self) -> None:
        for table in ("parameters", "actions", "disturbances"):
            for name in getattr(self.file, table):
                if not (self.model.reads(name) or (self.reward and self.reward.reads(name)) or name in self.shown):
                    advice = _DELAY_KEY if _means_delay(name) else "remove it, or mend its name"
                    raise schema.refusal(self.path, [table, name], f"is never read by the model; {advice}")

    @cached_property
    def actuators(self) -> np.ndarray:
        """The actions' bounds, rates, starts and levels, as the table that `policies.actuators` takes."""
        actions = self.file.actions.values()
        table = actuators.free(*np.array([action.ends for action in actions]).reshape(-1, 2).T)
        most_levels = max((len(action.levels or ()) for action in actions), default=0)
        levels = np.full((most_levels, len(actions)), np.nan, np.float32)
        for at, action in enumerate(actions):
            if action.levels:
                levels[:, at] = np.resize(action.levels, most_levels)
                table[actuators.START, at] = min(action.levels, key=abs)
            if action.start is not None:
                table[actuators.START, at] = action.start
            if action.rate:
                table[actuators.RATE, at] = action.rate
        return np.vstack([table, levels])

    @cached_property
    def spaces(self) -> Spaces:
        largest = np.finfo(np.float32).max
        return Spaces(Box(-largest, largest, (len(self.observed),)), Box(*self.actuators[: actuators.RATE]))

    def check(self, arguments: Mapping[str, object]) -> None:
        for name, value in arguments.items():
            if name not in self.arguments:
                advice = schema.near(name, self.arguments)
                if _means_delay(name):
                    advice = f"a dead time is in seconds, and is named {' or '.join([*self.delays][:8])}"
                raise InputError(f"{self.path} has no parameter {name!r}; {advice}")
            if not isinstance(value, int | float | np.number) or not math.isfinite(value):
                raise InputError(f"{self.path}: {name} takes a number, not {value!r}")
            if name in self.delays and value < 0:
                raise InputError(f"{self.path}: {name} takes 0 seconds or more, not {value!r}")

    def _table(self, name: str) -> schema.Signal:
        return {**self.file.measured, **self.file.actions, **self.file.disturbances}.get(name, schema.Signal())

    def unit(self, name: str) -> str:
        return self._table(name).unit or ""

    def column(self, name: str) -> str:
        """Returns the signal's name in a log."""
        return self._table(name).column or name

    def reading(self, config: Config, observed: list[str]) -> Config:
        """Returns the config with the step and the columns of a log of these signals, unless --column names them."""
        columns: dict[str, str] = {}
        for field, names in (("observation", observed), ("action", self.file.actions)):
            if field not in config.columns:
                columns |= {f"{field}_{at}": self.column(name) for at, name in enumerate(names)}
        return config.updated(columns=columns | config.columns, step_seconds=self.file.step)

    @property
    def limits(self) -> dict[str, tuple[float | None, float | None]]:
        limits = {name: (sensor.min, sensor.max) for name, sensor in self.file.measured.items()}
        return {name: ends for name, ends in limits.items() if ends != (None, None)}

    def completed(self, config: Config) -> Config:
        """Returns the config for training and calibration: what the file says, under what the flags say."""
        ranges = {name: table.range for name, table in self.file.parameters.items() if not table.start}
        ranges |= {name: delay.range for name, delay in self.delays.items()}
        given = {*config.env_args, *config.start}
        uncertain = {
            OWN + name if name in FAULTS else name: ends for name, ends in ranges.items() if ends and name not in given
        }
        if config.step_seconds not in (None, self.file.step):
            raise InputError(
                f"--step-seconds is {config.step_seconds:g}, and the step in {self.path} is {self.file.step:g}"
            )
        return config.updated(uncertain=uncertain | config.uncertain, step_seconds=self.file.step)
