"""`train --init RUN`: a new run that starts from an earlier one's settings, weights and online rows."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hytq import user_code
from hytq.config.machine import COPIES_OF_A_ROW, PARTS
from hytq.config.plan import HytqPlan
from hytq.config.ranges import Ranges
from hytq.config.request import LEVELS, OPERATIONAL, PAIR_FLAGS, flag
from hytq.errors import InputError
from hytq.files import Arrays, Json, nested, under
from hytq.policies.policy import Policy
from hytq.runs.folder import RunFolder
from hytq.runs.run import Run
from hytq.transitions import Transitions

_OF_ITS_LOG = {"data", "real", "columns", "time_limit", "reward", "skip_bad_rows", "offline_share", "fail_reward"}
_OF_ITS_LOG |= {"observed", "disturbance", "step_seconds"}
_OF_ITS_PID = ("uncertain", "limit", "risk", "horizon", "perturb")
_RESTARTED = ("lam", "backups", "average/", "target/", "guard/", "clone/", "training/")  # of the learner's state
_SHAPES = ("width", "history", "action_bins", "action_mask", "unwrap")
_FROM_RPQ_TO_HYTQ = {*_SHAPES, "model", "env", "env_args", "env_python", "horizon", "seed"}


def settings(given: Json) -> Json:
    """Returns the given settings, over those of the earlier run that concern neither its log nor its machine."""
    folder = RunFolder(given["init"])
    run = folder.read_run_as_trained()
    if run.config.algo == "prorl":
        raise InputError("--init starts HyTQ or RPQ from a run of those; PRO-RL starts afresh from all its logs")
    if not folder.holds_progress():
        raise InputError(f"--init {folder.path} has finished no iteration, so there is nothing to start from")
    earlier = run.config.model_dump(exclude_defaults=True)
    earlier |= {"model": folder.locate_model(run.plan.model), "action_mask": run.config.action_mask}
    dropped = _OF_ITS_LOG | (OPERATIONAL - {"iterations", "env_python"})
    dropped |= set(run.derived) - {"gamma", "backups", "width"}  # the weights are for those
    if "divergence" in run.derived:
        dropped |= {"dual"}
    if (run.config.algo, given.get("algo")) == ("rpq", "hytq"):
        dropped |= earlier.keys() - _FROM_RPQ_TO_HYTQ
    elif given.get("algo", run.config.algo) != run.config.algo:
        raise InputError(f"--init cannot change --algo, but from rpq to hytq: {folder.path} is for {run.config.algo}")
    if given.get("episodes"):
        dropped |= {"lanes"}
    if run.calibration:  # a new log is judged against the ranges as they were given
        earlier |= {"uncertain": run.calibration.given, "tail": None}
    if given.get("divergence", run.config.divergence) != run.config.divergence:
        dropped |= {*filter(None, LEVELS.values()), "dual"}
    kept = {name: value for name, value in earlier.items() if name not in dropped and value is not None}
    merged = {name: kept[name] | given[name] for name in PAIR_FLAGS if name in kept and name in given}
    return kept | given | merged


def calibrated(new: Run) -> Run | None:
    """Returns the new run with the earlier one's calibration, if that is of the same simulator and ranges."""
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
        _check_shapes(old, new, folder)
        if not old.plan.learns:
            return cls({}, [], None, [])
        has_iterate = folder.holds_iterate(checkpoint.iteration)
        if old.base and not has_iterate:
            raise InputError(f"--init {folder.path} has lost its iterates")
        policy = folder.read_policy(checkpoint.iteration if has_iterate else None)
        state = {name: array for name, array in checkpoint.state.items() if not name.startswith(_RESTARTED)}
        if not new.config.data:  # the values count on the clone's proposals, so it stays until a new log replaces it
            state |= nested("clone", under("clone", checkpoint.state) or under("guard", checkpoint.state))
        if standardiser := policy.functions[0].standardiser:
            state |= nested("inputs", vars(standardiser))
        if not isinstance(old.plan, HytqPlan):
            return cls(state, [], policy, [])
        if policy.horizon not in (None, new.hytq.horizon):
            raise InputError(f"--init cannot change --horizon: the policy in {folder.path} has {policy.horizon} steps")
        if difference := _difference(old, new):
            return cls(state, [], policy, [f"the online rows of {folder.path} are left out, since {difference}"])
        return cls(state, _newest_rows(folder, checkpoint.iteration, new.hytq.memory), policy, [])

    def write(self, folder: RunFolder) -> None:
        folder.write_inheritance(self.state, self.batches)
        if self.policy:
            folder.write_policy(self.policy, 0)


def _check_shapes(old: Run, new: Run, folder: RunFolder) -> None:
    """Refuses a change after which the old weights would not fit."""
    changed = [name for name in _SHAPES if getattr(old.config, name) != getattr(new.config, name)]
    if old.digests.get("model", old.plan.model) != new.digests.get("model", new.plan.model):
        changed.append("model")
    if changed:
        before = getattr(old.config, changed[0])
        raise InputError(f"--init cannot change {flag(changed[0])}: the weights in {folder.path} are for {before}")
    if not old.spaces.fits(new.spaces):
        raise InputError(f"--init {folder.path} is for {old.spaces.observation} and {old.spaces.action}")


def _newest_rows(folder: RunFolder, iterations: int, memory: float) -> Iterable[Transitions]:
    """Returns the online rows of the newest iterations that fill `memory`, in GB."""
    room = 1e9 * memory / COPIES_OF_A_ROW
    paths = folder.batch_paths(iterations)
    sizes = np.array([path.stat().st_size for path in paths])
    newer = sizes.sum() - sizes.cumsum()  # the size of all that follows each file
    return folder.read_batches(list(itertools.compress(paths, newer < room)), room / PARTS)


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
