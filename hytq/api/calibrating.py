"""`hytq.calibrate`: a log of the real system against a simulator."""

import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tomli_w
from threadpoolctl import threadpool_limits

from hytq import files
from hytq.calibration import intake
from hytq.calibration.study import MAX_DELAY, Study
from hytq.config.calibrating import SETTINGS
from hytq.config.reading import gather
from hytq.config.request import Config, flag, parse
from hytq.errors import InputError
from hytq.notes import NoEffectNote
from hytq.processes import call_in_worker
from hytq.runs.calibration import Calibration
from hytq.runs.correction import MEMBER
from hytq.simulators.guests.hosting import ending_guests
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import Family
from hytq.simulators.shifts.parameters import Parameters
from hytq.user_code import FACTORY

CONFIG = "calibrated.toml"
PICTURE = "trajectories.png"
MAX_PARAMETERS = 20


@ending_guests()
def calibrate(
    *,
    out: str | os.PathLike | None = None,
    config: str | os.PathLike | None = None,
    test: Any = None,
    run: str | os.PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """How far the simulator `env` is from the log `real`, and which `uncertain` values fit: what `--json` prints.

    `settings` are the flags of `hytq calibrate` by name, and override the TOML file `config`. `env` may also be a
    function that makes a simulator, and `real` a DataFrame or a dict of arrays. The folder `out` gets a picture of
    logged against simulated trajectories, and a config for `train`. `test` is one or more logs on which the errors are
    measured. With `run`, a run folder, the result also has `drift`: whether the plant has left its family.
    """
    if isinstance(env := settings.get("env"), gymnasium.Env):
        raise InputError("env must be an id or a function that makes a simulator, since each setting needs its own")
    factory = env if callable(env) else None
    settings |= {"env": FACTORY} if factory else {}
    for name in gather(None, settings).keys() & Config.model_fields.keys() - set(SETTINGS):
        raise InputError(
            f"calibrate takes its log as {flag('real')}" if name == "data" else f"{flag(name)} is for train"
        )
    given = gather(config, settings)
    if not (logs := given.get("real")):
        raise InputError("no log is named: give one with --real")
    if out is not None and Path(out).expanduser().is_file():
        raise InputError(f"--out should name a folder, and {out} is a file")
    if out is not None and config is not None and (Path(out).expanduser() / CONFIG).resolve() == Path(config).resolve():
        raise InputError(f"--out would overwrite {config}: choose another folder")
    if out is not None:
        files.check_outputs([Path(out).expanduser() / name for name in (CONFIG, PICTURE)], "calibration", overwrite)
    parsed = parse(given | {name: tuple(map(_label, given[name])) for name in ("data", "real") if name in given})
    tests = gather(None, {"real": test}).get("real", ())
    if run is not None:
        from hytq.api.drift import drift

        calibration = drift(run, given, factory, lambda own, simulator: calibrated(own, simulator, logs, tests)[0])
    else:
        simulator = Simulator.of(parsed, factory)
        calibration, _ = calibrated(
            plant.completed(parsed) if (plant := simulator.plant) else parsed, simulator, logs, tests
        )
    if out is not None:
        _write(Path(out).expanduser(), parsed.model_dump(include=set(given)), calibration)
    return calibration.summary


def calibrated(
    config: Config, simulator: Simulator, real: Sequence[Any], test: Sequence[Any] = (), training: bool = False
) -> tuple[Calibration, np.ndarray | None]:
    """The log is compared with the simulator itself, without the noise and the bins that training may add.

    For `training`, which has checked the family, it also gives the rewards of a log that lacks them.
    """
    if MEMBER in config.uncertain:
        raise InputError(f"--real uses the name {MEMBER} itself: write the simulator's own as env.{MEMBER}")
    if len(config.uncertain) > MAX_PARAMETERS or config.uncertain.get("action_delay", (0, 0))[1] > MAX_DELAY:
        raise InputError(f"calibration takes at most {MAX_PARAMETERS} parameters, and a delay of {MAX_DELAY} steps")
    simulator = replace(simulator, noise=0.0, action_bins=None, action_mask=False)
    described = simulator.describe()
    logs = intake.read(config.updated(action_mask=False, action_bins=None), simulator, described, real, test)
    ranges = {name: x for name, x in config.uncertain.items() if name not in config.start}
    starts = dict(config.start)
    if plant := simulator.plant:
        drawn = {name: (low, high) for name, (low, high) in plant.drawn.items() if low < high}
        known = {*config.env_args, *ranges, *logs.disturbances, *({*plant.model.settable} & {*plant.file.measured})}
        starts = {name: ends for name, ends in drawn.items() if name not in known} | starts
    own = Parameters(simulator, "--disturbance")
    for name in logs.disturbances:
        if name not in (plant.file.disturbances if plant else own.attributes):
            own.nominal(name)
            raise InputError(
                f"--disturbance {name} should name {'a disturbance of the file' if plant else 'an attribute'}"
            )
    family = Family(simulator, ranges)
    starts = dict(Family(simulator, starts, "--start").ranges.ends)
    horizon = config.horizon or described.time_limit or max(map(len, logs.segments))
    notes = (
        []
        if training
        else [note for note in family.check(horizon, config.actor_timeout) if not isinstance(note, NoEffectNote)]
    )

    def study() -> tuple[Calibration, np.ndarray | None]:
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # settings far from the simulator's own may overflow in it
            return Study(simulator, logs, family.ranges.ends, starts).run(training and not logs.log.has_rewards)

    calibration, rewards = call_in_worker(study, config.actor_timeout)
    return replace(calibration, summary=calibration.summary | {"notes": notes + calibration.summary["notes"]}), rewards


def _label(log: Any) -> str:
    return log if isinstance(log, str) else "<arrays>"


def _write(out: Path, settings: dict[str, Any], calibration: Calibration) -> None:
    from hytq.reports.trajectories import draw

    with files.atomic(out / PICTURE) as file:
        file.write(draw(calibration, "calibration"))
    settings |= {"uncertain": calibration.narrowed}
    notes = ["# For `hytq train --config`. The ranges are those that the log allows."]
    for name, value in [*settings.items()]:
        if value == FACTORY or (name in ("data", "real") and "<arrays>" in value):
            notes.append(f"# {name} was a Python object: give it again")
            del settings[name]
    if None in settings.get("env_args", {}).values():  # TOML has no None, and the flag's own form has
        settings["env_args"] = [f"{name}={json.dumps(value)}" for name, value in settings["env_args"].items()]
    with files.atomic(out / CONFIG, files.PRIVATE) as file:
        file.write("\n".join([*notes, tomli_w.dumps(settings)]).encode(errors="replace"))
