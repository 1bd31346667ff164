"""`--launch slurm`: the head and the actors as Slurm jobs, submitted through submitit, followed and cancelled.

The hosts must share the run folder and this Python environment.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import submitit

from hytq.config.request import Config
from hytq.errors import InputError, RunError
from hytq.launch import slurm_jobs, slurm_script
from hytq.launch.job import Job
from hytq.launch.launcher import Listener, take_program
from hytq.launch.slurm_jobs import EVENTS, FOLLOWED
from hytq.replay.waiting import in_background
from hytq.runs.folder import RunFolder

POLL = 0.5  # seconds between reads of the head's events
ASK_SLURM = 5.0  # seconds between questions to the scheduler
_SITE_DEFAULTS = ("account", "partition", "qos", "reservation", "constraint", "wckey")
# The variables that tell Slurm's commands which cluster to reach, and how. Its others describe the job around us.
_CONNECTION = ("SLURM_CLUSTERS", "SLURM_CONF", "SLURM_JWT", "SLURM_SACK_")
PATIENCE = 120.0  # seconds for which an actor waits for a head that it cannot reach
# Slurm has some twenty states, and gains more. A job in any but these may still run.
_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"}
_ENDED |= {"REVOKED", "TIMEOUT", "GONE"}


def run_on_slurm(folder: RunFolder, config: Config, job: Job, listen: Listener) -> None:
    take_program().close()  # the nodes run elsewhere
    workplace = folder.path.resolve() / "slurm"
    shutil.rmtree(workplace, ignore_errors=True)
    workplace.mkdir(mode=0o700)  # submitit passes its jobs as pickles, so nobody else may write here
    (workplace / EVENTS).touch()
    folder.token()
    with ExitStack() as held:
        held.enter_context(_signs_of_life(workplace / FOLLOWED))
        pickles = held.enter_context(_plain_folder(workplace))
        head, actors = (held.enter_context(closing(_Jobs(workplace, pickles, config.slurm))) for _ in range(2))
        count, job = job.actors, replace(job, launch="processes", actors=0)
        head.submit("head", slurm_jobs.head, job, config.port)
        listen(_note(f"submitted the head as Slurm job {head.ids[0]}"))
        for event in _follow(workplace, head.ids[0], actors):
            if event["kind"] == "listening":  # again after each requeue, on another host or port
                actors.close()
                serving = replace(job, folder=None, actors=1, address=event["address"], patience=PATIENCE)
                for number in range(count):
                    actors.submit(f"actor-{number}", slurm_jobs.actor, serving, number)
                listen(_note(f"the head is at {event['address']}; submitted {count} actors"))
            elif event["kind"] == "error":
                raise (InputError if event["bad_input"] else RunError)(event["text"])
            elif event["kind"] == "done":
                return
            else:
                listen(event)


class _Jobs:
    """Jobs that are cancelled however this process ends: a process of their own cancels them when its input closes."""

    def __init__(self, workplace: Path, pickles: Path, options: Mapping[str, Any]) -> None:
        self._workplace, self._pickles, self._options = workplace, pickles, options
        self._canceller: Any = None
        self.ids: list[str] = []

    def submit(self, name: str, *call: Any) -> None:
        self._canceller = self._canceller or subprocess.Popen(
            ["xargs", "--no-run-if-empty", "scancel"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            env=_unfiltered(),
        )
        role, executor = name.partition("-")[0], submitit.SlurmExecutor(self._pickles, max_num_timeout=0)
        executor.update_parameters(**slurm_script.parameters(self._options, role, self._workplace / f"{name}.out"))
        try:
            with _submitting_environment(self._options):
                self.ids.append(executor.submit(*call, self._workplace).job_id)
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
            raise RunError(f"Slurm refused the {role}'s job: {' '.join(str(error).split())}") from error
        print(self.ids[-1], file=self._canceller.stdin, flush=True)

    def close(self) -> None:
        """Cancels the jobs. More may be submitted afterwards."""
        if self._canceller:
            self._canceller.communicate()
        self._canceller, self.ids = None, []


def _follow(workplace: Path, head: str, actors: _Jobs) -> Iterator[dict[str, Any]]:
    """The head's events, with notes on waiting in the queue. Raises once the head, or every actor, is gone."""
    position, asked, told, gone = 0, time.monotonic(), time.monotonic(), ""
    while True:
        with (workplace / EVENTS).open("rb") as file:  # opened anew, which makes a network file system show what is new
            file.seek(position)
            whole = file.read().rpartition(b"\n")
        position += len(whole[0] + whole[1])
        yield from map(json.loads, whole[0].splitlines())
        yield {"kind": "tick"}
        if time.monotonic() - asked > ASK_SLURM:
            (state, reason), *others = _states([head, *actors.ids])
            asked, before, gone = time.monotonic(), gone, ""
            if state in _ENDED:
                gone = f"the head's job {head} has ended ({state})"
            elif state == "PENDING":
                if actors.ids:
                    yield _note(f"Slurm has requeued job {head}; it will go on from the last finished iteration")
                    actors.close()
                if asked - told > 4 * ASK_SLURM:
                    told = asked
                    yield _note(f"waiting for Slurm to start job {head} ({reason})")
            elif others and all(state in _ENDED for state, _ in others):
                gone = "every actor's job has ended"
            if gone and before:  # only the second time, so that a requeue or the head's last words have had time
                raise RunError(f"{gone}; see the logs in {workplace}, and continue with --resume")
        time.sleep(POLL)


def _states(ids: list[str]) -> list[tuple[str, str]]:
    """Each job's state and its reason. From squeue, since submitit needs the accounting that many clusters lack."""
    ask = ["squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i %T %r"]  # --all: hidden partitions too
    answer = subprocess.run(ask, capture_output=True, text=True, errors="replace", env=_unfiltered())
    states = {job: (state, reason) for job, state, reason in re.findall(r"(?m)^(\S+) (\S+) ?(.*)", answer.stdout)}
    return [states.get(job, ("UNKNOWN" if answer.returncode else "GONE", "")) for job in ids]  # it may just be busy


def _unfiltered() -> dict[str, str]:
    """The environment, without the user's default filters, which would hide jobs from squeue and scancel."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}


@contextmanager
def _submitting_environment(options: Mapping[str, Any]) -> Iterator[None]:
    """Hides the variables that would mislead sbatch, or the job, which inherits them.

    sbatch lets SBATCH_* override the script, so only a site's defaults that --slurm leaves open stay. With the
    SLURM_ARRAY_* of a task around this command, submitit would look for that task's files in place of the new job's.
    """
    kept = (*_CONNECTION, *(f"SBATCH_{name.upper()}" for name in _SITE_DEFAULTS if name not in options))
    hidden = {}
    for name in list(os.environ):
        if name.startswith(("SBATCH_", "SLURM_", "SLURMD_", "SUBMITIT_")) and not name.startswith(kept):
            hidden[name] = os.environ.pop(name)
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def _signs_of_life(path: Path) -> Iterator[None]:
    """From a thread, since sbatch and squeue can take minutes."""
    stop = threading.Event()

    def write() -> None:
        while not stop.wait(POLL):
            with suppress(OSError):
                path.write_text(str(time.time()))

    path.touch()
    in_background(write)
    try:
        yield
    finally:
        stop.set()


@contextmanager
def _plain_folder(workplace: Path) -> Iterator[Path]:
    """For submitit's files, above any name with %j, %t, %a or %A: it replaces those, and has no escape."""
    plain = next(folder for folder in (workplace, *workplace.parents) if not re.search("%[jtaA]", str(folder)))
    if plain == workplace:
        yield workplace
    elif os.access(plain, os.W_OK):
        with tempfile.TemporaryDirectory(prefix=".hytq-slurm-", dir=plain) as folder:
            yield Path(folder)
    else:
        raise InputError("--launch slurm needs an --out with no %j, %t, %a or %A in its path")


def _note(text: str) -> dict[str, Any]:
    return {"kind": "note", "text": text}
