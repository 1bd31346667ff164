"""How cautious the backup is, where the user has not said: a level that is searched for by what it costs.

The level doubles while the cautious policy earns nearly what the plain one does, and is bisected once it does not.
"""

from dataclasses import dataclass, replace

from hytq.config.models import traits
from hytq.config.modes import PricedCaution
from hytq.config.settings import NO_CAUTION, Robustness
from hytq.runs.learned import Caution, Progress
from hytq.runs.run import Run
from hytq.runs.selection import is_affordable

SLIP = 0.1  # at a level of 1
RECENT = 4  # validations, after which a level that cost too much may be tried again


@dataclass(frozen=True)
class LevelSearch:
    """KL reweights outcomes that can happen. A deterministic simulator has only one, so there the caution is a slip."""

    by_slip: bool

    @classmethod
    def of(cls, run: Run) -> "LevelSearch | None":
        """Returns None if the backup has no caution to choose.

        Continuous actions have the perturbations, and KL or a slip on top only lowers their return, under shifts too.
        In a family, validation visits too few plants to tell what a slip costs the hardest.
        """
        plan = run.hytq
        if run.spaces.continuous or not (isinstance(plan.caution, PricedCaution) and plan.compares):
            return None
        if not run.deterministic:
            return cls(by_slip=False)
        if plan.caution.chooses_slip and not plan.uncertain:
            return cls(by_slip=True)
        return None

    def following(self, progress: Progress) -> Caution:
        """Returns the caution to try next."""
        levels = [iterate.caution.level for iterate in progress.validated if is_affordable(iterate, progress)]
        low = max(levels, default=0.0)
        too_dear = [iterate.caution.level for iterate in progress.validated[-RECENT:] if iterate.caution.level > low]
        highest = 4 if self.by_slip else 8
        level = (low + min(too_dear)) / 2 if too_dear else min(max(1, 2 * low), highest)
        if self.by_slip:
            return Caution(level, slip=round(SLIP * level, 4))
        return Caution(level, lam=float(f"{progress.lam_unit / level:.3g}"))

    def applied(self, caution: Caution, plain: Robustness, model: str) -> Robustness:
        """Returns the backup with this caution. With none, KL's is still the one that is compiled."""
        if self.by_slip:
            return replace(plain, slip=caution.slip)
        return replace(plain, divergence="kl", level=caution.lam or NO_CAUTION, dual=dual_of(model))


def dual_of(model: str) -> str:
    return "closed-form" if traits(model).descends else "fitted"
