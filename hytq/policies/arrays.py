"""The arrays that a policy works on.

A policy is written once, against an array module `xp`. That is NumPy when it acts, and the tracer of `exports` when it
is exported. The tracer's tensors stand in for arrays: they have an array's operators, `dtype` and `astype`.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeAlias, cast

import numpy as np

Array: TypeAlias = np.ndarray
Operand: TypeAlias = Array | float
Mask: TypeAlias = Array | None  # bool [B, actions], with an allowed action in each row; None allows them all
Rows: TypeAlias = np.ndarray | slice

NOTHING = np.zeros((0, 0), np.float32)  # a memory, or a part of one, with no columns


_Unary = Callable[[Array], Array]


class _Reduction(Protocol):
    def __call__(self, values: Array, /, axis: int, keepdims: bool) -> Array: ...


class ArrayModule(Protocol):
    """The part of NumPy that hytq's policies use. All of it can be traced, and mypy refuses the rest."""

    abs: _Unary
    cos: _Unary
    exp: _Unary
    floor: _Unary
    sqrt: _Unary
    tanh: _Unary
    maximum: Callable[[Operand, Operand], Array]
    minimum: Callable[[Operand, Operand], Array]
    clip: Callable[[Array, Operand, Operand], Array]
    where: Callable[[Array, Operand, Operand], Array]
    reshape: Callable[[Array, tuple[int, ...]], Array]
    max: _Reduction
    mean: _Reduction
    sum: _Reduction

    def argmax(self, values: Array, /, axis: int) -> Array: ...
    def asarray(self, values: Array, dtype: type | None = None, /) -> Array: ...
    def concatenate(self, arrays: list[Array], /, axis: int) -> Array: ...
    def take(self, values: Array, indices: Array, /, axis: int) -> Array: ...


NUMPY = cast(ArrayModule, np)


def split(memory: Array, widths: Mapping[str, int], xp: ArrayModule) -> dict[str, Array]:
    """Returns the columns of a memory in named parts, [B, width] each."""
    parts = {}
    start = 0
    for name, width in widths.items():
        parts[name] = sliced(memory, start, start + width, xp)
        start += width
    return parts


def sliced(values: Array, start: int, end: int, xp: ArrayModule) -> Array:
    """Returns `values[:, start:end]`. The tracer has no slices, and C has no empty arrays."""
    if xp is NUMPY:
        return values[:, start:end]
    return xp.take(values, np.arange(start, end), axis=1) if end > start else NOTHING


def joined(parts: Iterable[Array], xp: ArrayModule) -> Array:
    """Undoes `split`, in float32. NumPy keeps each column in one piece, which is much quicker for narrow parts."""
    present = [part for part in parts if part is not NOTHING]
    if xp is not NUMPY:
        return xp.concatenate([part.astype(np.float32) for part in present], axis=1)
    shape = len(present[0]), sum(part.shape[1] for part in present)
    return np.concatenate(present, axis=1, out=np.empty(shape, np.float32, order="F"))


def clipped(values: Array, low: Operand, high: Operand, xp: ArrayModule) -> Array:
    return xp.minimum(xp.maximum(values, low), high)  # several times quicker than NumPy's clip on small arrays


def normalised_relu(hidden: Array, xp: ArrayModule) -> Array:
    """Returns the ReLU of each row after RMS normalisation."""
    return xp.maximum(hidden, 0.0) * (1 / xp.sqrt(xp.mean(hidden * hidden, axis=1, keepdims=True) + 1e-6))


def softmax(logits: Array, xp: ArrayModule) -> Array:
    odds = xp.exp(logits - xp.max(logits, axis=1, keepdims=True))
    return odds / xp.sum(odds, axis=1, keepdims=True)


def rows_of(values: Array | None, rows: Rows) -> Array | None:
    return None if values is None else values[rows]
