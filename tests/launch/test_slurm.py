"""Writing and following jobs, against stand-ins for the commands of Slurm. benchmarks/slurm.sh uses real ones."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import submitit
from live_runs import flags, until, walk

from hytq.config.reading import gather
from hytq.config.request import parse
from hytq.errors import RunError
from hytq.launch import slurm, slurm_jobs
from hytq.launch.job import Job
from hytq.runs.folder import RunFolder

COMMANDS = {
    "sbatch": '[ -z "$SBATCH_TIMELIMIT" ] || exit 1; '
    'n=$(($(ls "$here" | grep -c script) + 1)); cp "$1" "$here/script-$n"; env -0 > "$here/variables"; '
    'echo "Submitted batch job $n"',
    "squeue": '[ -z "$SQUEUE_PARTITION" ] || exit 0; cat "$here/queue"',
    "scancel": 'echo "$@" >> "$here/cancelled"',
    "srun": "",
}
LISTENING, DONE = {"kind": "listening", "address": "node:1"}, {"kind": "done"}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The folder of the stand-ins: `queue` is what squeue prints, and the others leave `script-N` and `cancelled`."""
    (here := tmp_path / "cluster").mkdir()
    for name, body in COMMANDS.items():
        (here / name).write_text(f"#!/bin/sh\nhere='{here}'\n{body}\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    for variable in ("SQUEUE_PARTITION", "SBATCH_TIMELIMIT"):  # the stand-ins fail if either reaches them
        monkeypatch.setenv(variable, "another")
    monkeypatch.setattr(slurm, "POLL", 0.001)
    monkeypatch.setattr(slurm, "ASK_SLURM", 0)
    return here


def follow(cluster, out, story, config=None, **settings):
    """Follows a run of one actor. At each tick the head sends the story's next event, or the queue becomes its text."""
    story, notes = iter(story), []

    def listen(event):
        if event["kind"] == "note":
            notes.append(event["text"])
        elif isinstance(step := next(story), str):
            (cluster / "queue").write_text(step)
        else:
            with (out / "slurm" / slurm_jobs.EVENTS).open("a") as file:
                print(json.dumps(step), file=file)

    out.mkdir(parents=True)
    slurm.run_on_slurm(RunFolder(out), Job("slurm", 1, out), parse(gather(config, settings)).slurm, None, listen)
    return "\n".join(notes)


def options(script):
    return [line.removeprefix("#SBATCH --") for line in script.read_text().splitlines() if line.startswith("#SBATCH")]


def test_options_are_written_once_and_as_typed(cluster, tmp_path):
    typed = ["account=007", "qos=1e3", "mem=none", "job-name=mine", "comment=true", "exclusive=true", "hold=false"]
    typed += ["cpus_per_task=4", "open-mode=truncate", r"mail-user=$(a) \b"]
    follow(cluster, out := tmp_path / "50%x", [LISTENING, DONE], slurm=typed)
    expected = ["account=007", "comment=true", "cpus-per-task=4", "exclusive", "job-name=mine"]
    expected += [r"mail-user='$(a) \\b'", "mem=none", "nodes=1", "open-mode=truncate"]
    expected += [f"output={tmp_path}/50%%x/slurm/head.out", "qos=1e3", "signal=USR2@90", "time=1440"]
    assert options(cluster / "script-1") == expected
    commands = [line for line in (cluster / "script-1").read_text().splitlines() if line and line[0] != "#"]
    assert commands == ["export SUBMITIT_EXECUTOR=slurm", f"{sys.executable} -u -m submitit.core._submit {out}/slurm"]
    assert (cluster / "cancelled").read_text().split() == ["2", "1"]


def test_a_files_numbers_and_switches_work_and_so_does_a_folder_with_a_pattern_in_its_name(cluster, tmp_path):
    (file := tmp_path / "run.toml").write_text("[slurm]\ntime = 600\nexclusive = true\n")
    follow(cluster, tmp_path / "%a%j" / "run", [LISTENING, DONE], file)
    assert {"time=600", "exclusive", "job-name=hytq-head", "cpus-per-task=2"} <= set(options(cluster / "script-1"))
    actor = {"job-name=hytq-actor", "cpus-per-task=1", f"output={tmp_path}/%%a%%j/run/slurm/actor-0.out"}
    assert actor <= set(options(cluster / "script-2"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["%a%j", "cluster", "run.toml"]


def test_a_job_that_an_array_task_submits_finds_its_own_files(cluster, tmp_path, monkeypatch):
    task = {"SLURM_JOB_ID": "73", "SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "3", "SLURM_MEM_PER_CPU": "1"}
    task |= {"SUBMITIT_FOLDER": "elsewhere", "SLURM_CONF": "/site/slurm.conf"}
    for name, value in task.items():
        monkeypatch.setenv(name, value)
    follow(cluster, out := tmp_path / "run", [LISTENING, DONE])
    assert task.items() <= os.environ.items()
    inherited = dict(entry.split("=", 1) for entry in (cluster / "variables").read_text().split("\0")[:-1])
    assert inherited.keys() & task.keys() == {"SLURM_CONF"}
    in_the_job = {"SLURM_JOB_ID": "2", "SUBMITIT_EXECUTOR": "slurm", "SUBMITIT_FOLDER": str(out / "slurm")}
    with mock.patch.dict(os.environ, inherited | in_the_job, clear=True):
        assert submitit.JobEnvironment().paths.submitted_pickle.exists()


@pytest.mark.parametrize(
    ("option", "folder", "words"),
    [
        ("comment=a\necho", "run", "--slurm comment has a control character"),
        ("comment=a\recho", "run", "control character"),
        ("a\necho b=1", "run", "long name"),
        ("--mem=1G", "run", "long name"),
        ("array=0-3", "run", "could not follow"),
        ("mem=1G", "a\necho", "--out has a control character"),
    ],
)
def test_what_a_script_cannot_hold_is_refused_and_leaves_nothing(cluster, tmp_path, cli, option, folder, words):
    cli("train", "--out", tmp_path / folder, *flags(walk(launch="slurm", slurm=option))).assert_refused(words)
    assert [path.name for path in tmp_path.iterdir()] == ["cluster"]
    assert not list(cluster.glob("script-*"))


def test_a_preempted_head_gets_new_actors_and_no_passing_state_ends_the_run(cluster, tmp_path):
    passing = [f"1 {state} None\n2 RUNNING None" for state in ("SUSPENDED", "STOPPED", "RESIZING", "REQUEUE_HOLD")]
    requeue = ["1 PREEMPTED None\n2 FAILED None", *["1 PENDING Resources\n2 FAILED None"] * 2, *["1 RUNNING None"] * 2]
    story = [LISTENING, *passing, *requeue, LISTENING, "1 RUNNING None\n3 PENDING Priority", DONE]
    notes = follow(cluster, tmp_path / "run", story)
    assert "requeued job 1" in notes and "start job 1 (Resources)" in notes
    assert (cluster / "cancelled").read_text().split() == ["2", "3", "1"]


@pytest.mark.parametrize(
    ("queue", "words"),
    [("1 TIMEOUT None", r"job 1 has ended \(TIMEOUT\)"), ("", "job 1 has ended"), ("1 RUNNING None", "every actor")],
)
def test_jobs_that_end_early_end_the_run(cluster, tmp_path, queue, words):
    with pytest.raises(RunError, match=f"{words}.*--resume"):
        follow(cluster, tmp_path / "run", [LISTENING, queue, queue])


def test_jobs_that_are_still_queued_are_cancelled_when_the_command_is_killed(cluster, tmp_path):
    command = [sys.executable, "-m", "hytq", "train", "--out", tmp_path / "run", *flags(walk(launch="slurm"))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("submitted the head" in line for line in process.stderr)
        process.kill()
    assert until(lambda: (file := cluster / "cancelled").exists() and file.read_text(), "scancel", 30) == "1\n"


def test_a_job_ends_by_itself_when_the_commands_machine_is_gone(tmp_path, monkeypatch):
    clock, sign = [0.0], tmp_path / slurm_jobs.FOLLOWED
    monkeypatch.setattr(slurm_jobs, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    lease = slurm_jobs.Lease(tmp_path)
    for second in range(60):
        sign.write_text(str(second // 10))
        clock[0] += 500 if second == 35 else 1  # a suspension counts for little
        lease({})
    sign.write_text("last")
    last = clock[0]
    with pytest.raises(RunError, match="has gone"):
        for _ in range(1000):
            clock[0] += 0.2
            lease({})
    assert 20 < clock[0] - last < 25
