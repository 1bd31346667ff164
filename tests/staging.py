"""A run whose stages are called in this process, with the local runner."""

from hytq.api.request import Request
from hytq.api.resolving import resolve
from hytq.launch.stages import run_stages
from hytq.rollout.runner import LocalRunner
from hytq.runs import access
from hytq.runs.folder import RunFolder
from hytq.training.session import Session


def begun(out, **settings):
    """Returns the folder of a new run, in which no stage has run."""
    new = resolve(Request.of(None, settings | {"actors": 1}))
    folder = RunFolder(out)
    with access.locked(folder.path):
        folder.create(new.run, new.offline)
    return folder


def finish(folder, factory=None):
    """Runs every stage of a run that has no learner, and returns the notes that they gave."""
    events = []
    session = Session(folder, lambda kind, **content: events.append(content), factory=factory)
    with LocalRunner(session.task) as runner:
        run_stages(session, runner)
    return [event["text"] for event in events if "text" in event]


def searched(out, **settings):
    """Returns the folder of a finished run that only searches."""
    finish(folder := begun(out, **settings))
    return folder
