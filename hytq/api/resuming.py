"""`--resume`: the saved run, checked against what is asked now."""

from dataclasses import replace
from typing import Any

from hytq import user_code
from hytq.api.request import Request, digest, read, trimmed
from hytq.config import unread
from hytq.config.request import LOG_FLAGS, OPERATIONAL, Config, flag
from hytq.errors import InputError
from hytq.runs.folder import RunFolder
from hytq.runs.run import Run
from hytq.simulators.description import Description
from hytq.simulators.make import Simulator


def resumed_run(request: Request, folder: RunFolder) -> Run:
    """The saved run, with the request's operational settings. Any other change is refused."""
    run = folder.read_run()
    unread.refuse_foreign(request.settings, run.config.algo)
    settings = {name: value for name, value in request.settings.items() if name not in LOG_FLAGS}
    # A file may have moved, since it is known by its content.
    moved = {
        role
        for role in ("env", "model", "improve")
        if role in run.digests and _same_name(settings.get(role), run, role)
    }
    checkpoint = folder.read_checkpoint()
    asked = run.config.updated(uncertain=run.calibration.given) if run.calibration else run.config
    trained = replace(run, config=asked).as_trained(checkpoint.learned).config
    fixed = settings.keys() & Config.model_fields.keys() - OPERATIONAL - moved
    for name in fixed:
        value = settings[name]
        if name in ("uncertain", "limit") and (user_code.is_plant(asked.env) or asked.start):  # which add their own
            value = getattr(asked, name) | value
        if value not in (getattr(asked, name), getattr(trained, name)):
            raise InputError(
                f"--resume cannot change the problem: {flag(name)} is {getattr(trained, name)!r} in {folder.path}, "
                f"not {settings[name]!r}"
            )
    config = run.config.updated(**{name: value for name, value in settings.items() if name not in fixed})
    if config.only_searches and not run.config.only_searches:
        raise InputError("--resume cannot leave the learner out of a run that has it: give a --step-budget above 0")
    if config.algo == "hytq":
        Simulator.of(config, request.factory)
    for role in moved | ({"env", "improve"} if config.algo == "hytq" else set()):
        if changed := user_code.changed(run.digests, role, getattr(config, role) or ""):
            raise InputError(f"--resume cannot change the problem: {changed} has changed since the run began")
    described = Description(run.base.spaces if run.base else run.spaces)
    digests = {}
    if request.logs:
        log = read(request.logs, config, described, factory=request.factory)
        digests["data"] = digest(trimmed(log.transitions, config))
    if request.real:
        from hytq.api.real import real_digest

        digests["real"] = real_digest(request.real, config, Simulator.of(config, request.factory), described)
    for name, value in digests.items():
        if value != run.digests.get(name):
            raise InputError(f"--resume cannot change the problem: --{name} is not the log that the run began with")
    run = replace(run, config=config)
    if checkpoint.iteration > run.plan.iterations:
        raise InputError(
            f"{folder.path} has finished {checkpoint.iteration} iterations, more than --iterations {config.iterations}"
        )
    return run


def _same_name(reference: Any, run: Run, role: str) -> bool:
    saved = user_code.split(getattr(run.config, role))[1]
    return user_code.is_file(reference) and user_code.split(reference)[1] == saved
