"""Image observations: kept as bytes, convolved, learned from and exported."""

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from learning import improved
from scipy.signal import correlate

from hytq.exports import onnx_file
from hytq.policies import networks
from hytq.policies.memory import Window
from hytq.spaces import Spaces
from hytq.transitions import Transitions


@pytest.mark.parametrize("channels_first", [False, True])
def test_patches_times_a_matrix_are_a_convolution(channels_first):
    rng = np.random.default_rng(0)
    image, shape = rng.random((7, 9, 2)), (2, 7, 9) if channels_first else (7, 9, 2)
    network = networks.network("cnn", Spaces(Box(0, 255, shape, np.uint8), Discrete(2)))
    weights = network.init(rng, 126, 4) | {"w": np.eye(5 * 7 * 16), "b": 0}
    given = np.moveaxis(image, 2, 0) if channels_first else image
    maps = [correlate(image, kernel.reshape(3, 3, 2), "valid")[..., 0] for kernel in weights["w0.1"].T]
    expected = np.maximum(np.stack(maps, axis=-1), 0).ravel()
    found = network.features(np, weights, given.reshape(1, -1))[0]
    np.testing.assert_allclose(found, expected / np.sqrt(np.mean(expected**2)), atol=1e-4)


def test_frames_of_a_history_are_channels_and_stay_bytes():
    wide = Window(Spaces(Box(0, 255, (84, 84), np.uint8), Discrete(2)), 4).wide
    weights = networks.first_weights("cnn", np.random.default_rng(0), wide, 8, 2)
    assert (wide.dtype, weights["w0.1"].shape, weights["w"].shape) == (np.uint8, (8 * 8 * 4, 16), (5 * 5 * 32, 8))


def test_an_image_in_a_dict_is_kept_as_bytes_learned_from_and_exported(tmp_path):
    # The right action says whether the spot is in the upper half, unless the switch turns that round.
    rng, count = np.random.default_rng(0), 1500
    spaces = Spaces(Dict({"camera": Box(0, 255, (14, 14), np.uint8), "switch": Box(-1, 1, (1,))}), Discrete(2))
    (y, x), switch = rng.integers(13, size=(2, count)), rng.choice([-1.0, 1.0], (count, 1), p=[0.3, 0.7])
    camera = rng.integers(30, size=(count, 14, 14), dtype=np.uint8)
    for down, right in np.ndindex(2, 2):
        camera[np.arange(count), y + down, x + right] = 255
    seen, best = {"camera": camera, "switch": switch}, (y < 6) ^ (switch[:, 0] < 0)
    frames, actions, yes = (
        spaces.frames(spaces.columns(seen)),
        rng.integers(2, size=count, dtype=np.int32),
        np.ones(count),
    )
    data = Transitions.of(frames, actions, actions == best, frames, yes, 0 * yes, 0 * yes, yes)
    assert data.frames.itemsize == 14 * 14 + 4
    policy = improved(
        data, spaces, horizon=1, model="cnn", width=16, fit_steps=600, learning_rate=5e-3, divergence="none"
    ).policy
    assert (policy.act(seen, 0) == best).mean() > 0.95
    onnx_file.write(policy, tmp_path / "policy.onnx")
    inputs = {"observation": spaces.columns(seen), "h": np.zeros(1, np.int64)}
    assert (onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)[0] == policy.act(seen, 0)).all()
