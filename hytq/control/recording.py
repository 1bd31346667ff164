"""The offline rows of a run with a regulator: its log as departures from the controller, and the controller's own."""

from dataclasses import replace

import numpy as np

from hytq.control.rig import Rig
from hytq.rollout.regulated import as_departures
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Exploration, Options
from hytq.training.session import Candidates, Session
from hytq.transitions import Transitions

RECORDED_STEPS = 12_800
DEPARTURES = 0.1  # in half of the episodes: the deviation of a continuous departure, or the chance of a discrete one
_STREAM = 11  # of random numbers


def record_controller(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Replaces the folder's log with rows of the wide problem, unless an earlier launch has."""
    run = session.run
    log = session.folder.read_offline()
    if log[:1].observations.shape[1] == run.spaces.num_columns:
        return candidates
    parts = [_logged(session, log)] if len(log) else []
    if run.hytq.improves or not run.plan.learns:
        parts.append(_recorded(session, runner))
    session.folder.write_offline(Transitions.concatenate([*filter(len, parts)] or [Transitions.empty(run.spaces)]))
    return candidates


def _logged(session: Session, log: Transitions) -> Transitions:
    base = session.base
    if base.controller:
        base = replace(base, controller=session.folder.locate_controller(base.controller))
    rows = as_departures(base, log)
    if left_out := len(log) - len(rows):
        session.say(f"{left_out:,} logged rows depart further than --authority, and are left out")
    limits = session.run.hytq.limits
    return rows.with_extras(excess=limits.excess({}, rows.next_observations) if limits else None)


def _recorded(session: Session, runner: Runner) -> Transitions:
    """Small departures show a critic what they are worth, and the search scales its inputs by these rows."""
    plan = session.run.hytq
    departures = np.repeat([0, DEPARTURES], max(2, RECORDED_STEPS // 2 // plan.horizon))
    count = len(departures)
    if session.run.spaces.continuous:
        exploration = Exploration.of(count, dither=departures)
    else:
        exploration = Exploration.of(count, uniform=departures)
    scenarios = Rig.of(session, runner).draw(count, np.random.default_rng([plan.seed, _STREAM]))
    return runner.gather(runner.start(session.base, scenarios, Options(rows=True, wide=True), exploration)).recorded
