"""What a calibration takes from a log, and its limits."""

import numpy as np

from hytq.calibration.evidence import Evidence
from hytq.datasets.logs import Log
from hytq.errors import InputError
from hytq.spaces import Spaces, column_names

LEAST_ROWS = 24
MAX_INPUTS = 1000


def check_size(spaces: Spaces) -> None:
    if (inputs := spaces.num_inputs + max(spaces.num_actions, spaces.action_size)) > MAX_INPUTS:
        raise InputError(
            f"calibration takes at most {MAX_INPUTS:,} inputs, observations and actions together once one-hot, and "
            f"this simulator has {inputs:,}: train on the log with --data"
        )


def usable(log: Log, lags: int = 1) -> tuple[Evidence, np.ndarray]:
    """Every row, and which of them show what happened next."""
    rows = log.transitions
    evidence = Evidence.of(rows, log.spaces, lags, log.has_rewards)
    repeated = (evidence.columns == evidence.successors).all(axis=1)
    return evidence, rows.bootstraps & ~(rows.terminated & repeated)


def names_of(log: Log) -> list[str]:
    names = log.names or column_names(log.spaces.observation)
    return [*(f"observation{name}" if name[:1] in ("", "[") else name for name in names), "reward"]
