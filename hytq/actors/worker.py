"""An actor's simulator: found on this machine, checked against the run, and shared fairly with other threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import gymnasium

from hytq import user_code
from hytq.errors import InputError
from hytq.files import Arrays, Json
from hytq.policies.packing import unpack
from hytq.policies.policy import Policy
from hytq.rollout.task import Player, Task
from hytq.rollout.tickets import Result, Ticket
from hytq.runs.run import Run
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator

_TAKING_TURNS = "actors on threads take turns with one copy: --launch processes gives each its own"


class Worker:
    """`folder` is searched for a user's file that is not at the learner's path.

    `factory` replaces the simulator, and `python` its interpreter.
    """

    # Workers on the threads of one process take turns with a simulator that must be alone, and until they know.
    _turn = threading.RLock()
    _last: "Worker | None" = None

    def __init__(
        self,
        run: Run,
        pulse: Callable[[], None],
        folder: Path,
        factory: Callable[..., gymnasium.Env] | None = None,
        python: str | None = None,
    ) -> None:
        self._run = run
        self._pulse = pulse
        self._folder = folder
        config = run.config.updated(env_python=python or run.config.env_python)
        if "env" in run.digests:
            config = config.updated(env=self._locate("env"))
            if user_code.is_reference(config.env) and not config.env_python:
                factory = user_code.load(str(config.env))  # once, so that a later edit of the file changes nothing
        elif changed := user_code.changed(run.digests, "env", str(config.env)):
            raise InputError(f"{changed} differs from the learner's: copy that here")
        if "improve" in run.digests:
            self._locate("improve")
        task = Task.of(run, corrected(Simulator.of(config, factory), run.calibration))
        self._player = Player(task, pulse)
        self._shares_process = config.launch == "threads" and config.actors != 1
        self._alone = (
            True  # the first ticket finds out, so that a simulator that fails its trial fails as in any episode
        )
        with self._in_turn():
            if not task.simulator.describe().spaces.fits(task.spaces):
                raise InputError(f"{task.simulator.name} has other spaces here than on the learner's machine")

    def serve(self, ticket: Ticket, policy: Policy) -> Result:
        if self._alone:
            with self._in_turn():
                self._alone = self._player.copies.alone
        with self._in_turn() if self._alone else nullcontext():
            result = self._player.serve(ticket, policy)
        if self._alone and self._shares_process:
            return replace(result, notes=[*result.notes, _TAKING_TURNS])
        return result

    def close(self) -> None:
        self._player.close()

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        while not self._turn.acquire(timeout=0.2):
            self._pulse()
        try:
            last = Worker._last
            if last and last is not self and last._alone:
                last.close()
            Worker._last = self
            yield
        finally:
            self._turn.release()

    def unpacked(self, metadata: Json, arrays: Arrays) -> Policy:
        """Returns a policy that was sent, with the user's files as they are found on this machine."""

        def locate_model(model: str) -> str:
            return self._locate("model") if user_code.is_reference(model) else model

        return unpack(metadata, arrays, locate_model, lambda controller: self._locate("improve"))

    def _locate(self, role: str) -> str:
        """Returns the user's file on this machine. Only one with the learner's hash is ever imported."""
        path, name = user_code.split(getattr(self._run.config, role))
        copy = role.replace("improve", "controller") + path.suffix  # its name in a run folder
        places = [place for place in (path, self._folder / path.name, self._folder / copy) if place.is_file()]
        if not places:
            raise InputError(f"the run needs {path.name}: copy it to {path} or into {self._folder}")
        digests = {role: self._run.digests[role]} if role == "model" else self._run.digests
        references = [user_code.joined(place, name) for place in places]
        problems = [user_code.changed(digests, role, reference) for reference in references]
        if None not in problems:
            raise InputError(f"{problems[0]} differs from the learner's: copy that here")
        return references[problems.index(None)]
