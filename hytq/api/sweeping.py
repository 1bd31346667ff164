"""`hytq sweep`: every run of a plan, several at a time, and then its report."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import numpy as np

from hytq.api import reporting, training
from hytq.api.sweep_plan import BASELINE, LAM_MULTIPLES, LEVEL_NAMES, SweepPlan, choose_levels
from hytq.config.request import OPERATIONAL, PAIR_FLAGS, flag, parse
from hytq.errors import InputError, RunError, describe
from hytq.evaluation import suites
from hytq.evaluation.comparison import Budget, Progress
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.stress import StressTest
from hytq.policies.policy import MixturePolicy
from hytq.reports import hparams
from hytq.reports.page import Report
from hytq.runs.folder import RunFolder
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions
from hytq.values import LamEstimator, ValueRange


def make_plan(
    out: Path, resume: bool, settings: Mapping[str, Any], tried: Mapping[str, Sequence[Any]], **choices: Any
) -> SweepPlan:
    """The plan, checked. `tried` holds the divergences and levels of the flags, which replace those of `settings`.

    On resuming, levels are added to the stored ones, and the rest stays as it was unless it is given again.
    `choices` are `SweepPlan`'s other fields, or None.
    """
    stored = SweepPlan.read(out) if any(out.glob("*/seed-*/config.json")) else None
    if stored and not resume:
        raise InputError(f"{out} already holds a sweep: add --resume to go on with it, or choose another --out")
    if RunFolder(out).holds_run():
        raise InputError(f"{out} holds a run: choose another --out for the sweep")
    plan, swept = stored or SweepPlan(), ("divergence", *LEVEL_NAMES)
    common = {name: value for name, value in settings.items() if name not in swept}
    common |= {name: plan.settings[name] | common[name] for name in PAIR_FLAGS.keys() & common & plan.settings.keys()}
    if not any(tried.values()):
        tried = {name: [settings[name]] for name in swept if settings.get(name) not in (None, "none")}
    levels = plan.levels
    if any(tried.values()) or not stored:
        named = {name: tried.get(name, []) for name in LEVEL_NAMES}
        added = choose_levels(tried.get("divergence") or [*levels], named)
        levels = levels | {one: sorted({*values, *levels.get(one, [])}) for one, values in added.items()}
    if choices.get("vary") is not None:
        choices["vary"] = suites.parse_axes(choices["vary"])
    given = {name: value for name, value in choices.items() if value is not None}
    plan = replace(plan, settings=plan.settings | common, levels=levels, **given)
    _check(plan, out)
    if stored:
        before, after = (parse(one.training("tv", None)).model_dump() for one in (stored, plan))
        if changed := [name for name in before if before[name] != after[name] and name not in OPERATIONAL]:
            name = changed[0]
            raise InputError(f"the sweep in {out} has {flag(name)} {before[name]!r}; --resume cannot change it")
    return plan


def _check(plan: SweepPlan, out: Path) -> None:
    if plan.settings.get("algo") == "prorl":
        raise InputError("--algo prorl has no divergence to sweep; compare its runs with hytq report")
    configs = [parse(settings) for runs in plan.runs(out).values() for settings in runs.values()]
    Budget.parse(plan.max_loss)
    simulator = replace(Simulator.of(configs[0]), noise=0.0)
    StressTest(simulator, configs[0].horizon, vary=plan.vary, grid=plan.grid, episodes=plan.eval_episodes)


def run(out: Path, plan: SweepPlan, jobs: int | None, progress: Progress) -> Report:
    """Trains what is missing, then writes the report and the HParams events."""
    cores = len(os.sched_getaffinity(0))
    jobs = 1 if "port" in plan.settings else jobs or max(1, cores // max(1, plan.settings.get("actors", 1)))
    with RunFolder(out).locked():
        plan.write(out)
        if missing := [divergence for divergence, levels in plan.levels.items() if not levels]:
            baselines = plan.runs(out)[BASELINE]
            _train(baselines, jobs, "training the baseline", progress)
            first = TrainedRun(next(iter(baselines)))
            plan = replace(plan, levels=plan.levels | {divergence: _lams(first, divergence) for divergence in missing})
            plan.write(out)
        settings = plan.runs(out)
        _train({path: one for runs in settings.values() for path, one in runs.items()}, jobs, "training", progress)
        report = reporting.build([out], {}, progress)
        report.write(out / "report.html")
        for entry in report.entries:
            hparams.write(out / "hparams" / entry.runs[0].folder.path.parent.name, entry)
    return report


def _lams(baseline: TrainedRun, divergence: str) -> list[float]:
    """Multiples of the default λ, derived from all that a finished baseline has seen and learned."""
    policy: Any = baseline.policy.members[-1] if isinstance(baseline.policy, MixturePolicy) else baseline.policy
    rows = Transitions.concatenate([part for part in (baseline.offline(), *baseline.online()) if len(part)])
    rows, horizon, gamma = rows[rows.bootstraps], policy.horizon, baseline.config.gamma or 1.0
    values = ValueRange(gamma, horizon, rows.rewards.min(), rows.rewards.max(), baseline.fail_reward)

    def next_values(part: Transitions, h: int) -> np.ndarray:
        if h + 1 == horizon:
            return np.zeros(len(part))
        return np.where(part.terminated, 0, policy.values(part.next_observations, h + 1 if horizon else 0).max(axis=1))

    sample = rows[:: 1 + len(rows) // 2000]
    margins = np.concatenate([next_values(sample, h) - values.fail(h + 1) for h in range(horizon or 1)])
    lam = LamEstimator(values).add(margins, rows.rewards + gamma * next_values(rows, 0)).lam(divergence)
    return [float(f"{lam * multiple:.3g}") for multiple in LAM_MULTIPLES[divergence]]


def _train(runs: Mapping[Path, dict[str, Any]], jobs: int, stage: str, progress: Progress) -> None:
    """After a failure no run starts, and those under way finish. An interrupt does not wait for them."""
    failures: list[Exception] = []
    stop = threading.Event()

    def train(path: Path) -> None:
        if stop.is_set():
            return
        try:
            training.train(out=path, resume=True, progress=False, **runs[path])
        except Exception as error:
            stop.set()
            failed = RunError(f"the run in {path} failed, and --resume goes on from there: {describe(error)}")
            failures.append(error if isinstance(error, InputError) else failed)

    progress(stage, 0, len(runs))
    with ThreadPool(min(jobs, len(runs))) as pool:  # its threads are daemons, and a run's processes end with its thread
        for done, _ in enumerate(pool.imap_unordered(train, runs), 1):
            if not failures:
                progress(stage, done, len(runs))
    if failures:
        raise failures[0]
