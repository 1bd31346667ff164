"""The host's side: starting a guest, and stand-ins for the simulators that it holds."""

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
from typing import TYPE_CHECKING, Any, TypeVar, cast

import gymnasium

from hytq.errors import InputError, RunError
from hytq.processes import ending
from hytq.simulators.guests import serving, wire

if TYPE_CHECKING:
    from hytq.simulators.make import Simulator

F = TypeVar("F", bound=Callable)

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
from hytq.simulators.guests.serving import serve
serve(*map(int, sys.argv[2:]))
"""
_REFUSALS = {
    3: "is older than Python 3.10",
    4: "has no Gymnasium: install it there",
    5: "has a Gymnasium older than 1.0, the oldest that hytq can step: upgrade it there",
}
_PACKAGE = Path(__file__).parents[2]
_guests: dict[tuple[int, int, str], "Guest"] = {}  # by process, thread and interpreter


class Guest:
    """A process of another interpreter. It is killed when the thread that started it ends, however that ends."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._has_answered = False
        self.numbers = itertools.count()  # for the simulators that it holds
        guests_input, requests = os.pipe()
        answers, guests_output = os.pipe()
        self._requests = open(requests, "wb")  # noqa: SIM115
        self._answers = open(answers, "rb")  # noqa: SIM115
        hosts_folders = (sys.prefix, sys.base_prefix, str(_PACKAGE.parent))
        paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        paths = [path for path in paths if not path.startswith(hosts_folders)]
        try:
            self._process = subprocess.Popen(
                [python, "-c", _START, _PACKAGE / "__init__.py", *map(str, (os.getpid(), guests_input, guests_output))],
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=(guests_input, guests_output),
                start_new_session=True,  # Ctrl-C is for the host
                env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            )
        except OSError as error:
            raise InputError(f"cannot run --env-python {python}: {error.strerror}") from error
        finally:
            os.close(guests_input)
            os.close(guests_output)

    @classmethod
    def of(cls, python: str) -> "Guest":
        """This thread's guest of that interpreter, started if there is none."""
        key = os.getpid(), threading.get_ident(), python
        if key not in _guests or not _guests[key].alive:
            _guests[key] = cls(python)
        return _guests[key]

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, calls: Sequence[tuple]) -> list:
        """The result of each call, which is one of hytq's functions followed by its arguments."""
        try:
            wire.send(self._requests, calls)
            error_type, answer = wire.receive(self._answers)
        except (EOFError, OSError, ValueError):
            status = self._process.wait()
            if status in _REFUSALS and not self._has_answered:
                raise InputError(f"--env-python {self._python} {_REFUSALS[status]}") from None
            raise RunError(f"the simulator's process, {self._python}, {ending(status)}") from None
        except BaseException:  # an answer that is left unread would be taken for the next
            self.close()
            raise
        self._has_answered = True
        if error_type:
            raise error_type(answer)
        return answer

    def call(self, *call: object) -> Any:
        return self.exchange([call])[0]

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
        for key in set(_guests) - before:
            if key[:2] == (os.getpid(), threading.get_ident()):
                _guests.pop(key).close()


class Remote(gymnasium.Env):
    """A simulator, or a vector form, that a guest has made by `maker(simulator, *arguments)`."""

    def __init__(self, maker: Callable, simulator: "Simulator", *arguments: object) -> None:
        self.guest = Guest.of(str(simulator.python))
        self.handle = serving.Handle(next(self.guest.numbers))
        self.early_result: tuple | None = None  # of a step that `step_together` has taken
        described = self.guest.call(serving.hold, self.handle.number, maker, _in_guest(simulator), *arguments)
        self.observation_space, self.action_space, self.metadata = described

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return self.guest.call(serving.reset, self.handle, seed)

    def step(self, action: object) -> tuple:
        result = self.early_result or self.guest.call(serving.step, self.handle, action)
        self.early_result = None
        return result

    def render(self) -> Any:
        return self.guest.call(serving.render, self.handle)

    def close(self) -> None:
        if self.guest.alive:
            self.guest.call(serving.release, self.handle.number)


def step_together(envs: Sequence[Any], actions: Sequence[object]) -> None:
    """Steps all these `Remote`s in one exchange. Each one's next `step` then gives its result."""
    calls = [(serving.step, env.handle, action) for env, action in zip(envs, actions, strict=True)]
    for env, result in zip(envs, envs[0].guest.exchange(calls), strict=True):
        env.early_result = result


def at_home(function: F) -> F:
    """For a function of a Simulator or of an instance: it runs in the interpreter where that lives."""

    @functools.wraps(function)
    def forwarded(subject: Any, *arguments: object) -> object:
        if isinstance(subject, gymnasium.Env):
            if isinstance(remote := subject.unwrapped, Remote):
                return remote.guest.call(function, remote.handle, *arguments)
        elif getattr(subject, "python", None):
            return Guest.of(subject.python).call(function, _in_guest(subject), *arguments)
        return function(subject, *arguments)

    return cast(F, forwarded)


def _in_guest(simulator: "Simulator") -> "Simulator":
    """The recipe as the guest follows it. The host applies a correction and logged disturbances itself."""
    return replace(simulator, python=None, in_guest=True, wrap=None, series=None)
