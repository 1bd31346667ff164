"""`hytq sweep`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from hytq.cli.evaluate import Episodes, Grid, Vary
from hytq.cli.options import ConfigFile, Json, config_flags, stderr
from hytq.cli.report import MaxLoss, print_report, showing_progress
from hytq.config.reading import gather
from hytq.config.request import Config
from hytq.errors import InputError

app = typer.Typer()
_NOT_COMMON = ("divergence", "lam", "alpha", "rho", "density_alpha", "density_bound")


def _option(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Sweep", show_default=False, **more)


@app.command()
@config_flags(name for name in Config.model_fields if name not in _NOT_COMMON)
def sweep(
    settings: dict[str, Any],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the runs and the report.")],
    config: ConfigFile = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the sweep in DIR, or add to it.")] = False,
    divergence: Annotated[list[str] | None, _option("Divergences. Default: tv,kl.", metavar="D1,D2,...")] = None,
    lam: Annotated[list[str] | None, _option("λ of tv, chi2 and kl. Default: three derived.", metavar="X,...")] = None,
    alpha: Annotated[list[str] | None, _option("α of cvar. Default: 0.1,0.3,0.6.", metavar="X,...")] = None,
    rho: Annotated[list[str] | None, _option("ρ of tv-ball. Default: 0.01,0.03,0.1.", metavar="X,...")] = None,
    seeds: Annotated[int | None, _option("Runs a setting, counting from --seed. Default: 3.", min=1, max=1000)] = None,
    jobs: Annotated[int | None, _option("Runs at a time. Default: the cores over --actors.", min=1)] = None,
    vary: Vary = None,
    grid: Grid = False,
    eval_episodes: Episodes = None,
    max_loss: MaxLoss = None,
    as_json: Json = False,
) -> None:
    """Train over divergences, levels and seeds, beside the non-robust baseline, and recommend a setting."""
    from hytq.api import sweeping

    tried: dict[str, list[Any]] = {"divergence": _split(divergence)}
    for name, texts in {"lam": lam, "alpha": alpha, "rho": rho}.items():
        try:
            tried[name] = [float(text) for text in _split(texts)]
        except ValueError:
            raise InputError(f"--{name} takes numbers with commas between, not {','.join(texts or [])!r}") from None
    choices = {"vary": vary or None, "grid": grid or None, "eval_episodes": eval_episodes, "max_loss": max_loss}
    with showing_progress() as progress:
        plan = sweeping.make_plan(out, resume, gather(config, settings), tried, seeds=seeds, **choices)
        try:
            result = sweeping.run(out, plan, jobs, progress)
        except KeyboardInterrupt:
            stderr.print(f"interrupted; continue with: hytq sweep --resume --out {shlex.quote(str(out))}")
            raise
    print_report(result, out / "report.html", as_json)


def _split(texts: list[str] | None) -> list[str]:
    return [part.strip() for text in texts or [] for part in text.split(",")]
