"""How well a log covers the learned policy, read from the density ratio w of its rows."""

from dataclasses import dataclass

import numpy as np

from hytq.learner.prorl.problem import Problem

FEWEST_ROWS = 100  # an effective sample below this many rows draws a warning
MOST_AT_BOUND = 0.05  # and so does more than this share of the policy's visits at w = B
MOST_FLOW_ERROR = 0.1  # or this share of its flow unaccounted for


@dataclass(frozen=True)
class Coverage:
    rows: int
    bound: float
    mean_ratio: float
    max_ratio: float
    effective_rows: float  # (Σw)²/Σw²
    at_bound: float  # the share of Σw on rows where w is within 2% of B
    flow_error: float  # by how much the flow constraints are missed, as a share of the flow 1−γ that starts

    @classmethod
    def of(cls, problem: Problem, ratios: np.ndarray, flow_error: float) -> "Coverage":
        """`ratios` is w of each of the problem's rows, [N]."""
        w = ratios.astype(np.float64)
        shares = w / (w.sum() or 1.0)
        effective = 1 / float(shares @ shares) if shares.any() else 0.0
        at_bound = float(shares[w >= 0.98 * problem.ratio_bound].sum())
        return cls(len(w), problem.ratio_bound, float(w.mean()), float(w.max()), effective, at_bound, flow_error)

    def scalars(self) -> dict[str, float]:
        names = ("mean_ratio", "max_ratio", "effective_rows", "at_bound", "flow_error")
        return {f"coverage/{name}": getattr(self, name) for name in names}

    def findings(self, exact: bool) -> list[str]:
        """Where w is `exact`, a flow error is the log's doing. Otherwise it may be the fit's."""
        lines = [
            f"coverage: the largest density ratio is {self.max_ratio:.3g} (bound {self.bound:g}); the effective sample "
            f"size is {self.effective_rows:,.0f} of {self.rows:,} rows ({self.effective_rows / self.rows:.1%})"
        ]
        reasons, unbalanced = [], self.flow_error > MOST_FLOW_ERROR
        if self.effective_rows < FEWEST_ROWS:
            reasons.append(f"it rests on about {self.effective_rows:.0f} rows")
        if self.at_bound > MOST_AT_BOUND:
            reasons.append(f"{self.at_bound:.0%} of its visits are held at --density-bound")
        if unbalanced and exact:
            reasons.append(f"the logged transitions cannot carry {min(self.flow_error, 1):.0%} of its flow")
        if reasons:
            advice = "Log more episodes, or raise --density-alpha to stay nearer the logging policy"
            lines.append(f"warning: the log cannot support this policy: {'; '.join(reasons)}. {advice}")
        if unbalanced and not exact:
            lines.append(
                f"warning: the density ratio misses the flow constraint by {self.flow_error:.0%}, so the coverage "
                "figures are rough. If more --iterations do not mend that, the log cannot support this policy"
            )
        return lines
