"""The plan of a run: its resolved settings, frozen and typed. This is the one place that reads a stored zero or None.

The nodes of a run read its plan. What they learn as they go is kept apart, in `runs.learned`.
"""

import math
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeVar

from hytq import user_code
from hytq.config import modes
from hytq.config.limits import Limits
from hytq.config.models import traits
from hytq.config.modes import Derived
from hytq.config.request import MAX_HORIZON, Config
from hytq.config.schedule import Schedule, backups_of, collection_of, schedule_of
from hytq.config.settings import NO_CAUTION, Fitting, Guarding, Robustness, Table

T = TypeVar("T")

LONG = 250  # steps, beyond which an episode is a large part of a budget, and its end is far from its start

# What each of these settings means in a run that has no use for it, or that is to learn it.
_UNSET = {
    "slip": 0.0,
    "doubt": 0.0,
    "lookahead": 1,
    "recency": 1.0,
    "tail": 1.0,
    "shrink": False,
    "perturb": 0.0,
    "iterations": sys.maxsize,
    "time_budget": math.inf,
    "memory": math.inf,
    "fail_reward": Derived.FROM_DATA,
    "offline_share": Derived.FROM_DATA,
}


@dataclass(frozen=True)
class Plan:
    """What every algorithm is told. A field with the name of a flag holds that flag's value."""

    seed: int
    gamma: float
    history: int
    model: str
    fitting: Fitting | Table
    caution: modes.NotRobust | modes.GivenLevel | modes.DerivedLam | modes.PricedCaution
    fail_reward: float | Derived
    slip: float
    doubt: float
    lookahead: int
    tail: float
    iterations: int
    time_budget: float
    has_simulator: bool

    @property
    def learns(self) -> bool:
        return True

    @property
    def stages(self) -> list[str]:
        """The names of the run's stages, in order. `launch.stages` has the function of each."""
        return ["learn_offline", "close"] if self.has_simulator else ["learn_offline"]

    def robustness(self, fail_reward: float) -> Robustness:
        """Returns what the backup computes, before any caution that the run chooses by its price."""
        plain = Robustness("none", NO_CAUTION, self.gamma, fail_reward, self.slip, doubt=self.doubt)
        match self.caution:
            case modes.GivenLevel(divergence, dual, level):
                return replace(plain, divergence=divergence, dual=dual, level=level)
            case modes.DerivedLam(divergence, dual):
                return replace(plain, divergence=divergence, dual=dual, derives=True)
            case modes.PricedCaution(chooses_slip=True):
                return replace(plain, slip=0.0)
        return plain


@dataclass(frozen=True)
class RpqPlan(Plan):
    guarding: Guarding


@dataclass(frozen=True)
class ProRlPlan(Plan):
    density_alpha: float
    density_bound: float


@dataclass(frozen=True)
class HytqPlan(Plan):
    horizon: int
    noise: float
    uncertain: Mapping[str, tuple[float, float]]
    perturb: float
    breakdown_reward: float
    limits: Limits
    risk: float
    controller: modes.NoController | modes.BuiltInPid | modes.UsersController
    has_plant: bool  # whether the simulator is a plant file
    inherits: bool  # whether it starts from an earlier run's policy
    imitates: bool  # whether it clones the policy of the user's log

    form: modes.BackwardPass | modes.StationaryQ
    share_steps: bool
    chooses_lookahead: bool  # whether the run may let its backups span several steps, once it has seen some rows
    chose_discount: bool  # whether the run took γ below 1, and one Q, without being asked
    if_steps_differ: Literal["ignore", "separate", "refuse"]
    offline_share: float | Derived
    recency: float
    memory: float  # GB, for the online rows

    collection: modes.InEpisodes | modes.InSlots
    chooses_episodes: bool  # whether an iteration takes more whole episodes where they prove short for the budget
    schedule: Schedule
    exploration: float
    overlap: bool
    needs_noise: bool  # whether the divergence has nothing to reweight unless the simulator is random
    actor_timeout: float
    invites_actors: bool  # whether actors on other hosts may join

    budget: modes.NoBudget | modes.StepBudget | modes.SearchOnly
    early_stops: tuple[modes.TargetReturn | modes.Patience, ...]
    monitor: float
    select: str
    search: modes.NoSearch | modes.ReturnSearch

    @property
    def learns(self) -> bool:
        return not isinstance(self.budget, modes.SearchOnly)

    @property
    def stages(self) -> list[str]:
        has_base = self.has_plant or self.improves
        needed = {
            "tune_pid": isinstance(self.controller, modes.BuiltInPid),
            "record_controller": has_base,
            "size_perturbations": has_base and self.perturb > 0,
            "learn": self.learns,
            "search": isinstance(self.search, modes.ReturnSearch),
            "accept": has_base or bool(self.limits),
            "close": True,
        }
        return [name for name in needed if needed[name]]

    @property
    def improves(self) -> bool:
        return not isinstance(self.controller, modes.NoController)

    @property
    def policy_horizon(self) -> int | None:
        """The horizon as policies take it, which is None for a stationary one."""
        return self.horizon if isinstance(self.form, modes.BackwardPass) else None

    @property
    def continuing_slots(self) -> int:
        """How many slots keep their episodes from round to round."""
        return self.collection.slots if isinstance(self.collection, modes.InSlots) else 0

    @property
    def compares(self) -> bool:
        """Whether a plain policy is trained too, and the cautious one is tested against it."""
        return self.schedule.comparison_episodes > 0

    @property
    def tests_clone(self) -> bool:
        """Whether the clone may be handed over. It may not if the user has asked for a caution that it lacks."""
        has_own_caution = self.slip or isinstance(self.caution, modes.GivenLevel | modes.DerivedLam)
        return self.imitates and self.select in ("best", "cautious") and not has_own_caution


@dataclass(frozen=True)
class Launching:
    """Where the nodes run, on which no result depends but for the learner's `threads`."""

    launch: str
    actors: int
    threads: int

    @classmethod
    def of(cls, config: Config) -> "Launching":
        return _part(cls, config)


def plan_of(config: Config, derived: Collection[str] = ()) -> Plan:
    """Returns the plan of a resolved config. `derived` names the settings that the user left to the run."""
    if config.algo == "hytq":
        return hytq_plan(config, derived)
    if config.algo == "rpq":
        return _plan(RpqPlan, config, derived, guarding=_part(Guarding, config))
    return _plan(ProRlPlan, config, derived)


def hytq_plan(config: Config, derived: Collection[str] = ()) -> HytqPlan:
    horizon = _setting(config, "horizon")
    collection = collection_of(config, horizon)
    schedule = schedule_of(config, horizon, compares="divergence" in derived)
    descends = traits(config.model).descends
    has_base = config.improves or user_code.is_plant(config.env)
    imitates = bool(config.data) and config.offline_share != 0 and not has_base
    form: object = modes.BackwardPass()
    if config.backups != 0:
        form = modes.StationaryQ(backups_of(config, collection, schedule.planned_steps, _setting(config, "gamma")))
    return _plan(
        HytqPlan,
        config,
        derived,
        breakdown_reward=0.0 if config.fail_reward is None else config.fail_reward,
        limits=Limits(config.limit),
        controller=_controller(config),
        has_plant=user_code.is_plant(config.env),
        inherits=bool(config.init),
        imitates=imitates,
        form=form,
        chooses_lookahead="lookahead" in derived and config.backups != 0 and descends and (horizon > LONG or imitates),
        chose_discount=config.backups != 0 and "gamma" in derived and _may_turn_to_pass(config, derived),
        if_steps_differ=_if_steps_differ(config, derived),
        collection=collection,
        chooses_episodes="episodes" in derived and bool(config.step_budget),
        schedule=schedule,
        invites_actors=bool(config.port),
        budget=_budget(config),
        early_stops=_early_stops(config),
        search=_part(modes.ReturnSearch, config) if config.search_steps else modes.NoSearch(),
    )


def _plan(kind: type[T], config: Config, derived: Collection[str], **parts: object) -> T:
    fitting = _part(Table if traits(config.model).exact else Fitting, config)
    return _part(
        kind, config, fitting=fitting, caution=_caution(config, derived), has_simulator=bool(config.env), **parts
    )


def _part(kind: type[T], config: Config, **parts: object) -> T:
    """Returns a `kind` made of `parts`, and of the settings that its other fields name."""
    names = [field.name for field in fields(kind) if field.name not in parts]  # type: ignore[arg-type]
    return kind(**{name: _setting(config, name) for name in names}, **parts)


def _setting(config: Config, name: str) -> Any:
    if (value := getattr(config, name)) is not None:
        return value
    if name not in _UNSET:
        raise ValueError(f"{name} has not been resolved")
    return _UNSET[name]


def _caution(config: Config, derived: Collection[str]) -> object:
    if "divergence" in derived:
        return modes.PricedCaution("slip" in derived)
    level = config.level_name
    if level is None:
        return modes.NotRobust()
    return _part(modes.DerivedLam if level in derived or config.level is None else modes.GivenLevel, config)


def _controller(config: Config) -> object:
    if not config.improves:
        return modes.NoController()
    return _part(modes.BuiltInPid if config.improve == "pid" else modes.UsersController, config)


def _if_steps_differ(config: Config, derived: Collection[str]) -> str:
    if not (config.share_steps and "share_steps" in derived):
        return "ignore"
    return "separate" if config.backups == 0 or _may_turn_to_pass(config, derived) else "refuse"


def _may_turn_to_pass(config: Config, derived: Collection[str]) -> bool:
    return "backups" in derived and _setting(config, "horizon") <= MAX_HORIZON


def _budget(config: Config) -> object:
    if config.only_searches:
        return modes.SearchOnly()
    return _part(modes.StepBudget, config) if config.step_budget else modes.NoBudget()


def _early_stops(config: Config) -> tuple[object, ...]:
    rules: list[object] = []
    if config.target_return is not None:
        rules.append(modes.TargetReturn(config.target_return))
    if config.iterations is None and config.step_budget is None:
        rules.append(modes.Patience())
    return tuple(rules)
