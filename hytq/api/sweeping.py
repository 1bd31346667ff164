"""`hytq.sweep`: every run of a plan, several at a time, and then its report."""

import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from hytq import files, user_code
from hytq.api import reporting, training
from hytq.api.progress import showing_progress
from hytq.api.sweep_plan import BASELINE, LAM_MULTIPLES, LEVEL_NAMES, TRIED, SweepPlan
from hytq.config import unread
from hytq.config.defaults import TICKETS
from hytq.config.reading import gather
from hytq.config.request import LOG_FLAGS, OPERATIONAL, PAIR_FLAGS, flag, parse
from hytq.datasets.logs import read_logs
from hytq.errors import InputError, RunError, describe
from hytq.evaluation import suites
from hytq.evaluation.candidates import is_pid, listed, open_candidate, stress_test
from hytq.evaluation.comparison import Entry
from hytq.evaluation.stress import Progress
from hytq.evaluation.verdict import Budget
from hytq.launch.signals import orderly_end
from hytq.reports import hparams
from hytq.runs.folder import RunFolder
from hytq.simulators.guests.hosting import ending_guests
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.family import in_numbers
from hytq.user_code import FACTORY

_IN_MEMORY = "<arrays>"  # stands in the plan for a log that was given as a Python object
Runs = Mapping[Path, dict[str, Any]]  # the settings of training, by folder


@ending_guests()
def sweep(
    out: str | os.PathLike,
    *,
    config: str | os.PathLike | None = None,
    resume: bool = False,
    seeds: int | None = None,
    jobs: int | None = None,
    vary: Any = None,
    grid: bool = False,
    eval_episodes: int | None = None,
    max_loss: str | float | None = None,
    against: Any = None,
    progress: bool = True,
    **settings: Any,
) -> dict[str, Any]:
    """Trains each setting beside the baseline, writes the report, and returns what `hytq sweep --json` prints.

    The arguments are the flags by name. `divergence`, `lam`, `alpha`, `rho`, `slip` and `tail` take one value or a
    list. `env` may be a factory, a log may be arrays, and `against` may hold functions: the folder cannot keep
    those, so they are given again on resuming.
    """
    folder, rivals = Path(out), listed(against)
    for name, count in {"seeds": seeds, "jobs": jobs}.items():
        if count is not None and not (isinstance(count, int) and 1 <= count <= 1000):
            raise InputError(f"--{name} takes a whole number from 1 to 1,000, not {count!r}")
    tried = {name: _values(name, settings.pop(name, None)) for name in TRIED}
    common, objects = _apart(config, settings)
    choices = {
        "seeds": seeds,
        "vary": None if vary is None else suites.parse_axes(vary),
        "grid": grid or None,
        "eval_episodes": eval_episodes,
        "max_loss": None if max_loss is None else str(max_loss),
        "against": [_anchored(one) for one in rivals if not callable(one)] if rivals else None,
    }
    plan = _plan(folder, resume, common, tried, choices)
    rivals = [*plan.against, *filter(callable, rivals)]
    _check(plan, folder, objects, rivals)
    files.check_outputs([folder / "report.html"], "report")
    cores = len(os.sched_getaffinity(0))
    jobs = 1 if "port" in plan.settings else jobs or max(1, cores // max(1, plan.settings.get("actors", 1)))
    with orderly_end(), _resumable(folder, progress), RunFolder(folder).locked(), showing_progress(progress) as show:
        _train_all(plan, folder, objects, jobs, show)
        simulator = {"env": objects.get("env"), "corrected": bool(plan.settings.get("real"))}
        report = reporting.build([folder], simulator, show, against=rivals)
        written = report.write(folder / "report.html")
        for entry in (entry for entry in report.entries if not entry.rival):
            hparams.write(folder / "hparams" / entry.runs[0].folder.path.parent.name, entry)
    result = report.to_json() | written
    return result | {"notes": [*_ignored(plan, report.entries), *result["notes"]]}


def _ignored(plan: SweepPlan, entries: Sequence[Entry]) -> list[str]:
    """Training's warnings of the settings that no run read."""
    runs = [entry.runs[0] for entry in entries if not entry.rival]
    first, *others = (unread.warnings(plan.settings, run.config, run.policy.spaces) for run in runs)
    return [warning for warning in first if all(warning in found for found in others)]


@contextmanager
def _resumable(out: Path, shown: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if shown:
            print(f"interrupted; continue with: hytq sweep --resume --out {shlex.quote(str(out))}", file=sys.stderr)
        raise


def _values(name: str, given: Any) -> list[Any]:
    """From one value, a list, or text with commas."""
    items = [] if given is None else given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    texts = [part.strip() for item in items for part in str(item).split(",")]
    try:
        return texts if name == "divergence" else [float(text) for text in texts]
    except ValueError:
        raise InputError(f"--{name} takes numbers with commas between, not {','.join(texts)!r}") from None


def _apart(file: str | os.PathLike | None, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings as the plan keeps them, and the Python objects for which some of them stand."""
    objects = {"env": settings["env"]} if callable(settings.get("env")) else {}
    common = in_numbers(gather(file, {**settings, **dict.fromkeys(objects, FACTORY)}), objects.get("env"))
    for name in common.keys() & set(LOG_FLAGS):
        if not all(isinstance(log, str) for log in common[name]):
            objects[name], common[name] = list(common[name]), (_IN_MEMORY,)
    return common, objects


def _anchored(rival: str | os.PathLike) -> str:
    if is_pid(rival):
        return str(rival)
    return user_code.anchored(str(rival), Path.cwd()) if user_code.is_reference(rival) else os.path.abspath(rival)


def _plan(
    out: Path, resume: bool, settings: Mapping[str, Any], tried: dict[str, list[Any]], choices: Mapping[str, Any]
) -> SweepPlan:
    """`tried` replaces the single values that a config file put in `settings`. `choices` are fields of the plan.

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
    common = {name: value for name, value in settings.items() if name not in TRIED}
    common |= {name: plan.settings[name] | common[name] for name in PAIR_FLAGS.keys() & common & plan.settings.keys()}
    given = {name: value for name, value in choices.items() if value is not None}
    plan = replace(plan, settings=plan.settings | common, **given)
    if plan.settings.get("algo") == "prorl":
        raise InputError("--algo prorl has no divergence to sweep; compare its runs with hytq report")
    if stored is None:
        return plan.begun(tried)
    before, after = (parse(one.training("tv")).model_dump() for one in (stored, plan))
    if changed := [name for name in before if before[name] != after[name] and name not in OPERATIONAL]:
        raise InputError(f"the sweep in {out} has {flag(changed[0])} {before[changed[0]]!r}; --resume cannot change it")
    return plan.extended(tried)


def _check(plan: SweepPlan, out: Path, objects: Mapping[str, Any], rivals: list[Any]) -> None:
    """Tries the stress test and the rivals on it, so that no mistake waits until after the training."""
    configs = [parse(settings) for runs in plan.runs(out).values() for settings in runs.values()]
    unread.refuse_foreign(plan.settings | ({"tail": plan.tails} if plan.tails else {}), configs[0].algo)
    Budget.parse(plan.max_loss)
    for name in LOG_FLAGS:
        if _IN_MEMORY in getattr(configs[0], name) and name not in objects:
            raise InputError(f"this sweep's log was a Python object: give it again, as {name}=")
    config, names = configs[0], None
    if rivals and (logs := objects.get("data") or config.data):  # a rival may answer in the log's names
        described = Simulator.of(config, objects.get("env")).describe()
        names = read_logs(logs, config, described.spaces, described.time_limit).spaces.action_names
    settings = {"env": objects.get("env"), "episodes": plan.eval_episodes}
    stress_test([*map(open_candidate, rivals)], plan.vary, plan.grid, settings, config, names)


def _train_all(plan: SweepPlan, out: Path, objects: Mapping[str, Any], jobs: int, progress: Progress) -> None:
    def runs(names: Iterable[str]) -> Runs:
        every = plan.runs(out)
        return {
            path: settings | {name: given for name, given in objects.items() if name in settings}
            for setting in names
            for path, settings in every[setting].items()
        }

    plan.write(out)
    if missing := [divergence for divergence, levels in plan.levels.items() if not levels]:
        _train(baselines := runs([BASELINE]), jobs, "training the baseline", progress)
        plan = replace(plan, levels=plan.levels | _lams(missing, *next(iter(baselines.items()))))
        plan.write(out)
    _train(runs(plan.runs(out)), jobs, "training", progress)


def _lams(divergences: list[str], baseline: Path, settings: Mapping[str, Any]) -> dict[str, list[float]]:
    """Multiples of the λ that the baseline's learner would have derived from all that it saw."""
    last = RunFolder(baseline).read_checkpoint().history[-1]
    if "lam/tv" not in last:  # a stored sweep's baseline may not say, and then a short run derives them
        with tempfile.TemporaryDirectory(prefix="hytq-") as scratch:
            brief = {} if settings.get("algo") == "rpq" else {"iterations": 1}
            training.train(out=Path(scratch), resume=True, progress=False, **{**settings, **brief})
            last = RunFolder(scratch).read_checkpoint().history[-1]
    return {
        one: [float(f"{last['lam/tv' if one == 'tv' else 'lam/kl'] * multiple:.3g}") for multiple in LAM_MULTIPLES[one]]
        for one in divergences
    }


def _train(runs: Runs, jobs: int, stage: str, progress: Progress) -> None:
    """After a failure no run starts, and those under way finish. An interrupt does not wait for them."""
    failures: list[Exception] = []
    stop, jobs = threading.Event(), min(jobs, len(runs))
    share = min(max(1, len(os.sched_getaffinity(0)) // jobs), TICKETS)  # or each run would count on every core

    def train(path: Path) -> None:
        if stop.is_set():
            return
        shares = jobs > 1 and runs[path].get("algo", "hytq") == "hytq" and runs[path].get("launch") != "slurm"
        try:
            settings: dict[str, Any] = {"actors": share} if shares else {}
            training.train(out=path, resume=True, progress=False, **settings | runs[path])
        except Exception as error:
            stop.set()
            failed = RunError(f"the run in {path} failed, and --resume goes on from there: {describe(error)}")
            failures.append(error if isinstance(error, InputError) else failed)

    progress(stage, 0, len(runs))
    with ThreadPool(jobs) as pool:  # its threads are daemons, and a run's processes end with its thread
        for done, _ in enumerate(pool.imap_unordered(train, runs), 1):
            if not failures:
                progress(stage, done, len(runs))
    if failures:
        raise failures[0]
