"""robomimic's HDF5 files, which hold a group `data/demo_N` for each episode."""

import re

import h5py
import numpy as np

from hytq.datasets.formats import layouts
from hytq.datasets.messages import Source
from hytq.datasets.options import SUCCESS_NAMES, ReadOptions
from hytq.datasets.tables.table import Table


def demonstrations(file: h5py.File) -> list[h5py.Group]:
    data = file.get("data")
    names = [name for name in data if re.fullmatch(r"demo_\d+", name)] if isinstance(data, h5py.Group) else []
    return [data[name] for name in sorted(names, key=lambda name: (len(name), name))]


def table_of(name: str, file: h5py.File, options: ReadOptions) -> Table:
    """`dones` is set on every step at which the task is complete, and the recording goes on: only the last counts."""
    groups = demonstrations(file)
    wanted = (options.columns.get("success"), *SUCCESS_NAMES)
    success_key = next((key for key in wanted if key and (key in groups[0] or key in groups[0].attrs)), None)

    def episode(group: h5py.Group) -> layouts.Arrays:
        keys = ("obs" if "obs" in group else "states", "next_obs", "actions", "rewards")
        arrays = {key: group[key] for key in keys if key in group}
        if "dones" in group:
            arrays["dones"] = layouts.only_last(group["dones"][-1:].any(), len(group["dones"]))
        if success_key:  # an array, or one value for the whole demonstration
            marks = group.get(success_key, group.attrs.get(success_key, np.nan))
            arrays[success_key] = np.resize(np.ravel(marks), len(group["actions"]))
        return arrays

    arrays = layouts.end_to_end(name, map(episode, groups))
    source = Source(name, kind="array")
    if not success_key and "dones" in arrays and (marks := _successes_in_dones(groups)) is not None:
        arrays["success"] = marks
        source.note("its successes are the steps at which 'dones' is set")
    for key in arrays.keys() & {"obs", "next_obs"}:  # as columns of their own, from which --column can choose
        arrays |= {f"{key}.{part}": values for part, values in arrays.pop(key).items()}
    return Table.of(source, arrays)


def _successes_in_dones(groups: list[h5py.Group]) -> np.ndarray | None:
    """robomimic sets `dones` at success, or on each last step, or both. Last steps alone say nothing of success."""
    dones = [np.ravel(group["dones"]) != 0 for group in groups if len(group["dones"])]
    if all(flags[-1] for flags in dones):
        if not any(flags[:-1].any() for flags in dones):
            return None
        for flags in dones:
            flags[-1] = flags[-2:].all()
    return np.concatenate(dones)
