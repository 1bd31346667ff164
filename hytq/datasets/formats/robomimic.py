"""robomimic's HDF5 files, which hold a group `data/demo_N` for each episode."""

import re

import h5py

from hytq.datasets.formats import layouts
from hytq.datasets.messages import Source
from hytq.datasets.tables.table import Table


def demonstrations(file: h5py.File) -> list[h5py.Group]:
    data = file.get("data")
    names = [name for name in data if re.fullmatch(r"demo_\d+", name)] if isinstance(data, h5py.Group) else []
    return [data[name] for name in sorted(names, key=lambda name: (len(name), name))]


def table_of(name: str, file: h5py.File) -> Table:
    """`dones` is set on every step at which the task is complete, and the recording goes on: only the last counts."""

    def episode(group: h5py.Group) -> layouts.Arrays:
        keys = ("obs" if "obs" in group else "states", "next_obs", "actions", "rewards")
        arrays = {key: group[key] for key in keys if key in group}
        if "dones" in group:
            arrays["dones"] = layouts.only_last(group["dones"][-1:].any(), len(group["dones"]))
        return arrays

    arrays = layouts.end_to_end(name, map(episode, demonstrations(file)))
    for key in arrays.keys() & {"obs", "next_obs"}:  # as columns of their own, from which --column can choose
        arrays |= {f"{key}.{part}": values for part, values in arrays.pop(key).items()}
    return Table.of(Source(name, kind="array"), arrays)
