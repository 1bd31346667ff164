"""What a run says when it ends: first what its policy earns when it is played, and then what the learner believes."""

from collections.abc import Iterator

from hytq.config.modes import StepBudget
from hytq.config.plan import HytqPlan, Plan
from hytq.config.settings import Fitting, Table
from hytq.evaluation.wording import figure, label
from hytq.files import Json
from hytq.notes import warning
from hytq.runs import stopping
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.runs.learned import Iterate
from hytq.runs.selection import robust_value


def ending(folder: RunFolder) -> Iterator[str]:
    checkpoint = folder.read_checkpoint()
    run = folder.read_run().as_trained(checkpoint.learned)
    if "close" in run.plan.stages:
        yield from _returns(folder.read_closing(), "calibrated" if run.calibration else "nominal")
    if checkpoint.history and checkpoint.history[-1].get("tv/capped_share") == 0:
        yield warning(f"λ = {run.config.lam:g} caps no target, so it adds no caution; lower --lam for a robust policy")
    if outcome := folder.read_outcome():
        yield from outcome["verdict"]
        yield f"the policy is in {folder.path}"
    else:
        yield from _of_the_learner(run.plan, checkpoint, robust_value(run.config.select, checkpoint), folder)


def _of_the_learner(plan: Plan, checkpoint: Checkpoint, value: float | None, folder: RunFolder) -> Iterator[str]:
    progress = checkpoint.learned.progress
    parts = [f"finished {checkpoint.iteration} iterations"]
    if isinstance(plan, HytqPlan):
        if plan.continuing_slots:
            reason = stopping.reason(plan, checkpoint.iteration, progress)
            yield f"stopped since {reason or 'time ran out or a callback said so'}"
        if isinstance(progress.chosen.name, int) and progress.chosen.name != checkpoint.iteration:
            parts.append(f"handing over iterate {progress.chosen.name}")
        if plan.continuing_slots or isinstance(plan.budget, StepBudget):
            parts.append(f"{progress.steps:,} steps of the simulator")
    if value is not None:
        slips = " with its slips" if plan.slip or progress.chosen.caution.slip else ""
        parts.append(f"robust value {value:.4g}{slips} ({_basis(plan.fitting, progress.chosen)})")
    if (capped := checkpoint.history[-1].get("tv/capped_share")) is not None:
        parts.append(f"{capped:.0%} of targets capped")
    yield f"{', '.join(parts)}; the policy is in {folder.path}"


def _basis(fitting: Fitting | Table, iterate: Iterate) -> str:
    if iterate.value_is_measured:
        return "measured, since the learner's own estimate was higher"
    if isinstance(fitting, Fitting):
        return "a fitted estimate"
    return "an estimate" if fitting.shrink else "exact for the data's own model, where an untried action is worth 0"


def _returns(figures: Json, simulator: str) -> Iterator[str]:
    """Yields the figures of the closing evaluation in words."""
    if nominal := figures.get("nominal"):
        yield f"the policy earns {_earned(nominal, f'on the {simulator} simulator')}"
    if (logged := figures.get("log")) is not None:
        yield _against_the_log(figures["nominal"], logged)
    if worst := figures.get("worst"):
        where = f"at {label(worst['point'], 3)}, the worst of {worst['points']} points tried in its family"
        yield f"it earns {_earned(worst, where)}"
    if problem := figures.get("problem"):
        yield warning(f"the policy's {'worst point' if nominal else 'return'} is not measured: {problem}")


def _against_the_log(measured: Json, logged: float) -> str:
    verdict = "about as much as"
    rounding = 1e-6 * abs(logged)
    if measured["low"] > logged + rounding:
        verdict = "more than"
    elif measured["high"] < logged - rounding:
        verdict = "less than"
    return f"that is {verdict} the log's own episodes, which earn {figure(logged)} on average"


def _earned(measured: Json, where: str) -> str:
    if measured["episodes"] is None:
        return f"{figure(measured['mean'])} {where}, exactly, by its model"
    half_width = figure(measured["high"] - measured["mean"], 2)
    return f"{figure(measured['mean'])} ± {half_width} {where}, over {measured['episodes']} fresh episodes"
