"""Which of HyTQ's iterates is handed over."""

from typing import Any

from hytq.policy import MixturePolicy
from hytq.run_folder import RunFolder


def hand_over(folder: RunFolder, select: str, history: list[dict[str, Any]], last: bool) -> set[int]:
    """Writes the policy that users get from the stored iterates. Returns those that are still needed."""
    newest = chosen = history[-1]["iteration"]
    if select == "best":
        chosen = max(reversed(history), key=lambda entry: entry["return/validation"])["iteration"]
    policy = folder.read_policy(chosen)
    if select == "mixture" and last:  # not sooner, since it grows with every iteration
        members: Any = tuple(folder.read_policy(iterate) for iterate in range(newest))
        policy = MixturePolicy(policy.spaces, policy.horizon, members)
    folder.write_policy(policy)
    return set(range(newest + 1)) if select == "mixture" else {chosen, newest}
