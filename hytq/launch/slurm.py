"""`--launch slurm`: the head and the actors as Slurm jobs, submitted, followed and cancelled through submitit.

The hosts must share the run folder and this Python environment.
"""

import json
import os
import shutil
import signal
import socket
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit

from hytq.config.request import Config
from hytq.errors import InputError, RunError, describe
from hytq.launch import ports
from hytq.launch.job import Job
from hytq.launch.launcher import Listener, run_program
from hytq.runs.folder import HEAD_LOCK, RunFolder

POLL = 0.5  # seconds between reads of the head's events
ASK_SLURM = 5.0  # seconds between questions to the scheduler
PATIENCE = 120.0  # seconds for which the head outlives a killed command, and an actor the head
_ALIVE = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "REQUEUED")


def run_on_slurm(folder: RunFolder, config: Config, job: Job, listen: Listener) -> None:
    workplace = folder.path.resolve() / "slurm"
    shutil.rmtree(workplace, ignore_errors=True)
    workplace.mkdir(mode=0o700)  # submitit passes its jobs as pickles, so nobody else may write here
    (events := workplace / "events.jsonl").touch()
    events.with_name("followed").touch()
    folder.token()
    jobs: list[submitit.Job] = []
    try:
        head = replace(job, launch="processes", actors=0)
        jobs.append(_submit(workplace, config, "head", 2, _head, head, config.port, events))
        listen({"kind": "note", "text": f"submitted the head as Slurm job {jobs[0].job_id}"})
        for event in _follow(events, jobs):
            if event["kind"] == "listening":
                actor = replace(head, folder=None, actors=1, address=event["address"], patience=PATIENCE)
                for number in range(config.actors):
                    jobs.append(_submit(workplace, config, "actor", 1, _actor, actor, folder.path.resolve(), number))
                listen({"kind": "note", "text": f"the head is at {event['address']}; submitted {config.actors} actors"})
            elif event["kind"] == "error":
                raise (InputError if event["bad_input"] else RunError)(event["text"])
            elif event["kind"] == "done":
                return
            else:
                listen(event)
    finally:
        for one in jobs:
            one.cancel(check=False)


def _submit(workplace: Path, config: Config, role: str, cpus: int, *call: Any) -> submitit.Job:
    executor = submitit.SlurmExecutor(workplace, max_num_timeout=0)
    options = {"cpus-per-task": cpus, "time": 24 * 60} | {name.replace("_", "-"): x for name, x in config.slurm.items()}
    executor.update_parameters(job_name=f"hytq-{role}", additional_parameters=options, stderr_to_stdout=True)
    try:
        return executor.submit(*call)
    except submitit.core.utils.FailedJobError as error:
        raise RunError(f"Slurm refused the {role}'s job: {' '.join(str(error).split())}") from error


def _follow(events: Path, jobs: list[submitit.Job]) -> Iterator[dict[str, Any]]:
    """The head's events, with notes on waiting in the queue. Raises once the head, or every actor, is gone."""
    position, asked, told, gone = 0, time.monotonic(), time.monotonic(), ""
    while True:
        with events.open("rb") as file:  # opened anew, which makes a network file system show what is new
            file.seek(position)
            whole = file.read().rpartition(b"\n")
        position += len(whole[0] + whole[1])
        yield from map(json.loads, whole[0].splitlines())
        yield {"kind": "tick"}
        events.with_name("followed").write_text(str(time.time()))
        if time.monotonic() - asked > ASK_SLURM:
            if gone:  # only now, so that the head's last words have had time to arrive
                raise RunError(f"{gone}; see the logs in {events.parent}, and continue with --resume")
            asked, (head, *actors) = time.monotonic(), _states(jobs)
            if head not in _ALIVE:
                gone = f"the head's job {jobs[0].job_id} has ended"
            elif actors and not any(state in _ALIVE for state in actors):
                gone = "every actor's job has ended"
            elif head == "PENDING" and asked - told > 20:
                told = asked
                yield {"kind": "note", "text": f"waiting for Slurm to start job {jobs[0].job_id}"}
        time.sleep(POLL)


def _states(jobs: list[submitit.Job]) -> list[str]:
    """From squeue, since submitit's own states need the accounting database that many clusters lack."""
    ask = submitit.helpers.CommandFunction(["squeue", "--me", "--noheader", "--format=%i %T"], verbose=False)
    try:
        states = dict(line.split() for line in ask().splitlines())
    except submitit.core.utils.FailedJobError:
        return ["RUNNING"] * len(jobs)  # the controller is busy; ask again later
    return [states.get(job.job_id, "ENDED") for job in jobs]


def _head(job: Job, port: int | None, events: Path) -> None:
    followed = ("", time.monotonic())  # the command's last sign of life, and when it appeared

    def record(event: dict[str, Any]) -> None:
        nonlocal followed
        if event["kind"] in ("tick", "progress"):
            if (sign := events.with_name("followed").read_text()) != followed[0]:
                followed = (sign, time.monotonic())
            elif time.monotonic() - followed[1] > PATIENCE:
                raise RunError("the command that submitted this job has gone")
        if event["kind"] != "tick":
            with events.open("a") as file:
                file.write(json.dumps(event) + "\n")

    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which would delay scancel
    folder = RunFolder(job.folder or "")
    try:
        with folder.locked(HEAD_LOCK) as lock, ports.reserved(port) as (number, claim):
            record({"kind": "listening", "address": f"{socket.gethostname()}:{number}"})
            run_program(
                replace(job, port=number, started=time.time()), folder.token(), folder.node_log, record, [lock, claim]
            )
    except Exception as error:
        record({"kind": "error", "text": describe(error), "bad_input": isinstance(error, InputError)})
    else:
        record({"kind": "done"})


def _actor(job: Job, folder: Path, number: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.chdir(folder)  # where the run keeps its copy of a user's network
    run_program(job, RunFolder(folder).token(), folder / "slurm" / f"actor-{number}.log", lambda event: None)
