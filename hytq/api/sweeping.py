"""`hytq.sweep`: every run of a plan, several at a time, and then its report."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from hytq import files, outputs, user_code
from hytq.api import reporting, training
from hytq.api.candidates import PID, Source, Sources, listed, open_rivals, prepare
from hytq.api.progress import showing_progress
from hytq.api.sweep_plan import BASELINE, LAM_MULTIPLES, LEVEL_NAMES, TRIED, SweepPlan, Tried, without
from hytq.config import unread
from hytq.config.machine import MOST_ACTORS
from hytq.config.reading import gather
from hytq.config.request import LOG_FLAGS, OPERATIONAL, PAIR_FLAGS, flag, parse
from hytq.datasets.logs import read_logs
from hytq.errors import InputError, RunError, describe
from hytq.evaluation.axes import Settings, Value, Vary, parse_axes
from hytq.evaluation.comparison import Progress
from hytq.evaluation.verdict import MaxLoss
from hytq.launch.signals import orderly_end
from hytq.reports import hparams
from hytq.runs import access
from hytq.runs.folder import RunFolder
from hytq.simulators.guests.hosting import ending_guests
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import in_numbers
from hytq.user_code import FACTORY

_IN_MEMORY = "<arrays>"  # stands in the plan for a log that was given as a Python object


@ending_guests()
def sweep(
    out: str | os.PathLike,
    *,
    config: str | os.PathLike | None = None,
    resume: bool = False,
    seeds: int | None = None,
    jobs: int | None = None,
    vary: Vary | None = None,
    grid: bool = False,
    eval_episodes: int | None = None,
    max_loss: str | float | None = None,
    against: Sources = None,
    progress: bool = True,
    **settings: Any,
) -> files.Json:
    """Trains each setting beside the baseline, writes the report, and returns what `hytq sweep --json` prints.

    The arguments are the flags by name. `divergence`, `lam`, `alpha`, `rho`, `slip` and `tail` take one value or a
    list. `env` may be a factory, a log may be arrays, and `against` may hold functions: the folder cannot keep
    those, so they are given again on resuming.
    """
    folder = Path(out)
    rivals = listed(against)
    for name, count in {"seeds": seeds, "jobs": jobs}.items():
        if count is not None and not (isinstance(count, int) and 1 <= count <= 1000):
            raise InputError(f"--{name} takes a whole number from 1 to 1,000, not {count!r}")
    tried = {name: _values(name, settings.pop(name, None)) for name in TRIED}
    common, objects = _without_objects(config, settings)
    choices: Settings = {
        "seeds": seeds,
        "vary": None if vary is None else parse_axes(vary),
        "grid": grid or None,
        "eval_episodes": eval_episodes,
        "max_loss": None if max_loss is None else str(max_loss),
        "against": [_anchored(rival) for rival in rivals if not callable(rival)] if rivals else None,
    }
    plan = _plan(folder, resume, common, tried)
    plan = replace(plan, **{name: value for name, value in choices.items() if value is not None})
    rivals = [*plan.against, *filter(callable, rivals)]
    _check(plan, folder, objects, rivals)
    outputs.check_outputs([folder / "report.html"], "report")
    if "port" in plan.settings:
        jobs = 1
    jobs = jobs or max(1, len(os.sched_getaffinity(0)) // max(1, plan.settings.get("actors", 1)))
    try:
        with orderly_end(), access.locked(folder), showing_progress(progress) as show:
            _train_all(plan, folder, objects, jobs, show)
            simulator = {"env": objects.get("env"), "corrected": bool(plan.settings.get("real"))}
            report = reporting.build([folder], simulator, show, against=rivals)
            result = report.to_json() | report.write(folder / "report.html")
            for entry in report.against:
                hparams.write(folder / "hparams" / entry.runs[0].folder.path.parent.name, entry)
    except KeyboardInterrupt:
        if progress:
            print(f"interrupted; continue with: hytq sweep --resume --out {shlex.quote(str(out))}", file=sys.stderr)
        raise
    runs = [entry.runs[0] for entry in report.against]
    first, *others = (unread.warnings(plan.settings, run.config, run.policy.spaces) for run in runs)
    unread_by_all = [warning for warning in first if all(warning in warnings for warnings in others)]
    return result | {"notes": unread_by_all + report.notes}


def _values(name: str, given: Value) -> list[Value]:
    """Takes one value, a list, or a text with commas."""
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else listed(given)
    texts = [part.strip() for item in items for part in str(item).split(",")]
    try:
        return texts if name == "divergence" else [float(text) for text in texts]
    except ValueError:
        raise InputError(f"--{name} takes numbers with commas between, not {','.join(texts)!r}") from None


def _without_objects(file: str | os.PathLike | None, settings: Settings) -> tuple[Settings, Settings]:
    """Returns the settings as the plan keeps them, and the Python objects for which some of them stand."""
    objects = {"env": settings["env"]} if callable(settings.get("env")) else {}
    common = in_numbers(gather(file, settings | dict.fromkeys(objects, FACTORY)), objects.get("env"))
    for name in common.keys() & set(LOG_FLAGS):
        if not all(isinstance(log, str) for log in common[name]):
            objects[name] = list(common[name])
            common[name] = (_IN_MEMORY,)
    return common, objects


def _anchored(rival: str | os.PathLike) -> str:
    """Returns a name for the rival that holds in any working directory."""
    if rival == PID:
        return PID
    return user_code.anchored(str(rival), Path.cwd()) if user_code.is_reference(rival) else os.path.abspath(rival)


def _plan(out: Path, resume: bool, settings: Settings, tried: Tried) -> SweepPlan:
    """`tried` replaces the single values that a config file put in `settings`.

    On resuming, what is tried is added to the stored plan, and the rest stays as it was unless it is given again.
    """
    stored = SweepPlan.read(out) if any(out.glob("*/seed-*/config.json")) else None
    if stored and not resume:
        raise InputError(f"{out} already holds a sweep: add --resume to go on with it, or choose another --out")
    if RunFolder(out).holds_run():
        raise InputError(f"{out} holds a run: choose another --out for the sweep")
    for names in (("divergence", *LEVEL_NAMES), ("slip",), ("tail",)):
        if not any(tried[name] for name in names):
            tried = tried | {name: _values(name, settings.get(name)) for name in names if settings.get(name) != "none"}
    plan = stored or SweepPlan()
    common = plan.settings | without(settings, TRIED)
    common |= {name: plan.settings[name] | common[name] for name in PAIR_FLAGS.keys() & plan.settings.keys()}
    plan = replace(plan, settings=common)
    if common.get("algo") == "prorl":
        raise InputError("--algo prorl has no divergence to sweep; compare its runs with hytq report")
    if stored is None:
        return plan.begun(tried)
    after = parse(plan.training("tv"))
    for name, before in parse(stored.training("tv")):
        if before != getattr(after, name) and name not in OPERATIONAL:
            raise InputError(f"the sweep in {out} has {flag(name)} {before!r}; --resume cannot change it")
    return plan.extended(tried)


def _check(plan: SweepPlan, out: Path, objects: Settings, rivals: list[Source]) -> None:
    """Tries the stress test and the rivals on it, so that no mistake waits until after the training."""
    config, *_ = (parse(settings) for runs in plan.runs(out).values() for settings in runs.values())
    unread.refuse_foreign(plan.settings | ({"tail": plan.tails} if plan.tails else {}), config.algo)
    MaxLoss.parse(plan.max_loss)
    for name in LOG_FLAGS:
        if _IN_MEMORY in getattr(config, name) and name not in objects:
            raise InputError(f"this sweep's log was a Python object: give it again, as {name}=")
    action_names = None
    if rivals and (logs := objects.get("data") or config.data):  # a rival may answer in the log's names
        described = Simulator.of(config, objects.get("env")).describe()
        action_names = read_logs(logs, config, described.spaces, described.time_limit).spaces.action_names
    settings = {"env": objects.get("env"), "episodes": plan.eval_episodes}
    prepare([open_rivals(rivals)], plan.vary, plan.grid, settings, config, action_names)


def _train_all(plan: SweepPlan, out: Path, objects: Settings, jobs: int, progress: Progress) -> None:
    """A divergence with no levels gets multiples of the λ that the baseline's learner derives from all that it sees."""
    plan.write(out)
    if missing := [divergence for divergence, levels in plan.levels.items() if not levels]:
        baselines = plan.runs(out)[BASELINE]
        _train(baselines, objects, jobs, partial(progress, "training the baseline"))
        history = RunFolder(next(iter(baselines))).read_checkpoint().history
        if not history:
            raise InputError("the baseline only searches, so it derives no λ: give --lam, and --step-budget to learn")
        for divergence in missing:
            lam = history[-1]["lam/tv" if divergence == "tv" else "lam/kl"]
            levels = [float(f"{lam * multiple:.3g}") for multiple in LAM_MULTIPLES[divergence]]
            plan = replace(plan, levels=plan.levels | {divergence: levels})
        plan.write(out)
    every_run = {path: settings for runs in plan.runs(out).values() for path, settings in runs.items()}
    _train(every_run, objects, jobs, partial(progress, "training"))


def _train(runs: dict[Path, Settings], objects: Settings, jobs: int, progress: Callable[[int, int], None]) -> None:
    """After a failure no run starts, and those under way finish. An interrupt does not wait for them."""
    failures: list[Exception] = []
    jobs = min(jobs, len(runs))
    actors = min(max(1, len(os.sched_getaffinity(0)) // jobs), MOST_ACTORS)  # or each run would count on every core

    def train(path: Path) -> None:
        settings = {name: objects.get(name, value) for name, value in runs[path].items()}
        if jobs > 1 and settings.get("algo", "hytq") == "hytq" and settings.get("launch") != "slurm":
            settings.setdefault("actors", actors)
        try:
            if not failures:
                training.train(out=path, resume=True, progress=False, **settings)
        except InputError as error:
            failures.append(error)
        except Exception as error:
            failures.append(RunError(f"the run in {path} failed, and --resume goes on from there: {describe(error)}"))

    progress(0, len(runs))
    with ThreadPool(jobs) as pool:  # its threads are daemons, and a run's processes end with its thread
        for done, _ in enumerate(pool.imap_unordered(train, runs), 1):
            if not failures:
                progress(done, len(runs))
    if failures:
        raise failures[0]
