"""PRO-RL for the offline loop."""

from dataclasses import astuple

from hytq.config.models import traits
from hytq.config.request import Config
from hytq.config.settings import Fitting, part
from hytq.learner.prorl.gradient import GradientProRl
from hytq.learner.prorl.problem import Density, Problem, rows_and_starts
from hytq.learner.prorl.tabular import TabularProRl
from hytq.spaces import Spaces
from hytq.transitions import Transitions


def make_prorl(config: Config, spaces: Spaces, data: Transitions) -> TabularProRl | GradientProRl:
    """`config` is resolved: it holds `gamma`, `model` and every field that `defaults` names."""
    problem = Problem(*rows_and_starts(data), *astuple(part(Density, config)))
    if traits(config.model).exact:
        return TabularProRl(problem, spaces, data)
    return GradientProRl(problem, spaces, part(Fitting, config), config.seed)
