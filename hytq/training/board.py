"""The run's TensorBoard events."""

import json
import re
import textwrap
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from string import ascii_lowercase

from tensorboard.compat import tf  # which loads TensorFlow only when it is used
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from hytq.config.concealing import concealed
from hytq.config.request import Config
from hytq.errors import RunError

# TensorBoard opens on the group whose name sorts first. These tags are repeated there, in this order.
OVERVIEW = {
    "return/greedy": "greedy return",
    "return/greedy_deviation": "deviation of the greedy return",
    "return/shifted": "return under a shift",
    "episode/length": "episode length",
    "limits/broken": "share of episodes past a limit",
    "limits/multiplier": "the limits' multiplier",
    "search/return": "return in the search",
    "search/broken": "share past a limit in the search",
    "search/multiplier": "the search's multiplier",
    "tables/log_share": "the log's share of a batch",
    "idle/learner": "the learner's idle share",
    "idle/actors": "the actors' idle share",
    "actors/queue": "tickets waiting for an actor",
    "actors/policy_lag": "policy lag, in steps",
}


class Board:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def config(self, config: Config, step: int) -> None:
        """Writes the settings as text, and as a row of the table of runs."""
        settings = config.model_dump(mode="json")
        settings |= {name: concealed(getattr(config, name)) for name in ("env_args", "slurm")}
        code_block = textwrap.indent(json.dumps(settings, indent=1), "    ")
        self._write(step, text_pb("config", code_block))
        if not (self._folder / "../../../sweep.json").exists():  # a sweep has its own row for each setting
            self._write(step, hparams_pb({name: _cell(name, value) for name, value in settings.items()}))

    def scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        shown = dict(scalars)
        for letter, tag in zip(ascii_lowercase, OVERVIEW, strict=False):
            if tag in scalars:
                shown[f"0 overview/{letter}. {OVERVIEW[tag]}"] = scalars[tag]
        for tag in scalars:
            if tag.startswith("info/"):
                shown[f"0 overview/z. info: {tag.removeprefix('info/')}"] = scalars[tag]
        self._write(step, Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in shown.items()]))

    @cached_property
    def _writer(self) -> EventFileWriter:
        return EventFileWriter(str(self._folder))

    def _write(self, step: int, summary: Summary) -> None:
        try:
            self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
            self._writer.flush()
        except (OSError, tf.errors.OpError) as error:
            raise RunError(f"cannot write to {self._folder}: {getattr(error, 'message', error)}") from error


def _cell(name: str, value: object) -> float | str:
    """Returns a setting as the table takes it. A column has one type in every run, so that any two can be compared."""
    if value is None and re.search(r"\b(int|float)\b", str(Config.model_fields[name].annotation)):
        return 0
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        return value
    return json.dumps(value)
