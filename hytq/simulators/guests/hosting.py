"""Our side: starting a guest, and stand-ins for the simulators that it holds."""

import functools
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import gymnasium

from hytq.errors import InputError, RunError
from hytq.processes import ending
from hytq.simulators.guests import wire

F = TypeVar("F", bound=Callable[..., Any])

# The package is loaded from its own folder, and not through the path, which would bring our NumPy along.
_START = """
import sys
if sys.version_info < (3, 10): sys.exit(4)
del sys.path[0]
import importlib.util as util
if not util.find_spec("gymnasium"): sys.exit(3)
spec = util.spec_from_file_location("hytq", sys.argv[1])
sys.modules["hytq"] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["hytq"])
from hytq.simulators.guests.serving import main
main(*map(int, sys.argv[2:]))
"""
_PACKAGE = Path(__file__).parents[2]
_LACKS = {3: "has no Gymnasium: install it there", 4: "is older than Python 3.10"}
_guests: dict[tuple[int, int, str], "Guest"] = {}  # by process, thread and interpreter


class Guest:
    """It is killed when the thread that started it ends, however that ends."""

    def __init__(self, python: str) -> None:
        (asked, requests), (answers, answered) = os.pipe(), os.pipe()
        ours = (sys.prefix, sys.base_prefix, str(_PACKAGE.parent))
        paths = [one for one in os.environ.get("PYTHONPATH", "").split(os.pathsep) if not one.startswith(ours)]
        self._python, self.numbers = python, itertools.count()
        self._requests, self._answers = open(requests, "wb"), open(answers, "rb")  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [python, "-c", _START, _PACKAGE / "__init__.py", *map(str, (os.getpid(), asked, answered))],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(asked, answered),
                start_new_session=True,  # Ctrl-C is for us
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            )
        except OSError as error:
            raise InputError(f"cannot run --env-python {python}: {error.strerror}") from error
        finally:
            os.close(asked)
            os.close(answered)

    @classmethod
    def of(cls, python: str) -> "Guest":
        key = os.getpid(), threading.get_ident(), python
        if key not in _guests or not _guests[key].alive:
            _guests[key] = cls(python)
        return _guests[key]

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, calls: Sequence[tuple]) -> list[Any]:
        try:
            wire.send(self._requests, [*calls])
            error, answer = wire.receive(self._answers)
        except (EOFError, OSError, ValueError):
            if (status := self._process.wait()) in _LACKS and not next(self.numbers):
                raise InputError(f"--env-python {self._python} {_LACKS[status]}") from None
            raise RunError(f"the simulator's process, {self._python}, {ending(status)}") from None
        except BaseException:  # an answer that is left unread would be taken for the next
            self.close()
            raise
        if error:
            raise wire.found(error)(answer)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError), self._answers:
            self._requests.close()


@contextmanager
def ending_guests() -> Iterator[None]:
    """Ends the guests that this thread starts in the block."""
    before = set(_guests)
    try:
        yield
    finally:
        for key in [key for key in set(_guests) - before if key[:2] == (os.getpid(), threading.get_ident())]:
            _guests.pop(key).close()


class Remote(gymnasium.Env):
    """A simulator, or a vector form, that a guest has made by `maker(simulator, *arguments)`."""

    def __init__(self, maker: Callable[..., Any], simulator: Any, *arguments: Any) -> None:
        self.guest, self.taken = Guest.of(simulator.python), list[Any]()
        self.number = next(self.guest.numbers)
        described = self.call("make", wire.named(maker), _as_local(simulator), *arguments)
        self.observation_space, self.action_space, self.metadata = described

    def call(self, name: str, *arguments: Any) -> Any:
        return self.guest.exchange([(name, self.number, *arguments)])[0]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self.call("reset", seed)

    def step(self, action: Any) -> Any:
        return self.taken.pop() if self.taken else self.call("step", action)

    def render(self) -> Any:
        return self.call("render")

    def close(self) -> None:
        if self.guest.alive and self.number >= 0:
            self.call("close")
        self.number = -1


def step_together(envs: Sequence[Any], actions: Sequence[Any]) -> None:
    """Steps them all in one exchange. Each one's next `step` then gives its result."""
    calls = [("step", env.number, action) for env, action in zip(envs, actions, strict=True)]
    for env, result in zip(envs, envs[0].guest.exchange(calls), strict=True):
        env.taken.append(result)


def at_home(function: F) -> F:
    """For a function of a Simulator or of an instance: it runs in the interpreter where that lives."""

    @functools.wraps(function)
    def forwarded(first: Any, *arguments: Any) -> Any:
        if isinstance(first, gymnasium.Env):
            remote = first.unwrapped
            return (
                remote.call(wire.named(function), *arguments)
                if isinstance(remote, Remote)
                else function(first, *arguments)
            )
        if getattr(first, "python", None):
            return Guest.of(first.python).exchange([(wire.named(function), None, _as_local(first), *arguments)])[0]
        return function(first, *arguments)

    return cast(F, forwarded)


def _as_local(simulator: Any) -> Any:
    return replace(simulator, python=None, wrap=None, series=None)
