"""What `--real` changes about a run: its family, its simulator, and the weight of the log's rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq.api.calibrating import calibrated
from hytq.api.request import digest, read
from hytq.calibration import intake
from hytq.calibration.verdict import listed, shown
from hytq.config.plan import hytq_plan
from hytq.config.ranges import TAIL
from hytq.config.request import Config
from hytq.datasets.encoding.actions import MissingMasks
from hytq.runs.calibration import Calibration
from hytq.simulators.make import Description, Simulator
from hytq.transitions import Transitions

WORTH = 5  # of a real row, in simulated ones
LEAST_SHARE = 0.05
MOST_SHARE = 0.5
SETTLED = 0.04  # of its given range: no policy can tell the ends of a narrower family apart


@dataclass(frozen=True)
class RealLog:
    config: Config
    calibration: Calibration
    rows: Transitions  # those that are trained on, with the simulator's rewards if the log has none
    notes: list[str]


def learn_from(
    sources: Sequence[Any], config: Config, simulator: Simulator, described: Description, tail: float | None
) -> RealLog:
    """`config` has its defaults, and `tail` is what the user gave."""
    calibration, rewards = calibrated(config, simulator, sources, training=True)
    summary = calibration.summary
    share = config.offline_share
    notes = [*summary["notes"], *summary["verdict"]]
    if calibration.narrowed:
        ends = {name: [shown(end, *both) for end in both] for name, both in calibration.narrowed.items()}
        notes.append(f"the family is {', '.join(f'{name}={low}:{high}' for name, (low, high) in ends.items())}")
    if calibration.correction:
        notes.append("a correction learned from the log changes each step of the simulator")
    if calibration.series:
        notes.append(f"each episode plays a segment of the log's {listed(calibration.series.names)}")
    family = config.uncertain | calibration.family
    unresolved = _unresolved_parameters(calibration)
    if family:
        tail = tail or (TAIL if unresolved else 1.0)
        if unresolved and tail < 1:
            notes.append(
                f"training for the worst {tail:.0%} of what the log leaves open, {listed(unresolved)}; --tail sets that"
            )

    usable = summary["transitions"] and not config.limit and not config.improves
    if (rows := _steps(sources, config, simulator, described) if usable else None) is None:
        rows = Transitions.empty(described.spaces)
        notes.append(
            "the log's own rows are not trained on, since they do not show whole steps of the simulator's problem"
        )
    else:
        if rewards is not None:
            rows = replace(rows, rewards=rewards.astype(np.float32))
            notes.append("the log has no rewards, so its rows take those of the calibrated simulator")
        if share is None:
            plan = hytq_plan(config)
            simulated = config.anneal_steps or config.step_budget or plan.iterations * plan.collection.iteration_steps
            share = round(min(max(WORTH * len(rows) / (WORTH * len(rows) + simulated), LEAST_SHARE), MOST_SHARE), 2)
        notes.append(f"the {len(rows):,} real rows make up {share:.0%} of each batch; --offline-share sets that")
    config = config.updated(uncertain=family, tail=tail if family else None, offline_share=share)
    return RealLog(config, calibration, rows, notes)


def real_digest(sources: Sequence[Any], config: Config, simulator: Simulator, described: Description) -> str:
    if (rows := _steps(sources, config, simulator, described)) is None:
        unmasked = replace(described, spaces=replace(described.spaces, masked=False))
        rows = intake.read(config.updated(action_mask=False), simulator, unmasked, sources, ()).log.transitions
    return digest(rows)


def _steps(sources: Sequence[Any], config: Config, simulator: Simulator, described: Description) -> Transitions | None:
    """The log as rows to train on, or None if it lacks a part of them."""
    if not (config.observed or config.disturbance or simulator.plant):
        with suppress(MissingMasks):
            return read(sources, config, described, needs_rewards=False).transitions
    return None


def _unresolved_parameters(calibration: Calibration) -> list[str]:
    widths = {name: np.ptp(found["range"]) for name, found in calibration.summary["parameters"].items()}
    names = [name for name, (low, high) in calibration.narrowed.items() if high - low > SETTLED * widths[name]]
    return names + ["the correction away from the log"] * (calibration.family != calibration.narrowed)
