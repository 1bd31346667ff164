"""What a run has learned of its own settings. It is part of the learner's state, and never of the plan."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Learned:
    """Each value is that of the flag of its name, or None if the run has not derived it."""

    fail_reward: float | None = None
    recency: float | None = None
    lam: float | None = None
    divergence: str | None = None  # with `lam`, `dual` and `slip`, the caution chosen for the policy handed over
    dual: str | None = None
    slip: float | None = None
    separate_steps: bool = False  # whether the simulator has proved to depend on the step
