"""The host's side: starting a guest, and stand-ins for the simulators that it holds."""

import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import gymnasium

from hytq.errors import InputError
from hytq.processes import Codec, WorkerLost, WorkerProcess
from hytq.simulators.guests import serving, wire

if TYPE_CHECKING:
    from hytq.simulators.make import Simulator

Function = TypeVar("Function", bound=Callable)

START_SECONDS = 120.0  # the least time-out for anything but a step, such as importing and making a simulator

# Any Python can read this, so that an old one is refused in words. The package is loaded from its own folder, and not
# through the path, which would bring the host's NumPy along.
_START = """
import sys
if sys.version_info < (3, 10): sys.exit(3)
del sys.path[0]
import importlib.util as util
if not util.find_spec("gymnasium"): sys.exit(4)
import gymnasium
if gymnasium.__version__.startswith("0."): sys.exit(5)
spec = util.spec_from_file_location("hytq", sys.argv[1])
sys.modules["hytq"] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["hytq"])
from hytq.simulators.guests.serving import main
main(int(sys.argv[2]))
"""
_REFUSALS: dict[int | None, str] = {
    3: "is older than Python 3.10",
    4: "has no Gymnasium: install it there",
    5: "has a Gymnasium older than 1.0, the oldest that hytq can step: upgrade it there",
}
_PACKAGE = Path(__file__).parents[2]
_guests: dict[tuple[int, int, str], "Guest"] = {}  # by process, thread and interpreter


class Guest(WorkerProcess[Sequence[serving.Call], list]):
    """A worker process in another interpreter, which answers a list of calls with a list of their results."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._has_answered = False
        self.handles = map(serving.Handle, itertools.count())
        super().__init__(serving.run_calls)

    @classmethod
    def of(cls, simulator: "Simulator") -> "Guest":
        """Returns this thread's guest of the simulator's interpreter, which is started if there is none."""
        python = str(simulator.python)
        key = os.getpid(), threading.get_ident(), python
        if key not in _guests or _guests[key].status is not None:
            _guests[key] = cls(python)
        return _guests[key]

    def _choose_codec(self) -> Codec:
        return wire

    def _start(self, function: Callable, childs_end: Connection) -> int:
        hosts_folders = (sys.prefix, sys.base_prefix, str(_PACKAGE.parent))
        paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        paths = [path for path in paths if not path.startswith(hosts_folders)]
        try:
            return os.posix_spawnp(
                self._python,
                [self._python, "-c", _START, str(_PACKAGE / "__init__.py"), str(os.getpid())],
                os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, childs_end.fileno(), serving.DESCRIPTOR),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 2, 1),
                ],
                setsid=True,  # Ctrl-C is for the host
            )
        except OSError as error:
            raise InputError(f"cannot run --env-python {self._python}: {error.strerror}") from error

    def exchange(self, calls: Sequence[serving.Call], timeout: float) -> list:
        """Returns the result of each call. Each may take `timeout` seconds."""
        self.timeout = timeout * len(calls)
        try:
            results = self.call(calls)
        except WorkerLost:
            if self.status in _REFUSALS and not self._has_answered:
                raise InputError(f"--env-python {self._python} {_REFUSALS[self.status]}") from None
            raise
        self._has_answered = True
        return results


@contextmanager
def ending_guests() -> Iterator[None]:
    """Ends the guests that this thread starts in the block."""
    before = set(_guests)
    try:
        yield
    finally:
        for key in set(_guests) - before:
            if key[:2] == (os.getpid(), threading.get_ident()):
                _guests.pop(key).close()


class Remote(gymnasium.Env):
    """A simulator, or a vector form, that a guest has made by `maker(simulator, *arguments)`."""

    def __init__(self, maker: Callable, simulator: "Simulator", *arguments: object) -> None:
        self.guest = Guest.of(simulator)
        self.handle = next(self.guest.handles)
        self.timeout = simulator.timeout
        self.early_result: tuple | None = None  # of a step that `step_together` has taken
        described = self.call(serving.hold, self.handle.number, maker, _in_guest(simulator), *arguments)
        self.observation_space, self.action_space, self.metadata = described

    def call(self, *call: object) -> Any:
        return self.guest.exchange([call], max(self.timeout, START_SECONDS))[0]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.call(serving.reset, self.handle, seed)

    def step(self, action: object) -> tuple:
        if self.early_result is None:
            step_together([self], [action])
        result = cast(tuple, self.early_result)
        self.early_result = None
        return result

    def render(self) -> Any:
        return self.call(serving.render, self.handle)

    def close(self) -> None:
        if self.guest.status is None:
            self.call(serving.release, self.handle.number)


def step_together(envs: Sequence[Any], actions: Sequence[object]) -> None:
    """Steps all these `Remote`s in one exchange. Each one's next `step` then gives its result."""
    calls = [(serving.step, env.handle, action) for env, action in zip(envs, actions, strict=True)]
    for env, result in zip(envs, envs[0].guest.exchange(calls, envs[0].timeout), strict=True):
        env.early_result = result


def at_home(function: Function) -> Function:
    """Decorates a function of a Simulator or of an instance, so that it runs in the interpreter where that lives."""

    @functools.wraps(function)
    def forwarded(subject: Any, *arguments: object) -> object:
        if isinstance(subject, gymnasium.Env):
            if isinstance(remote := subject.unwrapped, Remote):
                return remote.call(forwarded, remote.handle, *arguments)
        elif getattr(subject, "python", None):
            call = (forwarded, _in_guest(subject), *arguments)
            return Guest.of(subject).exchange([call], max(subject.timeout, START_SECONDS))[0]
        return function(subject, *arguments)

    return cast(Function, forwarded)


def _in_guest(simulator: "Simulator") -> "Simulator":
    """Returns the recipe as the guest follows it. The host applies a correction and logged disturbances itself."""
    return replace(simulator, python=None, in_guest=True, wrap=None, series=None)
