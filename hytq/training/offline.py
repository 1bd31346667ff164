"""The loop of the algorithms that learn from a log alone."""

from typing import Protocol, cast

from hytq.config.plan import ProRlPlan, RpqPlan
from hytq.files import Arrays
from hytq.learner.prorl.algorithm import make_prorl
from hytq.learner.rpq import Rpq
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.training.learning import Learning
from hytq.training.session import Candidates, Session


class OfflineAlgorithm(Protocol):
    """Arrays in, arrays out. The state holds all that changes, so a run resumes from it bit for bit."""

    iterations_per_report: int  # how many iterations pass between checkpoints

    def start(self, stored: Arrays) -> Arrays:
        """The state to go on from, given a checkpoint's of any version, or {} before the first iteration."""

    def iterate(self, state: Arrays, iterations: range) -> tuple[Arrays, dict[str, float]]:
        """The state after these iterations, and scalars by TensorBoard tag."""

    def policy(self, state: Arrays) -> Policy: ...

    def findings(self, state: Arrays) -> list[str]:
        """Notes to print at the end."""


def learn(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    learning = Learning(session)
    with session.phase("fit"):
        algorithm, rows = _make(learning)
        state = algorithm.start(session.checkpoint.state)
    iteration = session.checkpoint.iteration
    total = learning.run.plan.iterations
    if iteration == total:  # resumed, since its policy was lost
        session.folder.write_policy(learning.window.policy(algorithm.policy(state)))
    while iteration < total:
        iterations = range(iteration, min(total, iteration + algorithm.iterations_per_report))
        with session.phase("fit"):
            state, scalars = algorithm.iterate(state, iterations)
        iteration = iterations.stop
        with session.phase("save"):
            session.folder.write_policy(learning.window.policy(algorithm.policy(state)))
        learning.finish(iteration, state, {**scalars, "tables/offline_rows": rows}, {})
        if session.told_to_stop() or session.must_end():
            break
    session.final["value"] = session.last.get("value/robust")
    for line in algorithm.findings(state):
        session.say(line)
    return candidates


def _make(learning: Learning) -> tuple[OfflineAlgorithm, int]:
    data = learning.window.rows(learning.session.folder.read_offline())
    spaces = learning.window.wide
    plan = cast(RpqPlan | ProRlPlan, learning.run.plan)
    if isinstance(plan, ProRlPlan):
        return make_prorl(plan, learning.fitting(), spaces, data), len(data)
    return Rpq(spaces, data, learning.fitting(), learning.robustness(data), plan.guarding, plan.seed), len(data)
