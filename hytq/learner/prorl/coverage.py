"""How well a log covers the learned policy, read from the density ratio w of its rows."""

from dataclasses import dataclass

import numpy as np

from hytq.learner.prorl.problem import Problem
from hytq.notes import warning

FEWEST_ROWS = 100  # an effective sample below this many rows draws a warning
MOST_AT_BOUND = 0.05  # and so does more than this share of the policy's visits at w = B
MOST_FLOW_ERROR = 0.1  # or this share of its flow unaccounted for


@dataclass(frozen=True)
class Coverage:
    problem: Problem
    ratios: np.ndarray  # w of each of the problem's rows, [N]
    flow_error: float  # by how much the flow constraints are missed, as a share of the flow 1−γ that starts

    @property
    def effective_rows(self) -> float:
        return float(self.ratios.sum() ** 2 / (self.ratios @ self.ratios or 1.0))

    @property
    def at_bound(self) -> float:
        """The share of Σw on rows where w is within 2% of B."""
        return float(self.ratios @ (self.ratios >= 0.98 * self.problem.ratio_bound) / (self.ratios.sum() or 1.0))

    def scalars(self) -> dict[str, float]:
        w = self.ratios
        problem = self.problem
        return {
            "prorl/estimated_return": float(np.mean(w * problem.rows.rewards)) / (1 - problem.gamma),
            "prorl/divergence": float(np.mean((w - 1) ** 2)) / 2,
            "coverage/mean_ratio": float(w.mean()),
            "coverage/max_ratio": float(w.max()),
            **{f"coverage/{name}": getattr(self, name) for name in ("effective_rows", "at_bound", "flow_error")},
        }

    def findings(self, exact: bool) -> list[str]:
        """Where w is `exact`, a flow error is the log's doing. Otherwise it may be the fit's."""
        largest = self.ratios.max()
        bound = self.problem.ratio_bound
        rows = len(self.ratios)
        lines = [
            f"coverage: the largest density ratio is {largest:.3g} (bound {bound:g}); the effective sample "
            f"size is {self.effective_rows:,.0f} of {rows:,} rows ({self.effective_rows / rows:.1%})"
        ]
        reasons = []
        unbalanced = self.flow_error > MOST_FLOW_ERROR
        if self.effective_rows < FEWEST_ROWS:
            reasons.append(f"it rests on about {self.effective_rows:.0f} rows")
        if self.at_bound > MOST_AT_BOUND:
            reasons.append(f"{self.at_bound:.0%} of its visits are held at --density-bound")
        if unbalanced and exact:
            reasons.append(f"the logged transitions cannot carry {min(self.flow_error, 1):.0%} of its flow")
        if reasons:
            advice = "Log more episodes, or raise --density-alpha to stay nearer the logging policy"
            lines.append(warning(f"the log cannot support this policy: {'; '.join(reasons)}. {advice}"))
        if unbalanced and not exact:
            text = (
                f"the density ratio misses the flow constraint by {self.flow_error:.0%}, so the coverage "
                "figures are rough. If more --iterations do not mend that, the log cannot support this policy"
            )
            lines.append(warning(text))
        return lines
