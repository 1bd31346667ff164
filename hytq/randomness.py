"""Random numbers that are a function of an episode's seed and step, and so do not depend on what runs beside it.

They come from a counter-based generator, whose hash is the finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
"""

from enum import IntEnum, auto
from functools import cache

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_SHIFTS = np.uint64(30), np.uint64(27), np.uint64(31)
_STEP = np.uint64(0xD1342543DE82EF95)
_STREAM = 1 << 32  # numbers that each stream has at a step


class Stream(IntEnum):
    """What the numbers are for. Streams are independent."""

    MEMBER = auto()
    SAMPLING = auto()
    DITHER = auto()
    EXPLORING = auto()
    POLICY_NOISE = auto()
    SLIPS = auto()
    BREAKDOWN = auto()
    READING_NOISE = auto()
    MISREADING = auto()
    ERRORS = auto()
    NEXT_SEED = auto()


def uniforms(stream: Stream, seeds: np.ndarray, h: np.ndarray | int = 0, width: int = 1) -> np.ndarray:
    """Returns [..., B, width] numbers in [0, 1) for [B] seeds at step `h`, which is one number or [..., B]."""
    keys = seeds.astype(np.uint64) * _GOLDEN + np.array(h, np.uint64, ndmin=1) * _STEP
    bits = np.add.outer(_counters(stream, width), keys)  # NumPy is quickest along a long last axis
    bits ^= bits >> _SHIFTS[0]
    bits *= _MULTIPLIERS[0]
    bits ^= bits >> _SHIFTS[1]
    bits *= _MULTIPLIERS[1]
    bits ^= bits >> _SHIFTS[2]
    bits >>= np.uint64(11)
    return (bits.view(np.int64) * 2.0**-53).transpose(*range(1, bits.ndim), 0)


@cache
def _counters(stream: Stream, width: int) -> np.ndarray:
    return np.arange(stream * _STREAM, stream * _STREAM + width, dtype=np.uint64) * _MULTIPLIERS[1]


def normals(stream: Stream, seeds: np.ndarray, h: np.ndarray | int, width: int) -> np.ndarray:
    """Returns [..., B, width] standard normal numbers in float32, by the Box-Muller transform."""
    pairs = (1 - uniforms(stream, seeds, h, 2 * width)).astype(np.float32)
    return np.sqrt(-2 * np.log(pairs)[..., :width]) * np.cos(np.float32(2 * np.pi) * pairs)[..., width:]


def next_seeds(seeds: np.ndarray) -> np.ndarray:
    return (uniforms(Stream.NEXT_SEED, seeds)[:, 0] * 2**31).astype(np.int64)
