"""A trained run, read for judging: its data, how far it got, and its guarantee."""

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hytq import user_code
from hytq.config.models import traits
from hytq.config.modes import BuiltInPid, UsersController
from hytq.config.plan import HytqPlan
from hytq.config.request import LEVELS, Config
from hytq.evaluation import known
from hytq.evaluation.guarantee import Guarantee
from hytq.evaluation.scoring import Score
from hytq.evaluation.stress import StressTest
from hytq.exact.model import Model
from hytq.runs import stopping
from hytq.runs.folder import RunFolder
from hytq.runs.selection import LEARNER, robust_value
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions
from hytq.values import default_fail_reward


class TrainedRun:
    def __init__(self, path: str | os.PathLike) -> None:
        self.folder = RunFolder(path)
        checkpoint = self.folder.read_progress()
        run = self.folder.read_run().as_trained(checkpoint.learned)
        self.config = run.config
        self.plan = run.plan
        self.calibration = run.calibration
        self.base = run.base
        self.policy = self.folder.read_policy()
        self.outcome = self.folder.read_outcome()
        self.iterations = checkpoint.iteration
        self.history = checkpoint.history
        self._digests = run.digests

    def offline(self) -> Transitions:
        return self.folder.read_offline()

    def online(self) -> Iterator[Transitions]:
        return map(self.folder.read_online, range(self.iterations if self.config.algo == "hytq" else 0))

    @cached_property
    def fail_reward(self) -> float:
        if self.config.fail_reward is not None:
            return self.config.fail_reward
        parts = [self.offline(), *self.online()]
        return default_fail_reward(min(float(part.rewards.min(initial=0)) for part in parts))

    def is_of(self, env: str | None) -> bool:
        """Whether a simulator of the run's own name is surely the run's: in its place, or moved with no change."""
        if env is None or user_code.FACTORY in (env, self.config.env):
            return env is None
        return env == self.config.env or not user_code.changed(self._digests, "env", env)

    def notes(self, simulator: Simulator | None = None) -> list[str]:
        """Why the figures may not be those that the user expects of this run, on `simulator`."""
        notes = []
        env = str(self.config.env)
        if self.history and not stopping.reason(self.plan, self.history):
            notes.append(
                f"{self.folder.path} has not run all its iterations ({self.iterations} of {self.config.iterations}): "
                "this is its policy so far, and train --resume goes on"
            )
        if simulator and simulator.env == env and (changed := user_code.changed(self._digests, "env", env)):
            notes.append(f"{changed} has changed since this run was trained")
        return notes

    @property
    def improved(self) -> str | None:
        """The controller under its policy, as --against names one."""
        controller = self.plan.controller if isinstance(self.plan, HytqPlan) else None
        if isinstance(controller, UsersController):
            return self.folder.locate_controller(controller.improve)
        return "pid" if isinstance(controller, BuiltInPid) else None

    @property
    def breaks_ties(self) -> bool:
        """Whether the policy has a second value. Its config may only have allowed one."""
        return self.policy.breaks_ties

    def result(self, test: StressTest, scores: list[Score], fail_reward: float) -> dict[str, Any]:
        """What `eval --json` prints."""
        result: dict[str, Any] = {**test.summary(scores), "guarantee": None}
        if self.config.level is None or (self.outcome and self.outcome["handed_over"] != LEARNER):
            return result
        guarantee = Guarantee(self.config.chosen_divergence, self.config.level, self.plan.gamma, self.fail_reward)
        trained_on = known.known_model(replace(test.points[0].simulator, noise=self.config.noise), test.horizon)
        if trained_on is not None and self.policy.tabulates:
            with np.errstate(all="ignore"):
                value, floors = self._exactly(guarantee, trained_on, test, fail_reward)
            rows = [result["nominal_point"], *result["points"]]
            for at, floor in floors.items():
                rows[at]["guaranteed"] = floor if math.isfinite(floor) else None
            exact = True
            basis = f"The robust value is exact: P° is the simulator's known model, with noise {self.config.noise:g}."
        else:
            estimate = robust_value(self.config.select, self.history)
            value = estimate if estimate is not None and self.policy.horizon in (None, test.horizon) else math.nan
            exact = False
            basis = self._estimate_basis()
            guarantee = replace(guarantee, block=self.plan.lookahead)
        if math.isfinite(value):
            return result | {"guarantee": guarantee.to_json(value, basis, exact)}
        why = "the robust value overflows" if exact else "the learner has no robust value for this policy and horizon"
        return result | {"notes": [*result["notes"], f"no guarantee: {why}"]}

    def _exactly(
        self, guarantee: Guarantee, trained_on: Model, test: StressTest, fail_reward: float
    ) -> tuple[float, dict[int, float]]:
        """The robust value, and by point the return that it promises there, or NaN."""
        nominal = known.with_fail_state(trained_on, 0, self.fail_reward)
        floors = {}
        tables = list(known.tables(self.policy, trained_on, test.horizon))
        for at, point in enumerate(test.points):
            if point.model is not None and guarantee.gamma == 1:  # the points hold undiscounted returns
                shifted = known.with_fail_state(point.model, point.simulator.breakdown, fail_reward)
                promised = [guarantee.floor(nominal, shifted, test.horizon, table) for table in tables]
                floors[at] = float(np.array(promised, float).mean())
        return float(np.mean([guarantee.robust_value(nominal, test.horizon, table) for table in tables])), floors

    def _estimate_basis(self) -> str:
        """Why the learner's robust value is not exact."""
        source = (
            "exact only for the model that its data shows" if traits(self.config.model).exact else "from a fitted Q"
        )
        basis = f"The robust value is the learner's estimate, {source}, so the bound is one too."
        if self.policy.horizon is None:
            basis += " It is for episodes with no time limit."
        if self.config.slip:
            basis += f" It supposes that each later action slips with probability {self.config.slip:g}."
        if self.calibration:
            return f"{basis} P° pools the real log and the simulators that it allows, as training weighed them."
        if self.config.uncertain:
            return f"{basis} P° pools the family's simulators, as training weighed them."
        if self.config.noise and self.config.data:
            return f"{basis} P° is a mixture of the log's model and the simulator with noise {self.config.noise:g}."
        noise = f", with noise {self.config.noise:g}" if self.config.noise else ""
        return f"{basis} P° is the model that the training data came from{noise}."


def setting(config: Config) -> str:
    """The divergence and its level, as in `kl lam=30`."""
    divergence = config.chosen_divergence
    return divergence if config.level is None else f"{divergence} {LEVELS[divergence]}={config.level:g}"
