"""`hytq init`."""

from pathlib import Path
from typing import Annotated

import typer

from hytq.cli.options import Overwrite, stdout

app = typer.Typer()


@app.command()
def init(
    model: Annotated[Path, typer.Argument(metavar="MODEL.fmu", help="A co-simulation FMU.")],
    out: Annotated[Path, typer.Option(help="The plant file to write.")] = Path("plant.toml"),
    overwrite: Overwrite = False,
) -> None:
    """Write a first plant file from an FMU's own description."""
    from hytq import outputs
    from hytq.plants.first_file import first_file

    text = first_file(model, out)
    with outputs.output(out, "plant", overwrite) as file:
        file.write(text.encode())
    stdout.print(f"wrote {out}. Set its step, add setpoints, and then give it as --env.")
