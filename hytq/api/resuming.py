"""`--resume`: the saved run, checked against what is asked now."""

from dataclasses import replace

from hytq import user_code
from hytq.api.request import CODE_ROLES, Request, digest, read, trimmed
from hytq.config import unread
from hytq.config.plan import HytqPlan
from hytq.config.request import LOG_FLAGS, OPERATIONAL, Config, flag
from hytq.errors import InputError
from hytq.files import Json
from hytq.runs.folder import RunFolder
from hytq.runs.learned import Learned
from hytq.runs.run import Run
from hytq.simulators.description import Description
from hytq.simulators.make import Simulator


def resumed_run(request: Request, folder: RunFolder) -> Run:
    """Returns the saved run, with the request's operational settings. Any other change is refused."""
    saved = folder.read_run()
    checkpoint = folder.read_checkpoint()
    unread.refuse_foreign(request.settings, saved.config.algo)
    settings = {name: value for name, value in request.settings.items() if name not in LOG_FLAGS}
    moved = {role for role in CODE_ROLES if _may_have_moved(saved, role, settings.get(role))}
    fixed = settings.keys() & Config.model_fields.keys() - OPERATIONAL - moved
    _check_settings({name: settings[name] for name in fixed}, saved, checkpoint.learned, folder)

    run = replace(saved, config=saved.config.updated(**{name: settings[name] for name in settings.keys() - fixed}))
    if saved.plan.learns and not run.plan.learns:
        raise InputError("--resume cannot leave the learner out of a run that has it: give a --step-budget above 0")
    if isinstance(run.plan, HytqPlan):
        Simulator.of(run.config, request.factory)  # which asks for one that was a Python object
        moved |= {"env", "improve"}
    moved |= run.digests.keys() & {"divergence"}
    for role in sorted(moved):
        if changed := user_code.changed(run.digests, role, getattr(run.config, role) or ""):
            raise _changed(f"{changed} has changed since the run began")
    _check_logs(request, run)
    if checkpoint.iteration > run.plan.iterations:
        done = f"{checkpoint.iteration} iterations"
        raise InputError(f"{folder.path} has finished {done}, more than --iterations {run.plan.iterations}")
    return run


def _may_have_moved(run: Run, role: str, reference: str | None) -> bool:
    """Returns whether the reference names the same thing in another file. A file is known by its content."""
    if not (reference and role in run.digests and user_code.is_file(reference)):
        return False
    return user_code.split(reference)[1] == user_code.split(getattr(run.config, role))[1]


def _check_settings(given: Json, run: Run, learned: Learned, folder: RunFolder) -> None:
    """A setting may be given as it first was, or as the run has since derived it."""
    asked = run.config.updated(uncertain=run.calibration.given) if run.calibration else run.config
    trained = replace(run, config=asked).as_trained(learned).config
    adds_ranges = user_code.is_plant(asked.env) or asked.start
    for name, value in given.items():
        whole = getattr(asked, name) | value if adds_ranges and name in ("uncertain", "limit") else value
        if whole not in (getattr(asked, name), getattr(trained, name)):
            raise _changed(f"{flag(name)} is {getattr(trained, name)!r} in {folder.path}, not {value!r}")


def _check_logs(request: Request, run: Run) -> None:
    config = run.config
    described = Description(run.base.spaces if run.base else run.spaces)
    digests = {}
    if request.logs:
        log = read(request.logs, config, described, factory=request.factory)
        digests["data"] = digest(trimmed(log.transitions, config))
    if request.real:
        from hytq.api.real import real_digest

        digests["real"] = real_digest(request.real, config, Simulator.of(config, request.factory), described)
    for name in digests:
        if digests[name] != run.digests.get(name):
            raise _changed(f"--{name} is not the log that the run began with")


def _changed(what: str) -> InputError:
    return InputError(f"--resume cannot change the problem: {what}")
