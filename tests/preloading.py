"""Starts each run's program as a fork of one process that has imported TensorFlow, which saves two seconds a run.

The program is the real one. Commands that a test runs in a process of their own start it in the ordinary way.
"""

import ctypes
import fcntl
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

from hytq.launch import entry, launcher

_SET_CHILD_SUBREAPER = 36


class Forked(subprocess.Popen):
    """The server forks twice, so that its grandchild becomes our child."""

    server, _turn = None, threading.Lock()

    def __init__(self, arguments, *, stdout, pass_fds, env, **_):
        self._order = {"argv": ["-c", *map(str, arguments[3:])], "env": env, "cwd": os.getcwd()}
        self._order["places"], self._descriptors = [1, 2, *pass_fds], [stdout.fileno(), stdout.fileno(), *pass_fds]
        super().__init__(arguments)

    def _execute_child(self, *_):
        with self._turn:
            prctl = ctypes.CDLL(None).prctl
            prctl(_SET_CHILD_SUBREAPER, 1)
            socket.send_fds(self.server, [json.dumps(self._order).encode()], self._descriptors)
            self.pid, self._child_created = int(self.server.recv(32)), True
            prctl(_SET_CHILD_SUBREAPER, 0)


@contextmanager
def preloaded():
    Forked.server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    environment = os.environ | launcher._ENVIRONMENT
    with subprocess.Popen([sys.executable, __file__], stdin=theirs, env=environment), Forked.server:
        theirs.close()
        with mock.patch.object(launcher, "subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": Forked})):
            yield


def _serve():
    server = socket.socket(fileno=0)
    entry.load()
    while (message := socket.recv_fds(server, 1 << 17, 8))[0]:
        reading, writing = os.pipe()
        if not (middle := os.fork()):
            if child := os.fork():
                os.write(writing, b"%d" % child)
                os._exit(0)
            os.close(reading), os.close(writing)
            _become(json.loads(message[0]), message[1], server)
        os.waitpid(middle, 0)
        pid = os.read(reading, 32)
        while os.getsid(int(pid)) != int(pid):
            time.sleep(0.001)
        server.send(pid)
        for descriptor in (reading, writing, *message[1]):
            os.close(descriptor)


def _become(order, descriptors, server):
    while os.getppid() != int(order["argv"][1]):
        time.sleep(0.001)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), server.detach())
    moved = [fcntl.fcntl(one, fcntl.F_DUPFD, 900) for one in descriptors]
    for descriptor in descriptors:
        os.close(descriptor)
    for descriptor, place in zip(moved, order["places"], strict=True):
        os.dup2(descriptor, place), os.close(descriptor)
    os.chdir(order["cwd"])
    os.environ.clear(), os.environ.update(order["env"])
    sys.argv, tempfile.tempdir = order["argv"], None
    entry.main()


if __name__ == "__main__":  # it ends when the tests close its socket
    _serve()
