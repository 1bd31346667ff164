"""The `cnn` function class. A convolution is written as patches times a matrix, which every array module can do."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hytq.errors import InputError
from hytq.files import Arrays
from hytq.policies.arrays import Array, ArrayModule, normalised_relu
from hytq.spaces import Spaces

FILTERS = 16
MOST_PLACES = 10  # along a side, of what the dense layer reads; a second convolution brings a larger image below it


class Convolutional:
    """One or two convolutions of each image, then a normalised dense layer that also reads the other inputs.

    Images of one size, such as the frames of --history, are the channels of one.
    """

    def __init__(self, spaces: Spaces) -> None:
        if not spaces.images:
            raise InputError(f"it needs an image, and {spaces.observation} has none")
        sizes = dict.fromkeys(image.shape[:2] for image in spaces.images)
        stacks = [np.dstack([image for image in spaces.images if image.shape[:2] == size]) for size in sizes]
        self._patches = [*map(_patches, stacks)]
        self._rest = np.setdiff1d(np.arange(spaces.num_inputs), np.concatenate([stack.ravel() for stack in stacks]))

    def init(self, rng: np.random.Generator, inputs: int, width: int) -> Arrays:
        weights = {}
        read = 0

        def layer(name: str, fan_in: int, fan_out: int) -> None:
            weights[f"w{name}"] = rng.normal(0, fan_in**-0.5, (fan_in, fan_out))
            weights[f"b{name}"] = np.zeros(fan_out)

        for number, patches in enumerate(self._patches):
            blocks, members, pixels = patches.shape
            layer(f"{number}.1", pixels, FILTERS)
            if members > 1:
                layer(f"{number}.2", members * FILTERS, 2 * FILTERS)
            read += blocks * _filters(members)
        layer("", read, width)
        if len(self._rest):
            weights["rest"] = rng.normal(0, len(self._rest) ** -0.5, (len(self._rest), width))
        return weights

    def features(self, xp: ArrayModule, weights: Arrays, x: Array) -> Array:
        def layer(name: str, values: Array, fan_in: int) -> Array:
            return xp.maximum(xp.reshape(values, (-1, fan_in)) @ weights[f"w{name}"] + weights[f"b{name}"], 0.0)

        maps = []
        for number, patches in enumerate(self._patches):
            blocks, members, pixels = patches.shape
            filtered = layer(f"{number}.1", xp.take(x, patches.ravel(), axis=1), pixels)
            if members > 1:
                filtered = layer(f"{number}.2", filtered, members * FILTERS)
            maps.append(xp.reshape(filtered, (-1, blocks * _filters(members))))
        hidden = xp.concatenate(maps, axis=1) @ weights["w"] + weights["b"]
        if len(self._rest):
            hidden = hidden + xp.take(x, self._rest, axis=1) @ weights["rest"]
        return normalised_relu(hidden, xp)


def _filters(members: int) -> int:
    """How many filters the last convolution has, given the places in a block."""
    return 2 * FILTERS if members > 1 else FILTERS


def _patches(image: np.ndarray) -> np.ndarray:
    """The inputs under each place of the first kernel, [blocks, places in a block, pixels].

    The second kernel covers one block, and blocks do not overlap, so it needs no patches of its own. A small image has
    a 3 × 3 kernel, and a large one a kernel of twice its stride. The last row and column are repeated to fill.
    """
    strides = [max(1, side // 20) for side in image.shape[:2]]
    kernels = [max(3, 2 * stride) for stride in strides]
    places = [-(-(side - k) // stride) + 1 for side, k, stride in zip(image.shape, kernels, strides, strict=False)]
    members = [1 if max(places) <= MOST_PLACES else -(-2 * count // MOST_PLACES) for count in places]
    blocks = [-(-count // size) for count, size in zip(places, members, strict=True)]
    image = np.pad(
        image, [(0, size * stride) for size, stride in zip(members, strides, strict=True)] + [(0, 0)], "edge"
    )
    windows = sliding_window_view(image, (*kernels, image.shape[2]))[:: strides[0], :: strides[1]]
    grid = windows[: blocks[0] * members[0], : blocks[1] * members[1]].reshape(
        blocks[0], members[0], blocks[1], members[1], -1
    )
    return grid.swapaxes(1, 2).reshape(blocks[0] * blocks[1], members[0] * members[1], -1).astype(np.int32)
