"""`hytq export`."""

from pathlib import Path
from typing import Annotated

import typer
from gymnasium.spaces import Dict

from hytq.cli.options import stdout
from hytq.errors import InputError

app = typer.Typer()


@app.command()
def export(
    run_dir: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", dir_okay=False, help="The file to write.")],
) -> None:
    """Write a run's policy as one ONNX file, which runs without hytq."""
    from hytq.policies import onnx_file
    from hytq.policies.policy import MixturePolicy
    from hytq.runs.folder import load_policy
    from hytq.spaces import column_names

    if out.suffix != ".onnx":
        raise InputError(f"--out must name an .onnx file, not {out}")
    policy = load_policy(run_dir)
    model = onnx_file.write(policy, out)
    stdout.print(f"wrote {out} ({out.stat().st_size:,} bytes)")
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            stdout.print(f"  {role:7}{onnx_file.signature(value)}")
    if isinstance(space := policy.spaces.observation, Dict):
        stdout.print(f"The columns of observation are {', '.join(column_names(space))}.")
    stdout.print("h is ignored." if policy.horizon is None else f"h is the step, from 0 to {policy.horizon - 1}.")
    if isinstance(policy, MixturePolicy):
        stdout.print("The file takes the members' most common action; `hytq eval` draws one member an episode.")
