"""Which of HyTQ's two forms an iteration runs, and how cautiously."""

from typing import Any

from hytq.config.models import traits
from hytq.config.modes import InLanes, PricedCaution
from hytq.config.settings import LearnerSettings, Robustness
from hytq.learner.base import Learner
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.factory import make_learner
from hytq.learner.state import LearnerState
from hytq.training.learning import Learning
from hytq.training.levels import DETERMINISTIC, Caution


class Algorithms:
    def __init__(self, learning: Learning) -> None:
        self._learning = learning
        self._session = learning.session
        self._plan = learning.run.hytq
        self._traits = traits(self._plan.model)
        self.scalars: dict[str, float] = {}  # of the caution that was last chosen

    def learner(self, state: LearnerState) -> Learner:
        plan = self._plan
        settings = LearnerSettings(self._learning.fitting(), plan.policy_horizon, plan.share_steps, len(plan.uncertain))
        return make_learner(self._learning.window.wide, settings, state)

    def robustness(self, buffer: ReplayBuffer, deterministic: bool | None) -> Robustness:
        """`deterministic` is known in the first iteration, and later read from the reports."""
        robustness = self._learning.robustness(buffer.log, buffer.online)
        if isinstance(self._plan.caution, PricedCaution):
            caution = self._caution(self._plan.caution, deterministic)
            robustness = caution.applied(robustness, self._traits.descends)
            self.scalars = caution.scalars
        return robustness

    def _caution(self, priced: PricedCaution, deterministic: bool | None) -> Caution:
        plan = self._plan
        history = self._session.checkpoint.history
        deterministic = bool(history[0][DETERMINISTIC] if history else deterministic)
        if isinstance(plan.collection, InLanes):
            begun = self._session.last.get("steps/simulator", 0) >= plan.collection.anneal_steps / 2
        else:
            begun = len(history) >= (15 if self._traits.exact else 4)
        may_slip = priced.chooses_slip and not (self._learning.run.spaces.continuous or plan.uncertain)
        return Caution.following(history, deterministic, begun, may_slip)

    def record_caution(self, report: dict[str, Any]) -> None:
        """Keeps the caution of the iterate that is handed over, if the run has chosen it."""
        if isinstance(self._plan.caution, PricedCaution):
            lam = report.get("caution/lam")
            slip = report.get("caution/slip", 0.0) if self._plan.caution.chooses_slip else None
            dual = "closed-form" if lam and self._traits.descends else "fitted"
            self._learning.learn(divergence="kl" if lam else "none", lam=lam, dual=dual, slip=slip)
