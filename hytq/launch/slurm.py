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
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from hytq.errors import InputError, RunError
from hytq.launch import slurm_jobs, slurm_script
from hytq.launch.job import Event, Job, Listener, error_of
from hytq.launch.launcher import take_program
from hytq.launch.slurm_jobs import EVENTS, FOLLOWED
from hytq.launch.slurm_script import Options
from hytq.replay.waiting import in_background
from hytq.runs import access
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


def run_on_slurm(folder: RunFolder, job: Job, options: Options, port: int | None, listen: Listener) -> None:
    """Returns when the run has finished, and leaves no job behind. `options` are for sbatch."""
    take_program().close()  # the nodes run elsewhere
    workplace = folder.path.resolve() / "slurm"
    shutil.rmtree(workplace, ignore_errors=True)
    workplace.mkdir(mode=0o700)  # submitit passes its jobs as pickles, so nobody else may write here
    (workplace / EVENTS).touch()
    access.token(folder.path)  # written now, for every job to read
    with (
        _signs_of_life(workplace / FOLLOWED),
        _plain_folder(workplace) as pickles,
        closing(_Jobs(workplace, pickles, options)) as head,
        closing(_Jobs(workplace, pickles, options)) as actors,
    ):
        head.submit("head", slurm_jobs.head, replace(job, launch="processes", actors=0), port)
        listen(_note(f"submitted the head as Slurm job {head.ids[0]}"))
        for event in _follow(workplace, head.ids[0], actors):
            if event["kind"] == "listening":  # again after each requeue, on another host or port
                actors.close()
                address = event["address"]
                serving = replace(job, launch="processes", actors=1, folder=None, address=address, patience=PATIENCE)
                for number in range(job.actors):
                    actors.submit(f"actor-{number}", slurm_jobs.actor, serving, number)
                listen(_note(f"the head is at {address}; submitted {job.actors} actors"))
            elif event["kind"] == "error":
                raise error_of(event)
            elif event["kind"] == "done":
                return
            else:
                listen(event)


class _Jobs:
    """Jobs that are cancelled however this process ends: a process of their own cancels them when its input closes."""

    def __init__(self, workplace: Path, pickles: Path, options: Options) -> None:
        self._workplace = workplace
        self._pickles = pickles
        self._options = options
        self._canceller: subprocess.Popen | None = None
        self.ids: list[str] = []

    def submit(self, name: str, function: Callable[..., None], *arguments: object) -> None:
        """Submits a job that calls the function with these arguments and the workplace."""
        self._canceller = self._canceller or subprocess.Popen(
            ["xargs", "--no-run-if-empty", "scancel"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            env=_unfiltered(),
        )
        role = function.__name__
        executor = submitit.SlurmExecutor(self._pickles, max_num_timeout=0)
        executor.update_parameters(**slurm_script.parameters(self._options, role, self._workplace / f"{name}.out"))
        try:
            with _submitting_environment(self._options):
                self.ids.append(executor.submit(function, *arguments, self._workplace).job_id)
        except (FailedJobError, FailedSubmissionError) as error:
            raise RunError(f"Slurm refused the {role}'s job: {' '.join(str(error).split())}") from error
        print(self.ids[-1], file=self._canceller.stdin, flush=True)

    def close(self) -> None:
        """Cancels the jobs. More may be submitted afterwards."""
        if self._canceller:
            self._canceller.communicate()
        self._canceller = None
        self.ids = []


def _follow(workplace: Path, head: str, actors: _Jobs) -> Iterator[Event]:
    """Yields the head's events, and notes on waiting in the queue. Raises once the head, or every actor, is gone."""
    position = 0
    last_asked = last_told = time.monotonic()
    was_gone = False
    while True:
        with (workplace / EVENTS).open("rb") as file:  # opened anew, which makes a network file system show what is new
            file.seek(position)
            for line in file.read().split(b"\n")[:-1]:
                position += len(line) + 1
                yield json.loads(line)
        yield {"kind": "tick"}
        if time.monotonic() - last_asked > ASK_SLURM:
            (state, reason), *of_actors = _states([head, *actors.ids])
            last_asked = time.monotonic()
            gone = ""
            if state in _ENDED:
                gone = f"the head's job {head} has ended ({state})"
            elif state == "PENDING":
                if actors.ids:
                    yield _note(f"Slurm has requeued job {head}; it will go on from the last finished iteration")
                    actors.close()
                if last_asked - last_told > 4 * ASK_SLURM:
                    last_told = last_asked
                    yield _note(f"waiting for Slurm to start job {head} ({reason})")
            elif of_actors and all(state in _ENDED for state, _ in of_actors):
                gone = "every actor's job has ended"
            if gone and was_gone:  # only the second time, so that a requeue or the head's last words have had time
                raise RunError(f"{gone}; see the logs in {workplace}, and continue with --resume")
            was_gone = bool(gone)
        time.sleep(POLL)


def _states(ids: list[str]) -> list[tuple[str, str]]:
    """Returns each job's state and its reason. It asks squeue, since submitit needs accounting, which many lack."""
    ask = ["squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i %T %r"]  # --all: hidden partitions too
    answer = subprocess.run(ask, capture_output=True, text=True, errors="replace", env=_unfiltered())
    states = {job: (state, reason) for job, state, reason in re.findall(r"(?m)^(\S+) (\S+) ?(.*)", answer.stdout)}
    return [states.get(job, ("UNKNOWN" if answer.returncode else "GONE", "")) for job in ids]  # it may just be busy


def _unfiltered() -> dict[str, str]:
    """Returns the environment without the user's default filters, which would hide jobs from squeue and scancel."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}


@contextmanager
def _submitting_environment(options: Options) -> Iterator[None]:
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
    """Keeps changing the file. It does so from a thread, since sbatch and squeue can take minutes."""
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
    """Yields a folder for submitit's files with no %j, %t, %a or %A in its path, since submitit replaces those."""
    plain = next(folder for folder in (workplace, *workplace.parents) if not re.search("%[jtaA]", str(folder)))
    if plain == workplace:
        yield workplace
    elif os.access(plain, os.W_OK):
        with tempfile.TemporaryDirectory(prefix=".hytq-slurm-", dir=plain) as folder:
            yield Path(folder)
    else:
        raise InputError("--launch slurm needs an --out with no %j, %t, %a or %A in its path")


def _note(text: str) -> Event:
    return {"kind": "note", "text": text}
