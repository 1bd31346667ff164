"""Which of HyTQ's iterates is handed over."""

from typing import Any

from hytq.policies.memory import mixture
from hytq.runs.folder import RunFolder
from hytq.runs.stopping import VALIDATION, Reports

PRICE = 0.05  # the share of the best validation return that caution may cost
CONTROLLER, LEARNER, SEARCH = (
    "the controller",
    "the learner's policy",
    "the search's policy",
)  # what a run may hand over
BROKEN = "limits/broken"  # in a report: the share of validation episodes that broke a limit
CAUTION = "caution/strength"  # in a report, where the run chooses its own: 0 for none


def affordable(history: Reports) -> Reports:
    """The reports of the iterates whose validation return is within the price of the best."""
    validated = [one for one in history if VALIDATION in one]
    best = max((one[VALIDATION] for one in validated), default=0)
    return [one for one in validated if one[VALIDATION] >= best - PRICE * abs(best)]


def chosen(select: str | None, history: Reports) -> dict[str, Any]:
    """`cautious` takes the most cautious that is affordable. At a fixed level that is the latest: early iterates have
    yet to learn their caution, and would win on the training simulator for that very reason."""
    fewest = min((one[BROKEN] for one in history if BROKEN in one), default=None)
    history = [one for one in history if one.get(BROKEN) == fewest]  # limits come before the return
    if select not in ("best", "cautious") or not (within := affordable(history)[::-1]):
        return history[-1]
    if select == "best":
        return max(within, key=lambda one: one[VALIDATION])
    return max(within, key=lambda one: (one.get(CAUTION, one["iteration"]), one[VALIDATION]))


def robust_value(select: str | None, history: list[dict[str, Any]]) -> float | None:
    """The learner's estimate for the policy handed over. It has none for a mixture, whose π_0 was never fitted."""
    return chosen(select, history).get("value/robust") if history and select != "mixture" else None


def hand_over(folder: RunFolder, select: str | None, history: list[dict[str, Any]], last: bool) -> set[int]:
    """Writes the policy that users get from the stored iterates. Returns those that are still needed."""
    newest, taken = history[-1]["iteration"], chosen(select, history)["iteration"]
    policy = folder.read_policy(taken)
    if select == "mixture" and last:  # not sooner, since it grows with every iteration
        policy = mixture([folder.read_policy(iterate) for iterate in range(newest)])
    if base := folder.read_run().base:  # until a test on fresh episodes says otherwise, the controller stays
        policy = base.over(None if base.controller or base.gains is not None else policy)
    folder.write_policy(policy)
    if select == "mixture":
        return set(range(newest + 1))
    # A better iterate may come and make the chosen one too dear, and with --overlap two iterates collect.
    return {taken, newest - 1, newest} | {one["iteration"] for one in affordable(history) if select == "cautious"}
