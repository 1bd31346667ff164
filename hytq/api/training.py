"""`hytq.train`, and joining a run with more actors."""

import os
import shlex
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import gymnasium

from hytq import files
from hytq.api.ending import ending
from hytq.api.gallery import Gallery
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.api.resuming import resumed_run
from hytq.config.modes import PricedCaution, StationaryQ
from hytq.config.plan import HytqPlan, Launching, ProRlPlan
from hytq.config.reading import gather
from hytq.config.request import LEVELS
from hytq.config.settings import Table
from hytq.errors import InputError, RunError
from hytq.launch import hosts, ports, slurm_script
from hytq.launch.display import Display
from hytq.launch.job import Job, Listener
from hytq.launch.launcher import head_start, run_program
from hytq.launch.signals import orderly_end
from hytq.policies.policy import Policy
from hytq.runs import stopping
from hytq.runs.folder import HEAD_LOCK, Checkpoint, RunFolder
from hytq.runs.run import Run
from hytq.runs.selection import hand_over
from hytq.simulators.guests.hosting import ending_guests


@ending_guests()
def train(
    out: str | os.PathLike,
    *,
    config: str | os.PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    callback: Callable[[dict[str, float]], object] | None = None,
    **settings: Any,
) -> Policy:
    """Trains in the run folder `out`, and returns the policy.

    `settings` are the flags of `hytq train` by name, and override the TOML file `config`. `env` may also be a function
    that makes a simulator, and `data` a DataFrame or a dict of columns or arrays. `callback` gets each report, by
    TensorBoard tag, and stops the run by returning True.

    Raises InputError for bad input, and RunError if the run fails or its policy is not shown to keep its limits.
    """
    started = time.time()
    folder = RunFolder(out)
    request = Request.of(config, settings)
    with head_start(), ExitStack() as held, closing(Display(quiet=not progress)) as display:
        run, lock, port = _claim(folder, request, resume, held, display)
        checkpoint = folder.read_checkpoint()
        run = run.as_trained(checkpoint.learned)
        if _has_finished(folder, run, checkpoint, display):
            display.say(f"{folder.path} has finished; more --iterations would extend it")
            return _within_limits(folder)
        display.say(_heading(run))
        display.begin(
            checkpoint.iteration, stopping.share_done(run.plan, checkpoint.iteration, checkpoint.learned.progress)
        )
        job = Job(
            **vars(Launching.of(run.config)),
            folder=folder.path.resolve(),
            online=isinstance(run.plan, HytqPlan),
            port=port[0] if port else 0,
            started=started,
            asks=callback is not None,
            factory=request.factory,
            registered=gymnasium.registry.get(str(run.config.env)),
        )
        listen = _answering(folder, display, callback) if callback else display
        gallery = held.enter_context(closing(Gallery(folder, request.factory, listen)))
        try:
            if job.launch == "slurm":
                from hytq.launch.slurm import run_on_slurm

                run_on_slurm(folder, job, run.config.slurm, run.config.port, gallery)
            else:
                if run.config.port:
                    display.say(_invitation(folder, run.config.port))
                start = hosts.run_head if run.config.port else run_program
                start(job, folder.token() if port else "", folder.node_log, gallery, [lock, *port[1:]])
        except KeyboardInterrupt:
            display.say(f"interrupted; continue with: hytq train --resume --out {shlex.quote(str(folder.path))}")
            raise
        display.close()
        gallery.finish()
        for line in ending(folder):
            display.say(line)
    return _within_limits(folder)


def _has_finished(folder: RunFolder, run: Run, checkpoint: Checkpoint, display: Display) -> bool:
    """Returns whether no node needs to start. HyTQ's policy is then brought up to date from its iterates."""
    plan = run.plan
    if plan.learns and not stopping.reason(plan, checkpoint.iteration, checkpoint.learned.progress):
        return False
    whole = _has_policy(folder)
    if run.is_judged:
        outcome = folder.read_outcome()
        return bool(whole and outcome and not outcome.get("cut_short"))
    if not isinstance(plan, HytqPlan):
        return whole
    # A run that was stopped on its way to a later end has yet to hand over this end's policy.
    if not whole or plan.select == "mixture" or folder.holds_iterate(checkpoint.iteration + 1):
        hand_over(folder, plan.select, checkpoint.iteration, checkpoint.learned.progress.chosen, last=True)
    if not whole:
        display.say("policy.npz was missing or damaged, and is rebuilt from the iterates")
    return True


def _within_limits(folder: RunFolder) -> Policy:
    if unmet := folder.unproven_limits():
        raise RunError(f"the policy in {folder.path} is not shown to keep {', '.join(unmet)}")
    return folder.read_policy()


def _has_policy(folder: RunFolder) -> bool:
    try:
        folder.read_policy()
    except InputError:
        return False
    return True


def _answering(folder: RunFolder, display: Display, callback: Callable[[dict[str, float]], object]) -> Listener:
    def listen(event: dict[str, Any]) -> None:
        display(event)
        if event["kind"] in ("progress", "report"):
            answer = callback({tag: value for tag, value in event.items() if tag != "kind"})
            with files.atomic(folder.verdict) as file:
                file.write(b"stop" if answer else b"go on")

    return listen


def _claim(
    folder: RunFolder, request: Request, resume: bool, held: ExitStack, display: Display
) -> tuple[Run, int, tuple[int, ...]]:
    """Checks everything, takes the folder and the port, and writes the run. A refused run leaves nothing behind."""
    new = None
    if not (resume and folder.holds_run()):
        _check_unused(folder)
        new = resolve(request, display.say)
    lock = None if new else held.enter_context(folder.locked())
    run = new.run if new else resumed_run(request, folder)
    needs_port = run.config.algo == "hytq" and run.config.launch != "slurm"
    port = held.enter_context(ports.reserved(run.config.port)) if needs_port else ()
    if run.config.launch == "slurm":
        slurm_script.check(run.config.slurm, folder.path)
    lock = lock or held.enter_context(folder.locked())
    with ExitStack() as head:
        head.enter_context(folder.locked(HEAD_LOCK))
        if run.config.launch != "slurm":  # where it is the head's job that holds this
            held.push(head.pop_all())
    if new is None:
        folder.write_run(run)
    else:
        _check_unused(folder)  # another run may have come first
        if new.inheritance:
            new.inheritance.write(folder)
        folder.create(run, new.offline)
        for note in new.notes:
            display.say(note)
    return run, lock, port


def _check_unused(folder: RunFolder) -> None:
    """A run that failed before its first iteration finished has nothing to lose, so the mended command replaces it."""
    if folder.holds_run() and folder.holds_progress():
        raise InputError(f"{folder.path} holds another run: choose a new --out, or continue it with --resume")
    if folder.holds_progress() and not folder.holds_run() and (folder.path / "offline.npz").exists():
        raise InputError(
            f"{folder.path} has a run's checkpoint, but its config.json is missing: restore it, or choose a new --out"
        )
    if clash := folder.foreign_files():
        raise InputError(f"{folder.path} already has {clash[0]}, which a run would overwrite: choose a new --out")


def _heading(run: Run) -> str:
    """Returns the settings that say most about how the run learns."""
    config = run.config
    plan = run.plan
    if config.only_searches:
        return f"horizon {config.horizon}, the search alone (a --step-budget adds the learner)"
    parts = [f"model {plan.model}", f"gamma {plan.gamma:g}"]
    if isinstance(plan.caution, PricedCaution):
        parts.insert(0, "caution chosen by its price")
    elif not isinstance(plan, ProRlPlan):
        level = "" if config.level is None else f" --{LEVELS[config.chosen_divergence]} {config.level:g}"
        parts.insert(0, f"divergence {config.divergence}{level}")
    if isinstance(plan, HytqPlan):
        parts.append(f"horizon {plan.horizon}")
        if plan.lanes:
            parts.append(f"{len(plan.lanes)} slots, {plan.collection.iteration_steps:,} steps an iteration")
        if isinstance(plan.form, StationaryQ):
            parts.append(f"one Q for all steps, with --backups {plan.form.backups} an iteration")
    if config.recency not in (None, 1):
        parts.append(f"recency {config.recency:g}")
    choices = {
        f"slip {plan.slip:g}": plan.slip,
        f"lookahead {plan.lookahead}": plan.lookahead > 1,
        f"doubt {plan.doubt:g}": run.spaces.continuous and not isinstance(plan, ProRlPlan),
        f"history {plan.history}": plan.history > 1,
        "collecting while it fits (--no-overlap turns that off)": config.overlap,
        f"starting from {config.init}": config.init,
        f"actions {', '.join(run.spaces.action_names or ())}": run.spaces.action_names,
        "rare pairs shrunk (--no-shrink turns that off)": plan.fitting == Table(shrink=True),
    }
    parts += [text for text, chosen in choices.items() if chosen]
    return f"{config.algo}: {', '.join(parts)}"


def _invitation(folder: RunFolder, port: int) -> str:
    from_file = f"--token-file {shlex.quote(str(folder.path / 'token'))}"
    token = "(and the same HYTQ_TOKEN)" if os.environ.get("HYTQ_TOKEN") else from_file
    return f"more actors can join with: hytq actor {socket.gethostname()}:{port} {token}"


def join(address: str, token: str, actors: int, patience: float, env_python: str | None = None) -> None:
    """Serves the run at HOST:PORT until it ends."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"the address must be HOST:PORT, not {address!r}")
    with orderly_end(), tempfile.NamedTemporaryFile(prefix="hytq-actors-", suffix=".log", delete=False) as log:
        display = Display()
        display.say(f"connecting {actors} actors to {address}; their output goes to {log.name}")
        python = gather(None, {"env_python": env_python}).get("env_python")
        job = Job("processes", actors, address=address, patience=patience, env_python=python)
        hosts.run_actors(job, token, Path(log.name), display)
    os.unlink(log.name)
    display.say("the run has ended")
