"""Which of HyTQ's two forms an iteration runs, and how cautiously."""

from dataclasses import replace
from typing import Any

from hytq.config.models import traits
from hytq.config.request import Config
from hytq.config.settings import Passes, Robustness, part
from hytq.learner.building import function_class
from hytq.learner.continuing import Continuing
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.hytq import Hytq
from hytq.learner.levels import DETERMINISTIC, Caution
from hytq.learner.loops.session import Session
from hytq.policies.functions import Standardiser


class Algorithms:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._algorithm: tuple[Robustness, Any] | None = None
        self.scalars: dict[str, float] = {}  # of the caution that was last chosen

    @property
    def _config(self) -> Config:
        return self._session.run.config

    def functions(self, soft: bool) -> FunctionClass:
        spaces, parameters = self._session.window.wide, len(self._config.uncertain)
        return function_class(self._session.fitting(), spaces, Standardiser.identity(spaces), soft, parameters)

    def current(self, cache: Cache, deterministic: bool | None) -> tuple[Any, float]:
        """The algorithm, and its level. It is compiled anew only when more than the level has changed.

        `deterministic` is known in the first iteration, and later read from the reports.
        """
        session, own = self._session, traits(self._config.model)
        robustness = session.robustness(cache.offline, cache.online)
        if "divergence" in session.run.derived:
            caution, may_slip = self._caution(deterministic), "slip" in session.run.derived
            plain = replace(robustness, divergence="none", level=1.0, slip=0.0 if may_slip else robustness.slip)
            robustness = caution.applied(plain, own.descends)
            self.scalars = caution.scalars
        if self._algorithm is None or replace(self._algorithm[0], level=robustness.level) != robustness:
            spaces, config = session.window.wide, self._config
            if config.backups:
                self._algorithm = robustness, Continuing(spaces, self.functions(soft=True), robustness, own)
            else:
                functions = self.functions(soft=False)
                self._algorithm = robustness, Hytq(spaces, functions, robustness, part(Passes, config), own.averages)
        return self._algorithm[1], robustness.level

    def _caution(self, deterministic: bool | None) -> Caution:
        config, history = self._config, self._session.checkpoint.history
        deterministic = bool(history[0][DETERMINISTIC] if history else deterministic)
        if config.lanes:
            begun = self._session.last.get("steps/simulator", 0) >= (config.anneal_steps or 0) / 2
        else:
            begun = len(history) >= (15 if traits(config.model).exact else 4)
        run = self._session.run
        may_slip = "slip" in run.derived and not (run.spaces.continuous or config.uncertain)
        return Caution.following(history, deterministic, begun, may_slip)

    def record_caution(self, report: dict[str, Any]) -> None:
        """The stored config describes the policy that is handed over."""
        lam = report.get("caution/lam")
        changes = {"divergence": "kl" if lam else "none", "lam": lam}
        changes |= {"slip": report.get("caution/slip", 0.0)} if "slip" in self._session.run.derived else {}
        if any(getattr(self._config, name) != value for name, value in changes.items()):
            self._session.update(
                **changes, dual="closed-form" if lam and traits(self._config.model).descends else "fitted"
            )
