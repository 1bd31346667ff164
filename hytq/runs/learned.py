"""What a run has learned as it went. It is saved with each checkpoint, and is never part of the plan."""

from dataclasses import dataclass

from pydantic import TypeAdapter

from hytq.files import Json


@dataclass(frozen=True)
class Caution:
    """The caution of the backup, where the run chooses its own."""

    level: float = 0.0  # on the scale of the search, which starts at 1
    lam: float | None = None  # of KL
    slip: float = 0.0


@dataclass(frozen=True)
class Iterate:
    """A policy that the run has stored, with what is known of it."""

    name: int | str  # its iteration, or a word for a policy that is none of the learner's iterates
    caution: Caution = Caution()
    value: float | None = None  # the robust value
    value_is_measured: bool = False  # whether a measured return has replaced the learner's estimate, which was higher
    score: float = 0.0  # its return in validation, or that of its family's tail
    standard_error: float = 0.0  # of the mean of those episodes
    broken: float = 0.0  # the share of its validation episodes that broke a limit


@dataclass(frozen=True)
class Progress:
    """How far HyTQ has come."""

    steps: int = 0  # of the simulator, in all
    validation_steps: int = 0  # in episodes that score an iterate
    monitoring_steps: int = 0  # in episodes that serve only TensorBoard
    episodes: int = 0  # that have ended in training
    backups_ahead: int = 0  # of the next iteration, which were made while this one was validated
    validated: tuple[Iterate, ...] = ()  # those whose scores can be compared, oldest first
    chosen: Iterate = Iterate(0)  # the one that is handed over
    caution: Caution = Caution()  # of the next iteration
    plain_score: float | None = None  # the best so far of the policy that trains beside it with no caution
    fully_perturbed: bool = False  # whether the perturbations have grown to their last sizes
    log_weight: float = 1.0  # by which the log's share of a batch has fallen, since the policy caught up with it
    target_deviation: float = 0.0  # of the newest fit's targets from its Q
    lam_unit: float = 1.0  # KL's λ at a level of 1
    reward_unit: float | None = None  # in which the limits' multiplier is counted
    multiplier_integral: float = 0.0  # the logarithm of the factor by which the multiplier has grown
    multiplier_error: float = 0.0

    @property
    def training_steps(self) -> int:
        return self.steps - self.validation_steps - self.monitoring_steps


@dataclass(frozen=True)
class Learned:
    """A value with the name of a flag is that flag's, or None if the run has not derived it."""

    fail_reward: float | None = None
    lam: float | None = None
    divergence: str | None = None  # with `lam`, `dual` and `slip`, the caution chosen for the policy handed over
    dual: str | None = None
    slip: float | None = None
    perturb: float | None = None  # 0 if that policy is the one with no caution
    lookahead: int | None = None
    backward_pass: bool = False  # whether one Q has given way to the pass
    separate_steps: bool = False  # whether the simulator has proved to depend on the step
    progress: Progress = Progress()

    @staticmethod
    def from_json(content: Json) -> "Learned":
        return TypeAdapter(Learned).validate_python(content)
