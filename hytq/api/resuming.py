"""`--resume`: the saved run, checked against what is asked now."""

from dataclasses import replace
from typing import Any

from hytq import user_code
from hytq.api.request import Request, digest, read, trimmed
from hytq.config import unread
from hytq.config.request import LOG_FLAGS, OPERATIONAL, Config, flag
from hytq.errors import InputError
from hytq.runs.folder import Run, RunFolder
from hytq.simulators.make import Description, Simulator


def resumed_run(request: Request, folder: RunFolder) -> Run:
    """The saved run, with the request's operational settings. Any other change is refused."""
    run = folder.read_run()
    unread.refuse_foreign(request.settings, run.config.algo)
    settings = {name: value for name, value in request.settings.items() if name not in LOG_FLAGS}
    # A file may have moved, since it is known by its content.
    moved = {role for role in ("env", "model") if role in run.digests and _same_name(settings.get(role), run, role)}
    asked = run.config.updated(uncertain=run.calibration.given) if run.calibration else run.config
    for name in settings.keys() & Config.model_fields.keys() - OPERATIONAL - moved:
        if settings[name] != getattr(asked, name):
            raise InputError(
                f"--resume cannot change the problem: {flag(name)} is {getattr(asked, name)!r} in {folder.path}, "
                f"not {settings[name]!r}"
            )
    config = run.config.updated(**settings | {"uncertain": run.config.uncertain})  # 1:3 equals 1.0:3.0, but is whole
    if config.algo == "hytq":
        Simulator.of(config, request.factory)
    for role in moved | ({"env"} if config.algo == "hytq" else set()):
        if changed := user_code.changed(run.digests, role, getattr(config, role)):
            raise InputError(f"--resume cannot change the problem: {changed} has changed since the run began")
    for name, logs in (("data", request.logs), ("real", request.real)):
        rows = read(logs, config, Description(run.spaces), needs_rewards=name == "data").transitions
        if logs and digest(trimmed(rows, config) if name == "data" else rows) != run.digests.get(name):
            raise InputError(f"--resume cannot change the problem: --{name} is not the log that the run began with")
    if (done := folder.read_checkpoint().iteration) > (config.iterations or 0):
        raise InputError(f"{folder.path} has finished {done} iterations, more than --iterations {config.iterations}")
    return replace(run, config=config)


def _same_name(reference: Any, run: Run, role: str) -> bool:
    saved = user_code.split(getattr(run.config, role))[1]
    return user_code.is_reference(reference) and user_code.split(reference)[1] == saved
