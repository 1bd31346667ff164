"""HDF5 files, whose groups show which tool wrote them."""

from collections.abc import Iterator
from pathlib import Path

import h5py

from hytq.datasets.formats import layouts, minari, robomimic
from hytq.datasets.options import ReadOptions
from hytq.datasets.tables.table import Table


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    with h5py.File(path, "r") as file:
        if isinstance(file.get("episode_0"), h5py.Group):
            yield minari.table_of_hdf5(str(path), file)
        elif robomimic.demonstrations(file):
            yield robomimic.table_of(str(path), file, options)
        else:
            yield layouts.table_of(str(path), file)
