"""Starts and watches the commands that Launchpad builds for a multi-process program.

Launchpad's own runners hang when the learner dies, or end the run when one actor does. Here the learner's end is the
program's, the replay node's death is an error, and a dead or stuck actor is replaced.
"""

import multiprocessing
import os
import runpy
import sys
from collections import Counter
from multiprocessing import connection
from multiprocessing.process import BaseProcess

from setproctitle import setproctitle

from hytq.errors import RunError
from hytq.launch.job import REPORTED, Channel, death
from hytq.launch.pulse import Pulse
from hytq.processes import die_with_parent, ending

DEATHS = 5  # in a row, of one actor, each while starting or on its first ticket
DYING = 1.0  # seconds that may lie between a node's connections closing and its exit status showing


class Supervisor:
    def __init__(self, commands: dict[str, list[str]], channel: Channel) -> None:
        """Takes the command line of each node, by a title such as actor/0."""
        self._commands = commands
        self._channel = channel
        actors = [title for title in commands if title.startswith("actor/")]
        self._pulses = {title: Pulse(channel.scratch, number) for number, title in enumerate(actors)}
        self._processes: dict[str, BaseProcess] = {}
        self._deaths: Counter[str] = Counter()

    def run(self) -> int:
        """Returns the program's exit status."""
        try:
            for title in self._commands:
                self._start(title)
            return self._watch()
        finally:
            for process in self._processes.values():
                process.kill()
            for process in self._processes.values():
                process.join()  # so that `time` counts the nodes' work as the command's

    def _watch(self) -> int:
        while self._processes:
            connection.wait([process.sentinel for process in self._processes.values()], 0.05)
            for title, process in list(self._processes.items()):
                status = process.exitcode
                if status == REPORTED:
                    self._check_replay()
                    return status
                if status == 0 and title == "learner/0":
                    return status
                if title in self._pulses:
                    self._tend_actor(title, process)
                elif status is not None:
                    raise _death(title, status)
        return 0

    def _check_replay(self) -> None:
        """Raises the replay node's death, if that is what another node's error came from."""
        if replay := self._processes.get("replay/0"):
            replay.join(DYING)
            if replay.exitcode not in (None, REPORTED):
                raise _death("replay/0", replay.exitcode)

    def _tend_actor(self, title: str, process: BaseProcess) -> None:
        """Replaces the actor if it has died or is stuck."""
        pulse = self._pulses[title]
        if process.exitcode == 0 and pulse.retired():
            del self._processes[title]
            return
        if process.exitcode is not None:
            fate = ending(process.exitcode)
        elif seconds := pulse.stuck_for():
            fate = f"was stuck for {seconds:.0f} s"
        else:
            return
        process.kill()
        process.join()
        self._deaths[title] = 1 if pulse.blameless() else self._deaths[title] + 1
        if self._deaths[title] >= DEATHS:
            raise RunError(f"{title} {fate}, {DEATHS} times in a row: the simulator crashes or hangs")
        self._channel.say(f"{title} {fate}; starting another")
        self._start(title)

    def _start(self, title: str) -> None:
        # A fork has TensorFlow imported already: a node starts at once, and shares that memory.
        if title in self._pulses:
            self._pulses[title].reset()
        process = multiprocessing.get_context("fork").Process(
            target=_enter, args=(title, self._commands[title], os.getpid())
        )
        process.start()
        self._processes[title] = process


def _death(title: str, status: int) -> RunError:
    return death(f"the {title.partition('/')[0]} node", status, "continue with --resume")


def _enter(title: str, command: list[str], parent: int) -> None:
    die_with_parent(parent)
    setproctitle(f"hytq {title}")
    _, script, *arguments = command
    sys.argv = [script, *(argument for argument in arguments if argument != "--pdb_post_mortem")]
    runpy.run_path(script, run_name="__main__")
