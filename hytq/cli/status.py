"""`hytq status`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from hytq.cli.evaluate import print_table
from hytq.cli.options import Json, print_json, stdout

app = typer.Typer()

STALE = 15.0  # seconds without a word from the learner


@app.command()
def status(
    run_dir: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")], as_json: Json = False
) -> None:
    """Show a run's actors and its queue, and whether the learner or the actors are the limit."""
    from hytq.runs.folder import RunFolder

    folder = RunFolder(run_dir)
    config, found = folder.read_run().config, folder.read_status()
    found |= {"iteration": folder.read_progress().iteration, "iterations": config.iterations, "limit": _limit(found)}
    found["running"] = not found.get("ended") and time.time() - found.get("time", 0) < STALE
    if as_json:
        print_json(found)
        return
    state = "is running" if found["running"] else "is not running" if "time" in found else "has had no actors"
    stdout.print(f"{run_dir} {state}, and has finished {found['iteration']} of at most {config.iterations} iterations.")
    if "time" not in found:
        return
    if not found["running"]:
        stdout.print(f"These figures are from {time.ctime(found['time'])}.")
    rows = [
        [one["host"], one["steps_per_second"], f"{one['idle_share']:.0%}", "lags" * one["lagging"]]
        for one in found["actors"]
    ]
    print_table(["actor's host", "steps a second", "idle", ""], rows)
    stdout.print(f"{found['tickets_out']} tickets are out, and {found['queue']} of them wait for an actor.")
    advice = {
        "actors": "the actors are the limit",
        "learner": "the learner is the limit, and more actors would not help",
    }
    stdout.print(f"The learner has waited {found['learner_idle_share']:.0%} of its time: {advice[found['limit']]}.")


def _limit(found: dict[str, Any]) -> str | None:
    """Whichever is idle less."""
    if "time" not in found:
        return None
    working = [one["idle_share"] for one in found["actors"] if not one["lagging"]]
    return "actors" if found["learner_idle_share"] > min(0.5, *working, 0.5) else "learner"
