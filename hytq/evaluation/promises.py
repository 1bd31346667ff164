"""The guarantee of a trained run: exact where the simulator's model is known, and else the learner's estimate."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from hytq.config.request import LEVELS
from hytq.config.settings import Table
from hytq.evaluation import known
from hytq.evaluation.guarantee import Guarantee
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.stress import StressTest
from hytq.exact.model import Model
from hytq.files import Json
from hytq.runs.selection import LEARNER


@dataclass(frozen=True)
class Promise:
    guarantee: Json | None = None
    floors: dict[int, float | None] = field(default_factory=dict)  # by point; None where it breaks a condition
    notes: tuple[str, ...] = ()


def promise_of(run: TrainedRun, test: StressTest) -> Promise:
    config = run.config
    if config.level is None or (run.outcome and run.outcome["handed_over"] != LEARNER):
        return Promise()
    guarantee = Guarantee(config.chosen_divergence, config.level, run.plan.gamma, run.fail_reward)
    trained_on = known.known_model(replace(test.nominal.simulator, noise=config.noise), test.spaces, test.horizon)
    if trained_on and run.policy.tabulates and guarantee.divergence in LEVELS:
        with np.errstate(all="ignore"):
            return _exact(run, test, guarantee, trained_on)
    value = run.robust_value
    if value is None or not math.isfinite(value) or run.policy.horizon not in (None, test.horizon):
        return Promise(notes=("no guarantee: the learner has no robust value for this policy and horizon",))
    return Promise(replace(guarantee, block=run.plan.lookahead).to_json(value, _basis_of_estimate(run)))


def _exact(run: TrainedRun, test: StressTest, guarantee: Guarantee, trained_on: Model) -> Promise:
    nominal = known.with_fail_state(trained_on, 0, run.fail_reward)
    tables = list(known.tables(run.policy, trained_on, test.horizon))
    value = float(np.mean([guarantee.robust_value(nominal, test.horizon, table) for table in tables]))
    if not math.isfinite(value):
        return Promise(notes=("no guarantee: the robust value overflows",))
    floors = {}
    for index, point in enumerate(test.points):
        if point.model and guarantee.gamma == 1:  # the points hold undiscounted returns
            shifted = known.with_fail_state(point.model, point.simulator.breakdown, test.fail_reward)
            by_table = [guarantee.floor(nominal, shifted, test.horizon, table) for table in tables]
            floor = float(np.array(by_table, float).mean())
            floors[index] = floor if math.isfinite(floor) else None
    basis = f"The robust value is exact: P° is the simulator's known model, with noise {run.config.noise:g}."
    return Promise(guarantee.to_json(value, basis, exact=True), floors)


def _basis_of_estimate(run: TrainedRun) -> str:
    """Returns why the learner's robust value is not exact, and what P° is."""
    is_table = isinstance(run.plan.fitting, Table)
    source = "exact only for the model that its data shows" if is_table else "from a fitted Q"
    basis = f"The robust value is the learner's estimate, {source}, so the bound is one too."
    if run.policy.horizon is None:
        basis += " It is for episodes with no time limit."
    if run.plan.slip:
        basis += f" It supposes that each later action slips with probability {run.plan.slip:g}."
    if run.calibration:
        return f"{basis} P° pools the real log and the simulators that it allows, as training weighed them."
    if run.family:
        return f"{basis} P° pools the family's simulators, as training weighed them."
    noise = f", with noise {run.config.noise:g} in the simulator" if run.config.noise else ""
    return f"{basis} P° is the model that the training data came from{noise}."
