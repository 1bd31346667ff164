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
    """The arguments are the launcher's process id, a socket to it, and a private folder in which it leaves the job."""
    die_with_parent(int(sys.argv[1]))
    setproctitle("hytq program")  # its first call must come before the environment changes
    load()
    from hytq.launch.program import run

    with socket.socket(fileno=int(sys.argv[2])) as launcher:
        log, *_held = socket.recv_fds(launcher, 1, 8)[1]
    for stream in (sys.stdout, sys.stderr):
        os.dup2(log, stream.fileno())
    with (path := Path(sys.argv[3]) / "job").open("rb") as order:
        path.unlink()  # it holds the token, and a killed launcher leaves its folder behind
        sys.path[:], environment = pickle.load(order)  # first, since the job may name the caller's modules
        os.environ.update(environment)
        os._exit(run(*pickle.load(order)))  # exiting at once skips Reverb's slow shutdown
