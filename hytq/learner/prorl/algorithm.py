"""PRO-RL for the offline loop."""

from hytq.config.request import Config
from hytq.learner.prorl.gradient import GradientProRl
from hytq.learner.prorl.problem import Problem
from hytq.learner.prorl.tabular import TabularProRl
from hytq.spaces import Spaces
from hytq.transitions import Transitions


def make_prorl(config: Config, spaces: Spaces, data: Transitions) -> TabularProRl | GradientProRl:
    """`config` is resolved: it holds `gamma`, `model` and every field that `defaults` names."""
    problem = Problem.of(config, data)
    if config.model == "tabular":
        return TabularProRl(problem, spaces, data)
    return GradientProRl(problem, spaces, config)
