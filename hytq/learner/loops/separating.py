"""What a run does on finding that its simulator depends on the step."""

from typing import Any

from hytq.config.defaults import fitting_defaults
from hytq.config.request import MAX_HORIZON
from hytq.errors import RunError
from hytq.learner.fitting.cache import Cache
from hytq.learner.loops.session import Session
from hytq.learner.step_dependence import step_dependent


def separate_steps_if_needed(session: Session, cache: Cache, k: int) -> bool:
    """Turns to a Q and a pool for each step, if steps prove to differ. It looks each time that the data doubles."""
    config = session.run.config
    if not (config.share_steps and "share_steps" in session.run.derived) or k & (k + 1):
        return False
    horizon, derived = config.horizon or 1, session.run.derived
    if not (found := step_dependent(cache.online, session.window.wide, horizon, bool(config.uncertain))):
        return False
    cause = f"the simulator's {found} depend on the step, which is not in the observation"
    if config.backups and ("backups" not in derived or horizon > MAX_HORIZON):
        raise RunError(
            f"{cause}, so one Q cannot serve every step: add the step to the observation, or give --share-steps "
            "to go on all the same"
        )
    session.say(f"{cause}, so from now on each step is fitted on its own rows; --share-steps overrides that")
    changes: dict[str, Any] = {"share_steps": False}
    if config.backups:
        episodes = config.episodes or max(16, (config.iteration_steps or 0) // horizon)
        changes |= {
            "backups": 0,
            "lanes": 0,
            "lookahead": 1,
            "recency": None,
            "episodes": episodes,
            "ticket_episodes": max(1, episodes // 16),
        }
        changes |= fitting_defaults(str(config.model), horizon) | {"width": config.width}
        changes |= {"gamma": 1.0} if "gamma" in derived else {}
    session.update(**changes)
    cache.separate_steps(horizon)
    return True
