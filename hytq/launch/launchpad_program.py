"""The run as a Launchpad program: a Reverb node, a learner and actors."""

import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

from absl import flags

from hytq.launch import nodes
from hytq.launch.job import Channel, Job
from hytq.launch.supervisor import Supervisor

# Launchpad imports Courier, whose library is linked to TensorFlow 2.8 and cannot load. No node here uses it.
for _name in ("courier", "courier.handlers", "courier.handlers.python"):
    sys.modules[_name] = types.ModuleType(_name)
    vars(sys.modules[_name]).update(Client=None, Server=None, pybind=None)

import launchpad as lp  # noqa: E402
from launchpad.launch.local_multi_processing.commands import Command  # noqa: E402
from launchpad.launch.run_locally import run_locally  # noqa: E402
from launchpad.nodes.reverb.node import ReverbNode  # noqa: E402


class _FixedAddress(lp.AbstractAddressBuilder):
    def __init__(self, port: int) -> None:
        self._port = port

    def build(self) -> str:
        return f"localhost:{self._port}"


class _ReplayNode(ReverbNode):
    def __init__(self, job: Job, channel: Channel) -> None:
        super().__init__(list)  # `run` makes the tables
        self._job = job
        self._channel = channel

    def bind_addresses(self, **kwargs: object) -> None:
        self.reverb_address.bind(_FixedAddress(self._job.port))

    def run(self) -> None:
        with nodes.reporting(self._channel, "replay node"):
            self._server = nodes.replay(self._job)
            lp.wait_for_stop()


def _connected(node: Callable[..., None], client: Any, *arguments: object) -> None:
    """Runs a node with Reverb's address. Launchpad turns the replay node's handle into a client."""
    node(client if isinstance(client, str) else client.server_address, *arguments)


def build(job: Job, channel: Channel) -> lp.Program:
    program = lp.Program("hytq")
    replay = job.address
    if job.folder is not None:
        replay = program.add_node(_ReplayNode(job, channel), label="replay")
        program.add_node(lp.PyNode(_connected, partial(nodes.learner, job, channel), replay), label="learner")
    for number in range(job.actors):
        program.add_node(lp.PyNode(_connected, partial(nodes.actor, job, channel), replay, number), label="actor")
    flags.FLAGS(["hytq"])  # or Launchpad would parse the command line
    return program


def start_threads(job: Job, channel: Channel) -> Callable[[], None]:
    """Returns a call that waits for the program's end."""
    manager = lp.launch(build(job, channel), "local_mt")
    nodes.default_signals()
    return partial(manager.wait, ["actor" if job.folder is None else "learner"])


def run_processes(job: Job, channel: Channel) -> int:
    """Launchpad builds a command for each node, and the supervisor takes the place of its runners."""

    def supervised(commands: list[Command], terminal: object) -> Supervisor:
        return Supervisor({command.title: command.command_as_list for command in commands}, channel)

    run_locally.run_commands_locally = supervised
    return lp.launch(build(job, channel), "local_mp").run()
