"""Times `eval` and `report` with no flags, through the command line and through Python, on small and large runs.

The runs are trained briefly, once, into the folder that is given. HalfCheetah never ends an episode early, so it takes
as long as a well-trained body would.
"""

import time
from functools import partial
from pathlib import Path

import typer
from harness import HYTQ, ROOT, hytq, show, timed

from hytq import evaluate, report

RUNS = {
    "shop": [f"--env={ROOT / 'examples' / 'shop.py'}:make", "--step-budget=3000"],
    "room": [f"--env={ROOT / 'hytq' / 'simulators' / 'tasks' / 'room.toml'}", "--search-steps=100000"],
    "HalfCheetah": ["--env=HalfCheetah-v5", "--step-budget=2000"],
}


def main(folder: Path) -> None:
    """Give it one core, with `taskset`, so that Python's figures count all the work."""
    rows = []
    for name, flags in RUNS.items():
        run = folder / name
        if not run.exists():
            hytq("train", *flags, f"--out={run}")
        for command, function in {"eval": evaluate, "report": partial(report, progress=False)}.items():
            by_command = timed([*HYTQ, command, run])["cpu_seconds"]
            started = time.process_time()
            function(run)
            rows.append([name, command, f"{by_command:.1f}", f"{time.process_time() - started:.1f}"])
    show(["run", "command", "CPU seconds, command line", "CPU seconds, Python"], rows)


if __name__ == "__main__":
    typer.run(main)
