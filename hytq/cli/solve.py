"""`hytq solve`."""

import contextlib
import math
import sys

import typer

from hytq.cli.options import Json, Settings, config_flags, print_json, stdout
from hytq.config.reading import gather
from hytq.config.request import LEVELS, parse
from hytq.errors import InputError, RunError

app = typer.Typer()
_PROBLEM = ("env", "env_args", "env_python", "horizon", "gamma", "noise", "action_mask")


@app.command()
@config_flags([*_PROBLEM, "divergence", "lam", "alpha", "rho", "fail_reward"])
def solve(settings: Settings, as_json: Json = False) -> None:
    """Solve a simulator that exposes its model, exactly.

    With --gamma below 1 and no --horizon, the problem is the infinite discounted one.
    """
    import numpy as np

    from hytq.exact import solver
    from hytq.exact.model import Model
    from hytq.simulators.make import Simulator

    config = parse(gather(None, settings))
    if config.chosen_divergence not in LEVELS:
        raise InputError(f"solve knows only the built-in divergences: {', '.join(LEVELS)}")
    simulator = Simulator.of(config)
    gamma = settings.get("gamma", 1.0)
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        model = Model.of(simulator)
        horizon = config.horizon if gamma < 1 else simulator.describe().horizon(config.horizon)
    with np.errstate(all="ignore"):
        robust = solver.solve(model, horizon, gamma, config.chosen_divergence, config.level, config.fail_reward)
        nominal = solver.solve(model, horizon, gamma, policy=robust.greedy())
    if not math.isfinite(robust.value + nominal.value):
        raise RunError("the values overflow: the rewards, the fail reward or the level are too far from 1")
    level_name = config.level_name
    level = {level_name: robust.level} if level_name else {}
    if as_json:
        print_json({"robust_value": robust.value, "nominal_return": nominal.value, **level})
        return
    setting = f", --{level_name} {robust.level:g}" if level_name else ""
    stdout.print(f"{config.chosen_divergence}{setting}, horizon {horizon or 'infinite'}, gamma {gamma:g}")
    stdout.print(f"robust value    {robust.value:.6f}")
    stdout.print(f"nominal return  {nominal.value:.6f}  (of the robust policy{', discounted' if gamma < 1 else ''})")
