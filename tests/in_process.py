"""Whole runs inside the tests' own process: the real nodes, stages and Reverb, on plain threads.

Runs of the same shapes and settings then share what the learner has compiled, which is most of a small run's cost.
"""

import itertools
import json
import os
import queue
import tempfile
import time
from concurrent import futures
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from hytq.launch import launcher, nodes
from hytq.launch.job import Channel, error_event, error_of
from hytq.learner.base import Learner
from hytq.learner.fitting import xla
from hytq.learner.target_policies import Evaluated
from hytq.notes import WarningNote
from hytq.replay import tables
from hytq.replay.client import Replay
from hytq.replay.messages import Message
from hytq.replay.waiting import in_background

_compiled = {}


@contextmanager
def in_process():
    """Within the block, `hytq.train` and `hytq train` start no program."""
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(launcher, "Program", Threads),
        mock.patch.object(nodes, "reporting", _reporting),
        mock.patch.object(Replay, "commits", _until_the_end(Replay.commits)),
        sharing_compiled_code(),
        mock.patch.object(xla, "configure"),  # which would make the bits depend on the tests that ran before
    ):
        yield


class Threads:
    """Takes the place of the launcher's `Program`."""

    def run(self, job, token, log, listen, hold):
        token = os.environ.setdefault("HYTQ_TOKEN", token)
        events = queue.SimpleQueue()
        with ExitStack() as held:
            channel = _QueueChannel(events, Path(held.enter_context(tempfile.TemporaryDirectory())))
            address = f"localhost:{job.port}"
            if job.online:
                held.enter_context(_replay_and_actors(job, channel, address, token))
            learner = in_background(partial(nodes.learner, job, channel, address))
            learner.add_done_callback(lambda _: events.put(None))
            for event in iter(events.get, None):
                if event["kind"] == "error":
                    raise error_of(event)
                listen(event)

    def close(self):
        pass


@contextmanager
def _replay_and_actors(job, channel, address, token):
    server = nodes.replay(job)
    actors = [in_background(partial(nodes.actor, job, channel, address, number)) for number in range(job.actors)]

    def end():
        """A read of a stopped server would retry for ever, so each queue first gets a last word for each reader."""
        replay = Replay(address, token)
        ended = Message("ended", replay.receive(tables.RUN).run, {"failed": False})
        replay.send(tables.RUN, ended)
        futures.wait(actors, 10)
        for name, table in server.localhost_client().server_info().items():
            if table.max_times_sampled == 1:
                replay.send(name, *[ended] * job.actors)
        time.sleep(1)
        server.stop()

    try:
        yield
    finally:
        in_background(end)


class _QueueChannel(Channel):
    """Its descriptor is a queue."""

    def notify(self, kind, **content):
        if isinstance(content.get("text"), WarningNote):
            content["warning"] = True
        self.descriptor.put(json.loads(json.dumps({"kind": kind, **content})))


@contextmanager
def _reporting(channel, node):
    try:
        yield
    except BaseException as error:
        channel.notify(**error_event(error, node))


def _until_the_end(commits):
    return lambda *arguments: itertools.takewhile(lambda item: item.message.kind != "ended", commits(*arguments))


def sharing_compiled_code():
    """Returns a patch under which learners share their compiled code, if they differ in nothing that it holds."""
    initialise = Learner.__init__

    def sharing(learner, target_policy, settings, *arguments):
        initialise(learner, target_policy, settings, *arguments)
        if target_policy._guard or isinstance(target_policy, Evaluated):  # whose code holds a network's weights
            return
        spaces = json.dumps(target_policy.spaces.to_json())
        shape = replace(settings, horizon=settings.horizon and 1, share_steps=True)
        has_clone = bool(getattr(target_policy, "_clone", None))
        learner._compiled = _compiled.setdefault((spaces, repr(shape), has_clone), {})

    return mock.patch.object(Learner, "__init__", sharing)
