"""Starts a run again and again under load, and counts the starts that do not reach their first batch of episodes.

Each start is a fork of this process, which has made the program's imports, and nothing starts a crashed one again.
With `stall.c` preloaded, every thread that starts another loses the processor at once, which widens races at start-up.
"""

import importlib
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import typer
from harness import ROOT, hytq

from hytq.launch import entry, ports
from hytq.launch.job import Channel, Job
from hytq.processes import ending

WALK = [f"--env={ROOT / 'benchmarks' / 'slow_walk.py'}:SlowWalk", "--env-arg=sleep=0", "--horizon=10"]


def program(job: Job, scratch: Path) -> None:
    from hytq.launch.program import run

    os.setsid()
    os.environ.update(HYTQ_TOKEN="benchmark", TMPDIR=str(scratch), no_grpc_proxy="localhost")
    tempfile.tempdir = None
    output = os.open(scratch / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os._exit(run(job, Channel(output, scratch)))


def start(template: Path, launch: str) -> str:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ports.reserved(None) as (port, _):
        scratch = Path(folder)
        deadline = time.monotonic() + 60
        run = shutil.copytree(template, scratch / "run")
        process = multiprocessing.get_context("fork").Process(
            target=program, args=(Job(launch, 1, run, 10, port), scratch)
        )
        process.start()
        while not (started := (run / "online" / "000000.npz").exists()) and process.is_alive():
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
        fate = "hung" if process.exitcode is None else ending(process.exitcode)
        if process.exitcode is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        if "starting another" in (scratch / "output").read_text():
            return "lost an actor"
        return "started" if started else fate


def spin() -> None:
    while True:
        pass


def main(starts: int = 200, load: int = os.cpu_count() or 1) -> None:
    """Half the starts are on threads, and half on processes. `load` busy processes run beside them."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder) / "log.npz"
        template = Path(folder) / "run"
        hytq("data", "collect", *WALK, "--episodes=50", f"--out={log}")
        hytq("train", *WALK, f"--data={log}", "--episodes=1", "--iterations=1", f"--out={template}")
        (template / "checkpoint.npz").unlink()
        shutil.rmtree(template / "online")
        for _ in range(load):
            multiprocessing.Process(target=spin, daemon=True).start()
        entry.load()
        importlib.import_module("hytq.launch.launchpad_program")
        tally = Counter(start(template, ("threads", "processes")[number % 2]) for number in range(starts))
    print(*(f"{fate}: {count}" for fate, count in tally.items()), f"load average {os.getloadavg()[0]:.1f}", sep="\n")
    raise typer.Exit(tally["started"] < starts)


if __name__ == "__main__":
    typer.run(main)
