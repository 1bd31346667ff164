"""`train --init RUN`: a new run that starts from an earlier one's settings, weights and online rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hytq import user_code
from hytq.config.machine import COPIES_OF_A_ROW, PARTS
from hytq.config.ranges import Ranges
from hytq.config.request import LEVELS, OPERATIONAL, PAIR_FLAGS, flag
from hytq.errors import InputError
from hytq.files import Arrays, nested
from hytq.policies.policy import Policy
from hytq.runs.folder import RunFolder
from hytq.runs.run import Run
from hytq.transitions import Transitions

_OF_ITS_LOG = {"data", "real", "columns", "time_limit", "reward", "skip_bad_rows", "offline_share", "fail_reward"}
_OF_ITS_LOG |= {"observed", "disturbance", "step_seconds"}
_OF_ITS_PID = ("uncertain", "limit", "risk", "horizon", "perturb")
_SHAPES = ("algo", "width", "history", "action_bins", "action_mask", "unwrap")


def settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given settings, over those of the earlier run that concern neither its log nor its machine."""
    folder = RunFolder(given["init"])
    run = folder.read_run_as_trained()
    if run.config.algo == "prorl":
        raise InputError("--init starts HyTQ or RPQ from a run of the same; PRO-RL starts afresh from all its logs")
    if not folder.holds_progress():
        raise InputError(f"--init {folder.path} has finished no iteration, so there is nothing to start from")
    earlier = run.config.model_dump(exclude_defaults=True)
    earlier |= {"model": folder.locate_model(run.plan.model), "action_mask": run.config.action_mask}
    dropped = _OF_ITS_LOG | OPERATIONAL - {"iterations", "env_python"} | {*run.derived} - {"gamma", "backups"}
    if "divergence" in run.derived:
        dropped |= {"dual"}
    if given.get("episodes"):
        dropped |= {"lanes"}
    if run.calibration:  # a new log is judged against the ranges as they were given
        earlier |= {"uncertain": run.calibration.given, "tail": None}
    if given.get("divergence", run.config.divergence) != run.config.divergence:
        dropped |= {*filter(None, LEVELS.values()), "dual"}
    kept = {name: value for name, value in earlier.items() if name not in dropped and value is not None}
    return kept | dict(given) | {name: kept[name] | given[name] for name in PAIR_FLAGS.keys() & kept & given.keys()}


def calibrated(new: Run) -> Run | None:
    """The new run with the earlier one's calibration, if that is of the same simulator and ranges."""
    old = RunFolder(str(new.config.init)).read_run()
    if not old.calibration or not _same_name(old, new):
        return None
    if old.config.env != new.config.env and old.digests.get("env") != new.digests.get("env"):  # it has not only moved
        return None
    kept = {name: ends for name, ends in new.config.uncertain.items() if ends != old.calibration.given.get(name)}
    config = new.config.updated(uncertain=old.config.uncertain | kept, tail=old.config.tail or new.config.tail)
    return replace(new, config=config, digests=new.digests | {"real": old.digests["real"]}, calibration=old.calibration)


def with_pid(new: Run) -> Run:
    """Returns the new run with the earlier one's PID, if it would tune that on the very same problem."""
    old = RunFolder(str(new.config.init)).read_run()
    if not (new.config.improve == "pid" and new.base and old.base and old.base.gains is not None):
        return new
    if any(getattr(old.config, name) != getattr(new.config, name) for name in _OF_ITS_PID):
        return new
    with_its_pid = replace(new, base=replace(old.base, authority=new.base.authority))
    return new if _simulator_difference(old, new) else with_its_pid


@dataclass(frozen=True)
class Inheritance:
    state: Arrays
    batches: Iterable[Transitions]
    policy: Policy | None
    notes: list[str]

    @classmethod
    def of(cls, new: Run) -> "Inheritance":
        folder = RunFolder(str(new.config.init))
        checkpoint = folder.read_progress()
        old = folder.read_run().as_trained(checkpoint.learned)
        changed = [name for name in _SHAPES if getattr(old.config, name) != getattr(new.config, name)]
        if old.digests.get("model", old.config.model) != new.digests.get("model", new.config.model):
            changed.append("model")
        if changed:
            was = getattr(old.config, changed[0])
            raise InputError(f"--init cannot change {flag(changed[0])}: the weights in {folder.path} are for {was}")
        if not old.spaces.fits(new.spaces):
            raise InputError(f"--init {folder.path} is for {old.spaces.observation} and {old.spaces.action}")
        if not old.plan.learns:
            return cls({}, [], None, [])
        online = old.config.algo == "hytq"
        policy = folder.read_policy(checkpoint.iteration if folder.holds_iterate(checkpoint.iteration) else None)
        if old.base and not folder.holds_iterate(checkpoint.iteration):
            raise InputError(f"--init {folder.path} has lost its iterates")
        if online and (policy.horizon or new.config.horizon) != new.config.horizon:
            raise InputError(f"--init cannot change --horizon: the policy in {folder.path} has {policy.horizon} steps")
        left = "lam", "backups", "average/", "target/", "guard/", "training/"
        state = {name: x for name, x in checkpoint.state.items() if not name.startswith(left)}
        function = policy.functions[0]
        state |= nested("inputs", vars(function.standardiser)) if function.standardiser else {}
        if not online:
            return cls(state, [], policy, [])
        if difference := _difference(old, new):
            return cls(state, [], policy, [f"the online rows of {folder.path} are left out, since {difference}"])
        paths = folder.batch_paths(checkpoint.iteration)
        room = 1e9 * new.hytq.memory / COPIES_OF_A_ROW
        newer = np.cumsum([0, *(path.stat().st_size for path in reversed(paths))])[-2::-1]
        batches = folder.read_batches(
            [path for path, size in zip(paths, newer, strict=True) if size < room], room / PARTS
        )
        return cls(state, batches, policy, [])

    def write(self, folder: RunFolder) -> None:
        folder.write_inheritance(self.state, self.batches)
        if self.policy:
            folder.write_policy(self.policy, 0)


def _difference(old: Run, new: Run) -> str | None:
    """Returns why the old run's rows may not be rows of the new one's problem."""
    if difference := _simulator_difference(old, new):
        return difference
    if old.to_json()["base"] != new.to_json()["base"] or old.config.limit != new.config.limit:
        return "the controller or the limits have changed"
    before = Ranges(old.hytq.uncertain)
    now = Ranges(new.hytq.uncertain)
    if before.names != now.names or (before.low < now.low).any() or (before.high > now.high).any():
        return "they are not all from the new family"
    return None


def _simulator_difference(old: Run, new: Run) -> str | None:
    code = {(name, digest) for name, digest in old.digests.items() if name.startswith("env")}
    if code - new.digests.items() or not _same_name(old, new):
        return "the simulator's code has changed"
    before, now = (run.calibration and run.calibration.to_json() for run in (old, new))
    if before != now:
        return "the calibration has changed"
    changed = [name for name in ("env_args", "noise") if getattr(old.config, name) != getattr(new.config, name)]
    return f"{flag(changed[0])} has changed" if changed else None


def _same_name(old: Run, new: Run) -> bool:
    return user_code.short(str(old.config.env)) == user_code.short(str(new.config.env))
