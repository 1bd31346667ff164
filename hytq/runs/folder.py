"""The run folder: the durable record of a run. `docs/run-folder.md` specifies it."""

import fcntl
import json
import os
import secrets
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hytq import files, user_code
from hytq.config.plan import plan_of
from hytq.errors import InputError
from hytq.policies.packing import pack, unpack
from hytq.policies.policy import Policy
from hytq.runs import migrations
from hytq.runs.calibration import Calibration
from hytq.runs.learned import Learned
from hytq.runs.run import Run
from hytq.transitions import Transitions

HEAD_LOCK = ".head-lock"  # held for the learner, which under Slurm is on another host than the command


class LostCheckpoint(InputError):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """The learner after its last finished iteration."""

    iteration: int = 0  # how many are finished
    state: files.Arrays = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)  # each report's "iteration" and scalars, by tag
    learned: Learned = field(default_factory=Learned)


class RunFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected the path of a run folder, not a {type(path).__name__}")
        self.path = Path(path)
        self.tensorboard = self.path / "tensorboard"
        self.verdict = self.path / ".verdict"  # a callback's answer to the latest report
        self.node_log = self.path / "nodes.log"

    def holds_run(self) -> bool:
        return (self.path / "config.json").exists()

    def holds_progress(self) -> bool:
        return any((self.path / name).exists() for name in ("checkpoint.npz", "policy.npz"))

    def holds_iterate(self, iterate: int) -> bool:
        return self._policy_path(iterate).exists()

    def foreign_files(self) -> list[str]:
        """What a new run would overwrite. A lock file marks a folder as ours, left by a run that never started."""
        names = (
            "config.json",
            "calibration.json",
            "offline.npz",
            "checkpoint.npz",
            "policy.npz",
            "history.jsonl",
            "learned.json",
            "start.npz",
            "inherited",
            "model.py",
            "token",
            "outcome.json",
            "search.npz",
            "controller.py",
            "controller.onnx",
            "online",
            "iterates",
            "slurm",
        )
        present = [name for name in names if (self.path / name).exists()]
        return [] if (self.path / ".lock").exists() and not self.holds_progress() else present

    @contextmanager
    def locked(self, name: str = ".lock") -> Iterator[int]:
        """Makes the folder and keeps other runs out. Yields the lock's descriptor, for child processes to inherit."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if not any(self.path.iterdir()):  # in a folder that holds other things, the private files guard themselves
                self.path.chmod(0o700)
            descriptor = os.open(self.path / name, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot use {self.path} as a run folder: {error.strerror}") from error
        try:
            deadline = time.monotonic() + 2  # the nodes of a run that was just killed take a moment to go
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise InputError(f"{self.path} is in use by a run that is still going")
                time.sleep(0.05)
            yield descriptor
        finally:
            os.close(descriptor)

    def create(self, run: Run, offline: Transitions) -> None:
        """Writes a new run. The config comes last, because it is what makes the folder a run."""
        for stale in ("config.json", "history.jsonl", "learned.json"):
            (self.path / stale).unlink(missing_ok=True)
        files.write_arrays(self.path / "offline.npz", "transitions", {}, offline.arrays())
        if run.calibration:
            files.write_json(self.path / "calibration.json", "calibration", run.calibration.to_json())
        if "model" in run.digests:
            with files.atomic(self.path / "model.py") as file:
                file.write(user_code.split(str(run.config.model))[0].read_bytes())
        if "improve" in run.digests:
            with files.atomic(self._controller_copy(source := user_code.split(str(run.config.improve))[0])) as file:
                file.write(source.read_bytes())
        self.write_run(run)

    def _controller_copy(self, source: Path) -> Path:
        return self.path / f"controller{source.suffix}"

    def locate_controller(self, reference: str) -> str:
        """The user's own file while that is unchanged, since it may import its neighbours; or else the run's copy."""
        source, name = user_code.split(reference)
        copy = self._controller_copy(source).resolve()
        return (
            reference if source.is_file() and source.read_bytes() == copy.read_bytes() else user_code.joined(copy, name)
        )

    def read_outcome(self) -> dict[str, Any] | None:
        """Of the test of the policy that is handed over, unless training has gone on since."""
        if not (path := self.path / "outcome.json").exists():
            return None
        outcome = migrations.read(path, "outcome").content
        return outcome if outcome["iteration"] == self.read_progress().iteration else None

    def write_outcome(self, outcome: dict[str, Any]) -> None:
        files.write_json(self.path / "outcome.json", "outcome", outcome)

    def unproven_limits(self) -> list[str]:
        """The limits that the policy is not shown to keep: all of them, if its model does not follow the log."""
        tests = (self.read_outcome() or {}).get("limits", {})
        calibration = self.read_run().calibration if tests else None
        return [test["text"] for test in tests.values() if not test["met"] or (calibration and calibration.misfit)]

    def write_run(self, run: Run) -> None:
        content = {name: value for name, value in run.to_json().items() if name != "calibration"}
        files.write_json(self.path / "config.json", "config", content)

    def read_run(self) -> Run:
        if not self.holds_run():
            raise self._not_a_run()
        content = migrations.read(self.path / "config.json", "config").content
        try:
            run = Run.from_json(content)
            plan_of(run.config)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.path / 'config.json'} is damaged: {error}") from error
        if "real" in run.digests:
            return replace(run, calibration=Calibration.read(self.path / "calibration.json"))
        return run

    def read_run_as_trained(self) -> Run:
        return self.read_run().as_trained(self.read_progress().learned)

    def token(self) -> str:
        """The key that signs this run's messages: `HYTQ_TOKEN`, or a file that only its owner can read."""
        if given := os.environ.get("HYTQ_TOKEN", "").strip():
            return given
        path = self.path / "token"
        if not path.exists():
            with files.atomic(path, files.PRIVATE) as file:
                file.write(secrets.token_hex(32).encode() + b"\n")
        return read_token(path)

    def read_offline(self) -> Transitions:
        return self._read_transitions(self.path / "offline.npz")

    def write_online(self, iteration: int, batch: Transitions) -> None:
        files.write_arrays(self._numbered("online", iteration), "transitions", {}, batch.arrays())

    def read_online(self, iteration: int) -> Transitions:
        """What π_iteration collected."""
        return self._read_transitions(self._numbered("online", iteration))

    def batch_paths(self, iterations: int) -> list[Path]:
        """The files of the online rows so far, after any that came with --init."""
        inherited = sorted([*self.path.glob("inherited.npz"), *self.path.glob("inherited/*.npz")])
        return inherited + [self._numbered("online", iteration) for iteration in range(iterations)]

    def read_batches(self, paths: Sequence[Path], largest: float) -> Iterator[Transitions]:
        """Oldest first, and cut between episodes into parts of about `largest` bytes, the unit in which rows go."""
        for rows in filter(len, map(self._read_transitions, paths)):
            yield from rows.split(int(largest / rows.row_bytes))

    def write_inheritance(self, state: files.Arrays, batches: Iterable[Transitions]) -> None:
        shutil.rmtree(self.path / "inherited", ignore_errors=True)  # of a run that never started
        for number, rows in enumerate(batches):
            files.write_arrays(self._numbered("inherited", number), "transitions", {}, rows.arrays())
        files.write_arrays(self.path / "start.npz", "checkpoint", {"iteration": 0, "learned": {}}, state)

    def _read_transitions(self, path: Path) -> Transitions:
        return Transitions.from_arrays(migrations.read(path, "transitions").arrays)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Adds the newest report to the history, which `write_history` must have begun, and replaces the state."""
        if checkpoint.history:
            files.append_line(self.path / "history.jsonl", json.dumps(checkpoint.history[-1]))
        learned = asdict(checkpoint.learned)
        files.write_json(self.path / "learned.json", "learned", learned)  # a copy, which outlives a lost checkpoint
        about = {"iteration": checkpoint.iteration, "learned": learned}
        files.write_arrays(self.path / "checkpoint.npz", "checkpoint", about, checkpoint.state)

    def write_history(self, history: list[dict[str, Any]]) -> None:
        with files.atomic(self.path / "history.jsonl") as file:
            file.writelines(json.dumps(report).encode() + b"\n" for report in history)

    def read_checkpoint(self) -> Checkpoint:
        if not self.holds_progress() and not (self.holds_run() and self.read_run().config.init):
            return Checkpoint()
        try:
            stored = migrations.read(
                self.path / ("checkpoint.npz" if self.holds_progress() else "start.npz"), "checkpoint"
            )
        except InputError as error:
            raise LostCheckpoint(
                f"{error}, so the run cannot go on. Its policy is untouched, and --init starts a new run from it"
            ) from error
        iteration = stored.content["iteration"]
        history = stored.content.get("history") or self._read_history()
        finished = [report for report in history if report["iteration"] <= iteration]
        return Checkpoint(iteration, stored.arrays, finished, Learned(**stored.content["learned"]))

    def read_progress(self) -> Checkpoint:
        """The checkpoint; or if that is lost, what the other files tell, with no arrays."""
        with suppress(LostCheckpoint):
            return self.read_checkpoint()
        history = self._read_history()
        iteration = history[-1]["iteration"] if history else len([*self.path.glob("online/*.npz")])
        copy = self.path / "learned.json"
        learned = migrations.read(copy, "learned").content if copy.exists() else {}
        return Checkpoint(iteration, {}, history, Learned(**learned))

    def _read_history(self) -> list[dict[str, Any]]:
        """A line that a crash cut short has no newline, and is left out."""
        with files.reading(path := self.path / "history.jsonl"):
            return [*map(json.loads, path.read_bytes().split(b"\n")[:-1])] if path.exists() else []

    def write_status(self, status: dict[str, Any]) -> None:
        """For `hytq status`. Nothing rests on it, so it is not synced and a failure passes."""
        with suppress(OSError):
            (partial := self.path / ".status.partial").write_text(json.dumps(status))
            partial.replace(self.path / ".status")

    def read_status(self) -> dict[str, Any]:
        with suppress(OSError, ValueError):
            return json.loads((self.path / ".status").read_bytes())
        return {}

    def write_policy(self, policy: Policy, iterate: int | None = None) -> None:
        """Writes the policy that is handed over, or π_iterate."""
        if iterate is None and not self.holds_progress():  # so that a policy with no checkpoint always means a loss
            self.write_checkpoint(self.read_checkpoint())
        files.write_arrays(self._policy_path(iterate), "policy", *pack(policy))

    def read_policy(self, iterate: int | None = None) -> Policy:
        if iterate is None and not self._policy_path(None).exists():
            if not self.holds_run():
                raise self._not_a_run()
            lost = f"policy.npz is missing; hytq train --resume --out {shlex.quote(str(self.path))} rebuilds it"
            raise InputError(
                f"{self.path} holds no policy: {lost if self.holds_progress() else 'no iteration has finished'}"
            )
        stored = migrations.read(self._policy_path(iterate), "policy")
        return unpack(stored.content, stored.arrays, self.locate_model, self.locate_controller)

    def keep_iterates(self, iterates: set[int]) -> None:
        for path in set((self.path / "iterates").glob("*.npz")) - {self._policy_path(one) for one in iterates}:
            path.unlink()

    def locate_model(self, model: str) -> str:
        """A user's network is read from the run's own copy of its file."""
        if not user_code.is_reference(model):
            return model
        return f"{(self.path / 'model.py').resolve()}:{user_code.split(model)[1]}"

    def _not_a_run(self) -> InputError:
        inner = min(self.path.glob("*/seed-*/policy.npz"), default=None)
        hint = f"name one of the sweep's runs, such as {inner.parent}" if inner else "it has no config.json"
        return InputError(f"{self.path} is not a run folder: {hint}")

    def _policy_path(self, iterate: int | None) -> Path:
        return self.path / "policy.npz" if iterate is None else self._numbered("iterates", iterate)

    def _numbered(self, folder: str, number: int) -> Path:
        return self.path / folder / f"{number:06d}.npz"


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_token(path: Path) -> str:
    try:
        if path.stat().st_mode & 0o077:
            raise InputError(f"others can read the token in {path}: run chmod 600 on it")
        token = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read the token {path}: {error.strerror}") from error
    if not token:
        raise InputError(f"the token file {path} is empty")
    return token


def load_policy(path: str | os.PathLike) -> Policy:
    """The policy that the run in `path` hands over. It runs on NumPy alone."""
    return RunFolder(path).read_policy()
