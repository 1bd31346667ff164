"""The last stages of a run with a controller, a plant file or limits: the search, and then the acceptance test."""

from functools import partial

from hytq.config.modes import ReturnSearch, SearchOnly
from hytq.control.acceptance import Acceptance, comparison_episodes
from hytq.control.searching import Search
from hytq.learner.fitting.cache import Cache
from hytq.policies.policy import Policy
from hytq.runs.selection import CONTROLLER, LEARNER, SEARCH, chosen
from hytq.training.collecting import Collector
from hytq.training.drawing import Nominal
from hytq.training.session import Session

TICKET_EPISODES = {True: 1024, False: 16}  # by whether the model steps many copies at about the cost of one


def conclude(session: Session, collector: Collector, drawing: Nominal, cache: Cache) -> float:
    """Writes the policy and the outcome, and returns the policy's mean return."""
    run = session.run
    plan = run.hytq
    folder = session.folder
    play = partial(collector.trials, size=TICKET_EPISODES[run.takes_arrays])
    candidates: dict[str, Policy] = {}
    cut_short = False
    if not isinstance(plan.budget, SearchOnly):
        candidates[LEARNER] = folder.read_policy(chosen(plan.select, session.checkpoint.history)["iteration"])
    if isinstance(plan.search, ReturnSearch):
        candidates[SEARCH], cut_short = Search(plan.search, session, collector, drawing, cache, play).run()
    if run.base:
        candidates = {name: run.base.over(policy) for name, policy in candidates.items()}
        if run.base.has_controller:
            candidates[CONTROLLER] = run.base
    session.begin("the last tests", "testing the candidates on fresh episodes")
    points = drawing.points(0, comparison_episodes(plan.horizon), True)
    accepted = Acceptance(run, play, points, drawing.score).choose(candidates)
    folder.write_policy(accepted.policy)
    folder.write_outcome(accepted.outcome | {"iteration": session.checkpoint.iteration, "cut_short": cut_short})
    return accepted.outcome["returns"][accepted.outcome["handed_over"]]
