"""Kills random nodes at random times, and counts the runs that end bit-identical to an undisturbed one."""

import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import typer
from harness import HYTQ, ROOT, hytq

from hytq.runs.folder import RunFolder

ROLES = ("actor", "actor", "learner", "replay", "launcher")  # the run's five processes that do work
RUN = [f"--env={ROOT / 'benchmarks' / 'slow_walk.py'}:SlowWalk", "--env-arg=sleep=0.002", "--horizon=10"]
RUN += ["--divergence=kl", "--model=linear", "--width=8", "--fit-steps=4", "--episodes=16"]
RUN += ["--launch=processes", "--actors=2", "--resume"]


def contents(run: Path) -> list[bytes]:
    return [path.read_bytes() for path in [run / "policy.npz", *sorted((run / "online").glob("*.npz"))]]


def family(launcher: psutil.Popen) -> dict[psutil.Process, str]:
    """Every process of the run, with its title."""
    found = {}
    with suppress(psutil.Error):
        for process in launcher.children(recursive=True):
            found[process] = " ".join(process.cmdline())
    return found


def running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def disturb(run: Path, kills: int, rng: random.Random, tally: Counter) -> None:
    """Kills `kills` processes of one run, starting it again whenever it stops. It is given no end of its own."""
    while kills:
        launcher = psutil.Popen(
            [*HYTQ, "train", f"--out={run}", *RUN, "--iterations=100000"], stderr=subprocess.DEVNULL
        )
        role = "actor"
        while kills and role == "actor":
            role, victims = rng.choice(ROLES), []
            while not victims:
                if launcher.poll() is not None:
                    raise SystemExit(f"the run in {run} stopped by itself with status {launcher.returncode}")
                titles = family(launcher)
                wanted = "learner" if role == "launcher" else role
                victims = [
                    process for process, title in titles.items() if f"hytq {wanted}/" in title and running(process)
                ]
                time.sleep(0.05)
            time.sleep(rng.uniform(0, 3))  # from start-up to several iterations in
            everyone, finished = family(launcher), RunFolder(run).read_checkpoint().iteration
            victim = launcher if role == "launcher" else rng.choice(victims)
            victim.kill()
            while running(victim):  # or it could be chosen again
                time.sleep(0.01)
            kills -= 1
            tally[f"kills of the {role}"] += 1
        if role == "actor":
            time.sleep(1)
            launcher.terminate()  # a background job ignores SIGINT
        launcher.wait(30)
        time.sleep(0.5)
        tally["processes left behind"] += sum(map(running, everyone))
        tally["finished iterations lost"] += max(0, finished - RunFolder(run).read_checkpoint().iteration)


def main(runs: int = 10, kills_per_run: int = 10, seed: int = 0) -> None:
    rng, tally = random.Random(seed), Counter()
    with tempfile.TemporaryDirectory() as folder:
        disturbed = [Path(folder) / str(number) for number in range(runs)]
        for run in disturbed:
            disturb(run, kills_per_run, rng, tally)
        iterations = 2 + max(RunFolder(run).read_checkpoint().iteration for run in disturbed)
        for run in [*disturbed, Path(folder) / "undisturbed"]:
            hytq("train", f"--out={run}", *RUN, f"--iterations={iterations}")
        identical = sum(contents(run) == contents(Path(folder) / "undisturbed") for run in disturbed)
    for name, count in sorted(tally.items()):
        print(f"{name}: {count}")
    print(f"{identical} of {runs} runs of {iterations} iterations ended bit-identical to the undisturbed one")
    raise typer.Exit(identical < runs)


if __name__ == "__main__":
    typer.run(main)
