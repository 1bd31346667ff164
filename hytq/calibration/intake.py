"""Reading the logs of a calibration."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import numpy as np
from gymnasium.spaces import Box

from hytq.calibration.segments import Segment, drop_held_readings, held_out, readings_of, runs_of
from hytq.config.request import Config
from hytq.datasets.logs import Log, read_logs
from hytq.errors import InputError
from hytq.notes import EpisodesNote
from hytq.plants.plant import Plant
from hytq.plants.schema import near
from hytq.policies import actuators
from hytq.simulators.description import Description
from hytq.spaces import Spaces, column_names

LEAST_ROWS = 24
MAX_INPUTS = 1000
UNCUT = 10**7  # as the horizon with which a log is read

Sources = Sequence[object]  # the paths of logs, or tables in memory


@dataclass(frozen=True)
class Intake:
    log: Log  # of --real. Its observations are those that were observed
    runs: list[Segment]  # those of --real, and then those of --test
    real_runs: int
    observed: list[int]  # the simulator's columns that the log shows
    names: list[str]  # of the simulator's columns, and last of the reward
    disturbances: list[str]
    notes: list[str]

    @property
    def tested_apart(self) -> bool:
        return len(self.runs) > self.real_runs

    def when(self, row: int) -> str:
        """Names a row's place in the log, for a sentence."""
        if row >= len(self.log.transitions):
            return f"step {row - len(self.log.transitions):,} of --test"
        if not self.log.step_seconds:
            return f"step {row:,} of the log"
        return f"step {row:,} of the log, after {timedelta(seconds=round(row * self.log.step_seconds))} of logging"


def check_size(spaces: Spaces) -> None:
    inputs = spaces.num_inputs + max(spaces.num_actions, spaces.action_size)
    if inputs > MAX_INPUTS:
        raise InputError(
            f"calibration takes at most {MAX_INPUTS:,} inputs, observations and actions together once one-hot, and "
            f"this simulator has {inputs:,}: train on the log with --data"
        )


def names_of(spaces: Spaces, given: Sequence[str]) -> list[str]:
    """Returns a name for each column, and last the reward's."""
    names = given or column_names(spaces.observation)
    return [*(f"observation{name}" if name[:1] in ("", "[") else name for name in names), "reward"]


def read(config: Config, plant: Plant | None, described: Description, real: Sources, test: Sources = ()) -> Intake:
    """Reads the logs as runs, and chooses the rows that are held out."""
    spaces = described.spaces
    check_size(spaces)
    names = names_of(spaces, plant.observed if plant else ())
    if config.observed:
        observed = [_column(word.strip(), names[:-1]) for word in config.observed.split(",")]
    else:
        observed = [*range(len(plant.file.measured) if plant else spaces.num_columns)]

    log = _read_log(real, config, plant, described, observed)
    runs = runs_of(log.transitions, spaces, observed, log.has_rewards)
    real_runs = len(runs)
    count = np.isfinite(readings_of(runs)[:, :-1]).any(axis=1).sum()
    if count < LEAST_ROWS:
        raise InputError(f"the log has {count} rows that show the next observation, and calibration needs {LEAST_ROWS}")
    notes = [*log.notes]
    if test:
        other = _read_log(test, config, plant, described, observed)
        _check_alike(log, other)
        notes += other.notes
        tested = runs_of(other.transitions, spaces, observed, other.has_rewards, len(log.transitions))
        runs += [replace(run, fitted=0) for run in tested]
    else:
        runs = held_out(runs)

    if not plant:
        for at, name in zip(observed, log.names, strict=False):
            names[at] = name
    notes = [note for note in notes if not isinstance(note, EpisodesNote)]
    for at in observed:
        if not spaces.sizes[at] and (period := drop_held_readings(runs, at)):
            notes.append(f"{names[at]} changes only every {period} rows, so it counts only where it changes")
    return Intake(log, runs, real_runs, observed, names, [*log.disturbances], notes)


def _read_log(
    sources: Sources, config: Config, plant: Plant | None, described: Description, observed: list[int]
) -> Log:
    """Returns a log whose observations are the `observed` columns."""
    spaces = logged = described.spaces
    if observed != [*range(spaces.num_columns)]:
        logged = replace(spaces, observation=Box(-np.inf, np.inf, (len(observed),), np.float64))
    disturbances = dict(config.disturbance)
    optional = set()
    if plant:
        low, high = plant.actuators[: actuators.RATE]
        logged = replace(logged, action=Box(2 * low - high, 2 * high - low))  # a file's bounds are those of its policy
        config = plant.reading(config, [plant.observed[at] for at in observed])
        columns = {name: plant.column(name) for name in plant.file.disturbances if name not in config.env_args}
        optional = {name for name in columns if not plant.file.disturbances[name].column and name not in disturbances}
        disturbances = columns | disturbances

    reader = partial(read_logs, needs_rewards=False, disturbances=disturbances, optional=optional)
    config = config.updated(horizon=UNCUT)
    if logged is not spaces and all(str(source).endswith(".npz") for source in sources):
        with suppress(InputError):  # one that `data collect` wrote holds the whole observation
            log = reader(sources, config, spaces, described.time_limit)
            rows = replace(log.transitions, frames=log.transitions.frames[:, observed])
            return replace(log, transitions=rows, has_rewards=False)
    return reader(sources, config, logged, described.time_limit)


def _column(word: str, names: list[str]) -> int:
    for at, name in enumerate(names):
        if word in (name, str(at), f"observation_{at}"):
            return at
    advice = f"{near(word, names)} (or give 0 to {len(names) - 1})"
    raise InputError(f"--observed: the observation has no component {word!r}; {advice}")


def _check_alike(real: Log, test: Log) -> None:
    if real.disturbances != test.disturbances:
        names = ", ".join(sorted({*real.disturbances, *test.disturbances}))
        raise InputError(f"--real and --test should hold the same of the disturbances {names}")
    if real.step_seconds and test.step_seconds and not 1 / 1.05 <= real.step_seconds / test.step_seconds <= 1.05:
        raise InputError(
            f"the rows of --real are {real.step_seconds:.4g} apart and those of --test {test.step_seconds:.4g}: "
            "give the simulator's step with --step-seconds, and both are brought to it"
        )
