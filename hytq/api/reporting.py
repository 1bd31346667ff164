"""`hytq.report`: runs, sweeps and controllers, scored on one stress test."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hytq import outputs
from hytq.api.candidates import PID, Candidate, Source, Sources, by_name, listed, open_candidate, open_rivals, prepare
from hytq.api.progress import showing_progress
from hytq.api.sweep_plan import SweepPlan
from hytq.errors import InputError
from hytq.evaluation.axes import Settings, Vary
from hytq.evaluation.comparison import Entry, Progress, compare
from hytq.evaluation.verdict import MaxLoss, recommend
from hytq.files import Json
from hytq.policies.controllers.controller import is_controller
from hytq.reports.page import Report
from hytq.simulators.guests.hosting import ending_guests


@ending_guests()
def report(
    *folders: Sources,
    out: str | os.PathLike | None = None,
    against: Sources = None,
    vary: Vary | None = None,
    grid: bool = False,
    max_loss: str | float | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Json:
    """Compares runs, sweeps and controllers in one HTML page, and returns what `hytq report --json` prints.

    The arguments are the flags by name, as in `evaluate`. `out` is a page or a folder.
    """
    sources = [source for given in folders for source in listed(given)]
    if not sources:
        raise InputError("a report needs a run folder, a sweep's folder or a controller")
    if not out and len(sources) == 1 and _is_folder(sources[0]):
        out = sources[0]
    place = Path(out or "")
    page = place if place.suffix in (".html", ".htm") else place / "report.html"
    if page.is_dir() or any(parent.is_file() for parent in page.parents):
        raise InputError(f"--out must be an .html file or a folder, and {place} cannot be")
    outputs.check_outputs([page], "report", overwrite)
    with showing_progress(progress) as show:
        built = build(sources, settings, show, listed(against), vary, grid, max_loss)
    return built.to_json() | built.write(page, overwrite)


def build(
    sources: Sequence[Source],
    settings: Settings,
    progress: Progress,
    against: Sequence[Source] = (),
    vary: Vary | None = None,
    grid: bool = False,
    max_loss: str | float | None = None,
) -> Report:
    """Scores the sources. The first sweep's own choices are the defaults.

    A controller among runs is a rival, as if it came with --against. With no rival, a run meets the controller that it
    set out to improve.
    """
    sweep = next(filter(None, map(_sweep_plan, sources)), SweepPlan())
    against = list(against or sweep.against)
    if folders := list(filter(_is_folder, sources)):
        against = [source for source in sources if source not in folders] + against
        sources = folders
    groups = [group for name, source in by_name(sources).items() for group in _groups(name, source, len(sources) > 1)]
    runs = {group[0].name: [candidate.run for candidate in group if candidate.run] for group in groups}
    every_run = [run for seeds in runs.values() for run in seeds]
    for rival in open_rivals(against or [run.improved for run in every_run if run.improved]):
        groups.append([replace(rival, name=f"{rival.name} (against)") if rival.name in runs else rival])
    allowed_loss = MaxLoss.parse(sweep.max_loss if max_loss is None else max_loss)

    asks_for_a_test = vary or against or any(value is not None for value in settings.values())
    if folders and not asks_for_a_test and not any(run.config.env for run in every_run):
        return Report([Entry(name, seeds) for name, seeds in runs.items()])
    if settings.get("episodes") is None:
        settings = settings | {"episodes": sweep.eval_episodes}
    if vary is None:
        vary = sweep.vary
        grid = grid or sweep.grid
    test, players = prepare(groups, vary, grid, settings)
    entries = compare(test, players, progress)
    return Report(entries, test, recommend(entries, allowed_loss))


def _is_folder(source: Source) -> bool:
    return source != PID and not is_controller(source)


def _sweep_plan(source: Source) -> SweepPlan | None:
    return SweepPlan.read(Path(source)) if isinstance(source, str | os.PathLike) and _is_folder(source) else None


def _groups(name: str, source: Source, prefixed: bool) -> Iterator[list[Candidate]]:
    """Yields the seeds of each of a sweep's settings. Anything else is a group by itself."""
    plan = _sweep_plan(source)
    if plan is None:
        yield [open_candidate(name, source)]
        return
    for setting, paths in plan.runs(Path(str(source))).items():
        if not all(plan.levels.values()) or not all((path / "policy.npz").exists() for path in paths):
            raise InputError(f"the sweep in {source} is unfinished: run hytq sweep on it with --resume")
        yield [open_candidate(f"{name}: {setting}" if prefixed else setting, path) for path in paths]
