"""The loop of the algorithms that learn from a log alone."""

from hytq.config.request import Config
from hytq.learner.loops.session import Session
from hytq.learner.offline import OfflineAlgorithm
from hytq.learner.prorl.algorithm import make_prorl
from hytq.learner.rpq import Rpq


def run_offline(session: Session) -> None:
    with session.phase("fit"):
        algorithm, rows = _make(session)
        state = session.checkpoint.state or algorithm.start()
    iteration, total = session.checkpoint.iteration, session.run.config.iterations or 0
    while iteration < total:
        with session.phase("fit"):
            for step in range(iteration, min(total, iteration + algorithm.iterations_per_report)):
                state, scalars = algorithm.iterate(state, step)
        iteration = step + 1
        with session.phase("save"):
            session.folder.write_policy(algorithm.policy(state))
        session.finish(iteration, state, {**scalars, "tables/offline_rows": rows}, {})
        if session.out_of_time():
            break
    for line in algorithm.findings(state):
        session.say(line)


def _make(session: Session) -> tuple[OfflineAlgorithm, int]:
    data, spaces = session.folder.read_offline(), session.run.spaces

    def config() -> Config:
        return session.run.config.updated(model=session.folder.locate_model(str(session.run.config.model)))

    if session.run.config.algo == "prorl":
        return make_prorl(config(), spaces, data), len(data)
    session.fix_levels(float(data.rewards.min()), lambda: Rpq(config(), spaces, data).derived_lam())
    return Rpq(config(), spaces, data), len(data)
