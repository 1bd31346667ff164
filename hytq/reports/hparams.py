"""A sweep's results for TensorBoard's HParams view: a row a setting, averaged over its seeds."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from hytq import files
from hytq.evaluation.comparison import Entry


def write(folder: Path, entry: Entry) -> None:
    """An event file a seed, which replaces that of an earlier evaluation."""
    for run, result in zip(entry.runs, entry.results, strict=True):
        config = run.config
        setting = hparams_pb({"divergence": config.chosen_divergence, "level": config.level or 0}, trial_id=entry.name)
        scalars = [
            Summary.Value(tag=f"stress/{key}", simple_value=result[key]) for key in ("nominal", "worst", "average")
        ]
        events = [Event(file_version="brain.Event:2"), Event(summary=setting), Event(summary=Summary(value=scalars))]
        with files.atomic(folder / f"seed-{config.seed}" / "events.out.tfevents.0.hytq") as file:
            for event in events:
                event.wall_time, event.step = time.time(), run.iterations
                RecordWriter(file).write(event.SerializeToString())
