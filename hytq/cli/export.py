"""`hytq export`."""

from pathlib import Path
from typing import Annotated

import typer

from hytq.cli.options import Overwrite, stdout

app = typer.Typer()


@app.command()
def export(
    run_dir: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx|FILE.c", dir_okay=False, help="The file to write.")],
    fallback: Annotated[
        str | None, typer.Option(metavar="V1,V2", help="The action when readings stay bad. Default: the nearest to 0.")
    ] = None,
    guard: Annotated[
        bool | None,
        typer.Option(help="Watch for readings unlike training's. Default: in C, and for a plant file's policy."),
    ] = None,
    ignore_limits: Annotated[
        bool, typer.Option("--ignore-limits", help="Export a policy that is not shown to keep its limits.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a run's policy as ONNX or as C, which run without hytq."""
    from hytq.api import exporting

    written = exporting.export(
        run_dir, out, fallback=fallback, guard=guard, ignore_limits=ignore_limits, overwrite=overwrite
    )
    for path in written.get("files", [out]):
        stdout.print(f"wrote {path} ({Path(path).stat().st_size:,} bytes)")
    for role in ("input", "output"):
        for signature in written[f"{role}s"]:
            stdout.print(f"  {role:7}{signature}")
    stdout.print("\n".join(written["notes"]))
