"""A guarded policy as C99: a source file, its header, and a program that tests them on recorded steps."""

import re
import shutil
import subprocess
import tempfile
import zlib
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
from hytq.policies.guarded import HOLD, Guarded, ranges_in_words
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
    policy: Guarded, path: Path, overwrite: bool, seen: np.ndarray | None, names: Sequence[Sequence[str]]
) -> Written:
    """`seen` are columns to check it on, and `names` say what its inputs are, and then its outputs."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", path.stem, re.ASCII):
        raise InputError(f"{path.stem!r} cannot start a name in C: choose an --out such as policy.c")
    paths = {"source": path, "header": path.with_suffix(".h"), "test": path.with_name(f"{path.stem}_test.c")}
    files.check_outputs(paths.values(), "export", overwrite)
    with onnx_file.explaining(policy):
        step, track = _programs(policy, seen)
        arenas = {kind: max(step.arenas.get(kind, 0), track.arenas.get(kind, 0)) for kind in c_code.ARENAS}
        recording = recorded(policy, seen, np.float32, past_horizon=True, manual=True)
        values = {
            "stem": path.stem,
            "name": path.stem.replace("-", "_"),
            "seal": files.SEAL,
            "build": zlib.crc32(repr([step.definitions, step.statements, track.statements]).encode()),
            "names": names,
            "ranges": ranges_in_words(policy),
            "policy": policy,
            "hold": HOLD,
            "step": step,
            "track": track,
            "arenas": [(kind, c_code.ARENAS[kind], size) for kind, size in arenas.items() if size],
            "recording": recording,
        }
        contents = {path: _rendered(template, values) for template, path in paths.items()}
        compiled = _passes_its_test(contents)
    files.write_together(contents)
    ram = 4 * policy.memory_size + 4 + sum(c_code.BYTES[kind] * size for kind, size in arenas.items())
    elements = sum(statement.count("[") for statement in step.statements + track.statements)
    flash = step.constant_bytes + track.constant_bytes + CODE_BYTES * elements
    return Written([*contents], flash, -(-ram // 8) * 8, step.operations, len(recording.h), compiled)


def _programs(policy: Guarded, seen: np.ndarray | None) -> tuple[c_code.Program, c_code.Program]:
    """Returns the statements of a step, whose trace is checked first, and those of tracking."""
    model, recording = _trace(_ranked(policy)), recorded(policy, seen, np.float32, past_horizon=True)
    onnx_file.check(model, recording)
    feed = onnx_file.feed(model, recording, 0, np.zeros((1, policy.memory_size)))
    inputs = {"observation": "observation", "memory": "state->memory", "h": "state->h", "mask": "mask"}
    outputs = {"action": "action", "next_memory": "state->memory", "status": "status"}
    step = c_code.Program(model, feed, {name: inputs[name] for name in feed}, outputs, {})

    feed = {"observation": feed["observation"], "memory": feed["memory"], "action": recording.actions[:1].astype("f")}
    inputs = {"observation": "observation", "memory": "state->memory", "action": "action"}
    xp = Graph()
    columns, memory, action = (xp.input(name, np.float32, feed[name].shape) for name in inputs)
    following = policy.track(columns, memory, action, xp)
    xp.output("next_memory", following, [1, policy.memory_size])
    return step, c_code.Program(xp.model(), feed, inputs, {"next_memory": "state->memory"}, step.definitions)


def _rendered(template: str, values: dict[str, Any]) -> bytes:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"text": _text, "array": lambda x, name, kind: c_code.array(name, x, kind)}
    text = resources.files(__package__).joinpath(f"{template}.jinja").read_text("utf-8")
    return files.sealed(environment.from_string(text).render(values).encode())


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


def _passes_its_test(contents: dict[Path, bytes]) -> bool:
    """False if this machine has no C compiler."""
    if not (compiler := shutil.which("cc")):
        return False
    with tempfile.TemporaryDirectory() as folder:
        for path, content in contents.items():
            Path(folder, path.name).write_bytes(content)
        build = [compiler, *FLAGS, *(f"./{path.name}" for path in contents if path.suffix == ".c"), "-lm", "-o", "test"]
        for command in (build, ["./test"]):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise InputError(f"its C fails: {(done.stdout + done.stderr).strip()[:500]}")
    return True
