"""The run folder: the durable record of a run. `docs/reference/run-folder.md` specifies it."""

import json
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from hytq import files, user_code
from hytq.config.plan import plan_of
from hytq.errors import InputError
from hytq.files import Json
from hytq.perturbations import Perturbations
from hytq.policies.packing import pack, unpack
from hytq.policies.policy import Policy
from hytq.runs import migrations
from hytq.runs.calibration import Calibration
from hytq.runs.learned import Learned
from hytq.runs.run import Run
from hytq.transitions import Transitions

_NAMES = """
    config.json calibration.json offline.npz checkpoint.npz policy.npz history.jsonl learned.json start.npz inherited
    model.py token outcome.json closing.json pid.npz perturbations.npz
    search.npz controller.py controller.onnx online iterates slurm
"""  # all that a run may overwrite


class LostCheckpoint(InputError):
    """The checkpoint is missing or damaged, so the run cannot go on."""


@dataclass(frozen=True)
class Checkpoint:
    """The learner after its last finished iteration."""

    iteration: int = 0  # how many are finished
    state: files.Arrays = field(default_factory=dict)
    history: list[Json] = field(default_factory=list)  # each report's "iteration" and scalars, by tag
    learned: Learned = field(default_factory=Learned)


class RunFolder:
    def __init__(self, path: str | os.PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected the path of a run folder, not a {type(path).__name__}")
        self.path = Path(path)
        self.tensorboard = self.path / "tensorboard"
        self.verdict = self.path / ".verdict"  # a callback's answer to the latest report
        self.node_log = self.path / "nodes.log"
        self._config = self.path / "config.json"
        self._checkpoint = self.path / "checkpoint.npz"
        self._history = self.path / "history.jsonl"
        self._learned = self.path / "learned.json"
        self._policy = self.path / "policy.npz"
        self._perturbations = self.path / "perturbations.npz"
        self._pid = self.path / "pid.npz"

    # What the folder holds.

    def holds_run(self) -> bool:
        return self._config.exists()

    def holds_progress(self) -> bool:
        return self._checkpoint.exists() or self._policy.exists()

    def foreign_files(self) -> list[str]:
        """Returns what a new run would overwrite. A lock file with no progress is left by a run that never started."""
        if (self.path / ".lock").exists() and not self.holds_progress():
            return []
        return [name for name in _NAMES.split() if (self.path / name).exists()]

    # What is fixed about the run.

    def create(self, run: Run, offline: Transitions) -> None:
        """Writes a new run. The config comes last, because it is what makes the folder a run."""
        for stale in (self._config, self._history, self._learned, self._pid, self._perturbations):
            stale.unlink(missing_ok=True)
        self.write_offline(offline)
        if run.calibration:
            files.write_json(self.path / "calibration.json", "calibration", run.calibration.to_json())
        for role, name in (("model", "model"), ("improve", "controller")):
            if role in run.digests:
                source, _ = user_code.split(getattr(run.config, role))
                files.write_bytes(self.path / f"{name}{source.suffix}", source.read_bytes())
        self.write_run(run)

    def write_run(self, run: Run) -> None:
        content = run.to_json()
        del content["calibration"]  # which has a file of its own
        files.write_json(self._config, "config", content)

    def read_run(self) -> Run:
        self._require_run()
        content = migrations.read(self._config, "config").content
        try:
            run = Run.from_json(content)
            plan_of(run.config)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self._config} is damaged: {error}") from error
        if self._pid.exists():
            run = replace(run, base=self._read_policy(self._pid).regulator)
        if "real" in run.digests:
            return replace(run, calibration=Calibration.read(self.path / "calibration.json"))
        return run

    def write_pid(self, base: Policy) -> None:
        """Writes the run's base once its PID is tuned. It takes the place of the one in `config.json`."""
        files.write_arrays(self._pid, "policy", *pack(base))

    def write_perturbations(self, sizes: Perturbations) -> None:
        arrays = {kind: np.asarray(size) for kind, size in vars(sizes).items()}
        files.write_arrays(self._perturbations, "perturbations", {}, arrays)

    def read_perturbations(self) -> Perturbations | None:
        """Returns those that a run with a controller is held to, once it has sized them."""
        if not self._perturbations.exists():
            return None
        arrays: Json = migrations.read(self._perturbations, "perturbations").arrays
        return Perturbations(**{kind: sizes[()] for kind, sizes in arrays.items()})

    def read_run_as_trained(self) -> Run:
        return self.read_run().as_trained(self.read_progress().learned)

    def locate_model(self, model: str) -> str:
        """Returns the reference from which a network is read. A user's own comes from the run's copy of its file."""
        if not user_code.is_reference(model):
            return model
        _, name = user_code.split(model)
        return user_code.joined((self.path / "model.py").resolve(), name)

    def locate_controller(self, reference: str) -> str:
        """Returns the user's own file while that is unchanged, since it may import its neighbours, or else the copy."""
        source, name = user_code.split(reference)
        copy = (self.path / f"controller{source.suffix}").resolve()
        if source.is_file() and source.read_bytes() == copy.read_bytes():
            return reference
        return user_code.joined(copy, name)

    def _require_run(self) -> None:
        if not self.holds_run():
            inner = min(self.path.glob("*/seed-*/policy.npz"), default=None)
            hint = f"name one of the sweep's runs, such as {inner.parent}" if inner else "it has no config.json"
            raise InputError(f"{self.path} is not a run folder: {hint}")

    # Transitions.

    def write_offline(self, rows: Transitions) -> None:
        _write_transitions(self.path / "offline.npz", rows)

    def read_offline(self) -> Transitions:
        return _read_transitions(self.path / "offline.npz")

    def write_online(self, iteration: int, batch: Transitions) -> None:
        _write_transitions(self._numbered("online", iteration), batch)

    def read_online(self, iteration: int) -> Transitions:
        """Returns what that iteration collected."""
        return _read_transitions(self._numbered("online", iteration))

    def batch_paths(self, iterations: int) -> list[Path]:
        """Returns the files of the online rows so far, after any that came with --init."""
        online = [self._numbered("online", iteration) for iteration in range(iterations)]
        return migrations.inherited_files(self.path) + online

    def read_batches(self, paths: Sequence[Path], largest: float) -> Iterator[Transitions]:
        """Yields the files' rows in order, cut between episodes into parts of about `largest` bytes."""
        for rows in filter(len, map(_read_transitions, paths)):
            yield from rows.split(int(largest / rows.row_bytes))

    def write_inheritance(self, state: files.Arrays, batches: Iterable[Transitions]) -> None:
        """Writes the learner's state and the rows that --init takes from an earlier run."""
        shutil.rmtree(self.path / "inherited", ignore_errors=True)  # of a run that never started
        for number, rows in enumerate(batches):
            _write_transitions(self._numbered("inherited", number), rows)
        files.write_arrays(self.path / "start.npz", "checkpoint", {"iteration": 0, "learned": {}}, state)

    def _numbered(self, folder: str, number: int) -> Path:
        return self.path / folder / f"{number:06d}.npz"

    # The learner's progress.

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Adds the newest report to the history, which `write_history` must have begun, and replaces the state."""
        if checkpoint.history:
            files.append_line(self._history, json.dumps(checkpoint.history[-1]))
        learned = asdict(checkpoint.learned)
        files.write_json(self._learned, "learned", learned)  # a copy, which outlives a lost checkpoint
        about = {"iteration": checkpoint.iteration, "learned": learned}
        files.write_arrays(self._checkpoint, "checkpoint", about, checkpoint.state)

    def write_history(self, history: list[Json]) -> None:
        files.write_bytes(self._history, "".join(json.dumps(report) + "\n" for report in history).encode())

    def read_checkpoint(self) -> Checkpoint:
        if self.holds_progress():
            path = self._checkpoint
        elif self.holds_run() and self.read_run().config.init:
            path = self.path / "start.npz"
        else:
            return Checkpoint()
        try:
            stored = migrations.read(path, "checkpoint")
        except InputError as error:
            raise LostCheckpoint(
                f"{error}, so the run cannot go on. Its policy is untouched, and --init starts a new run from it"
            ) from error
        iteration = stored.content["iteration"]
        history = migrations.history_in(stored) or self._read_history()
        finished = [report for report in history if report["iteration"] <= iteration]
        return Checkpoint(iteration, stored.arrays, finished, Learned.from_json(stored.content["learned"]))

    def read_progress(self) -> Checkpoint:
        """Returns the checkpoint, or if that is lost, what the other files tell, with no arrays."""
        with suppress(LostCheckpoint):
            return self.read_checkpoint()
        history = self._read_history()
        iteration = history[-1]["iteration"] if history else len([*self.path.glob("online/*.npz")])
        learned = migrations.read(self._learned, "learned").content if self._learned.exists() else {}
        return Checkpoint(iteration, {}, history, Learned.from_json(learned))

    def _read_history(self) -> list[Json]:
        if not self._history.exists():
            return []
        with files.reading(self._history):
            *lines, _cut_short_by_a_crash = self._history.read_bytes().split(b"\n")
            return [json.loads(line) for line in lines]

    def write_status(self, status: Json) -> None:
        """Writes what `hytq status` shows. Nothing rests on it, so it is not synced and a failure passes."""
        partial = self.path / ".status.partial"
        with suppress(OSError):
            partial.write_text(json.dumps(status))
            partial.replace(self.path / ".status")

    def read_status(self) -> Json:
        with suppress(OSError, ValueError):
            return json.loads((self.path / ".status").read_bytes())
        return {}

    # Policies.

    def holds_iterate(self, iterate: int | str) -> bool:
        return self._policy_path(iterate).exists()

    def write_policy(self, policy: Policy, iterate: int | str | None = None) -> None:
        """Writes the policy that is handed over, or that of an iteration."""
        if iterate is None and not self.holds_progress():  # so that a policy with no checkpoint always means a loss
            self.write_checkpoint(self.read_checkpoint())
        files.write_arrays(self._policy_path(iterate), "policy", *pack(policy))

    def read_policy(self, iterate: int | str | None = None) -> Policy:
        if iterate is None and not self._policy.exists():
            self._require_run()
            lost = f"policy.npz is missing; hytq train --resume --out {shlex.quote(str(self.path))} rebuilds it"
            reason = lost if self.holds_progress() else "no iteration has finished"
            raise InputError(f"{self.path} holds no policy: {reason}")
        return self._read_policy(self._policy_path(iterate))

    def _read_policy(self, path: Path) -> Policy:
        stored = migrations.read(path, "policy")
        return unpack(stored.content, stored.arrays, self.locate_model, self.locate_controller)

    def keep_iterates(self, iterates: set[int | str]) -> None:
        for path in set(self.path.glob("iterates/*.npz")) - set(map(self._policy_path, iterates)):
            path.unlink()

    def _policy_path(self, iterate: int | str | None) -> Path:
        if isinstance(iterate, int):
            return self._numbered("iterates", iterate)
        return self._policy if iterate is None else self.path / "iterates" / f"{iterate}.npz"

    # The test of the policy that is handed over.

    def write_outcome(self, outcome: Json) -> None:
        files.write_json(self.path / "outcome.json", "outcome", outcome)

    def read_outcome(self) -> Json | None:
        """Returns the test's outcome, unless there was no test or training has gone on since."""
        path = self.path / "outcome.json"
        if not path.exists():
            return None
        outcome = migrations.read(path, "outcome").content
        return outcome if outcome["iteration"] == self.read_progress().iteration else None

    def write_closing(self, figures: Json) -> None:
        files.write_json(self.path / "closing.json", "closing", figures)

    def read_closing(self) -> Json:
        return migrations.read(self.path / "closing.json", "closing").content

    def unproven_limits(self) -> list[str]:
        """Returns the limits that the policy is not shown to keep: all, if its model does not follow the log."""
        tests = (self.read_outcome() or {}).get("limits", {})
        calibration = self.read_run().calibration if tests else None
        return [test["text"] for test in tests.values() if not test["met"] or (calibration and calibration.misfit)]


def _write_transitions(path: Path, rows: Transitions) -> None:
    files.write_arrays(path, "transitions", {}, rows.arrays())


def _read_transitions(path: Path) -> Transitions:
    return Transitions.from_arrays(migrations.read(path, "transitions").arrays)


def load_policy(path: str | os.PathLike) -> Policy:
    """Returns the policy that the run in `path` hands over. It runs on NumPy alone."""
    return RunFolder(path).read_policy()
