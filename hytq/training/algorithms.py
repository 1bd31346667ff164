"""Which of HyTQ's two forms an iteration runs, and how cautiously."""

from dataclasses import replace
from typing import Any

from hytq.config.models import traits
from hytq.config.modes import InLanes, PricedCaution, StationaryQ
from hytq.config.settings import Robustness
from hytq.learner.building import function_class
from hytq.learner.continuing import Continuing
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.hytq import Hytq
from hytq.policies.functions import Standardiser
from hytq.training.learning import Learning
from hytq.training.levels import DETERMINISTIC, Caution


class Algorithms:
    def __init__(self, learning: Learning) -> None:
        self._learning = learning
        self._session = learning.session
        self._plan = learning.run.hytq
        self._traits = traits(self._plan.model)
        self._compiled: tuple[Robustness, Continuing | Hytq] | None = None
        self.scalars: dict[str, float] = {}  # of the caution that was last chosen

    def functions(self, soft: bool) -> FunctionClass:
        spaces = self._learning.window.wide
        inputs = Standardiser.identity(spaces)
        return function_class(self._learning.fitting(), spaces, inputs, soft, len(self._plan.uncertain))

    def current(self, cache: Cache, deterministic: bool | None) -> tuple[Any, float]:
        """The algorithm, and its level. It is compiled anew only when more than the level has changed.

        `deterministic` is known in the first iteration, and later read from the reports.
        """
        robustness = self._learning.robustness(cache.offline, cache.online)
        if isinstance(self._plan.caution, PricedCaution):
            caution = self._caution(self._plan.caution, deterministic)
            robustness = caution.applied(robustness, self._traits.descends)
            self.scalars = caution.scalars
        if self._compiled is None or replace(self._compiled[0], level=robustness.level) != robustness:
            self._compiled = robustness, self._algorithm(robustness)
        return self._compiled[1], robustness.level

    def _algorithm(self, robustness: Robustness) -> Continuing | Hytq:
        spaces = self._learning.window.wide
        if isinstance(self._plan.form, StationaryQ):
            return Continuing(spaces, self.functions(soft=True), robustness, self._traits)
        return Hytq(spaces, self.functions(soft=False), robustness, self._plan)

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
