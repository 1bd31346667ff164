"""`hytq.report`: runs, sweeps and controllers, scored on one stress test."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hytq import files
from hytq.api.progress import showing_progress
from hytq.api.sweep_plan import SweepPlan
from hytq.errors import InputError
from hytq.evaluation.candidates import by_name, is_pid, listed, open_candidate, stress_test
from hytq.evaluation.comparison import Entry, compare
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.stress import Progress
from hytq.evaluation.verdict import Budget, recommend
from hytq.policies.controllers.controller import is_controller
from hytq.reports.page import Report
from hytq.simulators.guests.hosting import ending_guests


@ending_guests()
def report(
    *folders: Any,
    out: str | os.PathLike | None = None,
    against: Any = None,
    vary: Any = None,
    grid: bool = False,
    max_loss: str | float | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Compares runs, sweeps and controllers in one HTML page, and returns what `hytq report --json` prints.

    The arguments are the flags by name, as in `evaluate`. `out` is a page or a folder.
    """
    if not (sources := [source for given in folders for source in listed(given)]):
        raise InputError("a report needs a run folder, a sweep's folder or a controller")
    files.check_outputs([page := _page(sources, out)], "report", overwrite)
    with showing_progress(progress) as show:
        built = build(sources, settings, show, listed(against), vary, grid, None if max_loss is None else str(max_loss))
    return built.to_json() | built.write(page, overwrite)


def _untrained(source: Any) -> bool:
    return is_pid(source) or is_controller(source)


def _page(sources: Sequence[Any], out: str | os.PathLike | None) -> Path:
    """By default the report goes into its one folder, or else the current one."""
    place = Path(out or (sources[0] if len(sources) == 1 and not _untrained(sources[0]) else ""))
    page = place if place.suffix in (".html", ".htm") else place / "report.html"
    if page.is_dir() or any(parent.is_file() for parent in page.parents):
        raise InputError(f"--out must be an .html file or a folder, and {place} cannot be")
    return page


def build(
    sources: Sequence[Any],
    settings: Mapping[str, Any],
    progress: Progress,
    against: Sequence[Any] = (),
    vary: Any = None,
    grid: bool = False,
    max_loss: str | None = None,
) -> Report:
    """A sweep's own choices are the defaults. A controller among runs is a rival, as if it came with --against.

    With no rival, a run meets the controller that it set out to improve.
    """
    plans = [plan for one in sources if not _untrained(one) and (plan := _plan(one))]
    own = plans[0] if plans else SweepPlan()
    against = [*(against or own.against)]
    if not all(map(_untrained, sources)):
        sources, against = [one for one in sources if not _untrained(one)], [*filter(_untrained, sources), *against]
    groups = {name: group for given in by_name(sources).items() for name, group in _groups(*given, len(sources) > 1)}
    runs = (one for group in groups.values() for one in group if isinstance(one, TrainedRun))
    against = against or [*dict.fromkeys(filter(None, (one.improved for one in runs)))]
    rivals = {
        f"{name} (against)" if name in groups else name: open_candidate(one) for name, one in by_name(against).items()
    }
    budget = Budget.parse(max_loss or own.max_loss)
    everyone = [*(one for group in groups.values() for one in group), *rivals.values()]
    logged = all(isinstance(one, TrainedRun) and not one.config.env for one in everyone)
    if logged and not (vary or rivals or any(value is not None for value in settings.values())):
        return Report([Entry(name, runs) for name, runs in groups.items()], None, None)
    episodes = own.eval_episodes if settings.get("episodes") is None else settings["episodes"]
    vary, grid = (own.vary, grid or own.grid) if vary is None else (vary, grid)
    test, fail_reward = stress_test(everyone, vary, grid, {**settings, "episodes": episodes})
    entries = compare(groups, rivals, test, fail_reward, progress)
    return Report(entries, test, recommend(entries, test, budget))


def _plan(source: Any) -> SweepPlan | None:
    return SweepPlan.read(Path(source)) if isinstance(source, str | os.PathLike) else None


def _groups(name: str, source: Any, prefixed: bool) -> list[tuple[str, list[Any]]]:
    """A sweep gives the runs of each setting, and anything else itself."""
    if _untrained(source) or (plan := _plan(source)) is None:
        return [(name, [open_candidate(source)])]
    settings = plan.runs(Path(source))
    paths = (path for runs in settings.values() for path in runs)
    if not all(plan.levels.values()) or not all((path / "policy.npz").exists() for path in paths):
        raise InputError(f"the sweep in {source} is unfinished: run hytq sweep on it with --resume")
    return [(f"{name}: {one}" if prefixed else one, [*map(TrainedRun, runs)]) for one, runs in settings.items()]
