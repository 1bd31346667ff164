"""Which function class, and which backup, a run's settings ask for."""

from hytq.config.settings import Fitting, Robustness, Table
from hytq.learner.actor_backup import ActorBackup, SoftBackup
from hytq.learner.backup import Backup, greedy
from hytq.learner.fitting.critic import Critic
from hytq.learner.fitting.function_class import FunctionClass
from hytq.learner.fitting.latent import Latent
from hytq.learner.fitting.linear import Linear
from hytq.learner.fitting.many_actions import ManyActions
from hytq.learner.fitting.neural import Neural
from hytq.learner.fitting.tabular import Tabular
from hytq.learner.guard import Guard
from hytq.policies.functions import Standardiser
from hytq.spaces import Spaces


def function_class(
    fitting: Fitting | Table, spaces: Spaces, standardiser: Standardiser, soft: bool = False, parameters: int = 0
) -> FunctionClass:
    """`soft` and `parameters` are those of `Critic`."""
    if isinstance(fitting, Table):
        return Tabular(spaces, fitting.shrink)
    if spaces.continuous:
        return Critic(spaces, standardiser, fitting, soft, parameters)
    usual = ManyActions if spaces.num_actions > fitting.batch_size else Neural
    return {"linear": Linear, "latent": Latent}.get(fitting.model, usual)(spaces, standardiser, fitting)


def improving(functions: FunctionClass, robustness: Robustness, guard: Guard | None = None) -> Backup:
    """The backup whose next value is that of the best action."""
    if isinstance(functions, Critic):
        return (SoftBackup if functions.soft else ActorBackup)(functions, robustness, guard)
    return Backup(functions, robustness, greedy(functions, robustness.slip, *([guard.allowed] if guard else [])))
