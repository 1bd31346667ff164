"""Which of HyTQ's iterates is handed over."""

from typing import Any

from hytq.policies.memory import Remembering
from hytq.policies.policy import MixturePolicy, Policy
from hytq.runs.folder import RunFolder


def _chosen(select: str, history: list[dict[str, Any]]) -> dict[str, Any]:
    return max(reversed(history), key=lambda entry: entry["return/validation"]) if select == "best" else history[-1]


def robust_value(select: str, history: list[dict[str, Any]]) -> float | None:
    """The learner's estimate for the policy handed over. It has none for a mixture, whose π_0 was never fitted."""
    return _chosen(select, history).get("value/robust") if history and select != "mixture" else None


def _mixed(members: tuple[Any, ...]) -> Policy:
    if isinstance(first := members[0], Remembering):
        return first.window.policy(_mixed(tuple(member.members[0] for member in members)))
    return MixturePolicy(first.spaces, first.horizon, members)


def hand_over(folder: RunFolder, select: str, history: list[dict[str, Any]], last: bool) -> set[int]:
    """Writes the policy that users get from the stored iterates. Returns those that are still needed."""
    newest, chosen = history[-1]["iteration"], _chosen(select, history)["iteration"]
    policy = folder.read_policy(chosen)
    if select == "mixture" and last:  # not sooner, since it grows with every iteration
        members: Any = tuple(folder.read_policy(iterate) for iterate in range(newest))
        policy = _mixed(members)
    folder.write_policy(policy)
    return (
        set(range(newest + 1)) if select == "mixture" else {chosen, newest - 1, newest}
    )  # with --overlap, two iterates collect
