"""What a run says when it ends: first what its policy earns when it is played, and then what the learner believes."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from hytq.config.modes import StepBudget
from hytq.config.plan import HytqPlan, Plan
from hytq.config.settings import Fitting, Table
from hytq.errors import describe
from hytq.evaluation.suites import MOST_GRIDDED
from hytq.evaluation.wording import figure, label
from hytq.notes import warning
from hytq.processes import try_in_worker
from hytq.runs import stopping
from hytq.runs.folder import Checkpoint, RunFolder
from hytq.runs.learned import Iterate
from hytq.runs.run import Run
from hytq.runs.selection import robust_value

EPISODES = 20
RANGE_VALUES = 3  # of each range, among which the worst point is looked for: the ends and the middle
_LEAST_SECONDS = 60  # that playing may take; a long run allows as long as it took itself


def ending(folder: RunFolder, factory: Callable[..., gymnasium.Env] | None) -> Iterator[str]:
    checkpoint = folder.read_checkpoint()
    run = folder.read_run().as_trained(checkpoint.learned)
    config = run.config
    history = checkpoint.history
    last = history[-1] if history else {}
    if config.env:
        yield from _returns(folder, run, factory, max(_LEAST_SECONDS, last.get("time/elapsed", 0)))
    if last.get("tv/capped_share") == 0:
        yield warning(f"λ = {config.lam:g} caps no target, so it adds no caution; lower --lam for a robust policy")
    if outcome := folder.read_outcome():
        yield from outcome["verdict"]
        yield f"the policy is in {folder.path}"
        return
    yield from _of_the_learner(run.plan, checkpoint, robust_value(config.select, checkpoint), folder)


def _of_the_learner(plan: Plan, checkpoint: Checkpoint, value: float | None, folder: RunFolder) -> Iterator[str]:
    progress = checkpoint.learned.progress
    parts = [f"finished {checkpoint.iteration} iterations"]
    if isinstance(plan, HytqPlan):
        if plan.lanes:
            reason = stopping.reason(plan, checkpoint.iteration, progress)
            yield f"stopped since {reason or 'time ran out or a callback said so'}"
        if isinstance(progress.chosen.name, int) and progress.chosen.name != checkpoint.iteration:
            parts.append(f"handing over iterate {progress.chosen.name}")
        if plan.lanes or isinstance(plan.budget, StepBudget):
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


def _returns(
    folder: RunFolder, run: Run, factory: Callable[..., gymnasium.Env] | None, seconds: float
) -> Iterator[str]:
    """Yields the policy's nominal return, and then its return at the worst point of its family, if it has one."""
    from hytq.api.evaluating import evaluate  # late, so that its imports do not delay the run's start

    settings: dict[str, Any] = {"episodes": EPISODES, "corrected": True if run.calibration else None}
    kind = "calibrated" if run.calibration else "nominal"
    spans = {name: f"{low}:{high}:{RANGE_VALUES}" for name, (low, high) in run.config.uncertain.items() if low < high}
    if factory:
        settings |= {"env": factory, "env_args": run.config.env_args}

    def nominal() -> str:
        point = evaluate(folder.path, vary={}, **settings)["nominal_point"]
        return f"the policy earns {_earned(point, f'on the {kind} simulator')}"

    def worst() -> str:
        points = evaluate(folder.path, vary=spans, grid=len(spans) <= MOST_GRIDDED, **settings)["points"]
        point = min(points, key=lambda point: point["mean"])
        where = f"at {label(point['settings'], 3)}, the worst of {len(points)} points tried in its family"
        return f"it earns {_earned(point, where)}"

    yield _measured("return", nominal, seconds)
    if spans:
        yield _measured("worst point", worst, seconds)


def _measured(what: str, play: Callable[[], str], seconds: float) -> str:
    """Returns the line that `play` gives in a process of its own, or a warning."""

    def attempt() -> str:
        try:
            return play()
        except Exception as error:
            return warning(f"the policy's {what} is not measured: {describe(error)}")

    line = try_in_worker(attempt, seconds)
    return line or warning(f"the policy's {what} is not measured, since the simulator crashed or took too long")


def _earned(point: dict[str, Any], where: str) -> str:
    if point["exact"]:
        return f"{figure(point['mean'])} {where}, exactly, by its model"
    spread = figure(point["high"] - point["mean"], 2)
    return f"{figure(point['mean'])} ± {spread} {where}, over {EPISODES} fresh episodes"
