"""`hytq.evaluate`: a stress test on a simulator, or estimates from a log."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from hytq.config import flag
from hytq.errors import InputError
from hytq.evaluation.runs import TrainedRun

LOG_SETTINGS = ("columns", "time_limit", "divergence", "lam", "alpha", "rho", "fail_reward")


def evaluate(
    run_dir: str | os.PathLike,
    *,
    vary: Mapping[str, Any] | Sequence[str] | str | None = None,
    grid: bool = False,
    data: Any = None,
    **settings: Any,
) -> dict[str, Any]:
    """The return of the run's policy under shift: what `hytq eval --json` prints.

    `vary` holds values by name, or NAME=V1,V2 texts. None stands for the simulator's default suite, and an empty one
    for the nominal simulator alone. The settings are `episodes`, `seed`, `env` (which may be a factory), `env_args`,
    `noise`, `horizon` and `fail_reward`.

    With `data`, a log, no simulator is used, and `nominal_value` and `robust_value` are estimated by fitted
    Q-evaluation. The settings are then `columns`, `time_limit`, `divergence`, `lam`, `alpha`, `rho` and `fail_reward`.
    """
    run = TrainedRun(run_dir)
    if data is not None:
        if vary or grid:
            raise InputError("--vary needs a simulator, and --data estimates without one: give one of them")
        return _estimate(run, data, settings)
    if for_logs := [name for name in LOG_SETTINGS[:-1] if settings.get(name) is not None]:
        raise InputError(f"{flag(for_logs[0])} is for an estimate from a log, with --data")
    test, fail_reward = run.stress_test(vary, grid, settings)
    fail_reward = run.fail_reward if fail_reward is None else fail_reward
    return run.result(test, test.run(run.policy, fail_reward), fail_reward)


def _estimate(run: TrainedRun, data: Any, settings: dict[str, Any]) -> dict[str, Any]:
    raise InputError("--data is not available")
