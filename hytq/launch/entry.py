"""The first lines of the program's process: its slow imports, made while the launcher still checks the input."""

import gc
import importlib
import os
import pickle
import socket
import sys
from pathlib import Path

from setproctitle import setproctitle

from hytq.processes import die_with_parent

# TensorFlow imports these if it can, for a Keras that the nodes do not use: 0.4 s. They still load when asked for.
_DEFERRED = ("keras.src.optimizers", "scipy", "h5py")


def load() -> None:
    """Imports the nodes. Collecting garbage meanwhile would take a fifth of the time, and find next to none."""
    gc.disable()
    deferred = set(_DEFERRED) - sys.modules.keys()
    sys.modules.update(dict.fromkeys(deferred))  # type: ignore[arg-type]
    importlib.import_module("hytq.replay.tables")
    for name in deferred:
        del sys.modules[name]
    importlib.import_module("hytq.launch.program")
    gc.freeze()  # so that later collections neither visit these objects nor copy their pages into each fork
    gc.enable()


def main() -> None:
    """Waits for a job and runs it. The arguments are the launcher's process id and the descriptor of a socket to it."""
    launcher, descriptor = map(int, sys.argv[1:])
    die_with_parent(launcher)
    setproctitle("hytq program")  # its first call must come before the environment changes
    load()
    from hytq.launch.job import Channel
    from hytq.launch.program import run

    link = socket.socket(fileno=descriptor)
    _, (order, log, *_held), _, _ = socket.recv_fds(link, 1, 8)
    for stream in (1, 2):
        os.dup2(log, stream)
    with open(order, "rb") as file:
        sys.path[:], environment = pickle.load(file)  # first, since the job may name the caller's modules
        os.environ.update(environment)
        job = pickle.load(file)
    os._exit(run(job, Channel(descriptor, Path(environment["TMPDIR"]))))  # which skips Reverb's slow shutdown
