"""`hytq.calibrate`: a log of the real system against a simulator."""

import json
import os
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tomli_w
from threadpoolctl import threadpool_limits

from hytq import files, outputs
from hytq.calibration import intake
from hytq.calibration.intake import Sources
from hytq.calibration.study import MAX_DELAY, Study
from hytq.calibration.summary import Json
from hytq.config.calibrating import SETTINGS
from hytq.config.reading import gather
from hytq.config.request import Config, flag, parse
from hytq.errors import InputError
from hytq.notes import NoEffectNote
from hytq.processes import call_in_worker
from hytq.rollout.family_check import check_family
from hytq.runs.calibration import Calibration
from hytq.runs.correction import MEMBER
from hytq.simulators.guests.hosting import ending_guests
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family, in_numbers
from hytq.simulators.shifts.parameters import Parameters
from hytq.user_code import FACTORY

CONFIG = "calibrated.toml"
PICTURE = "trajectories.png"
MAX_PARAMETERS = 20
IN_MEMORY = "<arrays>"  # stands for a log that was given as a Python object


@ending_guests()
def calibrate(
    *,
    out: str | os.PathLike | None = None,
    config: str | os.PathLike | None = None,
    test: object = None,
    run: str | os.PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Json:
    """Compares the simulator `env` with the log `real`, and fits what is `uncertain`. Returns what `--json` prints.

    `settings` are the flags of `hytq calibrate` by name, and override the TOML file `config`. `env` may also be a
    function that makes a simulator, and `real` a DataFrame or a dict of arrays. The folder `out` gets a picture of
    logged against simulated trajectories, and a config for `train`. `test` is one or more logs on which the errors are
    measured. With `run`, a run folder, the result also has `drift`: whether the plant has left its family.
    """
    env = settings.get("env")
    if isinstance(env, gymnasium.Env):
        raise InputError("env must be an id or a function that makes a simulator, since each setting needs its own")
    factory = None
    if callable(env):
        factory = env
        settings["env"] = FACTORY
    for name in gather(None, settings).keys() & Config.model_fields.keys() - set(SETTINGS):
        raise InputError("calibrate takes its log as --real" if name == "data" else f"{flag(name)} is for train")
    given = in_numbers(gather(config, settings), factory)
    logs = given.get("real")
    if not logs:
        raise InputError("no log is named: give one with --real")
    for name in given.keys() & {"data", "real"}:
        given[name] = tuple(log if isinstance(log, str) else IN_MEMORY for log in given[name])
    if out is not None:
        out = Path(out).expanduser()
        _check_out(out, config, overwrite)
    parsed = parse(given)
    fit = partial(calibrated, real=logs, test=gather(None, {"real": test}).get("real", ()))

    if run is None:
        simulator = Simulator.of(parsed, factory)
        calibration, _ = fit(simulator.plant.completed(parsed) if simulator.plant else parsed, simulator)
    else:
        from hytq.api.drift import drift

        calibration = drift(run, given, factory, fit)
    if out is not None:
        _write(out, parsed.model_dump(include=set(given)), calibration)
    return calibration.summary


def calibrated(
    config: Config, simulator: Simulator, real: Sources, test: Sources = (), training: bool = False
) -> tuple[Calibration, np.ndarray | None]:
    """Compares the log with the simulator itself, without the noise and the bins that training may add.

    For `training`, which has checked the family, it also returns the rewards of a log that lacks them.
    """
    if MEMBER in config.uncertain:
        raise InputError(f"--real uses the name {MEMBER} itself: write the simulator's own as env.{MEMBER}")
    if len(config.uncertain) > MAX_PARAMETERS or config.uncertain.get("action_delay", (0, 0))[1] > MAX_DELAY:
        raise InputError(f"calibration takes at most {MAX_PARAMETERS} parameters, and a delay of {MAX_DELAY} steps")
    simulator = replace(simulator, noise=0.0, action_bins=None, action_mask=False)
    described = simulator.describe()
    logs = intake.read(config.updated(action_mask=False, action_bins=None), simulator.plant, described, real, test)
    _check_disturbances(simulator, logs.disturbances)

    ranges = {name: ends for name, ends in config.uncertain.items() if name not in config.start}
    starts = dict(config.start)
    if plant := simulator.plant:  # what an episode would draw is fitted for each run, unless something else gives it
        known = {*config.env_args, *ranges, *logs.disturbances, *plant.settable}
        starts = {name: (low, high) for name, (low, high) in plant.drawn.items() if low < high and name not in known}
        starts |= config.start
    family = Family(simulator, ranges)
    start_ranges = Family(simulator, starts, "--start").ranges.ends
    if not training:
        notes = check_family(
            family, config.horizon or described.time_limit or max(map(len, logs.runs)), config.actor_timeout
        )
        logs.notes[:0] = [note for note in notes if not isinstance(note, NoEffectNote)]

    def study() -> tuple[Calibration, np.ndarray | None]:
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # settings far from the simulator's own may overflow in it
            return Study(simulator, logs, family.ranges.ends, start_ranges).run(training and not logs.log.has_rewards)

    return call_in_worker(study, config.actor_timeout)


def _check_disturbances(simulator: Simulator, names: list[str]) -> None:
    plant = simulator.plant
    parameters = Parameters(simulator, "--disturbance")
    for name in names:
        if name not in (plant.file.disturbances if plant else parameters.attributes):
            parameters.nominal(name)  # which names the nearest, if it is no setting at all
            kind = "a disturbance of the file" if plant else "an attribute"
            raise InputError(f"--disturbance {name} should name {kind}")


def _check_out(out: Path, config: str | os.PathLike | None, overwrite: bool) -> None:
    if out.is_file():
        raise InputError(f"--out should name a folder, and {out} is a file")
    if config is not None and (out / CONFIG).resolve() == Path(config).resolve():
        raise InputError(f"--out would overwrite {config}: choose another folder")
    outputs.check_outputs([out / CONFIG, out / PICTURE], "calibration", overwrite)


def _write(out: Path, settings: Json, calibration: Calibration) -> None:
    from hytq.reports.trajectories import draw

    with files.atomic(out / PICTURE) as file:
        file.write(draw(calibration, "calibration"))
    settings["uncertain"] = calibration.narrowed
    lines = ["# For `hytq train --config`. The ranges are those that the log allows."]
    for name, value in [*settings.items()]:
        if value == FACTORY or (name in ("data", "real") and IN_MEMORY in value):
            lines.append(f"# {name} was a Python object: give it again")
            del settings[name]
    if None in settings.get("env_args", {}).values():  # TOML has no None, and the flag's own form has
        settings["env_args"] = [f"{name}={json.dumps(value)}" for name, value in settings["env_args"].items()]
    with files.atomic(out / CONFIG, files.PRIVATE) as file:
        file.write("\n".join([*lines, tomli_w.dumps(settings)]).encode(errors="replace"))
