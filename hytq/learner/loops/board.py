"""The run's TensorBoard events."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from hytq.config.concealing import concealed
from hytq.config.request import Config
from hytq.errors import RunError

MAX_CURVES = 20  # for one quantity by h; a longer horizon is shown in this many bands


class Board:
    def __init__(self, folder: Path) -> None:
        self._folder, self._writer = folder, cast(Any, None)

    def config(self, config: Config, iteration: int) -> None:
        shown = config.model_dump(mode="json") | {
            name: concealed(getattr(config, name)) for name in ("env_args", "slurm")
        }
        # Indented, so that Markdown shows it as it is.
        text = "\n".join(f"    {line}" for line in json.dumps(shown, indent=1).splitlines())
        self._write(iteration, text_pb("config", text))

    def scalars(self, iteration: int, scalars: Mapping[str, float]) -> None:
        self._write(iteration, Summary(value=[Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()]))

    def _write(self, iteration: int, summary: Summary) -> None:
        try:
            self._writer = self._writer or EventFileWriter(str(self._folder))
            self._writer.add_event(Event(wall_time=time.time(), step=iteration, summary=summary))
            self._writer.flush()
        except (OSError, tf.errors.OpError) as error:
            raise RunError(f"cannot write to {self._folder}: {getattr(error, 'message', error)}") from error


def banded(by_step: Mapping[str, Mapping[int, float]], horizon: int) -> dict[str, float]:
    """Tags such as `loss_q_by_h/025`: the mean over the band of steps that starts at h = 25."""
    width, result = -(-horizon // MAX_CURVES), {}
    for tag, series in by_step.items():
        for first in range(0, horizon, width):
            if band := [series[h] for h in range(first, first + width) if h in series]:
                result[f"{tag.replace('/', '_')}_by_h/{first:0{len(str(horizon))}d}"] = float(np.mean(band))
    return result
