"""What each node of the program runs."""

import os
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from hytq.actors.actor import Actor
from hytq.actors.worker import Worker
from hytq.errors import InputError, RunError, describe
from hytq.launch.job import REPORTED, Channel, Job
from hytq.launch.pulse import Pulse
from hytq.learner.offline_loop import run_offline
from hytq.learner.online_loop import OnlineLoop
from hytq.learner.session import Session
from hytq.replay.client import Replay
from hytq.run_folder import RunFolder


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
        text = describe(error) if isinstance(error, InputError | RunError) else f"the {node} failed: {describe(error)}"
        channel.notify("error", text=text, bad_input=isinstance(error, InputError))
        with suppress(OSError):  # the disk may be full
            traceback.print_exc()
        os._exit(REPORTED)


def learner(job: Job, channel: Channel, address: str) -> None:
    with reporting(channel, "learner"):
        session = Session(RunFolder(job.folder or ""), channel.notify, job.started)
        channel.notify("started")
        if job.horizon is None:
            run_offline(session)
        else:
            OnlineLoop(session, Replay(address, os.environ["HYTQ_TOKEN"])).run()


def actor(job: Job, channel: Channel, address: str, number: int) -> None:
    with reporting(channel, "actor"):
        make_worker = partial(Worker, folder=job.folder or Path.cwd(), factory=job.factory)
        say = channel.say if number == 0 and job.folder is None else lambda text: None  # a head's learner speaks for it
        pulse = Pulse(channel.scratch, number)
        Actor(Replay(address, os.environ["HYTQ_TOKEN"]), make_worker, say, pulse, job.patience).run()
        pulse.retire()
