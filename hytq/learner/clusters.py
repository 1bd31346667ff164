"""A compiled call that can use several cores: a plain graph, whose nodes are clusters that XLA compiles one by one.

XLA runs a cluster on one thread, and TensorFlow runs independent clusters side by side, so the bits do not depend on
the number of cores. Each tensor that leaves a cluster costs microseconds, so a network's twenty travel as one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from hytq.learner.fitting.function_class import Examples, map_fields
from hytq.learner.state import Fit, Snapshot
from hytq.learner.target_policies import BackupInputs

LARGE = 4096  # entries, from which a tensor costs more to copy than to pass alone


def as_cluster(function: Callable) -> Callable:
    """Returns the function as a node for `as_graph`. The graph may pass its networks on, but cannot look into them."""

    def cluster(*arguments: object) -> object:
        return _packed(function(*_unpacked(arguments, tf)), tf)

    return tf.function(cluster, autograph=False, jit_compile=True)


def as_graph(function: Callable) -> Callable:
    """Compiles a function that calls clusters. It takes and returns NumPy's arrays, with any number of examples."""
    graph = tf.function(function, autograph=False)

    def call(*arguments: object) -> object:
        packed = _packed(arguments, np)
        results = graph.get_concrete_function(*map(_of_any_length, packed))(*packed)
        return _unpacked(map_fields(np.asarray, results), np)

    return call


def _of_any_length(argument: object) -> object:
    if not isinstance(argument, Examples):
        return argument
    return map_fields(lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), argument)


@dataclass(frozen=True)
class _Layout:
    shapes: tuple[tuple[int, ...], ...]
    structure: object = field(compare=False)


@dataclass(frozen=True)
class _Packed:
    """Some float32 tensors. The small ones lie end to end in one vector, and the large ones are not copied."""

    layout: _Layout
    tensors: tuple[tf.Tensor, ...]  # that vector, and then the large ones

    def __tf_flatten__(self) -> tuple[_Layout, tuple[tf.Tensor, ...]]:
        return self.layout, self.tensors

    @classmethod
    def __tf_unflatten__(cls, layout: _Layout, tensors: tuple[tf.Tensor, ...]) -> "_Packed":
        return cls(layout, tensors)


def _packed(fields: Any, xp: ModuleType) -> Any:
    if not isinstance(fields, Fit | Snapshot | BackupInputs | dict):
        return _map_parts(_packed, fields, xp)
    tensors = tf.nest.flatten(fields)
    small = [xp.reshape(tensor, [-1]) for tensor in tensors if math.prod(tensor.shape) < LARGE]
    large = [tensor for tensor in tensors if math.prod(tensor.shape) >= LARGE]
    vector = np.concatenate(small, dtype=np.float32) if xp is np else tf.concat(small, 0)
    layout = _Layout(tuple(tuple(tensor.shape) for tensor in tensors), map_fields(lambda _: None, fields))
    return _Packed(layout, (vector, *large))


def _unpacked(fields: Any, xp: ModuleType) -> Any:
    if not isinstance(fields, _Packed):
        return _map_parts(_unpacked, fields, xp)
    vector, *large = fields.tensors
    tensors = []
    for shape in fields.layout.shapes:
        size = math.prod(shape)
        if size >= LARGE:
            tensors.append(large.pop(0))
        else:
            tensors.append(xp.reshape(vector[:size], shape))
            vector = vector[size:]
    return tf.nest.pack_sequence_as(fields.layout.structure, tensors)


def _map_parts(function: Callable, fields: Any, xp: ModuleType) -> Any:
    """Applies the function to each part of a tuple, named or not. It leaves anything else as it is."""
    if not isinstance(fields, tuple):
        return fields
    return getattr(fields, "_make", tuple)(function(part, xp) for part in fields)
