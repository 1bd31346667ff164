"""Which function class, target policy and form of learner the settings ask for."""

from hytq.config.models import traits
from hytq.config.settings import LearnerSettings, Table
from hytq.learner.actor_critic import DeterministicActor, SoftActor
from hytq.learner.backward import BackwardLearner
from hytq.learner.base import Learner
from hytq.learner.cloning import Guard
from hytq.learner.fitting.critic import Critic
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.fitting.histogram import HistogramCritic, is_histogram
from hytq.learner.fitting.latent import Latent
from hytq.learner.fitting.linear import Linear
from hytq.learner.fitting.many_actions import ManyActions
from hytq.learner.fitting.neural import Neural
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.state import LearnerState
from hytq.learner.stationary import StationaryLearner
from hytq.learner.target_policies import Evaluated, Greedy, TargetPolicy
from hytq.policies.functions import Function
from hytq.policies.policy import Policy
from hytq.spaces import Spaces


def make_learner(
    spaces: Spaces,
    settings: LearnerSettings,
    state: LearnerState,
    guard: Guard | None = None,
    clone: Function | None = None,
) -> Learner:
    """Returns a learner that seeks the best policy, among the actions that the guard allows.

    The clone proposes continuous actions to the maximum. A maximum over discrete ones includes the clone's anyway.
    """
    functions = _function_class(spaces, settings)
    target_policy: TargetPolicy
    if not isinstance(functions, Critic):
        target_policy = Greedy(functions, guard)
    elif functions.continual:
        if _has_histograms(settings, state):
            functions = HistogramCritic(functions, settings.family_size)
        target_policy = SoftActor(functions, clone)
    else:
        target_policy = DeterministicActor(functions, guard, clone)
    return _form(settings)(target_policy, settings, state)


def make_evaluator(policy: Policy, settings: LearnerSettings) -> Learner:
    """Returns a learner whose `start_value` is that of the given policy."""
    return _form(settings)(Evaluated(_function_class(policy.spaces, settings), policy), settings, LearnerState())


def _has_histograms(settings: LearnerSettings, state: LearnerState) -> bool:
    """Terminations make cliffs in Q, which least squares fits at the cost of all else. The run's first fit decides."""
    return any(map(is_histogram, state.networks.critics)) or (settings.terminates and state.average is None)


def _form(settings: LearnerSettings) -> type[Learner]:
    return StationaryLearner if settings.horizon is None else BackwardLearner


def _function_class(spaces: Spaces, settings: LearnerSettings) -> FunctionClass:
    fitting = settings.fitting
    if isinstance(fitting, Table):
        return Tabular(spaces, fitting.shrink)
    continual = settings.horizon is None and not settings.offline and traits(fitting.model).descends
    if spaces.continuous:
        return Critic(spaces, fitting, continual, settings.family_size)
    usual = ManyActions if spaces.num_actions > fitting.batch_size else Neural
    return {"linear": Linear, "latent": Latent}.get(fitting.model, usual)(spaces, fitting, continual)
