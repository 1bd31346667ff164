"""Reading the logs of a calibration, and its limits."""

import difflib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from hytq.calibration.segments import Segment, held_out, segments_of, without_holds
from hytq.config.request import Config
from hytq.datasets.logs import Log, read_logs
from hytq.errors import InputError
from hytq.notes import EpisodesNote
from hytq.simulators.make import Description, Simulator
from hytq.spaces import Spaces, column_names

LEAST_ROWS = 24
MAX_INPUTS = 1000


@dataclass(frozen=True)
class Intake:
    log: Log  # of --real. Its observations are those that were observed
    segments: list[Segment]  # those of --real, and then those of --test
    real_runs: int
    observed: list[int]
    names: list[str]  # of the simulator's columns, and last of the reward
    disturbances: list[str]
    notes: list[str]

    @property
    def tested_apart(self) -> bool:
        return len(self.segments) > self.real_runs

    def when(self, row: int) -> str:
        """Names a row's place in the log, for a sentence."""
        if row >= len(self.log.transitions):
            return f"step {row - len(self.log.transitions):,} of --test"
        if not self.log.step_seconds:
            return f"step {row:,} of the log"
        return f"step {row:,} of the log, after {timedelta(seconds=round(row * self.log.step_seconds))} of logging"


def check_size(spaces: Spaces) -> None:
    if (inputs := spaces.num_inputs + max(spaces.num_actions, spaces.action_size)) > MAX_INPUTS:
        raise InputError(
            f"calibration takes at most {MAX_INPUTS:,} inputs, observations and actions together once one-hot, and "
            f"this simulator has {inputs:,}: train on the log with --data"
        )


def names_of(spaces: Spaces, own: Sequence[str] = ()) -> list[str]:
    names = own or column_names(spaces.observation)
    return [*(f"observation{name}" if name[:1] in ("", "[") else name for name in names), "reward"]


def read(
    config: Config, simulator: Simulator, described: Description, real: Sequence[Any], test: Sequence[Any]
) -> Intake:
    check_size(spaces := described.spaces)
    plant = simulator.plant
    names = names_of(spaces, plant.observed if plant else ())
    given = config.observed or (plant and ",".join(map(str, range(len(plant.file.measured)))))
    observed = [_column(word.strip(), names[:-1]) for word in given.split(",")] if given else [*range(len(names) - 1)]
    whole = observed == [*range(spaces.num_columns)]
    shown = spaces if whole else replace(spaces, observation=Box(-np.inf, np.inf, (len(observed),), np.float64))
    reading = config.updated(horizon=10**7)  # so that no run is cut
    pushes = dict(config.disturbance)
    optional = set()
    if plant:
        low, high = np.array([action.ends for action in plant.file.actions.values()], np.float32).reshape(-1, 2).T
        shown = replace(shown, action=Box(2 * low - high, 2 * high - low))  # a file's bounds are those of its policy
        reading = plant.reading(reading, [names[at] for at in observed])
        own = {name: one for name, one in plant.file.disturbances.items() if name not in config.env_args}
        optional = {name for name, one in own.items() if not one.column and name not in pushes}
        pushes = {name: plant.column(name) for name in own} | pushes

    def log_of(sources: Sequence[Any]) -> Log:
        options: dict[str, Any] = {"needs_rewards": False, "disturbances": pushes, "optional": optional}
        if (whole and not plant) or not all(str(one).endswith(".npz") for one in sources):
            return read_logs(sources, reading, shown, described.time_limit, **options)
        with suppress(InputError):  # one that `data collect` wrote holds the whole observation
            rows = (log := read_logs(sources, reading, spaces, described.time_limit, **options)).transitions
            return replace(log, transitions=replace(rows, frames=rows.frames[:, observed]), has_rewards=False)
        return read_logs(sources, reading, shown, described.time_limit, **options)

    logs = [log_of(one) for one in (real, test) if one]
    _check_alike(logs, pushes)
    parts = [
        segments_of(log.transitions, spaces, observed, log.has_rewards, first_row)
        for log, first_row in zip(logs, (0, len(logs[0].transitions)), strict=False)
    ]
    if (count := sum(np.isfinite(one.columns[1:]).any(axis=1).sum() for one in parts[0])) < LEAST_ROWS:
        raise InputError(f"the log has {count} rows that show the next observation, and calibration needs {LEAST_ROWS}")
    for at, name in zip(observed, () if plant else logs[0].names, strict=False):
        names[at] = name
    segments = [*parts[0], *(replace(one, fitted=0) for one in parts[1])] if test else held_out(parts[0], spaces)
    segments, periods = without_holds(segments, spaces)
    notes = [note for log in logs for note in log.notes if not isinstance(note, EpisodesNote)]
    notes += [
        f"{names[at]} changes only every {rows} rows, so it counts only where it changes"
        for at, rows in periods.items()
    ]
    return Intake(logs[0], segments, len(parts[0]), observed, names, [*logs[0].disturbances], notes)


def _column(word: str, names: list[str]) -> int:
    known = {name: at for at, name in enumerate(names)}
    known |= {key: at for at in range(len(names)) for key in (str(at), f"observation_{at}")}
    if word not in known:
        close = difflib.get_close_matches(word, names, 1)
        advice = (
            f"did you mean {close[0]!r}?" if close else f"there are {', '.join(names[:12])}, or 0 to {len(names) - 1}"
        )
        raise InputError(f"--observed: the observation has no component {word!r}; {advice}")
    return known[word]


def _check_alike(logs: list[Log], pushes: dict[str, str]) -> None:
    if len(logs) > 1 and logs[0].disturbances != logs[1].disturbances:
        raise InputError(f"--real and --test should hold the same of the disturbances {', '.join(pushes)}")
    steps = [log.step_seconds for log in logs if log.step_seconds]
    if len(steps) > 1 and max(steps) > 1.05 * min(steps):
        raise InputError(
            f"the rows of --real are {steps[0]:.4g} apart and those of --test {steps[1]:.4g}: "
            "give the simulator's step with --step-seconds, and both are brought to it"
        )
