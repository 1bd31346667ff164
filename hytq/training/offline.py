"""The loop of the algorithms that learn from a log alone."""

from typing import cast

from hytq.config.plan import ProRlPlan, RpqPlan
from hytq.learner.prorl.algorithm import ProRl, make_prorl
from hytq.learner.rpq import Rpq
from hytq.rollout.runner import Runner
from hytq.training import metrics
from hytq.training.learning import Learning
from hytq.training.session import Candidates, Session
from hytq.transitions import Transitions


def learn(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    learning = Learning(session)
    with session.phase("fit"):
        log = learning.window.rows(session.folder.read_offline())
        algorithm = _algorithm(learning, log)
    iteration = session.checkpoint.iteration
    total = learning.run.plan.iterations
    if iteration == total:  # the run was resumed, since its policy was lost
        session.folder.write_policy(learning.window.policy(algorithm.policy()))
    while iteration < total:
        iterations = range(iteration, min(total, iteration + algorithm.iterations_per_report))
        with session.phase("fit"):
            if isinstance(algorithm, Rpq):
                update = algorithm.iterate(iterations)
                learning.note_level(update.derived_lam, update.capped_share)
                scalars = metrics.scalars([update], algorithm.start_value())
            else:
                scalars = algorithm.iterate(iteration)
        iteration = iterations.stop
        with session.saving():
            session.folder.write_policy(learning.window.policy(algorithm.policy()))
        learning.finish(iteration, algorithm.arrays(), scalars | {"tables/offline_rows": len(log)}, {})
        if session.must_end():
            break
    session.wait_until_saved()
    session.final["value"] = session.last.get("value/robust")
    for line in algorithm.findings():
        session.say(line)
    return candidates


def _algorithm(learning: Learning, log: Transitions) -> Rpq | ProRl:
    spaces = learning.window.wide
    stored = learning.session.checkpoint.state
    plan = cast(RpqPlan | ProRlPlan, learning.run.plan)
    if isinstance(plan, ProRlPlan):
        return make_prorl(plan, learning.fitting(plan), spaces, log, stored)
    return Rpq(spaces, log, learning.fitting(plan), learning.robustness(plan, log), plan.guarding, plan.seed, stored)
