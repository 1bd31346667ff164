"""What is to be scored, trained runs and the user's own controllers, and the stress test that suits them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from hytq import user_code
from hytq.config.limits import Limits
from hytq.config.reading import gather
from hytq.config.request import Config, parse
from hytq.control import pid_tuning
from hytq.control.pid_loops import in_words
from hytq.errors import InputError
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.scoring import Player, made_for, wants_mask
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import label
from hytq.plants.plant import Plant
from hytq.policies.controllers.controller import Controller, is_controller
from hytq.policies.regulator import Regulator
from hytq.processes import call_in_worker
from hytq.runs.calibration import Calibration
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator
from hytq.user_code import FACTORY

TEST_SETTINGS: tuple[str, ...] = (
    "env",
    "env_args",
    "env_python",
    "noise",
    "horizon",
    "episodes",
    "seed",
    "fail_reward",
    "copies",
)
TEST_SETTINGS += ("limit",)


class Pid:
    """The built-in PID. It has a `policy` once a stress test has tuned it."""

    name = "pid"
    policy: Regulator


Candidate = TrainedRun | Controller | Pid


def listed(sources: Any) -> list[Any]:
    """None, one, or several."""
    return [] if sources is None else [*sources] if isinstance(sources, list | tuple) else [sources]


def open_candidate(source: Any) -> Candidate:
    return Pid() if is_pid(source) else Controller(source) if is_controller(source) else TrainedRun(source)


def is_pid(source: Any) -> bool:
    """A folder of that name is given as ./pid."""
    return isinstance(source, str) and source == Pid.name


def by_name(sources: Sequence[Any]) -> dict[str, Any]:
    """Each by as much of the end of its path as tells it from the others. A Python callable goes by its own name."""
    paths = [os.path.abspath(one) for one in sources if isinstance(one, str | os.PathLike) and not is_pid(one)]
    shared = os.path.commonpath([*map(os.path.dirname, paths)]) if paths else ""
    named: dict[str, Any] = {}
    for source in sources:
        if isinstance(source, str | os.PathLike):
            named[Pid.name if is_pid(source) else os.path.relpath(source, shared)] = source
        else:
            name = Controller(source).name
            named[f"{name} {len(named) + 1}" if name in named else name] = source
    return named


def player(candidate: Candidate) -> Player:
    return candidate if isinstance(candidate, Controller) else candidate.policy


def stress_test(
    candidates: Sequence[Candidate],
    vary: Any,
    grid: bool,
    settings: Mapping[str, Any],
    planned: Config | None = None,
    action_names: tuple[str, ...] | None = None,
) -> tuple[StressTest, float]:
    """The test, checked against each candidate, and what a breakdown pays them all: by default, their lowest.

    It is on the simulator of the first run with a calibration, else a family, else a simulator, less the noise of
    training. `planned` and `action_names` are those of runs that are still to be trained.
    """
    runs = [one for one in candidates if isinstance(one, TrainedRun)]
    players = [player(one) for one in candidates if not isinstance(one, Pid)]
    host = max(
        runs, key=lambda run: [*map(bool, (run.calibration, run.config.uncertain, run.config.env))], default=None
    )
    trained = planned or (host.config if host else Config())
    factory = settings.get("env") if callable(settings.get("env")) else None
    named = gather(None, {**settings, "corrected": None} | ({"env": FACTORY} if factory else {}))
    if unknown := named.keys() - set(TEST_SETTINGS):
        raise InputError(f"{min(unknown)!r} is not a setting of a stress test")
    given = parse(named)
    if not (given.env or trained.env or runs):
        raise InputError("a controller is scored on a simulator: name one with --env, or a run with --against")
    simulator, own = _simulator(trained, given, factory)
    masked = any(map(wants_mask, players)) or (trained.action_mask if trained.env else None)
    simulator = replace(simulator, action_mask=masked, unwrap=trained.unwrap)
    family, centre, notes = trained.uncertain if own else {}, {}, []
    limits = (plant.limits if (plant := simulator.plant) else {}) | (trained.limit if own else {}) | given.limit
    if plant and not own:
        family = plant.completed(given).uncertain
    if host and host.calibration:
        if settings.get("corrected") or (settings.get("corrected") is None and own and host.is_of(given.env)):
            simulator, centre = corrected(simulator, host.calibration), host.calibration.values
            notes.append(_on_the_corrected(host.calibration))
        else:
            family, notes = {}, ["the simulator is as given, without the run's calibration; --corrected applies that"]
    elif settings.get("corrected"):
        raise InputError("--corrected is for a run trained with --real")
    centre = {name: low for name, (low, high) in family.items() if low == high} | centre
    made = [*map(made_for, players)]
    test = StressTest(
        simulator,
        given.horizon or trained.horizon or min((horizon for _, horizon in made if horizon), default=None),
        vary=vary,
        grid=grid,
        episodes=named.get("episodes") and given.episodes,
        seed=given.seed,
        family={name: (low, high) for name, (low, high) in family.items() if low < high},
        centre={name: x for name, x in centre.items() if name not in {*given.env_args, *named.keys() & {"noise"}}},
        action_names=next((spaces.action_names for spaces, _ in made if spaces and spaces.action_names), action_names),
        limits=Limits(limits),
    )
    test.notes += notes
    for candidate in candidates:
        if isinstance(candidate, Pid):
            as_trained = (
                own and not named.keys() & {"env_args", "limit", "horizon"} and settings.get("corrected") is not False
            )
            if host and host.config.improve == "pid" and host.base and as_trained:
                candidate.policy = host.base
            else:
                tune = partial(pid_tuning.tuned, simulator, family, test.limits, trained.risk, test.horizon)
                candidate.policy = call_in_worker(tune, trained.actor_timeout)
            test.notes += in_words(candidate.policy, cast(Plant, plant))
        try:
            test.check(player(candidate))
        except InputError as error:
            name = candidate.folder.path if isinstance(candidate, TrainedRun) else candidate.name
            raise InputError(str(error) if str(name) in str(error) else f"{name}: {error}") from error
    if given.fail_reward is not None:
        return test, given.fail_reward
    if "breakdown" in test.axes and not runs:
        test.notes.append("a breakdown pays 0 for each step left; --fail-reward changes that")
    return test, min((run.fail_reward for run in runs), default=0.0)


def _simulator(trained: Config, given: Config, factory: Any) -> tuple[Simulator, bool]:
    """The simulator to score on, and whether it is that of training, whose arguments it then keeps."""
    if (env := given.env or trained.env) is None:
        raise InputError("this run has no simulator: name one with --env, or estimate from a log with eval --data")
    if not given.env and user_code.is_file(env) and not user_code.split(env)[0].exists():
        raise InputError(f"this run's simulator, {env}, is no longer there: say where it is with --env")
    own = FACTORY in (env, trained.env) or user_code.short(env) == user_code.short(str(trained.env))
    kept: dict[str, Any] = (
        {"env_args": trained.env_args | given.env_args, "copies": given.copies or trained.copies} if own else {}
    )
    kept |= {"env_python": given.env_python or trained.env_python} if own and not factory else {}
    return Simulator.of(given.updated(env=env, **kept), factory), own


def _on_the_corrected(calibration: Calibration) -> str:
    fitted, model = [label(calibration.values)] if calibration.values else [], calibration.correction
    if model and not model.acts:
        fitted.append("not the learned correction, since its state cannot be set")
    elif model:
        fitted.append("the learned correction")
    return (
        f"the simulator is as the real log corrected it ({'; '.join(fitted) or 'in nothing'}), so these returns are "
        "estimates of the real system's; --no-corrected scores it as given"
    )
