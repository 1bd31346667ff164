"""The run's TensorBoard events."""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from string import ascii_lowercase
from typing import Any, cast

import tensorflow as tf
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
        self._folder, self._writer = folder, cast(Any, None)

    def config(self, config: Config, step: int) -> None:
        shown = config.model_dump(mode="json") | {
            name: concealed(getattr(config, name)) for name in ("env_args", "slurm")
        }
        # Indented, so that Markdown shows it as it is.
        text = "\n".join(f"    {line}" for line in json.dumps(shown, indent=1).splitlines())
        self._write(step, text_pb("config", text))
        # Every run has the same names and types, so that any two can be compared.
        if not (self._folder / "../../../sweep.json").exists():  # which has its own row for each setting
            self._write(step, hparams_pb({name: _cell(name, value) for name, value in shown.items()}))

    def scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        first = {
            f"0 overview/{ascii_lowercase[at]}. {name}": scalars.get(tag)
            for at, (tag, name) in enumerate(OVERVIEW.items())
        }
        first |= {f"0 overview/z. info: {tag[5:]}": x for tag, x in scalars.items() if tag.startswith("info/")}
        scalars = {**scalars, **{tag: x for tag, x in first.items() if x is not None}}
        self._write(step, Summary(value=[Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()]))

    def _write(self, step: int, summary: Summary) -> None:
        try:
            self._writer = self._writer or EventFileWriter(str(self._folder))
            self._writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
            self._writer.flush()
        except (OSError, tf.errors.OpError) as error:
            raise RunError(f"cannot write to {self._folder}: {getattr(error, 'message', error)}") from error


def _cell(name: str, value: Any) -> Any:
    if value is None and re.search(r"\b(int|float)\b", str(Config.model_fields[name].annotation)):
        return 0
    return value if isinstance(value, int | float | str) and not isinstance(value, bool) else json.dumps(value)
