"""What `--real` changes about a run: its family, its simulator, and the weight of the log's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq.api.calibrating import calibrated
from hytq.calibration.verdict import listed, shown
from hytq.config.ranges import TAIL
from hytq.config.request import Config
from hytq.datasets.logs import Log
from hytq.runs.calibration import Calibration
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions

WORTH = 5  # of a real row, in simulated ones
LEAST_SHARE, MOST_SHARE = 0.05, 0.5
SETTLED = 0.02  # of its given range: no policy can tell the ends of a narrower interval apart


@dataclass(frozen=True)
class RealLog:
    config: Config
    calibration: Calibration
    rows: Transitions  # with the simulator's rewards, if the log has none
    notes: list[str]


def learn_from(sources: Sequence[Any], log: Log, config: Config, simulator: Simulator, tail: float | None) -> RealLog:
    """`log` is `sources` in the run's own spaces. `config` has its defaults, and `tail` is what the user gave."""
    calibration, rewards = calibrated(config, simulator, sources, training=True)
    summary, rows = calibration.summary, log.transitions
    notes = [*summary["notes"], *summary["verdict"]]
    if rewards is not None:
        rows = replace(rows, rewards=rewards.astype(np.float32))
        notes.append("the log has no rewards, so its rows take those of the calibrated simulator")
    if calibration.narrowed:
        ends = {name: [shown(end, *both) for end in both] for name, both in calibration.narrowed.items()}
        notes.append(
            f"the family is narrowed to {', '.join(f'{name}={low}:{high}' for name, (low, high) in ends.items())}"
        )
    if (correction := calibration.correction) and not correction.acts and config.history > 1:
        calibration = replace(calibration, summary=summary | {"corrected": False}, correction=None)
        notes.append("warning: the correction is left out, since --history needs rows that follow on from one another")
    elif correction:
        place = "each step of the simulator" if correction.acts else "the simulated rows, but not the printed returns"
        notes.append(f"a correction learned from the log changes {place}")

    unresolved = _unresolved_parameters(calibration)
    if calibration.family:
        tail = tail or (TAIL if unresolved else 1.0)
        if unresolved and tail < 1:
            notes.append(
                f"training for the worst {tail:.0%} of what the log leaves open, {listed(unresolved)}; --tail sets that"
            )
    if (share := config.offline_share) is None:
        episodes = (config.iterations or 1) * (config.episodes or 1) * (config.horizon or 1)
        simulated = config.anneal_steps or config.step_budget or episodes
        share = round(min(max(WORTH * len(rows) / (WORTH * len(rows) + simulated), LEAST_SHARE), MOST_SHARE), 2)
    notes.append(f"the {len(rows):,} real rows make up {share:.0%} of each batch; --offline-share sets that")
    return RealLog(
        config.updated(uncertain=calibration.family, tail=tail, offline_share=share), calibration, rows, notes
    )


def _unresolved_parameters(calibration: Calibration) -> list[str]:
    widths = {name: high - low for name, (low, high) in calibration.given.items()}
    names = [name for name, (low, high) in calibration.narrowed.items() if high - low > SETTLED * widths[name]]
    return names + ["the correction away from the log"] * (calibration.family != calibration.narrowed)
