"""PRO-RL for the offline loop."""

from hytq.config.plan import ProRlPlan
from hytq.config.settings import Fitting, Table
from hytq.files import Arrays
from hytq.learner.prorl.gradient import GradientProRl
from hytq.learner.prorl.problem import Problem, rows_and_starts
from hytq.learner.prorl.tabular import TabularProRl
from hytq.spaces import Spaces
from hytq.transitions import Transitions

ProRl = TabularProRl | GradientProRl


def make_prorl(plan: ProRlPlan, fitting: Fitting | Table, spaces: Spaces, log: Transitions, stored: Arrays) -> ProRl:
    """`stored` is what the algorithm's `arrays` gave, or is empty before the first iteration."""
    problem = Problem(*rows_and_starts(log), plan.gamma, plan.density_alpha, plan.density_bound)
    if isinstance(fitting, Table):
        return TabularProRl(problem, spaces, log, stored)
    return GradientProRl(problem, spaces, fitting, plan.seed, stored)
