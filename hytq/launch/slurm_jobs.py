"""What runs inside the Slurm jobs. They and the command that submitted them speak through files in `RUN/slurm`."""

import json
import os
import signal
import socket
import time
from dataclasses import replace
from pathlib import Path

from hytq.errors import RunError
from hytq.launch import hosts, ports
from hytq.launch.job import Event, Job, error_event
from hytq.runs import access
from hytq.runs.folder import RunFolder

EVENTS = "events.jsonl"  # from the head to the command
FOLLOWED = "followed"  # the command keeps changing it
LEASE = 20.0  # seconds for which a job outlives the command's machine


class Lease:
    """Listens to a job's events, and ends the job once the command has given no sign of life for `LEASE` seconds."""

    def __init__(self, workplace: Path) -> None:
        self._path = workplace / FOLLOWED
        self._last_sign = ""
        self._last_look = time.monotonic()
        self._silence = 0.0

    def __call__(self, event: Event) -> None:
        passed = time.monotonic() - self._last_look
        if passed < LEASE / 20:
            return
        sign = self._path.read_text()
        self._last_look = time.monotonic()
        # A long gap means that this job was suspended, or the file system stalled, and says nothing of the command.
        self._silence += min(passed, LEASE / 10)
        if sign != self._last_sign:
            self._last_sign = sign
            self._silence = 0.0
        if self._silence > LEASE:
            raise RunError("the command that submitted this job has gone; continue with --resume")


def head(job: Job, port: int | None, workplace: Path) -> None:
    lease = Lease(workplace)

    def record(event: Event) -> None:
        if event["kind"] in ("tick", "progress"):
            lease(event)
        if event["kind"] != "tick":
            with (workplace / EVENTS).open("a") as file:
                file.write(json.dumps(event) + "\n")

    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which would delay scancel
    folder = RunFolder(workplace.parent)
    try:
        with access.locked(folder.path, access.HEAD_LOCK) as lock, ports.reserved(port) as (number, claim):
            token = access.token(folder.path)
            record({"kind": "listening", "address": f"{socket.gethostname()}:{number}"})
            hosts.run_head(
                replace(job, port=number, started=time.time()), token, folder.node_log, record, [lock, claim]
            )
    except Exception as error:
        record(error_event(error, "head"))
    else:
        record({"kind": "done"})


def actor(job: Job, number: int, workplace: Path) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.chdir(workplace.parent)  # where the run keeps its copy of a user's network
    hosts.run_actors(job, access.token(workplace.parent), workplace / f"actor-{number}.log", Lease(workplace))
