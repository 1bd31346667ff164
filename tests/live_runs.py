"""Starting, watching and disturbing real `hytq` processes."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from preloading import Forked

from hytq.runs.folder import RunFolder

SIMULATORS = Path(__file__).with_name("toys.py")
HYTQ = [sys.executable, "-m", "hytq"]


def walk(**changes):
    """The settings of a small, quick run."""
    settings = {"env": f"{SIMULATORS}:Walk", "horizon": 8, "divergence": "kl", "lam": 2.0, "exploration": 0.5}
    return settings | {"episodes": 16, "iterations": 8} | changes


def flags(settings):
    pairs = [f"--env-arg={name}={value}" for name, value in settings.get("env_args", {}).items()]
    return pairs + [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if name != "env_args"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, what, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def finished(out):
    return RunFolder(out).read_checkpoint().iteration


def fingerprint(out):
    """Of the policy and of all the data collected."""
    files = [out / "policy.npz", *sorted((out / "online").glob("*.npz"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Command:
    """A running `hytq` command, which is killed when the `with` block ends."""

    def __init__(self, log, *arguments, prefix=(), env=None, cwd=None):
        self._log = log
        with log.open("w") as output:
            start = subprocess.Popen if prefix else Forked
            command = [*prefix, *HYTQ, *map(str, arguments)]
            self.process = start(command, stdout=output, stderr=output, env=os.environ | (env or {}), cwd=cwd)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def nodes(self, role):
        """The processes titled `hytq ROLE/N`."""
        nodes = []
        for child in self.descendants():
            with suppress(psutil.NoSuchProcess):
                if f"hytq {role}/" in " ".join(child.cmdline()):
                    nodes.append(child)
        return nodes

    def wait(self):
        return self.process.wait(180)


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@contextmanager
def two_hosts():
    """Two network namespaces, joined by one link and nothing else."""
    names = [f"hytq-{role}-{os.getpid()}" for role in ("head", "actors")]
    try:
        try:
            for name in names:
                ip("netns", "add", name)
            ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1])
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"192.0.2.{number}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", name, "link", "set", device, "up")
        yield names
    finally:
        for name in names if shutil.which("ip") else []:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)
