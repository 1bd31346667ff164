"""Measures the CPU time and peak memory of `hytq data inspect` as a log grows. `docs/benchmarks.md` holds the figures.

python benchmarks/inspect_scaling.py [--rows 1000000 10000000] [--formats npz csv]
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FORMATS = ["npz", "h5", "parquet", "csv", "jsonl"]
LENGTH = 100  # steps an episode


def write(path: Path, count: int) -> None:
    """A log with four observation columns, in which every other episode terminates."""
    import h5py
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    episode, step = np.divmod(np.arange(count), LENGTH)
    observations, last = rng.standard_normal((count, 4), np.float32), step == LENGTH - 1
    shared = {"action": rng.integers(2, size=count), "reward": rng.random(count, np.float32)}
    shared |= {"terminated": last & (episode % 2 == 0), "truncated": last & (episode % 2 == 1)}
    if path.suffix == ".npz":
        np.savez(path, observations=observations, **shared)
        return
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update({"observations": observations, **shared})
        return
    columns = {f"observation_{index}": column for index, column in enumerate(observations.T)}
    table = pa.table({"episode": episode, "step": step, **columns, **shared})
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        with path.open("w") as file:
            for batch in table.to_batches(100_000):
                pairs = [
                    pc.binary_join_element_wise(f'"{name}"', batch[name].cast(pa.string()), ":")
                    for name in table.column_names
                ]
                file.writelines(f"{{{line}}}\n" for line in pc.binary_join_element_wise(*pairs, ",").to_pylist())


def measure(path: Path, count: int) -> tuple[float, float]:
    """CPU seconds and peak megabytes of the whole command, start-up included."""
    command = [sys.executable, "-m", "hytq", "data", "inspect", str(path), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        _, status, usage = os.wait4(process.pid, 0)
        out, err = process.communicate()
    if status or json.loads(out)["episodes"] != -(-count // LENGTH):
        raise SystemExit(f"inspect misread {path.name}: {out}{err}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 3_000_000, 10_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    print("| Format | Rows | File, MB | CPU seconds | Peak memory, MB |\n|---|---|---|---|---|")
    for kind in arguments.formats:
        for count in arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / f"log.{kind}"
                # In a process of its own, since a child's peak memory starts from its parent's.
                writer = multiprocessing.Process(target=write, args=(path, count))
                writer.start()
                writer.join()
                seconds, peak = measure(path, count)
                print(
                    f"| {kind} | {count:,} | {path.stat().st_size / 1e6:,.0f} | {seconds:.1f} | {peak:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
