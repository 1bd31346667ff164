"""`hytq data collect`, `inspect` and `convert`."""

import contextlib
import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hytq import user_code
from hytq.cli.options import Json, Overwrite, Settings, config_flags, print_json, stderr, stdout
from hytq.config.reading import gather
from hytq.config.request import Config, parse
from hytq.errors import InputError

if TYPE_CHECKING:
    from hytq.datasets.logs import Log

app = typer.Typer(help="Collect, inspect and convert logs.")

_SIMULATOR = ["env", "env_args", "env_python", "horizon", "action_bins", "action_mask", "unwrap"]
_READING = [
    *_SIMULATOR,
    "columns",
    "time_limit",
    "reward",
    "skip_bad_rows",
    "step_seconds",
    "num_states",
    "num_actions",
]
_UNPROVEN = "not established: a quick look showed no clear disagreement, or could not tell; see `hytq calibrate`"

Logs = Annotated[list[str], typer.Argument(metavar="PATH...", help="Log files, Minari folders or Minari ids.")]
Out = Annotated[Path, typer.Option(metavar="FILE.npz", help="Where to write the log.")]


@app.command()
@config_flags([*_SIMULATOR, "noise"])
def collect(
    settings: Settings,
    out: Out,
    policy: Annotated[
        str,
        typer.Option(help="random, a run folder, file.py:callable, FILE.onnx, or the lock's occupancy or trajectory."),
    ] = "random",
    exploration: Annotated[float, typer.Option(help="Probability of a uniform action in place of the policy's.")] = 0.0,
    episodes: Annotated[int, typer.Option(help="How many episodes; for the lock's sets, rows a step.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make a log by rolling out a policy on a simulator."""
    from hytq.datasets.collect import collect as collect_log
    from hytq.simulators.make import Simulator

    config = parse(gather(None, settings | {"exploration": exploration, "episodes": episodes, "seed": seed}))
    _check_out(out, Path(policy).glob("*.npz"), overwrite)
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        log = collect_log(
            Simulator.of(config), policy, episodes=episodes, horizon=config.horizon, exploration=exploration, seed=seed
        )
    for note in log.notes:
        stderr.print(note)
    _write(out, log)


@app.command()
@config_flags(_READING)
def inspect(paths: Logs, settings: Settings, as_json: Json = False) -> None:
    """Show a log's episodes, returns, endings, actions and rows per step. With --env, check it against a simulator."""
    from hytq.datasets import summary

    config = parse(gather(None, settings))
    log = _read(paths, config, to_train=False)
    comparison = _compare_with_simulator(log, config) if config.env else {}
    if as_json:
        print_json(summary.figures(log))
        return
    for title, text in (summary.lines(log) | comparison).items():
        stdout.print(f"{title:<15}{text}")


@app.command()
@config_flags(_READING)
def convert(paths: Logs, settings: Settings, out: Out, overwrite: Overwrite = False) -> None:
    """Write one or more logs as one native .npz."""
    _check_out(out, map(Path, paths), overwrite)
    _write(out, _read(paths, parse(gather(None, settings)), to_train=True))


def _read(paths: Sequence[str], config: Config, to_train: bool) -> "Log":
    from hytq.datasets.logs import read_logs

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print, and so may --reward
        log = _read_for_simulator(paths, config, to_train) if config.env else read_logs(paths, config)
    for note in log.notes:
        stderr.print(note)
    return log


def _read_for_simulator(paths: Sequence[str], config: Config, to_train: bool) -> "Log":
    from gymnasium.spaces import Box

    from hytq.datasets.logs import read_logs
    from hytq.simulators.make import Simulator

    simulator = Simulator.of(config)
    description = simulator.describe()
    plant = simulator.plant
    if plant and not to_train and not any(path.endswith(".npz") for path in paths):
        # A plant's own export holds only readings. It needs setpoints and rewards only to be trained on.
        measured = list(plant.file.measured)
        spaces = replace(description.spaces, observation=Box(-math.inf, math.inf, (len(measured),)))
        return read_logs(paths, plant.reading(config, measured), spaces, needs_rewards=False)
    if plant:
        config = plant.reading(config, plant.observed)
    return read_logs(paths, config, description.spaces, description.time_limit)


def _compare_with_simulator(log: "Log", config: Config) -> dict[str, str]:
    """Warns of a clear disagreement, and returns the lines that `inspect` adds."""
    from hytq.calibration.check import disagreement
    from hytq.simulators.make import Simulator

    problem = disagreement(Simulator.of(config), log)
    if problem:
        stderr.print(f"warning: {problem}")
    shape = "readings have the names" if user_code.is_plant(config.env) else "observations have the shape"
    return {
        "spaces": f"its {shape}, and its actions the values, that {config.env} takes",
        "dynamics": "the log disagrees with the simulator" if problem else _UNPROVEN,
    }


def _check_out(out: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    from hytq.outputs import check_outputs

    out = out.expanduser()
    if out.suffix.lower() != ".npz" or out.is_dir():
        raise InputError(f"--out should name an .npz file, not {out}")
    for path in map(Path.expanduser, inputs):
        if out.exists() and path.exists() and out.samefile(path):
            raise InputError(f"--out {out} would overwrite the input {path}: choose another name")
    check_outputs([out], "log", overwrite)


def _write(out: Path, log: "Log") -> None:
    from hytq.datasets.native import write_log

    verb = "replaced" if out.expanduser().exists() else "wrote"
    write_log(out.expanduser(), log)
    stdout.print(
        f"{verb} {out}: {len(log.lengths):,} episodes, {log.transitions.bootstraps.sum():,} transitions, "
        f"mean return {log.returns.mean():.6g}"
    )
