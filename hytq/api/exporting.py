"""`hytq.export`."""

import os
from pathlib import Path
from typing import Any

from gymnasium.spaces import Dict

from hytq.errors import InputError
from hytq.policies import onnx_file
from hytq.policies.memory import Remembering
from hytq.policies.policy import MixturePolicy
from hytq.runs.folder import load_policy
from hytq.spaces import column_names


def export(run_dir: str | os.PathLike, out: str | os.PathLike, *, overwrite: bool = False) -> dict[str, Any]:
    """Writes the run's policy as one ONNX file. Returns its `inputs` and `outputs`, and `notes` on their use."""
    if (path := Path(out)).suffix != ".onnx" or path.is_dir():
        raise InputError(f"--out must name an .onnx file, not {out}")
    policy = load_policy(run_dir)
    graph, spaces = onnx_file.write(policy, path, overwrite).graph, policy.spaces
    notes = ["h is ignored." if policy.horizon is None else f"h is the step, from 0 to {policy.horizon - 1}."]
    if isinstance(spaces.observation, Dict) and not spaces.images:
        notes.insert(0, f"The columns of observation are {', '.join(column_names(spaces.observation))}.")
    elif isinstance(spaces.observation, Dict):
        notes.insert(0, f"observation is {', '.join(spaces.observation)}, each flattened, side by side.")
    if spaces.action_names:
        named = zip(spaces.actions.tolist(), spaces.action_names, strict=True)
        notes.append(f"The actions are {', '.join(f'{action} for {name}' for action, name in named)}.")
    if isinstance(policy, Remembering):
        notes.append("memory is zeros at an episode's first step, and after that the last step's next_memory.")
    if isinstance(policy.members[0] if isinstance(policy, Remembering) else policy, MixturePolicy):
        taken = "mean" if spaces.continuous else "most common"
        notes.append(f"The file takes the members' {taken} action; `hytq eval` draws one member an episode.")
    inputs, outputs = ([*map(onnx_file.signature, values)] for values in (graph.input, graph.output))
    return {"inputs": inputs, "outputs": outputs, "notes": notes}
