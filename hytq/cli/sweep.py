"""`hytq sweep`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.models import OptionInfo

from hytq.cli.evaluate import Against, EpisodeCount, Grid, Vary
from hytq.cli.options import ConfigFile, Json, Settings, config_flags
from hytq.cli.report import MaxLoss, print_report
from hytq.config.request import Config

app = typer.Typer()
_NOT_COMMON = ("divergence", "lam", "alpha", "rho", "slip", "tail", "density_alpha", "density_bound")


def _option(help: str, **more: Any) -> OptionInfo:
    return typer.Option(help=help, rich_help_panel="Sweep", show_default=False, **more)


@app.command()
@config_flags(name for name in Config.model_fields if name not in _NOT_COMMON)
def sweep(
    settings: Settings,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs and the report.")],
    config: ConfigFile = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the sweep in DIR, or add to it.")] = False,
    divergence: Annotated[
        list[str] | None, _option("Divergences. Default: tv,kl, unless slips or tails are tried.", metavar="D1,D2,...")
    ] = None,
    lam: Annotated[list[str] | None, _option("λ of tv, chi2 and kl. Default: three derived.", metavar="X,...")] = None,
    alpha: Annotated[list[str] | None, _option("α of cvar. Default: 0.1,0.3,0.6.", metavar="X,...")] = None,
    rho: Annotated[list[str] | None, _option("ρ of tv-ball. Default: 0.01,0.03,0.1.", metavar="X,...")] = None,
    slip: Annotated[
        list[str] | None, _option("Slips; the baseline has the least. Default: 0.", metavar="P,...")
    ] = None,
    tail: Annotated[
        list[str] | None, _option("Tails of a family, beside 1. Default: 0.3,0.1.", metavar="A,...")
    ] = None,
    seeds: Annotated[int | None, _option("Runs a setting, counting from --seed. Default: 3.", min=1, max=1000)] = None,
    jobs: Annotated[int | None, _option("Runs at a time. Default: the cores over --actors.", min=1)] = None,
    against: Against = None,
    vary: Vary = None,
    grid: Grid = False,
    eval_episodes: EpisodeCount = None,
    max_loss: MaxLoss = None,
    as_json: Json = False,
) -> None:
    """Train over divergences, levels, slips and tails, beside the non-robust baseline, and recommend a setting."""
    from hytq.api import sweeping

    settings |= {"divergence": divergence, "lam": lam, "alpha": alpha, "rho": rho, "slip": slip, "tail": tail}
    settings |= {"vary": vary or None, "grid": grid, "eval_episodes": eval_episodes, "max_loss": max_loss}
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        result = sweeping.sweep(out, config=config, resume=resume, seeds=seeds, jobs=jobs, against=against, **settings)
    print_report(result, as_json)
