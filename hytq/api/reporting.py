"""`hytq report`: runs and sweeps, scored on one stress test."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hytq.api.sweep_plan import SweepPlan
from hytq.errors import InputError
from hytq.evaluation.comparison import Budget, Entry, Progress, compare, recommend
from hytq.evaluation.runs import TrainedRun
from hytq.reports.page import Report


def page_path(folders: Sequence[Path], out: Path | None) -> Path:
    """`out` is a page or a folder. By default the report goes into its one folder, or else the current one."""
    out = out or (folders[0] if len(folders) == 1 else Path())
    page = out if out.suffix in (".html", ".htm") else out / "report.html"
    if page.is_dir() or any(parent.is_file() for parent in page.parents):
        raise InputError(f"--out must be an .html file or a folder, and {out} cannot be")
    return page


def build(
    folders: Sequence[Path],
    settings: Mapping[str, Any],
    progress: Progress,
    vary: Any = None,
    grid: bool = False,
    max_loss: str | None = None,
) -> Report:
    """The stress test is on the first simulator that a run names. A sweep's own choices are the defaults."""
    groups: dict[str, list[TrainedRun]] = {}
    plans = []
    for name, folder in _named(folders).items():
        if (plan := SweepPlan.read(folder)) is None:
            groups[name] = [TrainedRun(folder)]
            continue
        plans.append(plan)
        for setting, runs in plan.runs(folder).items():
            if not all(plan.levels.values()) or not all((path / "policy.npz").exists() for path in runs):
                raise InputError(f"the sweep in {folder} is unfinished: run hytq sweep on it with --resume")
            groups[f"{name}: {setting}" if len(folders) > 1 else setting] = [*map(TrainedRun, runs)]
    own = plans[0] if plans else SweepPlan()
    budget = Budget.parse(max_loss or own.max_loss)
    everyone = [run for runs in groups.values() for run in runs]
    first = next((run for run in everyone if run.config.env), everyone[0])
    if not (first.config.env or vary or any(value is not None for value in settings.values())):
        return Report([Entry(name, runs) for name, runs in groups.items()], None, None)
    episodes = own.eval_episodes if settings.get("episodes") is None else settings["episodes"]
    vary, grid = (own.vary, grid or own.grid) if vary is None else (vary, grid)
    test, fail_reward = first.stress_test(vary, grid, {**settings, "episodes": episodes})
    entries = compare(groups, test, fail_reward, progress)
    return Report(entries, test, recommend(entries, test, budget))


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Each folder by as much of the end of its path as tells it from the others."""
    paths = {Path(os.path.abspath(folder)): folder for folder in folders}
    shared = os.path.commonpath([path.parent for path in paths])
    return {str(path.relative_to(shared)): folder for path, folder in paths.items()}
