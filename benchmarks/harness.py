"""What the benchmark scripts share: running the `hytq` command, reading its events, and printing tables."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

ROOT = Path(__file__).resolve().parent.parent
HYTQ = [sys.executable, "-m", "hytq"]


def hytq(*arguments: object) -> float:
    """Runs the whole command, and returns its wall time in seconds."""
    return timed([*HYTQ, *arguments])


def timed(command: list[object], **environment: str) -> float:
    start = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return time.monotonic() - start


def scalars(run: Path) -> dict[str, list[float]]:
    """Each TensorBoard scalar of a run, by iteration."""
    series = defaultdict(list)
    for path in sorted((run / "tensorboard").iterdir()):
        reader = pywrap_tensorflow.PyRecordReader_New(str(path))
        while True:
            try:
                reader.GetNext()
            except errors.OutOfRangeError:
                break
            for value in Event.FromString(reader.record()).summary.value:
                series[value.tag].append(value.simple_value)
    return series


def show(headings: list[str], rows: list[list[object]]) -> None:
    """Prints a Markdown table."""
    table = Table(*headings, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=200, markup=False).print(table)
