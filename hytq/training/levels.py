"""How cautious the backup is, where the user has not said: a level that is searched for by what it costs.

The first iterates are not robust, and show what the simulator can pay. Then caution doubles while validation stays
within the price of the best, and is bisected once it does not. The reports are the search's whole state.
"""

from dataclasses import dataclass, replace
from typing import Any

from hytq.config.settings import Robustness
from hytq.runs.selection import CAUTION, affordable
from hytq.runs.stopping import VALIDATION, Reports

SPREAD = "return/validation_deviation"
DETERMINISTIC = "caution/deterministic"
_SLIP = 0.1  # at a strength of 1


@dataclass(frozen=True)
class Caution:
    """KL reweights outcomes that can happen. A deterministic simulator has only one, so there it is a slip.

    With a Box there is none, since a slip only lowers the return there, under shifts too. Nor is there with a family:
    validation visits too few of its plants to tell what a slip costs the hardest.
    """

    strength: float
    deterministic: bool
    unit: float = 1.0  # KL's λ at a strength of 1

    @classmethod
    def following(cls, history: Reports, deterministic: bool, begun: bool, may_slip: bool) -> "Caution":
        """For the next iteration. `begun` says that the iterates which are not robust have had their time."""
        validated = [one for one in history if VALIDATION in one]
        if not (begun and validated) or (deterministic and not may_slip):
            return cls(0, deterministic)
        plain = [one for one in validated if not one[CAUTION]][-1]
        unit = max(one[SPREAD] for one in validated[: validated.index(plain) + 1][-3:]) / 2 or plain["lam/kl"]
        if history[-1][CAUTION] and VALIDATION not in history[-1]:
            return cls(history[-1][CAUTION], deterministic, unit)
        low = max(one[CAUTION] for one in affordable(history))
        high = min((one[CAUTION] for one in validated[-4:] if one[CAUTION] > low), default=None)
        strength = min(max(1, 2 * low), 4 if deterministic else 8) if high is None else (low + high) / 2
        return cls(strength, deterministic, unit)

    @property
    def settings(self) -> dict[str, Any]:
        """As flags would give it."""
        if self.deterministic:
            return {"slip": round(_SLIP * self.strength, 4)} if self.strength else {}
        return {"divergence": "kl", "lam": float(f"{self.unit / self.strength:.3g}")} if self.strength else {}

    def applied(self, plain: Robustness, closed_form: bool) -> Robustness:
        own = self.settings
        if "lam" in own:
            return replace(plain, divergence="kl", level=own["lam"], dual="closed-form" if closed_form else "fitted")
        return replace(plain, **own)

    @property
    def scalars(self) -> dict[str, float]:
        levels = {f"caution/{name}": value for name, value in self.settings.items() if name != "divergence"}
        return {CAUTION: self.strength, DETERMINISTIC: float(self.deterministic), **levels}
