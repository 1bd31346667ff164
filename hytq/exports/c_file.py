"""A guarded policy as C99: a source file, its header, and a program that tests them on recorded steps."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from onnx import ModelProto

from hytq import files
from hytq.errors import InputError
from hytq.exports import c_code, onnx_file
from hytq.exports.recording import recorded
from hytq.exports.tracing import Graph
from hytq.policies.guarded import Guarded
from hytq.policies.policy import GreedyPolicy
from hytq.policies.stateful import picking

FLAGS = ("-std=c99", "-pedantic", "-Wall", "-Wextra")
CODE_BYTES = 17  # of an array's element in a statement, as gcc -Os makes it for a Cortex-M4


@dataclass(frozen=True)
class Written:
    paths: list[Path]
    flash: int  # bytes, without the maths library
    ram: int
    operations: int
    steps: int  # on which it was checked
    compiled: bool  # or else only its trace was run


def write(
    policy: Guarded,
    path: Path,
    overwrite: bool = False,
    seen: np.ndarray | None = None,
    names: tuple[Sequence[str], Sequence[str]] = ((), ()),
) -> Written:
    """`seen` are columns to check it on, and `names` those of its inputs and outputs."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", path.stem, re.ASCII):
        raise InputError(f"{path.stem!r} cannot start a name in C: choose an --out such as policy.c")
    paths = [path, path.with_suffix(".h"), path.with_name(f"{path.stem}_test.c")]
    files.check_outputs(paths, "export", overwrite)
    with onnx_file.explaining(policy):
        model, recording = _trace(_ranked(policy)), recorded(policy, seen, np.float32, past_horizon=True)
        onnx_file.check(model, recording)
        places = {"observation": "observation", "memory": "state->memory", "h": "state->h", "mask": "mask"}
        feed = onnx_file.feed(model, recording, 0, np.zeros((1, policy.memory_size)))
        outputs = {"action": "action", "next_memory": "state->memory", "status": "status"}
        program = c_code.Program(model, feed, {name: places[name] for name in feed}, outputs)
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
        environment.filters |= {"text": _text, "array": lambda x, name, kind: c_code.array(name, x, kind)}
        known: dict[str, Any] = {
            "stem": path.stem,
            "name": path.stem.replace("-", "_"),
            "mark": files.mark("export"),
            "names": names,
        }
        known |= {"policy": policy, "program": program, "recording": recording, "arenas": c_code.ARENAS}
        templates = (resources.files(__package__).joinpath(f"{one}.jinja") for one in ("source", "header", "test"))
        texts = [environment.from_string(one.read_text("utf-8")).render(known) for one in templates]
        compiled = _passes_its_test(dict(zip(paths, texts, strict=True)))
    for one, text in zip(paths, texts, strict=True):
        with files.output(one, "export", overwrite) as file:
            file.write(text.encode())
    ram = 4 * policy.memory_size + 4 + sum(c_code.BYTES[kind] * size for kind, size in program.arenas.items())
    flash = program.constant_bytes + CODE_BYTES * sum(one.count("[") for one in program.statements)
    return Written(paths, flash, -(-ram // 8) * 8, program.operations, len(recording.h), compiled)


def _trace(policy: Guarded) -> ModelProto:
    spaces, xp, late = policy.spaces, Graph(), None
    step: Any = 0
    columns = xp.input("observation", np.float32, [1, spaces.num_columns])
    memory = xp.input("memory", np.float32, [1, policy.memory_size])
    if policy.horizon is not None:
        h = xp.input("h", np.int64, [1])
        late, step = xp.reshape(h >= policy.horizon, (1, 1)) * 1, xp.minimum(h, policy.horizon - 1)[0]
    mask = xp.input("mask", bool, [1, spaces.num_actions]) if spaces.masked else None
    stored, following, status = policy.step(columns, memory, mask, picking(step, xp), xp, None, late)
    xp.output("action", xp.reshape(spaces.simulator_actions(stored, xp), (1, -1)), [1, spaces.action_size])
    xp.output("next_memory", following, [1, policy.memory_size])
    xp.output("status", status, [1, 1])
    return xp.model()


def _ranked(policy: Any) -> Any:
    """With each plain table's values replaced by their ranks among the actions, which take a byte and choose alike."""
    if members := getattr(policy, "members", ()):
        return replace(policy, members=tuple(map(_ranked, members)))
    if not (isinstance(policy, GreedyPolicy) and "table" in policy.q.weights) or policy.tiebreak:
        return policy
    table = policy.q.weights["table"]
    ranks = sum((table > table[..., [action]]).astype(np.float32) for action in range(table.shape[-1]))
    return replace(policy, q=replace(policy.q, weights={"table": np.asarray(ranks)}))


def _text(name: str) -> str:
    """Nothing in it can end a comment, or join two lines."""
    return re.sub(r"[^ -~]|[*?\\]", lambda found: f"<U+{ord(found[0]):04X}>", name)


def _passes_its_test(texts: dict[Path, str]) -> bool:
    """False if this machine has no C compiler."""
    if not (compiler := shutil.which("cc")):
        return False
    with tempfile.TemporaryDirectory() as folder:
        for path, text in texts.items():
            Path(folder, path.name).write_text(text)
        build = [compiler, *FLAGS, *(f"./{path.name}" for path in texts if path.suffix == ".c"), "-lm", "-o", "test"]
        for command in (build, ["./test"]):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise InputError(f"its C fails: {(done.stdout + done.stderr).strip()[:500]}")
    return True
