"""The `hytq` command: its subcommands, and how failures become exit statuses."""

import os
import sys
from typing import Annotated

import typer

import hytq
from hytq.cli import calibrate, data, evaluate, export, init, report, solve, status, sweep, train
from hytq.cli.options import stderr
from hytq.errors import InputError, RunError

app = typer.Typer(
    help="Train policies that hold up when the world differs from the simulator.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"hytq {hytq.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


for module in (train, init, status, calibrate, solve, evaluate, sweep, report, export):
    app.add_typer(module.app)
app.add_typer(data.app, name="data")


def run(arguments: list[str]) -> int:
    """Runs a command line, and returns its status: 0 done, 1 failed, 2 bad input, 130 interrupted."""
    try:
        return app(arguments or ["--help"], prog_name="hytq", standalone_mode=False) or 0
    except typer.TyperException as error:
        return _refuse(error.format_message())
    except InputError as error:
        return _refuse(str(error))
    except RunError as error:
        stderr.print(f"error: {error}")
        return 1
    except (KeyboardInterrupt, typer.Abort):
        return 130


def _refuse(message: str) -> int:
    """Reports bad input in one line."""
    stderr.print(f"error: {' '.join(message.split())}")
    return 2


def main() -> None:
    sys.path.append(os.getcwd())  # for --env module:Id, as under `python`
    sys.exit(run(sys.argv[1:]))
