"""Times reading a log, through `hytq data inspect` and in Python. `docs/benchmarks.md` holds the figures.

python benchmarks/reading_logs.py [--rows 1000 1000000] [--formats npz csv]
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FORMATS = ["npz", "h5", "parquet", "csv", "jsonl"]
LENGTH = 100  # steps an episode


def write(path: Path, count: int) -> None:
    """Writes a log with four observation columns, in which every other episode terminates."""
    import h5py
    import numpy as np
    import pandas as pd
    import pyarrow
    import pyarrow.csv

    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(count), LENGTH)
    observations = rng.standard_normal((count, 4), np.float32)
    last = step == LENGTH - 1
    steps = {
        "action": rng.integers(2, size=count),
        "reward": rng.random(count, np.float32),
        "terminated": last & (episode % 2 == 0),
        "truncated": last & (episode % 2 == 1),
    }
    columns = {f"observation_{index}": column for index, column in enumerate(observations.T)}
    table = pd.DataFrame({"episode": episode, "step": step, **columns, **steps})
    match path.suffix:
        case ".npz":
            np.savez(path, observations=observations, **steps)
        case ".h5":
            with h5py.File(path, "w") as file:
                file.update({"observations": observations, **steps})
        case ".parquet":
            table.to_parquet(path)
        case ".csv":
            pyarrow.csv.write_csv(pyarrow.table(table), path)
        case ".jsonl":
            table.to_json(path, orient="records", lines=True, double_precision=8)


def time_command(path: Path, count: int) -> tuple[float, float]:
    """Returns the CPU seconds and the peak megabytes of the whole command, with its start-up."""
    command = [sys.executable, "-m", "hytq", "data", "inspect", str(path), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        _, status, usage = os.wait4(process.pid, 0)
        out, err = process.communicate()
    if status or json.loads(out)["episodes"] != count // LENGTH:
        raise SystemExit(f"inspect misread {path.name}: {out}{err}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def time_call(path: Path) -> float:
    """Returns the CPU seconds of the call by which `hytq.train` reads a log, once its imports are done."""
    from hytq.config.request import Config
    from hytq.datasets.logs import read_logs

    small = path.with_stem("small")
    write(small, LENGTH * 2)
    read_logs([small], Config())
    start = time.process_time()
    read_logs([path], Config())
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000], help=f"multiples of {LENGTH}")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    print("| Format | Rows | File, MB | Command, CPU s | Python, CPU s | Command's peak, MB |")
    print("|---|---|---|---|---|---|")
    # A child's peak memory starts from its parent's, so this process never holds a log itself.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for kind in arguments.formats:
            for count in arguments.rows:
                with tempfile.TemporaryDirectory() as folder:
                    path = Path(folder) / f"log.{kind}"
                    worker.submit(write, path, count).result()
                    command_seconds, peak = time_command(path, count)
                    call_seconds = worker.submit(time_call, path).result()
                    size = path.stat().st_size / 1e6
                cells = f"{kind} | {count:,} | {size:.3g} | {command_seconds:.2f} | {call_seconds:.2g} | {peak:,.0f}"
                print(f"| {cells} |", flush=True)


if __name__ == "__main__":
    main()
