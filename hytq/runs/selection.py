"""Which of HyTQ's iterates is handed over."""

from collections.abc import Sequence

from hytq.config.plan import HytqPlan, Plan
from hytq.policies.memory import mixture
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.runs.learned import Iterate, Progress

PRICE = 0.05  # the share of the return that caution may cost

# What a run may hand over.
CONTROLLER = "the controller"
LEARNER = "the learner's policy"
SEARCH = "the search's policy"


def within_price(earned: float, reference: float) -> bool:
    return earned >= reference - PRICE * abs(reference)


def is_affordable(iterate: Iterate, progress: Progress) -> bool:
    """Returns whether an iterate's caution costs little, against the plain policy that has trained as long."""
    if not iterate.caution.level or progress.plain_score is None:
        return True
    return within_price(iterate.score, progress.plain_score)


def chosen(select: str, progress: Progress, newest: Iterate) -> Iterate:
    """Returns the iterate that --select asks for. Limits come before the return.

    `cautious` takes the highest level that is affordable, and there the latest iterate that is about as good as the
    best. An early iterate has yet to learn its caution, and would win on the training simulator for that very reason.
    """
    if select not in ("best", "cautious") or not progress.validated:
        return newest
    fewest = min(iterate.broken for iterate in progress.validated)
    iterates = [iterate for iterate in reversed(progress.validated) if iterate.broken == fewest]
    if select == "best":
        return max(iterates, key=lambda iterate: iterate.score)
    affordable = [iterate for iterate in iterates if is_affordable(iterate, progress)]
    return _latest_good(_most_cautious(affordable) or iterates)


def _most_cautious(iterates: Sequence[Iterate]) -> list[Iterate]:
    level = max((iterate.caution.level for iterate in iterates), default=0)
    return [iterate for iterate in iterates if iterate.caution.level == level]


def _latest_good(newest_first: Sequence[Iterate]) -> Iterate:
    """A later iterate has learned more, so it loses only by more than the luck of a few episodes explains."""
    best = max(iterate.score for iterate in newest_first)
    return next(iterate for iterate in newest_first if within_price(iterate.score + iterate.standard_error, best))


def robust_value(select: str | None, checkpoint: Checkpoint) -> float | None:
    """Returns the value of the policy that is handed over. A mixture has none, since its π_0 was never fitted."""
    if select is None:  # an algorithm that learns from a log alone, and hands over its last iterate
        return checkpoint.history[-1].get("value/robust") if checkpoint.history else None
    return None if select == "mixture" else checkpoint.learned.progress.chosen.value


def hand_over(folder: RunFolder, select: str, iteration: int, iterate: Iterate, last: bool) -> None:
    """Writes the policy that users get, from the stored iterates."""
    policy = folder.read_policy(iterate.name)
    if select == "mixture" and last:  # not sooner, since it grows with every iteration
        policy = mixture([folder.read_policy(number) for number in range(iteration)])
    if base := folder.read_run().base:  # until a test on fresh episodes says otherwise, the controller stays
        policy = base.over(None if base.has_controller else policy)
    folder.write_policy(policy)


def still_needed(plan: Plan, iteration: int, progress: Progress) -> set[int | str]:
    """Returns the iterates that the run may yet hand over."""
    if not isinstance(plan, HytqPlan):
        return set()
    if plan.select == "mixture":
        return set(range(iteration + 1))
    names = {iteration, progress.chosen.name}
    if plan.select in ("best", "cautious"):
        names |= {iterate.name for iterate in progress.validated}
    return names
