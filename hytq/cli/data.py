"""`hytq data collect`, `inspect` and `convert`."""

import contextlib
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hytq import user_code
from hytq.cli.options import Json, Overwrite, config_flags, print_json, stderr, stdout
from hytq.config.reading import gather
from hytq.config.request import Config, parse
from hytq.errors import InputError

if TYPE_CHECKING:
    from hytq.datasets.logs import Log
    from hytq.datasets.summary import Summary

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
_SHOWN = 12  # the most actions, and the most steps, that `inspect` lists
_UNPROVEN = "not established: a quick look showed no clear disagreement, or could not tell; see `hytq calibrate`"

Logs = Annotated[list[str], typer.Argument(metavar="PATH...", help="Log files, Minari folders or Minari ids.")]
Out = Annotated[Path, typer.Option(metavar="FILE.npz", help="Where to write the log.")]


@app.command()
@config_flags([*_SIMULATOR, "noise"])
def collect(
    settings: dict[str, Any],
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
    _check_out(out, [*Path(policy).glob("*.npz")] if Path(policy).is_dir() else [], overwrite)
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        log = collect_log(
            Simulator.of(config), policy, episodes=episodes, horizon=config.horizon, exploration=exploration, seed=seed
        )
    for note in log.notes:
        stderr.print(note)
    _write(out, log)


@app.command()
@config_flags(_READING)
def inspect(paths: Logs, settings: dict[str, Any], as_json: Json = False) -> None:
    """Show a log's episodes, returns, endings, actions and rows per step. With --env, check it against a simulator."""
    from hytq.datasets.messages import brief
    from hytq.datasets.summary import Summary

    config = parse(gather(None, settings))
    log = _read(paths, config, to_train=False)
    summary, warning = Summary.of(log), _disagreement(config, log) if config.env else None
    if warning:
        stderr.print(f"warning: {warning}")
    if as_json:
        print_json(summary.to_json() | ({} if log.has_rewards else {"mean_return": None}))
        return
    returns, lengths, steps, rows = summary.returns, summary.lengths, summary.steps, len(log.transitions)
    spaced = sorted({round(place * (len(steps) - 1) / (_SHOWN - 1)) for place in range(_SHOWN)})
    lines = {
        "observations": brief(log.spaces.observation),
        "actions": brief(log.spaces.action),
        "episodes": f"{len(returns):,} ({summary.terminated:,} terminated, {summary.truncated:,} truncated)",
        "transitions": f"{summary.transitions:,}" + (f" of {rows:,} rows" if summary.transitions < rows else ""),
        "return": f"mean {returns.mean():.6g}, lowest {returns.min():.6g}, highest {returns.max():.6g}",
        "length": f"mean {lengths.mean():.1f}, shortest {lengths.min():,}, longest {lengths.max():,}",
        **(_ranges(log) if log.spaces.continuous else _counts(log, summary)),
        "rows per step": "  ".join(f"h={steps[index]}: {summary.step_counts[index]:,}" for index in spaced),
    }
    if not log.has_rewards:
        lines["return"] = "the log has no rewards"
    if empty := int(steps[-1]) + 1 - len(steps):
        lines["no rows"] = f"at {empty:,} of the steps up to h={steps[-1]}"
    if config.env:
        shape = "readings have the names" if user_code.is_plant(config.env) else "observations have the shape"
        lines["spaces"] = f"its {shape}, and its actions the values, that {config.env} takes"
        lines["dynamics"] = "the log disagrees with the simulator" if warning else _UNPROVEN
    for title, text in lines.items():
        stdout.print(f"{title:<15}{text}")


@app.command()
@config_flags(_READING)
def convert(paths: Logs, settings: dict[str, Any], out: Out, overwrite: Overwrite = False) -> None:
    """Write one or more logs as one native .npz."""
    _check_out(out, paths, overwrite)
    _write(out, _read(paths, parse(gather(None, settings))))


def _counts(log: "Log", summary: "Summary") -> dict[str, str]:
    counts = summary.action_counts
    common = sorted((-counts).argsort(kind="stable")[:_SHOWN])
    rest = [f"{len(counts) - len(common):,} rarer ones"] * (len(counts) > len(common))
    lines = {"action counts": "  ".join([f"{_action(log, index)}: {counts[index]:,}" for index in common] + rest)}
    if unused := int((counts == 0).sum()):
        lines["never taken"] = f"{unused:,} of the {len(counts):,} actions"
    if log.spaces.masked:
        allowed = log.transitions.extras["mask"].sum(axis=1)
        lines["allowed"] = f"mean {allowed.mean():.1f} of the {len(counts):,} actions, fewest {allowed.min():,}"
    return lines


def _action(log: "Log", index: int) -> str:
    if names := log.spaces.action_names:
        return names[index] if names[index].isprintable() else repr(names[index])
    values = [f"{value:g}" for value in log.spaces.actions[index].ravel()]
    return values[0] if len(values) == 1 else f"({', '.join(values)})"


def _ranges(log: "Log") -> dict[str, str]:
    actions = log.transitions.actions
    lines = {
        f"action {index}": f"mean {one.mean(dtype=float):.4g}, lowest {one.min():.4g}, highest {one.max():.4g}"
        for index, one in enumerate(actions.T[:_SHOWN])
    }
    if (others := actions[:, _SHOWN:]).size:
        lines[f"{others.shape[1]:,} more"] = f"lowest {others.min():.4g}, highest {others.max():.4g}"
    return lines


def _read(paths: Sequence[str], config: Config, to_train: bool = True) -> "Log":
    """A plant's own export needs setpoints and rewards only to be trained on."""
    from gymnasium.spaces import Box

    from hytq.datasets.logs import read_logs
    from hytq.simulators.make import Simulator

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print, and so may --reward
        env = Simulator.of(config).describe() if config.env else None
        if not env:
            log = read_logs(paths, config)
        elif not (plant := Simulator.of(config).plant):
            log = read_logs(paths, config, env.spaces, env.time_limit)
        elif to_train or any(path.endswith(".npz") for path in paths):
            log = read_logs(paths, plant.reading(config, plant.observed), env.spaces, env.time_limit)
        else:
            readings = replace(env.spaces, observation=Box(-math.inf, math.inf, (len(plant.file.measured),)))
            log = read_logs(paths, plant.reading(config, [*plant.file.measured]), readings, needs_rewards=False)
    for note in log.notes:
        stderr.print(note)
    return log


def _disagreement(config: Config, log: "Log") -> str | None:
    from hytq.calibration.check import disagreement
    from hytq.simulators.make import Simulator

    return disagreement(Simulator.of(config), log)


def _check_out(out: Path, inputs: Sequence[str | Path], overwrite: bool) -> None:
    from hytq.files import check_outputs

    out = out.expanduser()
    if out.suffix.lower() != ".npz" or out.is_dir():
        raise InputError(f"--out should name an .npz file, not {out}")
    for path in (Path(one).expanduser() for one in inputs):
        if out.exists() and path.exists() and out.samefile(path):
            raise InputError(f"--out {out} would overwrite the input {path}: choose another name")
    check_outputs([out], "log", overwrite)


def _write(out: Path, log: "Log") -> None:
    from hytq.datasets.native import write_log
    from hytq.datasets.summary import Summary

    verb = "replaced" if out.expanduser().exists() else "wrote"
    write_log(out.expanduser(), log)
    summary = Summary.of(log)
    stdout.print(
        f"{verb} {out}: {len(summary.returns):,} episodes, {summary.transitions:,} transitions, "
        f"mean return {summary.returns.mean():.6g}"
    )
