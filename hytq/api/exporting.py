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
from hytq.policies import actuators
from hytq.policies.guarded import HOLD, Guarded, neutral, seen_ranges, whole_ranges
from hytq.policies.policy import MixturePolicy, Policy
from hytq.policies.stateful import memory_size
from hytq.runs.folder import RunFolder, load_policy
from hytq.spaces import column_names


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
    if (path := Path(out)).suffix not in (".onnx", ".c") or path.is_dir():
        raise InputError(f"--out must name an .onnx or a .c file, not {out}")
    policy, folder = load_policy(run_dir), RunFolder(run_dir)
    own = policy.members[0] if isinstance(policy, Guarded) else policy
    _check(own, folder, fallback is not None, ignore_limits)
    rows, notes = _rows(folder), list[str]()
    if isinstance(policy, Guarded) or path.suffix == ".c" or guard or fallback is not None:
        policy = _guarded(policy, own, rows, fallback, guard is not False)
        notes = _of_guard(policy, bool(rows) and guard is not False)
    spaces, seen = policy.spaces, rows[-1][:, : policy.spaces.num_columns] if rows else None
    if path.suffix == ".onnx":
        graph = onnx_file.write(policy, path, overwrite, seen).graph
        inputs, outputs = ([*map(onnx_file.signature, values)] for values in (graph.input, graph.output))
        return {"inputs": inputs, "outputs": outputs, "notes": [*_of_use(policy, own, onnx=True), *notes]}
    named = getattr(own, "names", None) or [[] if spaces.images else column_names(spaces.observation), []]
    written = c_file.write(policy, path, overwrite, seen, (named[0], named[1]))  # type: ignore[arg-type]
    size = f"about {written.flash / 1000:.1f} kB of flash before the maths library, {written.ram:,} bytes of RAM"
    checked = "The C was compiled, and" if written.compiled else "There is no cc here to compile the C, but its trace"
    notes += [
        f"It takes {size}, and at most {written.operations:,} operations a step.",
        f"{checked} acts as the policy does on {written.steps} steps; {written.paths[2].name} repeats them.",
    ]
    return {
        "inputs": [
            f"observation: float [{spaces.num_columns}]",
            *[f"mask: unsigned char [{spaces.num_actions}]"] * spaces.masked,
        ],
        "outputs": [f"action: float [{spaces.action_size}]"],
        "notes": [*_of_use(policy, own, onnx=False), *notes],
        "files": [*map(str, written.paths)],
    } | {name: getattr(written, name) for name in ("flash", "ram", "operations")}


def _check(policy: Policy, folder: RunFolder, has_fallback: bool, ignore_limits: bool) -> None:
    if controller := getattr(policy, "controller", ""):
        raise InputError(f"this policy needs the controller {controller}, which cannot be exported; only pid can")
    limits = (folder.read_outcome() or {}).get("limits", {})
    if folder.holds_run() and folder.read_run().is_judged and not folder.read_outcome():
        raise InputError(f"{folder.path} has not had its last tests: finish it with train --resume")
    if (unmet := [one["text"] for one in limits.values() if not one["met"]]) and not ignore_limits:
        raise InputError(
            f"this policy is not shown to keep {', '.join(unmet)}; --ignore-limits exports it all the same"
        )
    if limits and getattr(policy, "fallback", 0) is None and not has_fallback:
        raise InputError(
            "this plant has limits, so name the action that is safe when its sensors fail, with --fallback"
        )


def _rows(folder: RunFolder) -> list[np.ndarray]:
    """The observations of training, as far as the folder still has them."""
    parts = []
    with suppress(InputError):
        parts.append(folder.read_offline().observations)
    with suppress(InputError):
        for iteration in range(folder.read_progress().iteration):
            parts.append(folder.read_online(iteration).observations)
    return [part for part in parts if len(part)]


def _guarded(policy: Policy, own: Policy, rows: list[np.ndarray], fallback: Any, watches: bool) -> Guarded:
    spaces = policy.spaces
    if not isinstance(policy, Guarded):
        policy = Guarded(
            spaces, policy.horizon, (own,), seen_ranges(spaces, rows) if rows else whole_ranges(spaces), neutral(own)
        )
    policy = policy if watches else replace(policy, ranges=whole_ranges(spaces))
    if fallback is None:
        return policy
    try:
        names = (
            dict(zip(spaces.action_names or (), spaces.actions.tolist(), strict=False)) if spaces.action_names else {}
        )
        words = [names.get(one.strip(), one) for one in fallback.split(",")] if isinstance(fallback, str) else fallback
        stored = spaces.stored_actions(np.array(words, float).reshape(1, -1)).astype(np.float32).reshape(1, -1)
    except (InputError, ValueError, TypeError) as error:
        raise InputError(f"--fallback takes an action of {spaces.action}, with commas between its values") from error
    table = getattr(own, "actuators", None)
    levels = np.zeros((0, 0)) if table is None else table[actuators.LEVELS :]
    if len(levels) and not ((levels == stored) | np.isnan(levels)).any(axis=0).all():
        raise InputError("--fallback must give one of its levels to an action that has levels")
    return replace(policy, fallback=stored[0])


def _of_guard(policy: Guarded, watches: bool) -> list[str]:
    stored = policy.fallback[None] if policy.spaces.continuous else policy.fallback.astype(int)
    action = ",".join(f"{x:g}" for x in policy.spaces.simulator_actions(stored).ravel().tolist())
    bad = "is not finite, or lies well outside what training saw" if watches else "is not finite"
    return [
        f"If a reading {bad}, the last action is held for {HOLD} steps, and then the fallback is {action} (--fallback)."
    ]


def _of_use(policy: Policy, own: Policy, onnx: bool) -> Iterator[str]:
    spaces = policy.spaces
    if named := getattr(own, "names", None):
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
    if onnx and memory_size(policy):
        yield "memory is zeros at an episode's first step, and after that the last step's next_memory."
    while not isinstance(own, MixturePolicy) and (members := getattr(own, "members", ())):
        own = members[0]
    if isinstance(own, MixturePolicy):
        taken = "mean" if spaces.continuous else "most common"
        yield f"The file takes the members' {taken} action; `hytq eval` draws one member an episode."
