"""The text of a Slurm job: the user's options as typed, and nothing that a shell or sbatch would read as its own."""

import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from hytq.errors import InputError
from hytq.files import Json

Options = Mapping[str, object]  # sbatch's, by their long names

_BOOLEANS = {"true": True, "false": False}
# sbatch's options that need no value. For these alone, `true` and `false` are not text.
_SWITCHES = {"contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice", "no-kill", "no-requeue"}
_SWITCHES |= {"overcommit", "oversubscribe", "propagate", "reboot", "requeue", "spread-job", "use-min-nodes", "verbose"}
# With these, sbatch does not answer with one job of this cluster that can be followed and cancelled.
_UNFOLLOWABLE = {"array", "cluster", "clusters", "parsable", "quiet", "test-only", "wait", "wrap"}
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def check(options: Options, folder: Path) -> None:
    """Refuses what cannot go into a job's script, and a machine that cannot submit one."""
    for name, value in options.items():
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
            raise InputError(f"--slurm takes the long name of an sbatch option, such as partition, not {name!r}")
        if name.replace("_", "-") in _UNFOLLOWABLE:
            raise InputError(f"--slurm {name} cannot be used: hytq could not follow or cancel such a job")
        if not isinstance(value, str | int | float):
            raise InputError(f"--slurm {name} takes text or a number, not {value!r}")
    texts = {f"--slurm {name}": str(value) for name, value in options.items()}
    for name, text in (texts | {"--out": str(folder.resolve()), "Python's path": sys.executable}).items():
        if _CONTROL.search(text):
            raise InputError(f"{name} has a control character, which a Slurm job cannot hold: {text!r}")
    for command in ("sbatch", "srun", "squeue", "scancel"):
        if not shutil.which(command):
            raise InputError(f"--launch slurm needs {command}, which is not on this machine's PATH")


def parameters(options: Options, role: str, output: Path) -> Json:
    """Returns the arguments of submitit's `update_parameters`. The user's options replace ours and submitit's."""
    chosen: Json = {"job-name": f"hytq-{role}", "cpus-per-task": 2 if role == "head" else 1, "time": 24 * 60}
    chosen["output"] = _literal(str(output))
    for given, value in options.items():
        name = given.replace("_", "-")
        chosen[name] = _BOOLEANS.get(str(value).lower(), value) if name in _SWITCHES else value
    written = {}
    for name, value in chosen.items():
        key = name if name == "open-mode" else name.replace("-", "_")  # as submitit spells its own
        if value is not False:
            written[key] = value is True or str(value).replace("\\", "\\\\")  # sbatch reads escapes even inside quotes
    # Without srun there is one task, and no warning signal, on which submitit would end a job 90 s before its limit.
    # Its default wckey is refused by clusters that enforce them.
    return {"additional_parameters": written, "stderr_to_stdout": True, "use_srun": False, "wckey": None}


def _literal(path: str) -> str:
    """Returns the path as a file name pattern. Slurm expands % unless the name has a backslash."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")
