"""A guarded policy as C99: a source file, its header, and a program that tests them on recorded steps."""

import re
import shutil
import subprocess
import tempfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import cast

import jinja2
import numpy as np
from onnx import ModelProto

from hytq import files, outputs
from hytq.errors import InputError
from hytq.exports import c_code, onnx_file
from hytq.exports.recording import recorded
from hytq.exports.tracing import Graph
from hytq.policies.arrays import Array, ArrayModule
from hytq.policies.guarded import HOLD, Guarded, ranges_in_words
from hytq.policies.policy import Policy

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
    """Writes the three files, checked on the columns `seen`. `names` are of the inputs and the outputs."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", path.stem, re.ASCII):
        raise InputError(f"{path.stem!r} cannot start a name in C: choose an --out such as policy.c")
    paths = {"source": path, "header": path.with_suffix(".h"), "test": path.with_name(f"{path.stem}_test.c")}
    outputs.check_outputs(paths.values(), "export", overwrite)
    with onnx_file.explaining(policy):
        step, track = _programs(policy, seen)
        arenas = {kind: max(step.arenas.get(kind, 0), track.arenas.get(kind, 0)) for kind in c_code.ARENAS}
        recording = recorded(policy, seen, np.float32, past_horizon=True, manual=True)
        values = {
            "stem": path.stem,
            "name": path.stem.replace("-", "_"),
            "seal": outputs.SEAL,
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
    model = _trace(policy.ranked())
    recording = recorded(policy, seen, np.float32, past_horizon=True)
    onnx_file.check(model, recording)
    feed = onnx_file.feed(model, recording, 0, policy.blank_memory(1))
    inputs = {"observation": "observation", "memory": "state->memory", "h": "state->h", "mask": "mask"}
    outputs = {"action": "action", "next_memory": "state->memory", "status": "status"}
    step = c_code.Program(model, feed, {name: inputs[name] for name in feed}, outputs, {})

    feed["action"] = recording.actions[:1].astype(np.float32)
    inputs = {"observation": "observation", "memory": "state->memory", "action": "action"}
    xp = Graph()
    columns, memory, action = (cast(Array, xp.input(name, np.float32, feed[name].shape)) for name in inputs)
    following = policy.track(memory, columns, action, cast(ArrayModule, xp))
    xp.output("next_memory", xp.asarray(following), [1, policy.memory_size])
    return step, c_code.Program(xp.model(), feed, inputs, {"next_memory": "state->memory"}, step.definitions)


def _rendered(template: str, values: dict[str, object]) -> bytes:
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    environment.filters |= {"text": _text, "array": c_code.array}
    text = resources.files(__package__).joinpath(f"{template}.jinja").read_text("utf-8")
    return outputs.sealed(environment.from_string(text).render(values).encode())


def _trace(policy: Policy) -> ModelProto:
    """Returns the graph of a step for one row. Unlike an ONNX file it never fails, since its guard gives a status."""
    spaces = policy.spaces
    xp = Graph()
    inputs = {
        "observation": xp.input("observation", np.float32, [1, spaces.num_columns]),
        "memory": xp.input("memory", np.float32, [1, policy.memory_size]),
    }
    if spaces.masked:
        inputs["mask"] = xp.input("mask", bool, [1, spaces.num_actions])
    if policy.horizon is None:
        step = xp.step(policy, inputs, 0)
    else:
        h = xp.input("h", np.int64, [1])
        late = xp.reshape(h >= policy.horizon, (1, 1)) * 1
        step = xp.step(policy, inputs, xp.minimum(h, policy.horizon - 1)[0], late)
    xp.output("action", xp.reshape(spaces.simulator_actions(step["action"], xp), (1, -1)), [1, spaces.action_size])
    xp.output("next_memory", step["memory"], [1, policy.memory_size])
    xp.output("status", step["status"], [1, 1])
    return xp.model()


def _text(name: str) -> str:
    """Escapes a name, so that nothing in it can end a comment or join two lines."""
    return re.sub(r"[^ -~]|[*?\\]", lambda match: f"<U+{ord(match[0]):04X}>", name)


def _passes_its_test(contents: dict[Path, bytes]) -> bool:
    """Compiles the files and runs their test, which must pass. Returns False if there is no C compiler."""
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
