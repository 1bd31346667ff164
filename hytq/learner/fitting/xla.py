"""The learner's options for XLA, kept from any other XLA in the process, such as a JAX simulator's."""

import os

import tensorflow as tf

# XLA may put sums in the order that suits its vector instructions, which saves a seventh of a fit, and no more.
_REORDERING = "--xla_cpu_enable_fast_math=true " + " ".join(
    f"--xla_cpu_fast_math_honor_{rule}=true" for rule in ("nans", "infs", "functions", "division")
)
_PLAIN_SUMS = "--xla_disable_hlo_passes=tree_reduction_rewriter"  # that pass sums in blocks of 32, which is slower


def configure() -> None:
    """TensorFlow's XLA reads XLA_FLAGS once, so they are set for one small compilation, and then put back."""
    before = os.environ.get("XLA_FLAGS")
    os.environ["XLA_FLAGS"] = f"{_REORDERING} {_PLAIN_SUMS} {before or ''}"
    try:
        tf.function(tf.negative, jit_compile=True)(1.0)
    finally:
        del os.environ["XLA_FLAGS"]
        os.environ.update({} if before is None else {"XLA_FLAGS": before})
