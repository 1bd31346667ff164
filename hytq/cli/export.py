"""`hytq export`."""

from pathlib import Path
from typing import Annotated

import typer

from hytq.cli.options import Overwrite, stdout

app = typer.Typer()


@app.command()
def export(
    run_dir: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", dir_okay=False, help="The file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a run's policy as one ONNX file, which runs without hytq."""
    from hytq.api import exporting

    written = exporting.export(run_dir, out, overwrite=overwrite)
    stdout.print(f"wrote {out} ({out.stat().st_size:,} bytes)")
    for role in ("input", "output"):
        for signature in written[f"{role}s"]:
            stdout.print(f"  {role:7}{signature}")
    stdout.print("\n".join(written["notes"]))
