"""LeRobot's data sets, of versions 2 and 3: a folder with `meta/info.json`, and a row a frame in Parquet files."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hytq.datasets.formats import frames
from hytq.datasets.messages import Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import check_size
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_NAMES = {"episode_index": "episode", "frame_index": "step", "timestamp": "time (s)", "next.reward": "reward"}


def read(folder: Path, options: ReadOptions) -> Iterator[Table]:
    """Reads the columns of numbers. Cameras are left out, whether they are stored as videos or as pictures."""
    info = json.loads((folder / "meta" / "info.json").read_bytes())
    paths = sorted(folder.glob("data/*/[!._]*.parquet"))
    count = sum(pyarrow.parquet.read_metadata(path).num_rows for path in paths)
    if not count or count < info.get("total_frames", 0):
        raise InputError(f"{folder} holds {count:,} frames in data/*/*.parquet, fewer than it should: is it cut off?")
    check_size(str(folder), (count,))
    keys = [column.name for column in pyarrow.parquet.read_schema(paths[0]) if not pa.types.is_struct(column.type)]
    steps = pa.concat_tables(pyarrow.parquet.ParquetFile(path).read(keys) for path in paths)
    # `next.done` also closes an episode that was merely cut off, and either flag may be set on the last few frames.
    last = np.diff(steps["episode_index"], append=-1) != 0
    succeeded = last & ("next.success" in keys and np.asarray(steps["next.success"], bool))
    if "next.done" in keys and "next.success" not in keys:
        flags = {"done": last & np.asarray(steps["next.done"], bool)}
    else:
        flags = {"terminated": succeeded, "truncated": last & ~succeeded}
    parts = [key for key in keys if key.startswith("observation.")]
    names = _NAMES | ({parts[0]: "observation"} if len(parts) == 1 else {})
    columns = {names.get(key, key): steps[key] for key in keys if key != "next.done"}
    source = Source(str(folder))
    source.note("only its numbers are read, and none of its videos or pictures")
    yield frames.table_of_arrow(source, pa.table(columns | flags))
