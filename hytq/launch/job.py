"""What a launcher tells its program, and how the program's nodes answer."""

import json
import math
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium
from gymnasium.envs.registration import EnvSpec

from hytq.errors import InputError, RunError, describe
from hytq.files import Json
from hytq.notes import WarningNote
from hytq.processes import ending

Event = Json  # its "kind" is note, started, stage, progress, error or tick
Listener = Callable[[Event], None]

REPORTED = 70  # the exit status of a node that has sent its error


@dataclass(frozen=True)
class Job:
    """A head if it has a `folder`; otherwise only actors, for the run at `address`."""

    launch: str  # "threads" or "processes"
    actors: int
    folder: Path | None = None
    online: bool = True  # an offline run has only a learner
    port: int = 0
    address: str = ""
    patience: float = math.inf
    started: float = 0.0
    asks: bool = False  # whether the learner waits for an answer to each report
    factory: Callable[..., gymnasium.Env] | None = None
    threads: int = 1  # of the learner; an actor has one
    env_python: str | None = None  # replaces that of the run, on this machine
    name: str = ""  # of the head, as the user gave it
    registered: EnvSpec | None = None  # the launcher's registration of the simulator's id


@dataclass(frozen=True)
class Channel:
    """A node's way to its launcher."""

    descriptor: int  # of a socket that keeps messages apart, each of which is an event
    scratch: Path  # a private folder, which the launcher removes

    def notify(self, kind: str, **content: object) -> None:
        if isinstance(content.get("text"), WarningNote):
            content["warning"] = True
        short = {key: value[:1000] if isinstance(value, str) else value for key, value in content.items()}
        os.write(self.descriptor, json.dumps({"kind": kind, **short}).encode() + b"\n")

    def say(self, text: str) -> None:
        self.notify("note", text=text)


class Death(RunError):
    """A node's process ended without a word. That explains the errors of the nodes which were talking to it."""


class Crash(Death):
    """Native code brought down a node. Reverb's gRPC does so now and then, so it is worth starting again."""


def death(name: str, status: int, advice: str) -> Death:
    if -status in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS):
        return Crash(f"{name} {ending(status)}")
    return Death(f"{name} {ending(status)}; {advice}")


_ERRORS = {kind.__name__: kind for kind in (Crash, Death, InputError, RunError)}  # subclasses first


def error_event(error: BaseException, node: str) -> Event:
    """Returns the event that carries a node's error to the launcher."""
    for name, kind in _ERRORS.items():
        if isinstance(error, kind):
            return {"kind": "error", "type": name, "text": str(error)}
    return error_event(RunError(f"the {node} failed: {describe(error)}"), node)


def error_of(event: Event) -> Exception:
    """Returns the error that an `error_event` carries."""
    return _ERRORS[event["type"]](event["text"])
