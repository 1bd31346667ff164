"""Starts programs and `hytq` commands as forks of one process that has made the imports, which saves two seconds each.

What runs is the real code. Tests that call `subprocess` themselves, such as those of the docs, start it as a user does.
"""

import ctypes
import fcntl
import importlib
import json
import os
import pkgutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import SimpleNamespace
from unittest import mock

from setproctitle import setproctitle

from hytq.launch import entry, launcher

_SET_CHILD_SUBREAPER = 36
_SPARE = 900  # descriptors from this number on are free
_ENVIRONMENT = os.environ | launcher._ENVIRONMENT
_held = ExitStack()
_turn = threading.Lock()


class Forked(subprocess.Popen):
    """Takes the place of a `Popen` of the launcher's program or of `python -m hytq`."""

    def __init__(self, arguments, *, stdout, env, pass_fds=(), cwd=None, **_):
        main = "hytq.cli.main:main" if arguments[1] == "-m" else "hytq.launch.entry:main"
        self._order = {
            "main": main,
            "argv": [*map(str, arguments[2:])],
            "env": env,
            "cwd": str(cwd or os.getcwd()),
            "parent": os.getpid(),
            "places": [1, 2, *pass_fds],
        }
        self._descriptors = [stdout.fileno(), stdout.fileno(), *pass_fds]
        super().__init__(arguments)

    def _execute_child(self, *_):
        self.pid = self._fork()
        self._child_created = True
        while os.getsid(self.pid) != self.pid:
            time.sleep(0.001)

    def _fork(self):
        """The server forks twice, so that its grandchild becomes our child."""
        prctl = ctypes.CDLL(None).prctl
        with _turn:
            prctl(_SET_CHILD_SUBREAPER, 1)
            socket.send_fds(_server(), [json.dumps(self._order).encode()], self._descriptors)
            pid = int(_server().recv(32))
            prctl(_SET_CHILD_SUBREAPER, 0)
        return pid


class _ForkedHere(Forked):
    """The program of a forked command, which has the imports itself."""

    def _fork(self):
        return os.fork() or _become(self._order, self._descriptors)


def _launching_with(popen):
    return mock.patch.object(launcher, "subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": popen}))


@contextmanager
def preloaded():
    """Has the launcher fork its programs from the server, and ends that with the block."""
    with _held, _launching_with(Forked):
        yield


@cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        _held.enter_context(subprocess.Popen([sys.executable, __file__], stdin=theirs, env=_ENVIRONMENT))
    return _held.enter_context(ours)


def _serve():
    setproctitle("hytq, preloaded for the tests")  # its first call must come before the environment changes
    entry.load()
    with suppress(ImportError):  # Launchpad has no build for Python 3.11
        importlib.import_module("hytq.launch.launchpad_program")
    stages = importlib.import_module("hytq.launch.stages").STAGES.values()
    for name in (*stages, "hytq.cli.main", "hytq.api.training"):
        pkgutil.resolve_name(name)
    link = socket.socket(fileno=0)
    while True:
        order, descriptors, _, _ = socket.recv_fds(link, 1 << 17, 8)
        if not order:  # the tests have closed their end
            os._exit(0)
        reading, writing = os.pipe()
        middle = os.fork()
        if not middle:
            os.write(writing, b"%d" % (os.fork() or _become(json.loads(order), descriptors)))
            os._exit(0)
        os.waitpid(middle, 0)
        link.send(os.read(reading, 32))
        for descriptor in (reading, writing, *descriptors):
            os.close(descriptor)


def _become(order, descriptors):
    """Makes this fork what a new process would be, runs its main function, and never returns."""
    try:
        while os.getppid() != order["parent"]:
            time.sleep(0.001)
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, _SPARE) for descriptor in descriptors]
        os.closerange(3, _SPARE)
        for descriptor, place in zip(moved, order["places"], strict=True):
            os.dup2(descriptor, place)
            os.close(descriptor)
        os.chdir(order["cwd"])
        os.environ.clear()
        os.environ.update(order["env"])
        sys.argv = order["argv"]
        tempfile.tempdir = None
        with _launching_with(_ForkedHere):
            pkgutil.resolve_name(order["main"])()
    except SystemExit as end:
        sys.stdout.flush()
        os._exit(end.code)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    _serve()
