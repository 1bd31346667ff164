"""`hytq status`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from hytq import files
from hytq.cli.options import Json, print_json, stdout
from hytq.cli.tables import print_table

app = typer.Typer()

STALE = 15.0  # seconds without a word from the learner, after which the run counts as ended
_ADVICE = {
    "learner": "the learner is the limit, so more actors would not help",
    "actors": "the actors are the limit. Add more, up to {slots} in all, with --actors or `hytq actor`",
    "slots": "the {slots} slots are the limit, so more actors would not help. Give a new run more, with {flag}",
}


@app.command()
def status(
    run_dir: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")], as_json: Json = False
) -> None:
    """Show a run's actors and its queue, and what would make it quicker."""
    from hytq.runs.folder import RunFolder

    folder = RunFolder(run_dir)
    run = folder.read_run()
    figures = folder.read_status()
    slots = run.hytq.collection.slots if figures else None
    result: files.Json = figures | {
        "iteration": folder.read_progress().iteration,
        "iterations": run.config.iterations,
        "running": not figures.get("ended") and time.time() - figures.get("time", 0) < STALE,
        "slots": slots,
        "limit": slots and limit(figures, slots),
    }
    if as_json:
        print_json(result)
        return
    progress = f"has finished {result['iteration']} iterations"
    if not figures:
        stdout.print(f"{run_dir} has had no actors, and {progress}.")
        return
    stdout.print(f"{run_dir} is {'running' if result['running'] else 'not running'}, and {progress}.")
    if not result["running"]:
        stdout.print(f"These figures are from {time.ctime(figures['time'])}.")
    print_table(
        {
            "actor's host": actor["host"],
            "steps a second": actor["steps_per_second"],
            "idle": f"{actor['idle_share']:.0%}",
            "": "lags" if actor["lagging"] else "",
        }
        for actor in figures["actors"]
    )
    stdout.print(f"{figures['tickets_out']} tickets are out, and {figures['queue']} of them wait for an actor.")
    advice = _ADVICE[result["limit"]].format(slots=slots, flag="--lanes" if run.hytq.continuing_slots else "--episodes")
    stdout.print(f"The learner has waited {figures['learner_idle_share']:.0%} of its time: {advice}.")


def limit(figures: files.Json, slots: int) -> str:
    """Returns what holds the run back: "learner", "actors" or "slots".

    The learner does if it works most of the time, and no less than the busiest actor. Otherwise more actors help only
    if one is busy and there are slots for them. If nobody is busy, the time goes to rounds that hold too little work.
    """
    idle_shares = [actor["idle_share"] for actor in figures["actors"] if not actor["lagging"]]
    least_idle = min(idle_shares, default=0.0)
    if figures["learner_idle_share"] <= min(least_idle, 0.5):
        return "learner"
    return "actors" if least_idle < 0.5 and len(idle_shares) < slots else "slots"
