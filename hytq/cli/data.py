"""`hytq data collect`, `inspect` and `convert`."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hytq.cli.options import Json, config_flags, print_json, stderr, stdout
from hytq.config.reading import gather
from hytq.config.request import Config, parse
from hytq.errors import InputError

if TYPE_CHECKING:
    from hytq.datasets.logs import Log

app = typer.Typer(help="Collect, inspect and convert logs.")

_READING = ["env", "env_args", "action_bins", "columns", "time_limit", "num_states", "num_actions"]
_SHOWN = 12  # the most actions, and the most steps, that `inspect` lists

Logs = Annotated[list[str], typer.Argument(metavar="PATH...", help="Log files, Minari folders or Minari ids.")]
Out = Annotated[Path, typer.Option(metavar="FILE.npz", help="Where to write the log.")]


@app.command()
@config_flags(["env", "env_args", "noise", "horizon", "action_bins"])
def collect(
    settings: dict[str, Any],
    out: Out,
    policy: Annotated[
        str, typer.Option(help="random, a run folder, file.py:callable, or the lock's occupancy or trajectory.")
    ] = "random",
    exploration: Annotated[float, typer.Option(help="Chance of a uniform action in place of the policy's.")] = 0.0,
    episodes: Annotated[int, typer.Option(help="How many episodes; for the lock's sets, rows a step.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed gives the same log.")] = 0,
) -> None:
    """Make a log by rolling out a policy on a simulator."""
    from hytq.datasets.collect import collect as collect_log
    from hytq.simulators.make import Simulator

    config = parse(gather(None, settings | {"exploration": exploration, "episodes": episodes, "seed": seed}))
    _check_out(out, [])
    if Path(policy).is_dir() and out.resolve().parent == Path(policy).resolve() and out.exists():
        raise InputError(f"--out {out} would overwrite a file of the run in {policy}: choose another name")
    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        log = collect_log(
            Simulator.of(config), policy, episodes=episodes, horizon=config.horizon, exploration=exploration, seed=seed
        )
    _write(out, log)


@app.command()
@config_flags(_READING)
def inspect(paths: Logs, settings: dict[str, Any], as_json: Json = False) -> None:
    """Show a log's episodes, returns, endings, actions and rows per step. With --env, check that it fits."""
    from hytq.datasets.summary import Summary

    config = parse(gather(None, settings))
    log = _read(paths, config)
    summary = Summary.of(log)
    if as_json:
        print_json(summary.to_json())
        return
    returns, lengths, steps, rows = summary.returns, summary.lengths, summary.steps, len(log.transitions)
    common = sorted((-summary.action_counts).argsort(kind="stable")[:_SHOWN])
    spaced = sorted({round(place * (len(steps) - 1) / (_SHOWN - 1)) for place in range(_SHOWN)})
    actions = [f"{_action(log, index)}: {summary.action_counts[index]:,}" for index in common]
    if more := log.spaces.num_actions - len(common):
        actions.append(f"{more:,} rarer ones")
    lines = {
        "observations": log.spaces.observation,
        "actions": log.spaces.action,
        "episodes": f"{len(returns):,} ({summary.terminated:,} terminated, {summary.truncated:,} truncated)",
        "transitions": f"{summary.transitions:,}" + (f" of {rows:,} rows" if summary.transitions < rows else ""),
        "return": f"mean {returns.mean():.6g}, lowest {returns.min():.6g}, highest {returns.max():.6g}",
        "length": f"mean {lengths.mean():.1f}, shortest {lengths.min():,}, longest {lengths.max():,}",
        "action counts": "  ".join(actions),
        "rows per step": "  ".join(f"h={steps[index]}: {summary.step_counts[index]:,}" for index in spaced),
    }
    if unused := int((summary.action_counts == 0).sum()):
        lines["never taken"] = f"{unused:,} of the {log.spaces.num_actions:,} actions"
    if empty := int(steps[-1]) + 1 - len(steps):
        lines["no rows"] = f"at {empty:,} of the steps up to h={steps[-1]}"
    if config.env:
        lines["fit"] = f"the log fits {config.env}"
    for title, text in lines.items():
        stdout.print(f"{title:<15}{text}")


@app.command()
@config_flags(_READING)
def convert(paths: Logs, settings: dict[str, Any], out: Out) -> None:
    """Write one or more logs as one native .npz."""
    _check_out(out, paths)
    _write(out, _read(paths, parse(gather(None, settings))))


def _action(log: "Log", index: int) -> str:
    values = [f"{value:g}" for value in log.spaces.actions[index].ravel()]
    return values[0] if len(values) == 1 else f"({', '.join(values)})"


def _read(paths: Sequence[str], config: Config) -> "Log":
    from hytq.datasets.logs import read_logs
    from hytq.simulators.make import Simulator

    with contextlib.redirect_stdout(sys.stderr):  # a simulator may print
        env = Simulator.of(config).describe() if config.env else None
    log = read_logs(paths, config, env.spaces, env.time_limit) if env else read_logs(paths, config)
    for note in log.notes:
        stderr.print(note)
    return log


def _check_out(out: Path, inputs: Sequence[str]) -> None:
    out = out.expanduser()
    if out.suffix.lower() != ".npz" or out.is_dir():
        raise InputError(f"--out should name an .npz file, not {out}")
    for path in (Path(one).expanduser() for one in inputs):
        if out.exists() and path.exists() and out.samefile(path):
            raise InputError(f"--out {out} would overwrite the input {path}: choose another name")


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
