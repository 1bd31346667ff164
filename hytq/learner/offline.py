"""What the offline loop needs from an algorithm that learns from a log alone."""

from typing import Protocol

from hytq.files import Arrays
from hytq.policies.policy import Policy


class OfflineAlgorithm(Protocol):
    """Arrays in, arrays out. The state holds all that changes, so a run resumes from it bit for bit."""

    iterations_per_report: int  # how many iterations pass between checkpoints

    def start(self) -> Arrays:
        """The state before the first iteration."""

    def iterate(self, state: Arrays, iteration: int) -> tuple[Arrays, dict[str, float]]:
        """The next state, and scalars by TensorBoard tag."""

    def policy(self, state: Arrays) -> Policy: ...

    def findings(self, state: Arrays) -> list[str]:
        """Lines to print at the end. Those that start with "warning:" are warnings."""
