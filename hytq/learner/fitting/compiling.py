"""Calling a traced function at less cost than `tf.function` does."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def compiled(function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    """`tf.function` for a state and nests of arrays, traced once for each set of the arrays' shapes.

    TensorFlow's own dispatch adds over a millisecond to a fit of three or four (`benchmarks/learner.py dispatch`), so
    this goes straight to the traced function. The entry that it uses is private, and TensorFlow's version is pinned.
    """
    traces: dict[tuple, tuple[Any, Any]] = {}

    def trace(arguments: Any, tensors: list[tf.Tensor]) -> tuple[Any, Any]:
        results = []

        def flat(*given: tf.Tensor) -> list[tf.Tensor]:
            rest = iter(given)
            leaves = [leaf if leaf is None else next(rest) for leaf in tf.nest.flatten(arguments)]
            results.append(function(*tf.nest.pack_sequence_as(arguments, leaves)))
            return tf.nest.flatten(results[-1])

        return tf.function(flat, autograph=False, jit_compile=xla).get_concrete_function(*tensors), results[-1]

    def call(*arguments: Any) -> Any:
        leaves = [leaf for leaf in tf.nest.flatten(arguments) if leaf is not None]
        tensors = [leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf) for leaf in leaves]
        shapes = (len(leaves), *(leaf.shape for leaf in tf.nest.flatten(arguments[1:]) if leaf is not None))
        if shapes not in traces:
            traces[shapes] = trace(arguments, tensors)
        concrete, structure = traces[shapes]
        return tf.nest.pack_sequence_as(structure, concrete._call_flat(tensors, concrete.captured_inputs))

    return call
