"""Writes a run's pictures as TensorBoard events, in a folder of their own."""

import io
import itertools
import math
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import gymnasium
import numpy as np
from PIL import Image
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.writer import FileWriter

from hytq.files import Arrays, under
from hytq.rollout.engine import play_on
from hytq.runs.folder import RunFolder
from hytq.scenarios import Scenarios
from hytq.simulators.batches import Outcome
from hytq.simulators.make import Simulator
from hytq.simulators.separate import SeparateBatch

# The most that a film has.
STEPS = 300
FRAMES = 100
SIDE = 240


def write(folder: RunFolder, factory: Callable[..., gymnasium.Env] | None) -> None:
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
    from hytq.reports import canvas  # Matplotlib is slow to import

    with canvas.styled():
        figure, panels = canvas.panels(len(losses))
        for axes, (tag, points) in zip(panels, losses.items(), strict=True):
            axes.plot(*points.T)
            axes.set(title=tag, xlabel="step h")
        return canvas.png(figure)


def _film(folder: RunFolder, factory: Callable[..., gymnasium.Env] | None) -> bytes | None:
    """Returns an animated GIF of one episode's start, or None if the simulator cannot draw itself."""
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
    stride = math.ceil(steps / FRAMES)
    filmed = itertools.cycle(range(stride))

    class Filmed(SeparateBatch):
        def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
            if next(filmed) == 0:
                frames.append(Image.fromarray(np.asarray(self.envs[0].render())))
                frames[-1].thumbnail((SIDE, SIDE))
            return super().step(live, actions)

    with closing(Filmed(replace(simulator, renders=True), policy.spaces, steps, lambda: None)) as batch:
        play_on(batch, policy, Scenarios.nominal(1, np.random.default_rng(0)), steps)
    buffer = io.BytesIO()
    milliseconds = max(20, 1000 * stride / rate)
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    return buffer.getvalue()
