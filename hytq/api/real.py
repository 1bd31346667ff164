"""What `--real` changes about a run: its family, its simulator, and the weight of the log's rows."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hytq.api.calibrating import calibrated
from hytq.api.request import digest, read
from hytq.calibration import intake
from hytq.calibration.intake import Sources
from hytq.calibration.verdict import Sentences, listed, shown
from hytq.config.plan import hytq_plan
from hytq.config.ranges import TAIL
from hytq.config.request import Config
from hytq.datasets.encoding.actions import MissingMasks
from hytq.runs.calibration import Calibration
from hytq.simulators.description import Description
from hytq.simulators.make import Simulator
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
    sources: Sources, config: Config, simulator: Simulator, described: Description, tail: float | None
) -> RealLog:
    """Calibrates the simulator for a run. `config` has its defaults, and `tail` is what the user gave."""
    calibration, rewards = calibrated(config, simulator, sources, training=True)
    notes = [*_of_calibration(calibration)]
    family = config.uncertain | calibration.family
    unresolved = _unresolved_parameters(calibration)
    tail = tail or (TAIL if unresolved else 1.0)
    if unresolved and tail < 1:
        notes.append(
            f"training for the worst {tail:.0%} of what the log leaves open, {listed(unresolved)}; --tail sets that"
        )

    share = config.offline_share
    usable = calibration.summary["transitions"] and not config.limit and not config.improves
    rows = _steps(sources, config, simulator, described) if usable else None
    if rows is None:
        rows = Transitions.empty(described.spaces)
        notes.append(
            "the log's own rows are not trained on, since they do not show whole steps of the simulator's problem"
        )
    else:
        if rewards is not None:
            rows = replace(rows, rewards=rewards.astype(np.float32))
            notes.append("the log has no rewards, so its rows take those of the calibrated simulator")
        if share is None:
            simulated = hytq_plan(config).schedule.planned_steps
            share = round(min(max(WORTH * len(rows) / (WORTH * len(rows) + simulated), LEAST_SHARE), MOST_SHARE), 2)
        notes.append(f"the {len(rows):,} real rows make up {share:.0%} of each batch; --offline-share sets that")
    config = config.updated(uncertain=family, tail=tail if family else None, offline_share=share)
    return RealLog(config, calibration, rows, notes)


def _of_calibration(calibration: Calibration) -> Sentences:
    yield from calibration.summary["notes"]
    yield from calibration.summary["verdict"]
    ranges = [f"{name}={':'.join(shown(end, *ends) for end in ends)}" for name, ends in calibration.narrowed.items()]
    if ranges:
        yield f"the family is {', '.join(ranges)}"
    if calibration.correction:
        yield "a correction learned from the log changes each step of the simulator"
    if calibration.series:
        yield f"each episode plays a segment of the log's {listed(calibration.series.names)}"


def real_digest(sources: Sources, config: Config, simulator: Simulator, described: Description) -> str:
    if (rows := _steps(sources, config, simulator, described)) is None:
        unmasked = replace(described, spaces=replace(described.spaces, masked=False))
        rows = intake.read(config.updated(action_mask=False), simulator.plant, unmasked, sources).log.transitions
    return digest(rows)


def _steps(sources: Sources, config: Config, simulator: Simulator, described: Description) -> Transitions | None:
    """Returns the log as rows to train on, or None if it lacks a part of them."""
    if not (config.observed or config.disturbance or simulator.plant):
        with suppress(MissingMasks):
            return read(sources, config, described, needs_rewards=False).transitions
    return None


def _unresolved_parameters(calibration: Calibration) -> list[str]:
    parameters = calibration.summary["parameters"].items()
    names = [name for name, fitted in parameters if np.ptp(fitted["family"]) > SETTLED * np.ptp(fitted["range"])]
    if calibration.correction:
        names.append("the correction away from the log")
    return names
