"""What a user asks to score, and the stress test that suits it: runs, controllers and the built-in PID."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from hytq import user_code
from hytq.config.limits import Limits
from hytq.config.reading import gather
from hytq.config.request import Config, parse
from hytq.control import pid_tuning
from hytq.control.pid_loops import in_words
from hytq.errors import InputError
from hytq.evaluation.axes import Settings, Vary
from hytq.evaluation.evaluator import Player
from hytq.evaluation.players import controller_player, run_player
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.stress import StressTest
from hytq.evaluation.wording import label
from hytq.plants.plant import Plant
from hytq.policies.controllers.controller import Controller, is_controller
from hytq.policies.regulator import Regulator
from hytq.processes import call_in_worker
from hytq.runs.calibration import Calibration
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.user_code import FACTORY

PID = "pid"  # a folder of that name is given as ./pid
_TEST_SETTINGS = {
    "env",
    "env_args",
    "env_python",
    "noise",
    "horizon",
    "episodes",
    "seed",
    "fail_reward",
    "copies",
    "limit",
}

Source = str | os.PathLike | Callable[..., Any]  # a run folder, `pid`, file.py:name, an ONNX file or a callable
Sources = Source | Sequence[Source] | None


@dataclass(frozen=True, eq=False)
class Candidate:
    """A run, a controller, or with neither the built-in PID. A function names no spaces and no horizon."""

    name: str
    rival: bool = False
    run: TrainedRun | None = None
    controller: Controller | None = None
    spaces: Spaces | None = None
    horizon: int | None = None
    masked: bool = False


def open_candidate(name: str, source: Source, rival: bool = False) -> Candidate:
    if source == PID:
        return Candidate(name, rival)
    if not is_controller(source):
        run = TrainedRun(cast(os.PathLike, source))
        return Candidate(name, rival, run, None, run.policy.spaces, run.policy.horizon, run.policy.spaces.masked)
    controller = Controller(source)
    candidate = Candidate(name, rival, controller=controller, masked=controller.masked)
    if onnx := controller.onnx:
        return replace(candidate, spaces=onnx.spaces, horizon=onnx.horizon)
    return candidate


def open_rivals(sources: Sources) -> list[Candidate]:
    return [open_candidate(name, source, rival=True) for name, source in by_name(listed(sources)).items()]


def listed(given: Any) -> list[Any]:
    """Returns none, one or several things as a list."""
    if isinstance(given, list | tuple):
        return list(given)
    return [] if given is None else [given]


def by_name(sources: Sequence[Source]) -> dict[str, Source]:
    """Names each by as much of the end of its path as tells it from the others. A callable goes by its own name."""
    paths = [source for source in sources if isinstance(source, str | os.PathLike) and source != PID]
    shared = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in paths]) if paths else ""
    named: dict[str, Source] = {}
    for source in sources:
        if isinstance(source, str | os.PathLike):
            named[PID if source == PID else os.path.relpath(source, shared)] = source
        else:
            name = Controller(source).name
            named[f"{name} {len(named) + 1}" if name in named else name] = source
    return named


def prepare(
    groups: Sequence[Sequence[Candidate]],
    vary: Vary | None,
    grid: bool,
    settings: Settings,
    planned: Config | None = None,
    action_names: tuple[str, ...] | None = None,
) -> tuple[StressTest, list[list[Player]]]:
    """Returns the stress test, and the candidates ready to play it.

    The test is on the simulator of the host, less the noise of training. The host is the first run with a calibration,
    else with a family, else with a simulator. `planned` and `action_names` stand for runs that are still to be trained.
    """
    candidates = [candidate for group in groups for candidate in group]
    runs = [candidate.run for candidate in candidates if candidate.run]
    host = max(runs, key=lambda run: (bool(run.calibration), bool(run.family), bool(run.config.env)), default=None)
    trained = planned or (host.config if host else Config())
    factory = settings["env"] if callable(settings.get("env")) else None
    named = gather(None, settings | {"corrected": None, "env": FACTORY if factory else settings.get("env")})
    if unknown := named.keys() - _TEST_SETTINGS:
        raise InputError(f"{min(unknown)!r} is not a setting of a stress test")
    given = parse(named)
    if not (given.env or trained.env or runs):
        raise InputError("a controller is scored on a simulator: name one with --env, or a run with --against")

    simulator, as_trained = _simulator(trained, given, factory)
    if any(candidate.masked for candidate in candidates):
        simulator = replace(simulator, action_mask=True)
    plant = simulator.plant
    limits = dict(plant.limits) if plant else {}
    family = plant.completed(given).uncertain if plant and not as_trained else {}
    if as_trained:
        limits |= trained.limit
        family = trained.uncertain

    centre = {}
    notes = []
    corrects = settings.get("corrected")
    if host and host.calibration:
        if corrects or (corrects is None and as_trained and host.trained_on(given.env)):
            simulator = corrected(simulator, host.calibration)
            centre = host.calibration.values
            notes.append(_correction_in_words(host.calibration))
        else:
            family = {}
            notes.append("the simulator is as given, without the run's calibration; --corrected applies that")
    elif corrects:
        raise InputError("--corrected is for a run trained with --real")
    centre = {name: low for name, (low, high) in family.items() if low == high} | centre
    replaced = given.env_args.keys() | (named.keys() & {"noise"})

    horizons = [candidate.horizon for candidate in candidates if candidate.horizon]
    names = [candidate.spaces.action_names for candidate in candidates if candidate.spaces]
    fail_reward = given.fail_reward
    if fail_reward is None:
        fail_reward = min((run.fail_reward for run in runs), default=0.0)
    test = StressTest(
        simulator,
        given.horizon or trained.horizon or min(horizons, default=None),
        vary=vary,
        grid=grid,
        episodes=given.episodes,
        seed=given.seed,
        family={name: (low, high) for name, (low, high) in family.items() if low < high},
        centre={name: value for name, value in centre.items() if name not in replaced},
        action_names=next(filter(None, names), action_names),
        limits=Limits(limits | given.limit),
        fail_reward=fail_reward,
    )
    test.notes += notes

    def pid() -> Regulator:
        unchanged = as_trained and corrects is not False and not named.keys() & {"env_args", "limit", "horizon"}
        if host and host.base and host.improved == PID and unchanged:
            return host.base
        perturb = 1.0 if trained.perturb is None else trained.perturb
        tune = partial(pid_tuning.tuned, simulator, family, test.limits, trained.risk, test.horizon, perturb)
        return call_in_worker(tune, trained.actor_timeout)

    players = [[_player(candidate, test, pid) for candidate in group] for group in groups]
    if "breakdown" in test.axes and not runs and given.fail_reward is None:
        test.notes.append("a breakdown pays 0 for each step left; --fail-reward changes that")
    return test, players


def _simulator(trained: Config, given: Config, factory: Callable[..., Any] | None) -> tuple[Simulator, bool]:
    """Returns the simulator to score on, and whether it is that of training, whose arguments it then keeps."""
    env = given.env or trained.env
    if env is None:
        raise InputError("this run has no simulator: name one with --env, or estimate from a log with eval --data")
    if not given.env and user_code.is_file(env) and not user_code.split(env)[0].exists():
        raise InputError(f"this run's simulator, {env}, is no longer there: say where it is with --env")
    as_trained = FACTORY in (env, trained.env) or user_code.short(env) == user_code.short(str(trained.env))
    config = given.updated(env=env, unwrap=trained.unwrap, action_mask=trained.action_mask if trained.env else None)
    if as_trained:
        config = config.updated(env_args=trained.env_args | given.env_args, copies=given.copies or trained.copies)
    if as_trained and not factory:
        config = config.updated(env_python=given.env_python or trained.env_python)
    return Simulator.of(config, factory), as_trained


def _player(candidate: Candidate, test: StressTest, pid: Callable[[], Regulator]) -> Player:
    if candidate.run:
        player = run_player(candidate.run, test)
    elif candidate.controller:
        player = controller_player(candidate.controller, test)
    else:
        regulator = pid()
        test.notes += in_words(regulator, cast(Plant, test.simulator.plant))
        player = Player(regulator)
    return replace(player, name=candidate.name, rival=candidate.rival)


def _correction_in_words(calibration: Calibration) -> str:
    fitted = [label(calibration.values)] if calibration.values else []
    if calibration.correction:
        left_out = "not the learned correction, since its state cannot be set"
        fitted.append("the learned correction" if calibration.correction.acts else left_out)
    return (
        f"the simulator is as the real log corrected it ({'; '.join(fitted) or 'in nothing'}), so these returns are "
        "estimates of the real system's; --no-corrected scores it as given"
    )
