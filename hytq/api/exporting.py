"""`hytq.export`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict

from hytq.errors import InputError
from hytq.exports import c_file, onnx_file
from hytq.policies import actuators, sensors
from hytq.policies.guarded import HOLD, Guarded, ranges_in_words
from hytq.policies.policy import Policy
from hytq.runs.folder import RunFolder
from hytq.spaces import Spaces, column_names

MOST_RANGES = 40  # that are printed. The header has them all


def export(
    run_dir: str | os.PathLike,
    out: str | os.PathLike,
    *,
    fallback: Sequence[float] | float | str | None = None,
    guard: bool | None = None,
    ignore_limits: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes the run's policy as an ONNX file, or as C. Returns its `inputs` and `outputs`, and `notes` on their use.

    For C it also returns its `files`, its `flash` and `ram` in bytes, and its `operations` a step.
    """
    path = Path(out)
    if path.suffix not in (".onnx", ".c") or path.is_dir():
        raise InputError(f"--out must name an .onnx or a .c file, not {out}")
    folder = RunFolder(run_dir)
    policy = folder.read_policy()
    tested = _check(policy, folder, fallback is not None, ignore_limits)
    rows = _rows(folder, policy.spaces)
    seen = rows[-1] if rows else None
    names = _signals(policy) or [[] if policy.spaces.images else column_names(policy.spaces.observation), []]
    notes = []
    if policy.safeguard or path.suffix == ".c" or guard or fallback is not None:
        policy = _with_fallback(_guarded(policy, rows, guard, tested and not ignore_limits), fallback)
        ranges = zip(names[0][:MOST_RANGES], ranges_in_words(policy), strict=False)
        notes = [*_of_guard(policy), *(f"{name}: {text}" for name, text in ranges)]
    notes = [*_of_use(policy, onnx=path.suffix == ".onnx"), *notes]
    if path.suffix == ".c" and policy.safeguard:
        return _of_c(c_file.write(policy.safeguard, path, overwrite, seen, names), policy.spaces, notes)
    graph = onnx_file.write(policy, path, overwrite, seen).graph
    inputs, outputs = ([*map(onnx_file.signature, values)] for values in (graph.input, graph.output))
    return {"inputs": inputs, "outputs": outputs, "notes": notes}


def _of_c(written: c_file.Written, spaces: Spaces, notes: list[str]) -> dict[str, Any]:
    size = f"about {written.flash / 1000:.1f} kB of flash before the maths library, {written.ram:,} bytes of RAM"
    checked = "The C was compiled, and" if written.compiled else "There is no cc here to compile the C, but its trace"
    mask = [f"mask: unsigned char [{spaces.num_actions}]"] if spaces.masked else []
    return {
        "inputs": [f"observation: float [{spaces.num_columns}]", *mask],
        "outputs": [f"action: float [{spaces.action_size}]"],
        "notes": [
            *notes,
            f"It takes {size}, and at most {written.operations:,} operations a step.",
            f"{checked} acts as the policy does on {written.steps} steps; {written.paths[2].name} repeats them.",
        ],
        "files": [*map(str, written.paths)],
        "flash": written.flash,
        "ram": written.ram,
        "operations": written.operations,
    }


def _check(policy: Policy, folder: RunFolder, has_fallback: bool, ignore_limits: bool) -> bool:
    """Refuses a policy that cannot or should not be exported. Returns whether it was tested against limits."""
    regulator = policy.regulator
    if regulator and regulator.controller:
        raise InputError(
            f"this policy needs the controller {regulator.controller}, which cannot be exported; only pid can"
        )
    if not (folder.holds_run() and folder.read_run().is_judged):
        return False
    if not (outcome := folder.read_outcome()):
        raise InputError(f"{folder.path} has not had its last tests: finish it with train --resume")
    if (unproven := folder.unproven_limits()) and not ignore_limits:
        raise InputError(
            f"this policy is not shown to keep {', '.join(unproven)}; --ignore-limits exports it all the same"
        )
    if outcome["limits"] and regulator and regulator.fallback is None and not has_fallback:
        raise InputError(
            "this plant has limits, so name the action that is safe when its sensors fail, with --fallback"
        )
    return bool(outcome["limits"])


def _rows(folder: RunFolder, spaces: Spaces) -> list[np.ndarray]:
    """Returns the observations of training, as far as the folder still has them."""
    parts = []
    with suppress(InputError):
        parts.append(folder.read_offline().observations)
    with suppress(InputError):
        for iteration in range(folder.read_progress().iteration):
            parts.append(folder.read_online(iteration).observations)
    return [part[:, : spaces.num_columns] for part in parts if len(part)]


def _guarded(policy: Policy, rows: list[np.ndarray], watches: bool | None, as_tested: bool) -> Guarded:
    """Returns the policy in a guard. `watches` is --guard. One that must stay `as_tested` keeps its trained ranges."""
    guard = policy.safeguard
    if as_tested and watches not in (None, guard is not None):
        raise InputError(
            f"the limits were tested {'with' if guard else 'without'} the guard's trained ranges; "
            "--ignore-limits exports it otherwise all the same"
        )
    table = trusting = sensors.trusting(policy.spaces)
    if guard:
        table = guard.sensors.copy()
    elif rows and not as_tested:
        seen = sensors.extremes(np.vstack([*map(sensors.extremes, rows)]))
        table = sensors.completed(sensors.of_space(policy.spaces), seen)
    if watches is False:
        table[sensors.TRAINED] = trusting[sensors.TRAINED]
    return replace(guard, sensors=table) if guard else Guarded.around(policy, table)


def _with_fallback(policy: Guarded, fallback: Sequence[float] | float | str | None) -> Guarded:
    if fallback is None:
        return policy
    spaces = policy.spaces
    try:
        words: Sequence[object] | float = fallback
        if isinstance(fallback, str):
            names = dict(zip(spaces.action_names, spaces.actions.tolist(), strict=False)) if spaces.action_names else {}
            words = [names.get(word.strip(), word) for word in fallback.split(",")]
        stored = spaces.stored_actions(np.array(words, float).reshape(1, -1)).astype(np.float32).reshape(1, -1)
    except (InputError, ValueError, TypeError) as error:
        raise InputError(f"--fallback takes an action of {spaces.action}, with commas between its values") from error
    table = policy.regulator.actuators if policy.regulator else None
    levels = np.zeros((0, 0)) if table is None else table[actuators.LEVELS :]
    if len(levels) and not ((levels == stored) | np.isnan(levels)).any(axis=0).all():
        raise InputError("--fallback must give one of its levels to an action that has levels")
    return replace(policy, fallback=stored[0])


def _of_guard(policy: Guarded) -> Iterator[str]:
    stored = policy.fallback[None] if policy.spaces.continuous else policy.fallback.astype(int)
    action = ",".join(f"{x:g}" for x in policy.spaces.simulator_actions(stored).ravel().tolist())
    yield (
        f"If a reading is not finite or not valid, the last action is held for {HOLD} steps, "
        f"and then the fallback is {action} (--fallback)."
    )
    if (policy.sensors[sensors.TRAINED] != sensors.trusting(policy.spaces)[sensors.TRAINED]).any():
        who = "the PID acts alone" if policy.has_controller else "the policy acts on the reading clipped to that range"
        yield f"If a valid reading is outside its trained range, {who}."


def _signals(policy: Policy) -> list[list[str]] | None:
    """Returns the names of a plant file's observations, and of its actions."""
    return policy.regulator.names if policy.regulator else None


def _of_use(policy: Policy, onnx: bool) -> Iterator[str]:
    spaces = policy.spaces
    if named := _signals(policy):
        yield f"The observation is {', '.join(named[0])}. The action is {', '.join(named[1])}."
    elif isinstance(spaces.observation, Dict) and not spaces.images:
        yield f"The columns of observation are {', '.join(column_names(spaces.observation))}."
    elif isinstance(spaces.observation, Dict):
        yield f"observation is {', '.join(spaces.observation)}, each flattened, side by side."
    if onnx:
        yield "h is ignored." if policy.horizon is None else f"h is the step, from 0 to {policy.horizon - 1}."
    elif policy.horizon:
        yield f"The policy has {policy.horizon} steps after each reset, and then gives the fallback."
    if spaces.action_names:
        pairs = zip(spaces.actions.tolist(), spaces.action_names, strict=True)
        yield f"The actions are {', '.join(f'{action} for {name}' for action, name in pairs)}."
    if onnx and policy.memory_size:
        yield "memory is zeros at an episode's first step, and after that the last step's next_memory."
    if policy.core.components != (policy.core,):
        taken = "mean" if spaces.continuous else "most common"
        yield f"The file takes the members' {taken} action; `hytq eval` draws one member an episode."
