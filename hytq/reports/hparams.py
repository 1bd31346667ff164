"""A sweep's results for TensorBoard's HParams view: a row for each setting, averaged over its seeds."""

from pathlib import Path

from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboardX import SummaryWriter
from tensorboardX.proto.summary_pb2 import Summary

from hytq.errors import RunError
from hytq.evaluation.comparison import Entry


def write(folder: Path, entry: Entry) -> None:
    """Writes an event file for each seed, which replaces that of an earlier evaluation."""
    for run, seed in zip(entry.runs, entry.seeds, strict=True):
        place = folder.absolute() / f"seed-{run.plan.seed}"
        columns = {"divergence": run.config.chosen_divergence, "slip": run.plan.slip}
        # Each column needs a number in every row, so 0 stands for no level and for no family.
        columns["level"] = 0 if run.config.level is None else run.config.level
        columns["tail"] = run.plan.tail if entry.family else 0
        # Not `add_hparams`, which cannot name the row that several seeds share.
        row = hparams_pb(columns, trial_id=entry.name)
        try:
            for stale in place.glob("events.out.tfevents.*"):
                stale.unlink()
            with SummaryWriter(str(place)) as writer:
                writer.file_writer.add_summary(Summary.FromString(row.SerializeToString()))
                for key in ("nominal", "worst", "average"):
                    writer.add_scalar(f"stress/{key}", getattr(seed, key), run.iterations)
        except OSError as error:
            raise RunError(f"cannot write {place}: {error.strerror}") from error
