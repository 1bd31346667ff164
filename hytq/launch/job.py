"""What a launcher tells its program, and how the program's nodes answer."""

import json
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from hytq.errors import RunError
from hytq.notes import WarningNote
from hytq.processes import ending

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
    patience: float = float("inf")
    started: float = 0.0
    asks: bool = False  # whether the learner waits for an answer to each report
    factory: Callable[..., Any] | None = None
    threads: int = 1  # of the learner; an actor has one
    env_python: str | None = None  # replaces that of the run, on this machine
    name: str = ""  # of the head, as the user gave it
    registered: EnvSpec | None = None  # the launcher's registration of the simulator's id


@dataclass(frozen=True)
class Channel:
    """A node's way to its launcher."""

    descriptor: int  # of a pipe, which takes a JSON object a line
    scratch: Path

    def notify(self, kind: str, **content: Any) -> None:
        # A write of under 4,096 bytes is never interleaved with another node's.
        short = {key: value[:1000] if isinstance(value, str) else value for key, value in content.items()}
        if isinstance(content.get("text"), WarningNote):
            short["warning"] = True
        line = json.dumps({"kind": kind, **short}, ensure_ascii=False)
        os.write(self.descriptor, line.encode(errors="replace") + b"\n")

    def say(self, text: str) -> None:
        self.notify("note", text=text)


class Death(RunError):
    """A node's process ended without a word. That explains the errors of the nodes which were talking to it."""


class Crash(Death):
    """Native code brought down a node. Reverb's gRPC does so now and then, so it is worth starting again."""


def death(name: str, status: int, advice: str) -> Death:
    crashed = -status in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS)
    return Crash(f"{name} {ending(status)}") if crashed else Death(f"{name} {ending(status)}; {advice}")
