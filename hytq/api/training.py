"""`hytq.train`, and joining a run with more actors."""

import os
import shlex
import socket
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium

from hytq import files
from hytq.api.ending import ending
from hytq.api.gallery import Gallery
from hytq.api.heading import heading
from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.api.resuming import resumed_run
from hytq.config.plan import HytqPlan, Launching
from hytq.config.reading import gather
from hytq.errors import InputError, RunError
from hytq.launch import hosts, ports, slurm_script
from hytq.launch.display import Display
from hytq.launch.job import Job, Listener
from hytq.launch.launcher import head_start, run_program
from hytq.launch.signals import orderly_end
from hytq.policies.policy import Policy
from hytq.runs import access, stopping
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.runs.run import Run
from hytq.runs.selection import hand_over
from hytq.simulators.guests.hosting import ending_guests


class _Claim(NamedTuple):
    """What a launch holds while it runs."""

    run: Run
    port: int  # of the replay node, or 0 if this machine has none
    descriptors: list[int]  # of the folder's lock and the port's socket, which the nodes inherit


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
        if resume and folder.holds_run():
            claim = _claim_saved(folder, request, held)
        else:
            claim = _claim_new(folder, request, held, display)
        checkpoint = folder.read_checkpoint()
        run = claim.run.as_trained(checkpoint.learned)
        if _has_finished(folder, run, checkpoint, display):
            size = (
                "a larger --step-budget"
                if run.config.step_budget and not run.config.iterations
                else "more --iterations"
            )
            display.say(f"{folder.path} has finished; {size} would extend it")
            return _within_limits(folder)
        display.say(heading(run))
        share_done = stopping.share_done(run.plan, checkpoint.iteration, checkpoint.learned.progress)
        display.begin(checkpoint.iteration, share_done)
        job = Job(
            **vars(Launching.of(run.config)),
            folder=folder.path.resolve(),
            online=isinstance(run.plan, HytqPlan),
            port=claim.port,
            started=started,
            asks=callback is not None,
            factory=request.factory,
            registered=gymnasium.registry.get(str(run.config.env)),
        )
        listen = _answering(folder, display, callback) if callback else display
        gallery = held.enter_context(closing(Gallery(folder, request.factory, listen)))
        try:
            _launch(folder, claim, job, gallery, display)
        except KeyboardInterrupt:
            display.say(f"interrupted; continue with: hytq train --resume --out {shlex.quote(str(folder.path))}")
            raise
        display.close()
        gallery.finish()
        for line in ending(folder):
            display.say(line)
    return _within_limits(folder)


def _launch(folder: RunFolder, claim: _Claim, job: Job, listen: Listener, display: Display) -> None:
    """Runs the nodes to their end: on Slurm, as the head of several hosts, or on this machine alone."""
    config = claim.run.config
    if job.launch == "slurm":
        from hytq.launch.slurm import run_on_slurm

        run_on_slurm(folder, job, config.slurm, config.port, listen)
        return
    token = access.token(folder.path) if job.online else ""
    if config.port:
        display.say(_invitation(folder, config.port))
    start = hosts.run_head if config.port else run_program
    start(job, token, folder.node_log, listen, claim.descriptors)


def _has_finished(folder: RunFolder, run: Run, checkpoint: Checkpoint, display: Display) -> bool:
    """Returns whether no node needs to start. HyTQ's policy is then brought up to date from its iterates."""
    plan = run.plan
    if plan.learns and not stopping.reason(plan, checkpoint.iteration, checkpoint.learned.progress):
        return False
    has_policy = _has_policy(folder)
    if run.is_judged:
        outcome = folder.read_outcome()
        return bool(has_policy and outcome and not outcome.get("cut_short"))
    if not isinstance(plan, HytqPlan):
        return has_policy
    # A run that was stopped on its way to a later end has yet to hand over this end's policy.
    if not has_policy or plan.select == "mixture" or folder.holds_iterate(checkpoint.iteration + 1):
        hand_over(folder, plan.select, checkpoint.iteration, checkpoint.learned.progress.chosen, last=True)
    if not has_policy:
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
    def listen(event: files.Json) -> None:
        display(event)
        if event["kind"] in ("progress", "report"):
            answer = callback({tag: value for tag, value in event.items() if tag != "kind"})
            files.write_bytes(folder.verdict, b"stop" if answer else b"go on")

    return listen


def _claim_new(folder: RunFolder, request: Request, held: ExitStack, display: Display) -> _Claim:
    """Checks everything before it takes the folder, so that a refused run leaves nothing behind."""
    _check_unused(folder)
    new = resolve(request, display.say)
    port, *sockets = _reserve(folder, new.run, held)
    lock = held.enter_context(access.locked(folder.path))
    _lock_head(folder, new.run, held)
    _check_unused(folder)  # another run may have come first
    if new.inheritance:
        new.inheritance.write(folder)
    folder.create(new.run, new.offline)
    for note in new.notes:
        display.say(note)
    return _Claim(new.run, port, [lock, *sockets])


def _claim_saved(folder: RunFolder, request: Request, held: ExitStack) -> _Claim:
    lock = held.enter_context(access.locked(folder.path))
    run = resumed_run(request, folder)
    port, *sockets = _reserve(folder, run, held)
    _lock_head(folder, run, held)
    folder.write_run(run)
    return _Claim(run, port, [lock, *sockets])


def _reserve(folder: RunFolder, run: Run, held: ExitStack) -> tuple[int, ...]:
    """Returns the replay node's port and the socket that holds it, or only 0 if this machine has no such node."""
    if run.config.launch == "slurm":
        slurm_script.check(run.config.slurm, folder.path)
    elif isinstance(run.plan, HytqPlan):
        return held.enter_context(ports.reserved(run.config.port))
    return (0,)


def _lock_head(folder: RunFolder, run: Run, held: ExitStack) -> None:
    """Makes sure that no learner is at work. Under Slurm it is the head's own job that goes on to hold the lock."""
    with ExitStack() as briefly:
        holder = briefly if run.config.launch == "slurm" else held
        holder.enter_context(access.locked(folder.path, access.HEAD_LOCK))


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
