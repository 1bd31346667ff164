"""`hytq eval`, and the flags of a stress test, which `report` and `sweep` share."""

import contextlib
import sys
from typing import Annotated

import typer
from typer.models import OptionInfo

from hytq.cli import tables
from hytq.cli.options import Json, Settings, config_flags, print_json

app = typer.Typer()


def _option(*names: str, help: str, metavar: str | None = None) -> OptionInfo:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Stress test", show_default=False)


Vary = Annotated[
    list[str] | None,
    _option(
        "--vary",
        metavar="NAME=VALUES",
        help="V1,V2,... or LOW:HIGH:N of an argument or attribute of the simulator, or of a fault: noise, "
        "breakdown, action_gain, action_offset, action_delay, observation_bias, observation_noise. Repeatable. "
        "Default: the run's family, or the simulator's suite.",
    ),
]
Grid = Annotated[bool, _option("--grid", help="Try every combination, rather than one change at a time.")]
EpisodeCount = Annotated[
    int | None,
    _option(help="Episodes a point. Default: 100, or the suite's; 10 for a slow family of several parameters."),
]
Seed = Annotated[int | None, _option(help="Chooses the episodes, which are the same for every policy. Default: 0.")]
Against = Annotated[
    list[str] | None,
    _option(
        metavar="POLICY",
        help="A run folder, pid, file.py:callable or FILE.onnx to compare with, on the same episodes. Repeatable.",
    ),
]
Corrected = Annotated[
    bool | None,
    _option(
        "--corrected/--no-corrected",
        help="For a run trained with --real: score on the simulator as the log corrected it. "
        "Default: unless --env names another simulator.",
    ),
]
SIMULATOR_FLAGS = ["env", "env_args", "env_python", "noise", "horizon", "fail_reward", "copies", "limit"]


@app.command("eval")
@config_flags(
    [*SIMULATOR_FLAGS, "columns", "time_limit", "reward", "skip_bad_rows", "divergence", "lam", "alpha", "rho"]
)
def evaluate(
    settings: Settings,
    run_dir: Annotated[str, typer.Argument(metavar="POLICY", help="A run folder, pid, file.py:callable or FILE.onnx.")],
    against: Against = None,
    vary: Vary = None,
    grid: Grid = False,
    episodes: EpisodeCount = None,
    seed: Seed = None,
    corrected: Corrected = None,
    data: Annotated[
        list[str] | None,
        typer.Option(help="Estimate the policy's value from this log, with no simulator.", rich_help_panel="Log"),
    ] = None,
    plot: Annotated[
        str | None, _option(metavar="FILE.png", help="Draw one episode over time, nominal and at the worst point.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure a policy's return as the simulator shifts.

    The nominal simulator is the run's, with no noise unless --noise is given.
    """
    from hytq.api import evaluating

    settings |= {"episodes": episodes, "seed": seed, "corrected": corrected}
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        result = evaluating.evaluate(
            run_dir, against=against, vary=vary or None, grid=grid, data=data or None, plot=plot, **settings
        )
    tables.print_notes(result["notes"])
    if as_json:
        print_json(result)
    elif data:
        tables.print_estimates(result)
    else:
        tables.print_stress_test(run_dir, result)
