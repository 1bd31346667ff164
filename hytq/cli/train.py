"""`hytq train`, `hytq actor` and `hytq demo`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from hytq.cli.calibrate import print_summary
from hytq.cli.options import ConfigFile, HelpAll, Settings, config_flags, stderr, stdout
from hytq.config.request import Config
from hytq.errors import InputError

app = typer.Typer()

_FIRST = (
    "env",
    "env_args",
    "horizon",
    "uncertain",
    "data",
    "real",
    "improve",
    "limit",
    "algo",
    "step_budget",
    "actors",
)


@app.command()
@config_flags(Config.model_fields, _FIRST)
def train(
    settings: Settings,
    out: Annotated[Path, typer.Option(help="The run is saved in this folder.")],
    config: ConfigFile = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the folder's last finished iteration.")] = False,
    help_all: HelpAll = False,
) -> None:
    """Train a robust policy from a simulator, a log, or both."""
    from hytq.launch.launcher import head_start

    with head_start():  # TensorFlow loads in the program's process during this import too
        from hytq.api import training

        training.train(out, config=config, resume=resume, **settings)


@app.command()
def actor(
    address: Annotated[str, typer.Argument(metavar="HOST:PORT", help="Where `hytq train --port` runs.")],
    actors: Annotated[int, typer.Option(min=1, max=1024, help="Actor processes on this machine.")] = 1,
    token_file: Annotated[Path | None, typer.Option(help="A copy of the run's token. Or set HYTQ_TOKEN.")] = None,
    patience: Annotated[float, typer.Option(min=1, help="Seconds that the run may stay unreachable.")] = 120,
    env_python: Annotated[str | None, typer.Option(help="The simulator's Python here, if not as on the head.")] = None,
) -> None:
    """Collect episodes for a run on another machine, until it ends."""
    from hytq.api import training
    from hytq.runs.access import read_token

    token = read_token(token_file) if token_file else os.environ.get("HYTQ_TOKEN", "").strip()
    if not token:
        raise InputError("the run's token is needed: give --token-file with a copy of RUN/token, or set HYTQ_TOKEN")
    training.join(address, token, actors, patience, env_python)


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where the logs, the runs and the plots go.")] = Path("runs/demo"),
) -> None:
    """Train from a log and a simulator, and test the policy as the world shifts. Then do a control engineer's job."""
    from hytq.api.demo import RISE_PROBABILITIES, run_demo
    from hytq.api.heater_demo import run_heater_demo

    stderr.print("A log and a simulator of a put option go in, and two policies are tested as the market shifts")
    returns = run_demo(out, stderr.print)
    table = Table("p_up", *map(str, RISE_PROBABILITIES), title="Mean return as the market shifts")
    for label, values in returns.items():
        table.add_row(label, *(f"{value:.2f}" for value in values))
    stdout.print(table)
    stdout.print(f"The plot is {out / 'returns.png'}. To see the training: tensorboard --logdir {out}\n")

    calibration, returns_on_plant = run_heater_demo(out / "heater", stderr.print)
    print_summary(calibration.summary)
    costs = Table("controller", "a day's cost in the true room")
    for label, value in returns_on_plant.items():
        costs.add_row(label, f"{-value:.1f}")
    stdout.print(costs)
    stdout.print(f"The picture is {out / 'heater' / 'story.png'}.")
