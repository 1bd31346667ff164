"""The program's process: it starts the job's nodes, and watches them."""

import importlib.util
from collections.abc import Callable
from concurrent import futures
from functools import partial

import gymnasium

from hytq import whereabouts
from hytq.errors import RunError
from hytq.launch import nodes
from hytq.launch.job import Channel, Job
from hytq.launch.pulse import Pulse
from hytq.replay.waiting import in_background


def run(job: Job, channel: Channel) -> int:
    """Runs the job's nodes, and returns the program's exit status."""
    with nodes.reporting(channel, "program"):
        if job.registered is not None:
            gymnasium.registry[job.registered.id] = job.registered
        if not job.online:
            nodes.learner(job, channel, "")
            return 0
        pulses = [Pulse(channel.scratch, number) for number in range(job.actors)]
        for pulse in pulses:
            pulse.reset()
        if importlib.util.find_spec("launchpad") is None:
            channel.say("Launchpad has no build for this Python, so the same nodes run on plain threads")
            return _watch_threads(_start_plain_threads(job, channel), pulses)
        from hytq.launch import launchpad_program

        if job.launch == "threads":
            return _watch_threads(launchpad_program.start_threads(job, channel), pulses)
        return launchpad_program.run_processes(job, channel)


def _start_plain_threads(job: Job, channel: Channel) -> Callable[[], object]:
    """Starts the nodes without Launchpad, and returns a call that waits for the program's end."""
    address = job.address or f"localhost:{job.port}"
    server = nodes.replay(job) if job.folder is not None else None
    actors = [in_background(partial(nodes.actor, job, channel, address, number)) for number in range(job.actors)]

    def wait() -> None:
        if server is None:  # naming the server here also keeps it alive
            futures.wait(actors)
        else:
            nodes.learner(job, channel, address)

    return wait


def _watch_threads(wait: Callable[[], object], pulses: list[Pulse]) -> int:
    end = in_background(wait)
    while not futures.wait([end], 0.5).done:
        if seconds := max((pulse.stuck_for() for pulse in pulses), default=0):
            raise RunError(
                f"the simulator has been stuck for {seconds:.0f} s{whereabouts.read()[1]}: "
                "raise --actor-timeout if it is only slow, or use --launch processes, which replaces stuck actors"
            )
    end.result()
    return 0
