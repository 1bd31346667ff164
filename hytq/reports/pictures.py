"""Writes a run's pictures as TensorBoard events, in a folder of their own."""

import io
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.writer import FileWriter

from hytq.files import Arrays, under
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator
from hytq.simulators.separate import SeparateBatch
from hytq.simulators.stepping.rollout import Following, Moment, rollout

# The most that a film has.
STEPS = 300
FRAMES = 100
SIDE = 240


def write(folder: RunFolder, factory: Callable[..., Any] | None) -> None:
    checkpoint = folder.read_checkpoint()

    def add(tag: str, encoded: bytes) -> None:
        width, height = Image.open(io.BytesIO(encoded)).size
        image = Summary.Image(height=height, width=width, colorspace=3, encoded_image_string=encoded)
        with closing(
            FileWriter(str(folder.tensorboard / "pictures"), filename_suffix=f".{os.getpid()}-{len(tag)}")
        ) as writer:
            step = int(checkpoint.history[-1]["steps/simulator"]) if checkpoint.history else 0
            writer.add_summary(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    if losses := under("by_step", checkpoint.state):
        add("loss/by_step", _losses(losses))
    if film := _film(folder, factory):
        add("0 overview/the greedy policy", film)


def _losses(losses: Arrays) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure((3.2 * len(losses), 2.6), dpi=100, layout="constrained")
    for axes, (tag, points) in zip(figure.subplots(1, len(losses), squeeze=False)[0], losses.items(), strict=True):
        axes.plot(*points.T)
        axes.set(title=tag, xlabel="step h")
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def _film(folder: RunFolder, factory: Callable[..., Any] | None) -> bytes | None:
    """An animated GIF of one episode's start."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    run = folder.read_run()
    policy = folder.read_policy()
    simulator = Simulator.of(run.config, factory)
    steps = min(run.hytq.horizon, STEPS)
    frames: list[Image.Image] = []
    with closing(simulator.make()) as env:
        modes = env.metadata.get("render_modes", ())
        rate = env.metadata.get("render_fps") or 30
    if "rgb_array" not in modes:
        return None
    choose = Following(policy)
    stride = -(-steps // FRAMES)

    def filming(now: Moment) -> np.ndarray:
        if not now.h % stride:
            frames.append(frame := Image.fromarray(np.asarray(batch.envs[0].render())))
            frame.thumbnail((SIDE, SIDE))
        return choose(now)

    with closing(SeparateBatch(replace(simulator, renders=True), policy.spaces, steps, lambda: None)) as batch:
        rollout(batch, filming, episodes=1, horizon=steps, seed=0, record=False)
    pace = max(20, 1000 * stride / rate)
    frames[0].save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:], duration=pace, loop=0)
    return buffer.getvalue()
