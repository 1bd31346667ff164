"""PRO-RL for the offline loop."""

from hytq.config.plan import ProRlPlan
from hytq.config.settings import Fitting, Table
from hytq.learner.prorl.gradient import GradientProRl
from hytq.learner.prorl.problem import Problem, rows_and_starts
from hytq.learner.prorl.tabular import TabularProRl
from hytq.spaces import Spaces
from hytq.transitions import Transitions


def make_prorl(
    plan: ProRlPlan, fitting: Fitting | Table, spaces: Spaces, data: Transitions
) -> TabularProRl | GradientProRl:
    problem = Problem(*rows_and_starts(data), plan.gamma, plan.density_alpha, plan.density_bound)
    if isinstance(fitting, Table):
        return TabularProRl(problem, spaces, data)
    return GradientProRl(problem, spaces, fitting, plan.seed)
