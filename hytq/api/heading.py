"""The line with which a run begins: the settings that say most about how it learns."""

from collections.abc import Iterator

from hytq.config.modes import PricedCaution, StationaryQ
from hytq.config.plan import HytqPlan, ProRlPlan
from hytq.config.settings import Table
from hytq.runs.run import Run


def heading(run: Run) -> str:
    if not run.plan.learns:
        return f"horizon {run.hytq.horizon}, the search alone (a --step-budget adds the learner)"
    return f"{run.config.algo}: {', '.join(_parts(run))}"


def _parts(run: Run) -> Iterator[str]:
    config = run.config
    plan = run.plan
    if isinstance(plan.caution, PricedCaution):
        yield "caution chosen by its price"
    elif not isinstance(plan, ProRlPlan):
        level = "" if config.level is None else f" --{config.level_name} {config.level:g}"
        yield f"divergence {config.divergence}{level}"
    yield f"model {plan.model}, gamma {plan.gamma:g}"
    if isinstance(plan, HytqPlan):
        yield from _online_parts(plan)
    if plan.slip:
        yield f"slip {plan.slip:g}"
    if plan.lookahead > 1:
        yield f"lookahead {plan.lookahead}"
    if run.spaces.continuous and not isinstance(plan, ProRlPlan):
        yield f"doubt {plan.doubt:g}"
    if plan.history > 1:
        yield f"history {plan.history}"
    if config.init:
        yield f"starting from {config.init}"
    if run.spaces.action_names:
        yield f"actions {', '.join(run.spaces.action_names)}"
    if plan.fitting == Table(shrink=True):
        yield "rare pairs shrunk (--no-shrink turns that off)"


def _online_parts(plan: HytqPlan) -> Iterator[str]:
    yield f"horizon {plan.horizon}"
    if plan.continuing_slots:
        yield f"{plan.continuing_slots} slots, {plan.collection.iteration_steps:,} steps an iteration"
    if isinstance(plan.form, StationaryQ):
        yield f"one Q for all steps, with --backups {plan.form.backups} an iteration"
    if plan.recency != 1:
        yield f"recency {plan.recency:g}"
    if plan.overlap:
        yield "collecting while it fits (--no-overlap turns that off)"
