"""A program on one of several hosts: a head that takes remote actors, or such actors."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hytq.launch import forwarder, ports
from hytq.launch.job import Event, Job, Listener
from hytq.launch.launcher import run_program


def run_head(job: Job, token: str, log: Path, listen: Listener, hold: Sequence[int]) -> None:
    """Runs a head whose Reverb stays on loopback, behind a forwarder on `job.port`, to which actors come."""
    with ports.reserved(None) as (inner, claim), forwarder.at_head(job.port, inner, token):
        run_program(replace(job, port=inner), token, log, listen, [*hold, claim])


def run_actors(job: Job, token: str, log: Path, listen: Listener) -> None:
    """Runs actors for the head at `job.address`."""
    with forwarder.to_head(job.address, token) as (address, check):

        def checking(event: Event) -> None:
            check()
            listen(event)

        run_program(replace(job, address=address, name=job.address), token, log, checking)
