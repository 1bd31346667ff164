"""A sweep's results for TensorBoard's HParams view: a row a setting, averaged over its seeds."""

from pathlib import Path

from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from hytq.errors import RunError
from hytq.evaluation.comparison import Entry


def write(folder: Path, entry: Entry) -> None:
    """An event file a seed, which replaces that of an earlier evaluation."""
    for run, result in zip(entry.runs, entry.results, strict=True):
        config, place = run.config, folder.absolute() / f"seed-{run.config.seed}"
        columns = {"divergence": config.chosen_divergence, "level": config.level or 0, "slip": config.slip or 0}
        # Not `add_hparams`, which cannot name the row that several seeds share.
        row = hparams_pb(columns | {"tail": config.tail or 0}, trial_id=entry.name)
        try:
            for stale in place.glob("events.out.tfevents.*"):
                stale.unlink()
            with SummaryWriter(str(place)) as writer:
                writer.file_writer.add_summary(Summary.FromString(row.SerializeToString()))
                for key in ("nominal", "worst", "average"):
                    writer.add_scalar(f"stress/{key}", result[key], run.iterations)
        except OSError as error:
            raise RunError(f"cannot write {place}: {error.strerror}") from error
