"""What the benchmark scripts share: running the `hytq` command, reading its events, and printing tables."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from subprocess import DEVNULL, PIPE

from rich import box
from rich.console import Console
from rich.table import Table
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

ROOT = Path(__file__).resolve().parent.parent
HYTQ = [sys.executable, "-m", "hytq"]


class Failed(Exception):
    """A command ended with an error."""


def hytq(*arguments: object) -> float:
    """Runs the whole command, and returns its wall time in seconds."""
    return timed([*HYTQ, *arguments])["seconds"]


def timed(command: list[object], **environment: str) -> dict:
    """Returns a command's wall `seconds`, the `cpu_seconds` of it and its children, and what it `said`."""
    words = list(map(str, command))
    start = time.monotonic()
    with subprocess.Popen(words, stdout=DEVNULL, stderr=PIPE, text=True, env=os.environ | environment) as process:
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise Failed(f"{shlex.join(words)} failed:\n{said}")
    return {"seconds": time.monotonic() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime, "said": said}


def remembered(record: Path, measure: Callable[..., dict], *arguments: object) -> dict:
    """Calls `measure` and keeps its result in `record`, so that a second command goes on where the first stopped."""
    if not record.exists():
        record.parent.mkdir(parents=True, exist_ok=True)
        record.with_suffix(".partial").write_text(json.dumps(measure(*arguments)))
        record.with_suffix(".partial").replace(record)
    return json.loads(record.read_text())


def scalars(run: Path) -> dict[str, list[float]]:
    """Returns each TensorBoard scalar of a run, by iteration."""
    series = defaultdict(list)
    for path in sorted((run / "tensorboard").glob("events.*")):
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
