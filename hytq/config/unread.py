"""Settings that were given, and that nothing in this run reads."""

from collections.abc import Iterator, Mapping
from typing import Any

from hytq.config.models import traits
from hytq.config.request import Config, flag, readers
from hytq.errors import InputError
from hytq.notes import warning
from hytq.spaces import Spaces


def refuse_foreign(given: Mapping[str, Any], algo: str) -> None:
    """A setting of another algorithm shows that the user means another run."""
    for name in _asked(given):
        if name in Config.model_fields and algo not in (algos := readers(name)):
            raise InputError(f"{flag(name)} is for --algo {' and '.join(algos)}, not {algo}")


def warnings(given: Mapping[str, Any], config: Config, spaces: Spaces) -> list[str]:
    """`config` is resolved."""
    reasons = {name: reason for names, reason in _unread(config, spaces) for name in names}
    return [warning(f"{flag(name)} is ignored: {reasons[name]}") for name in _asked(given) if name in reasons]


def _asked(given: Mapping[str, Any]) -> list[str]:
    """Zero, like a switch that is off, asks for nothing."""
    return [name for name, value in given.items() if value]


def _unread(config: Config, spaces: Spaces) -> Iterator[tuple[tuple[str, ...], str]]:
    online = config.algo == "hytq"
    if not online:
        running = "actors", "launch", "actor_timeout", "copies"
        yield running, f"{config.algo} learns from the log alone, in one process"
        yield ("share_steps",), f"{config.algo} has one function for all steps"
    if not config.env:
        yield ("env_args", "env_python"), "there is no --env"
    if not (config.data or config.real):
        yield ("columns", "time_limit", "offline_share", "reward", "skip_bad_rows", "step_seconds"), "there is no log"
    if not config.real:
        yield ("observed", "disturbance"), "there is no --real"
    if online and not config.limit:
        yield ("risk",), "there is no --limit"
    if online and not (config.improves and spaces.continuous):
        yield ("authority",), "it is for --improve, with continuous actions"
    if config.env and config.num_states != spaces.num_states:
        yield ("num_states",), f"the simulator's observations are {spaces.observation}"
    if config.env and config.num_actions != spaces.num_actions:
        yield ("num_actions",), f"the simulator's actions are {spaces.action}"
    if online and config.launch != "slurm":
        yield ("slurm",), "the run is local; --launch slurm would submit it"
    if traits(config.model).exact:
        yield ("width", "fit_steps", "batch_size", "learning_rate", "recency"), "a table is fitted exactly"
        yield ("guard_threshold",), "a table's guard allows the pairs that the log shows"
    else:
        yield ("shrink",), "it is for tables"
    if config.model == "linear" and config.algo != "prorl":
        yield ("learning_rate",), "--model linear is fitted in closed form"
    if config.algo == "rpq" and not config.guard:
        yield ("guard_threshold",), "the guard is off"
    if config.algo != "prorl" and config.divergence == "none":
        yield ("dual",), "--divergence none has no dual"
    if not spaces.continuous:
        yield ("doubt",), "it is for continuous actions"
    if online and config.backups == 0:
        yield ("recency",), "it is for one Q for all steps"
    if online and not (spaces.continuous or (spaces.sizes == 0).any()):
        yield ("perturb",), "neither the actions nor the readings are continuous"
