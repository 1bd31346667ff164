"""MATLAB's `.mat` files: up to version 7 through SciPy, and version 7.3, which is HDF5, through h5py."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from hytq.datasets.messages import Source
from hytq.datasets.options import ReadOptions
from hytq.datasets.rows import check_size
from hytq.datasets.tables import cells
from hytq.datasets.tables.table import Table
from hytq.errors import InputError

_NUMERIC_CLASSES = (b"double", b"single", b"int", b"uint", b"logical")


def read(path: Path, options: ReadOptions) -> Iterator[Table]:
    """Each vector is a column, and a matrix `x` gives the columns `x_1`, `x_2`, …, each along its longer side."""
    arrays = _variables(path)
    if not arrays:
        raise InputError(
            f"{path} holds no arrays of numbers. Only MATLAB can read its objects, such as a table or a timeseries: "
            'save their columns, as with s = table2struct(T, "ToScalar", true); save("log.mat", "-struct", "s")'
        )
    last_names = Counter(name.rpartition(".")[2] for name in arrays)
    columns = {}
    for full_name, array in arrays.items():
        name = full_name.rpartition(".")[2]
        if last_names[name] > 1:
            name = full_name
        if array.ndim == 1:
            columns[name] = cells.column_of(array)
        else:
            signals = min(array.T, array, key=len)
            columns |= {f"{name}_{number}": cells.column_of(signal) for number, signal in enumerate(signals, 1)}
    yield Table.of(Source(str(path)), columns)


def _variables(path: Path) -> dict[str, np.ndarray]:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return dict(_arrays(path, "", file))
    try:
        for name, shape, _ in scipy.io.whosmat(path):
            check_size(f"{path}: {name!r}", shape)
        return dict(_arrays(path, "", scipy.io.loadmat(path, simplify_cells=True)))
    except scipy.io.matlab.MatReadError as error:
        raise ValueError(error) from error


def _arrays(path: Path, name: str, value: object) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the vectors and matrices of real numbers within a variable. A struct's field is named `struct.field`."""
    if isinstance(value, list):  # an array of structs, such as Simulink's `signals`
        value = dict(enumerate(value, 1))
    if isinstance(value, Mapping):
        for key, part in value.items():
            if not str(key).startswith(("#", "__")):  # MATLAB's and SciPy's own bookkeeping
                yield from _arrays(path, f"{name}.{key}".lstrip("."), part)
        return
    if isinstance(value, h5py.Dataset) and "MATLAB_empty" not in value.attrs:
        check_size(f"{path}: {name!r}", value.shape)
        if np.bytes_(value.attrs.get("MATLAB_class", "double")).startswith(_NUMERIC_CLASSES):
            value = value[()].T.squeeze()  # MATLAB stores a matrix column by column
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1 and value.ndim <= 2:
        yield name, value.astype(value.dtype.newbyteorder("="))
