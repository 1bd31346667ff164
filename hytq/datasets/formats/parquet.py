"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet

from hytq.datasets.formats import frames
from hytq.datasets.messages import Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import check_size
from hytq.datasets.tables.table import Table


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_size(str(path), (file.metadata.num_rows,))
        yield frames.table_of_arrow(Source(str(path)), file.read(use_threads=False))
