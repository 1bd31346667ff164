"""What each node of the program runs."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hytq.actors.actor import Actor
from hytq.actors.worker import Worker
from hytq.config import machine
from hytq.config.models import traits
from hytq.config.plan import Launching
from hytq.errors import InputError, RunError
from hytq.launch import loopback
from hytq.launch.job import REPORTED, Channel, Job, error_event
from hytq.launch.pulse import Pulse
from hytq.launch.stages import run_stages
from hytq.policies.policy import Policy
from hytq.processes import call_in_worker
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.dispatcher import Dispatcher
from hytq.replay.ledger import ATTEMPTS
from hytq.rollout.runner import Order, Runner
from hytq.rollout.task import Player
from hytq.rollout.tickets import Result, Ticket
from hytq.runs.folder import RunFolder
from hytq.runs.run import Run
from hytq.training.session import Session
from hytq.training.status import keeping_status


def default_signals() -> None:
    """Undoes Launchpad's handlers, which answer a signal with a countdown and status 0."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def reporting(channel: Channel, node: str) -> Iterator[None]:
    """Sends a node's failure to the launcher, and ends the process."""
    default_signals()
    try:
        yield
    except BaseException as error:
        channel.notify(**error_event(error, node))
        with suppress(OSError):  # the disk may be full
            traceback.print_exc()
        os._exit(REPORTED)


def replay(job: Job) -> object:
    """The run's Reverb server, which serves for as long as it is held."""
    plan = RunFolder(job.folder or "").read_run().hytq
    server = tables.serve(tables.step_tables(plan), job.port, plan.continuing_slots)
    loopback.confine(job.port)
    return server


def learner(job: Job, channel: Channel, address: str) -> None:
    with reporting(channel, "learner"):
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(job.threads)  # read when TensorFlow first computes
        os.environ["TF_NUM_INTEROP_THREADS"] = str(min(machine.cores(), machine.SIDE_BY_SIDE))
        session = Session(RunFolder(job.folder or ""), channel.notify, job.started, job.asks, job.factory)
        plan = session.run.plan
        if plan.learns and not traits(plan.model).exact:
            from hytq.learner.fitting import xla

            xla.configure()  # before any actor has a run to make a simulator for
        channel.notify("started")
        if job.online:
            with _actors(session, address) as runner:
                run_stages(session, runner)
        else:
            run_stages(session, _InWorker(session))


class _InWorker(Runner):
    """The runner of a run that has no actors. It plays in a worker process, where a simulator's crash is an error."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.run.spaces, in_arrays=False)
        self._session = session

    def _submit(self, policy: Policy, whole: Ticket) -> Order:
        def serve() -> Result:
            with closing(Player(self._session.task)) as player:
                return player.serve(whole, policy)

        return partial(call_in_worker, serve, self._session.run.config.actor_timeout)


@contextmanager
def _actors(session: Session, address: str) -> Iterator[Runner]:
    """Yields a runner that plays through the actors, and tells those on other hosts when the run ends."""
    run = session.run
    client = Replay(address, os.environ["HYTQ_TOKEN"])
    dispatcher = Dispatcher(client, run, session.say, Launching.of(run.config).actors)
    failed = True
    try:
        with keeping_status(session.folder, dispatcher.status):
            yield dispatcher
        failed = False
    finally:
        if run.hytq.invites_actors:
            dispatcher.end(failed)


def actor(job: Job, channel: Channel, address: str, number: int) -> None:
    with reporting(channel, "actor"):
        pulse = Pulse(channel.scratch, number)
        local = job.folder is not None
        say = channel.say if number == 0 and not local else lambda text: None  # a head's learner speaks for its own
        make_worker = partial(
            _local_worker if local else Worker,
            folder=job.folder or Path.cwd(),
            factory=job.factory,
            python=job.env_python,
        )
        replay = Replay(address, os.environ["HYTQ_TOKEN"])
        ended_well = Actor(replay, make_worker, say, pulse, job.patience, None if local else job.name).run()
        if not (ended_well or local):
            raise RunError("the run failed; its head says why")
        pulse.retire()


def _local_worker(run: Run, pulse: Callable[[], None], **place: Any) -> Worker:
    """The launcher has made this simulator before, so a failure is not bad input, and may pass."""
    for _ in range(ATTEMPTS):
        try:
            return Worker(run, pulse, **place)
        except InputError as error:
            problem = str(error)
            time.sleep(1)
            pulse()
    raise RunError(problem)
