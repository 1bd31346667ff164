"""The stages of a run, in order. `Plan.stages` says which of them a run has.

A stage takes the session, a runner that plays episodes, and the candidate policies so far, and returns the candidates.
It goes on from what it finds in the run folder, so every launch of a run calls every stage.
"""

import pkgutil
from collections.abc import Callable

from hytq.rollout.runner import Runner
from hytq.training.session import Candidates, Session

Stage = Callable[[Session, Runner, Candidates], Candidates]

# Each is imported when its turn comes, so a run that only searches never loads the learner.
STAGES = {
    "tune_pid": "hytq.control.pid_tuning:tune_pid",
    "record_controller": "hytq.control.recording:record_controller",
    "size_perturbations": "hytq.control.perturbing:size_perturbations",
    "learn": "hytq.training.online:learn",
    "learn_offline": "hytq.training.offline:learn",
    "search": "hytq.control.searching:search",
    "accept": "hytq.control.acceptance:accept",
    "close": "hytq.training.closing:close",
}


def run_stages(session: Session, runner: Runner) -> None:
    candidates: Candidates = {}
    for name in session.run.plan.stages:
        stage: Stage = pkgutil.resolve_name(STAGES[name])
        candidates = stage(session, runner, candidates)
    session.conclude()
