"""The one typed configuration of a run. Its fields are the flags, the keys of a TOML file and `train`'s arguments."""

import difflib
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, cast

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    StrictFloat,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from hytq import user_code
from hytq.config.models import BUILT_IN, traits
from hytq.errors import InputError

MAX_HORIZON = 2000  # with a Q for each step: Reverb runs four threads for each step's two tables
LEVELS = {"tv": "lam", "chi2": "lam", "kl": "lam", "cvar": "alpha", "tv-ball": "rho", "none": None}

# Fields that hold NAME=VALUE pairs, and the flag that gives one pair.
PAIR_FLAGS = {"env_args": "env_arg", "columns": "column", "slurm": "slurm", "uncertain": "uncertain"}
PAIR_FLAGS |= {"start": "start", "disturbance": "disturbance", "limit": "limit"}
RANGE_FLAGS = ("uncertain", "start", "limit")  # those of them whose values are LOW:HIGH
LOG_FLAGS = ("data", "real")  # fields that list logs
# Fields that do not change what an iteration computes, and so may change on --resume.
OPERATIONAL = {
    "iterations",
    "time_budget",
    "step_budget",
    "actors",
    "launch",
    "port",
    "actor_timeout",
    "slurm",
    "copies",
    "env_python",
}
OPERATIONAL |= {"threads", "memory"}  # these may, but must be free to follow a run to another machine

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
PositiveShare = Annotated[float, Field(gt=0, le=1)]
Range = tuple[StrictInt | StrictFloat, StrictInt | StrictFloat]  # whole ends stay whole


def _read_by(*algos: str) -> Callable[..., Any]:
    def option(group: str, description: str, default: Any = None, **limits: Any) -> Any:
        return Field(default, description=description, title=group, json_schema_extra={"algos": [*algos]}, **limits)

    return option


_option = _read_by("hytq", "rpq", "prorl")
_robust = _read_by("hytq", "rpq")
_online = _read_by("hytq")
_rpq = _read_by("rpq")
_prorl = _read_by("prorl")


class Config(BaseModel):
    """None means "derive it". A run stores its config once that is resolved, and its nodes read it as a `Plan`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    algo: Literal["hytq", "rpq", "prorl"] = _option(
        "Problem", "hytq trains with the simulator, and rpq and prorl from a log alone.", "hytq"
    )
    env: str | None = _option("Problem", "The simulator is a Gymnasium id, module:Id, file.py:callable or plant.toml.")
    env_args: dict[str, JsonValue] = _option(
        "Problem", "The simulator is made with this argument. You can give several.", {}
    )
    env_python: str | None = _option("Problem", "The simulator runs in this other Python, which needs only Gymnasium.")
    action_bins: int | None = _option(
        "Problem", "Each component of a continuous action takes only this many values.", ge=2
    )
    horizon: Count | None = _option(
        "Problem", "An episode lasts at most this many steps. The default is the simulator's time limit.", le=10**7
    )
    gamma: PositiveShare | None = _option(
        "Problem", "The discount. By default it follows the horizon for hytq, and is 0.99 for the others."
    )
    noise: Share = _online("Problem", "The simulator replaces an action by a uniform one with this probability.", 0.0)
    share_steps: bool | None = _option(
        "Problem", "Use each transition at every step. Default: unless the simulator depends on the step."
    )
    action_mask: bool | None = _option("Problem", "Keep to the actions that masks allow. Default: if there are any.")
    unwrap: bool = _option("Problem", "Leave out the simulator's running normalisers, and learn on raw values.", True)
    history: Count = _option("Problem", "The policy sees this many of its last steps.", 1, le=64)
    uncertain: dict[str, Range] = _online(
        "Problem", "Train for the worst of this range of a parameter, as in length=0.2:1.5.", {}
    )

    improve: str | None = _online(
        "Problem", "Start from this controller, and hand over only what beats it: pid, none, file.py:name or FILE.onnx."
    )
    authority: PositiveShare | None = _online(
        "Problem", "The policy may depart from that controller by this share of each action's range. Default: 0.5."
    )
    limit: dict[str, tuple[float | None, float | None]] = _online(
        "Problem", "Keep a signal, a key of info or observation_N within these ends. One may be left out.", {}
    )
    risk: Annotated[float, Field(ge=0.001, lt=1)] = _online(
        "Problem", "This share of episodes may break a limit, at the family's worst point.", 0.01
    )

    data: tuple[str, ...] = _option("Log", "Learn from this log too. You can give several.", ())
    real: tuple[str, ...] = _online("Log", "Correct the simulator by this log of the real system.", ())
    observed: str | None = _online("Log", "The components of the observation that --real shows, by index or name.")
    start: dict[str, Range] = _online("Log", "A parameter that only sets where an episode starts, and its range.", {})
    disturbance: dict[str, str] = _online("Log", "Set this attribute before each step from a column of --real.", {})
    step_seconds: Positive | None = _option("Log", "The simulator's step, to which a log at another rate is brought.")
    reward: str | None = _option("Log", "file.py:callable, which computes a log's rewards, or only its empty ones.")
    skip_bad_rows: bool = _option("Log", "Drop a table's rows that hold bad cells, and cut the episode there.", False)
    columns: dict[str, str] = _option("Log", "A table's own name for a column, as reward=profit. Repeatable.", {})
    time_limit: Count | None = _option("Log", "A logged episode of this many steps timed out rather than ended.")
    num_states: Count | None = _option("Log", "With no simulator: observations are whole numbers below this.")
    num_actions: Count | None = _option("Log", "With no simulator: actions are whole numbers below this.")

    divergence: str | None = _option(
        "Robustness",
        "Shifts are priced by tv, chi2, kl, cvar, tv-ball, none or file.py:Name. By default the run chooses "
        "its caution, and tests its price.",
    )
    lam: Positive | None = _option("Robustness", "λ of tv, chi2 and kl; smaller is more cautious. Default: derived.")
    alpha: PositiveShare | None = _option("Robustness", "The share of worst outcomes that cvar keeps. Default: 0.5.")
    rho: Share | None = _option("Robustness", "The radius of tv-ball. Default: 0.1.")
    fail_reward: float | None = _robust(
        "Robustness", "What the fail state pays a step. Default: min(0, lowest reward)."
    )
    perturb: Annotated[float, Field(ge=0, le=10)] | None = _online(
        "Robustness",
        "Scales the errors of actions and readings that are trained against. Default: 1, or 0 with a --divergence.",
    )
    tail: PositiveShare | None = _online("Robustness", "The worst share of the family to train for. 1 is its mean.")
    dual: Literal["fitted", "closed-form"] | None = _robust(
        "Robustness",
        "Whether the dual is fitted. Default: closed-form for tv, and for kl with a network in hytq or on a Box.",
    )
    slip: Share | None = _robust(
        "Robustness", "Plan as if each later action were uniform with this probability. Default: derived."
    )

    model: str | None = _option(
        "Fitting", "tabular, linear, mlp, cnn, latent or file.py:Name. Default: by the observations."
    )
    width: Count | None = _option(
        "Fitting", "The model has this many hidden units, random features or latent states.", le=4096
    )
    fit_steps: Count | None = _option("Fitting", "Each fit takes this many gradient steps.", le=100_000)
    batch_size: Count | None = _option("Fitting", "Each gradient step reads this many rows.", le=65_536)
    learning_rate: Positive | None = _option("Fitting", "Adam's rate at the start of a fit.")
    offline_share: Share | None = _online(
        "Fitting", "This is the log's share of each batch. By default it is a quarter, until the policy catches up."
    )
    guard: bool | None = _rpq("Fitting", "rpq: keep to actions that the log supports. Default: on.")
    guard_threshold: PositiveShare = _rpq("Fitting", "rpq: least probability allowed, relative to the likeliest.", 0.3)
    shrink: bool | None = _robust("Fitting", "Discount a table's luck in rare pairs. Default: from 1,000 pairs.")
    backups: int | None = _online(
        "Fitting",
        "How many Bellman backups each iteration makes. 0 fits a separate Q for each step, as in the paper.",
        ge=0,
        le=10**6,
    )
    lookahead: Count | None = _online(
        "Fitting", "A backup of one Q spans this many steps. Default: 3 for most long tasks.", le=32
    )
    recency: float | None = _online(
        "Fitting", "How much one Q favours new online rows. Default: 3 if deterministic, else 1.", ge=1, le=10
    )
    doubt: float | None = _robust(
        "Fitting", "The share of two critics' gap that is taken off their mean.", ge=0, le=0.5
    )
    density_alpha: float | None = _prorl("Fitting", "prorl: weight of the pull towards the log's behaviour.", ge=0)
    density_bound: float | None = _prorl("Fitting", "prorl: B, the largest density ratio w.", ge=1)

    iterations: Count | None = _option(
        "Schedule", "Stop after this many iterations. By default the budget or the model decides."
    )
    episodes: Count | None = _online(
        "Schedule", "Each iteration collects this many whole episodes, and keeps none under way.", le=1_000_000
    )
    lanes: int | None = _online(
        "Schedule",
        "This many slots keep an episode under way, and so many actors can work. Default: 16.",
        ge=0,
        le=1024,
    )
    exploration: Share | None = _online(
        "Schedule", "The probability of an exploring action; with a Box and a Q for each step, the noise's deviation."
    )
    select: Literal["last", "best", "cautious", "mixture"] | None = _online("Schedule", "Which iterate is handed over.")
    target_return: float | None = _online("Schedule", "Stop once the validation return reaches this.")
    time_budget: Positive | None = _option("Schedule", "No iteration starts after this many seconds.")
    step_budget: int | None = _online(
        "Schedule",
        "The learner may take this many steps of the simulator. By default it stops when it stops improving.",
        ge=0,
    )
    search_steps: int | None = _online(
        "Schedule", "With --improve or a plant file, a last search on the return takes this many steps.", ge=0
    )
    overlap: bool | None = _online(
        "Schedule", "The actors collect while the learner fits. That is the default for networks."
    )
    monitor: Share = _online(
        "Schedule", "The share of the steps that may go to TensorBoard's greedy returns. 0 also makes no film.", 0.03
    )
    init: str | None = _option(
        "Schedule", "An earlier run, whose settings, weights and online rows this one starts from."
    )
    seed: int = _option("Schedule", "The same seed and config give the same policy.", 0, ge=0, lt=2**63)

    actors: int | None = _option(
        "Launch", "Start this many actors. The default follows the cores and the simulator's speed.", ge=0, le=1024
    )
    launch: Literal["threads", "processes", "slurm"] | None = _option(
        "Launch", "Where the nodes run. Default: processes, if they would work side by side."
    )
    threads: Count | None = _option(
        "Launch", "The threads of one matrix product in the learner. Default: all cores for a large network.", le=1024
    )
    memory: Positive | None = _online("Launch", "The online rows may take this many GB. Default: half the machine's.")
    copies: Count | None = _option(
        "Launch", "An actor runs this many simulators at once. Default: by their cost.", le=4096
    )
    port: int | None = _online("Launch", "Actors on other hosts join at this port.", ge=1, le=65535)
    actor_timeout: Positive = _option("Launch", "Seconds that one simulator call may take before it is stuck.", 60.0)
    slurm: dict[str, JsonValue] = _online("Launch", "An sbatch option of the jobs, as partition=cpu. Repeatable.", {})

    @field_validator("model")
    @classmethod
    def _known_model(cls, model: str | None) -> str | None:
        if model not in (None, *BUILT_IN) and not user_code.is_reference(model):
            raise ValueError(f"should be {', '.join(BUILT_IN)} or file.py:Name")
        return model

    @field_validator("divergence")
    @classmethod
    def _known_divergence(cls, divergence: str | None) -> str | None:
        if divergence not in (None, *LEVELS) and not user_code.is_reference(divergence):
            raise ValueError(f"should be {', '.join(LEVELS)} or file.py:Name")
        return divergence

    @model_validator(mode="after")
    def _consistent(self) -> "Config":
        for field in RANGE_FLAGS:
            for name, (low, high) in getattr(self, field).items():
                if low is not None and high is not None and low > high:
                    raise ValueError(f"{flag(field)} {name}={low}:{high} should have its low end first")
        if self.algo == "prorl" and self.divergence not in (None, "none"):
            raise ValueError("--algo prorl is not a robust algorithm and takes no --divergence")
        for level in ("lam", "alpha", "rho"):
            if getattr(self, level) is not None and level != self.level_name:
                if self.algo == "prorl":
                    raise ValueError(f"--algo prorl takes no --{level}; its α is --density-alpha")
                takes = f"--{self.level_name}" if self.level_name else "no level"
                raise ValueError(f"--divergence {self.chosen_divergence} takes {takes}, not --{level}")
        if self.dual == "closed-form" and not self.has_closed_form:
            raise ValueError(
                "--dual closed-form is for --divergence tv, and for kl with mlp, cnn or a network of your own"
            )
        if self.lanes and self.episodes:
            raise ValueError("--episodes collects whole episodes, so it cannot go with --lanes")
        if self.algo != "hytq" and (self.gamma == 1 or self.share_steps is False or self.launch == "slurm"):
            raise ValueError(f"--algo {self.algo} needs --gamma below 1, shares all steps, and runs on this machine")
        if self.algo == "hytq" and self.actors == 0 and self.port is None:
            raise ValueError("--actors 0 needs --port, so that actors can join with `hytq actor HOST:PORT`")
        return self

    @property
    def only_searches(self) -> bool:
        return self.step_budget == 0

    @property
    def improves(self) -> bool:
        return self.improve not in (None, "none")

    @property
    def chosen_divergence(self) -> str:
        return self.divergence or ("none" if self.algo == "prorl" else "tv")

    @property
    def level_name(self) -> str | None:
        """The setting that holds the divergence's level. A user's own divergence takes a λ."""
        return LEVELS.get(self.chosen_divergence, "lam")

    @property
    def needs_noise(self) -> bool:
        """Whether the divergence has nothing to reweight unless the simulator itself is random."""
        return self.divergence not in (None, "none", "tv", "tv-ball") and not self.noise and not self.uncertain

    @property
    def has_closed_form(self) -> bool:
        """TV's dual is λ. KL's is Q itself, which a class that is fitted by gradient steps alone can use."""
        return self.chosen_divergence == "tv" or (self.chosen_divergence == "kl" and traits(self.model).descends)

    @property
    def level(self) -> float | None:
        """The divergence's λ, α or ρ. None for `none`, and for a λ that is still to be derived."""
        name = self.level_name
        given = getattr(self, name) if name else None
        return {"alpha": 0.5, "rho": 0.1}.get(name or "") if given is None else given

    def updated(self, **changes: Any) -> "Config":
        return parse(self.model_dump() | changes)


def readers(field: str) -> list[str]:
    """The algorithms that read a setting."""
    return cast(Any, Config.model_fields[field].json_schema_extra)["algos"]


def flag(field: str) -> str:
    return "--" + PAIR_FLAGS.get(field, field).replace("_", "-")


def parse(settings: Mapping[str, Any]) -> Config:
    """A config from values by field name, or one line on the first that is wrong."""
    try:
        return Config(**settings)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if not problem["loc"]:
            raise InputError(message) from None
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            close = difflib.get_close_matches(name, Config.model_fields, n=1)
            raise InputError(f"unknown setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")) from None
        raise InputError(f"{flag(name)} {message}, not {problem['input']!r}") from None
