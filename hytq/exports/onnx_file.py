"""A policy as one ONNX file: its own `step`, traced, between checks of the inputs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import numpy as np
import onnx
from gymnasium import spaces as gym
from onnx import helper

from hytq import files, outputs
from hytq.errors import InputError, describe
from hytq.exports.recording import Recording, recorded
from hytq.exports.tracing import Graph, Named, Tensor
from hytq.files import Arrays
from hytq.policies import sensors
from hytq.policies.arrays import Array, ArrayModule
from hytq.policies.controllers.onnx_controller import open_session
from hytq.policies.policy import Policy
from hytq.spaces import Spaces
from hytq.user_code import is_reference

BATCH = "batch"
FLOAT32_DEVIATIONS = 1e4  # an input this many deviations from 0 keeps only about a thousand values in float32


def write(policy: Policy, path: Path, overwrite: bool = False, seen: np.ndarray | None = None) -> onnx.ModelProto:
    """Writes the file, once it has been checked on the columns `seen`, or else on random ones."""
    outputs.check_outputs([path], "export", overwrite)
    with explaining(policy):
        xp = _graph(policy)
    if sum(len(constant.raw_data) for constant in xp.constants) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("the policy is larger than the 2 GB that one ONNX file can hold")
    model = xp.model()
    about = {"format": "hytq-onnx", "version": 1, "horizon": policy.horizon, **policy.spaces.to_json()}
    helper.set_model_props(model, {"hytq": json.dumps(about)})
    with explaining(policy):
        onnx.checker.check_model(model, full_check=True)
        check(model, recorded(policy, seen, np.promote_types(_type(model.graph.input[0]), np.float32)))
    model.doc_string = outputs.SEAL
    with files.atomic(path) as file:
        file.write(outputs.sealed(model.SerializeToString()))
    return model


@contextmanager
def explaining(policy: Policy) -> Iterator[None]:
    """Turns any error into a refusal that names the user's own network, if there is one."""
    try:
        yield
    except Exception as error:
        models = [function.model for function in policy.functions if is_reference(function.model)]
        if not models:
            raise InputError(f"the policy cannot be exported: {describe(error)}") from error
        advice = "docs/reference/python.md lists what `features` may use"
        raise InputError(f"{models[0]} cannot be exported: {describe(error)}; {advice}") from error


def feed(model: onnx.ModelProto, recording: Recording, step: int, memory: np.ndarray) -> Arrays:
    """Returns the model's inputs for one step of a recording."""
    rows = {
        "observation": recording.columns[step],
        "h": recording.h[step],
        "mask": recording.masks[step],
        "memory": memory,
    }
    inputs = {}
    for value in model.graph.input:
        shape = [size.dim_value or 1 for size in value.type.tensor_type.shape.dim]
        inputs[value.name] = np.reshape(rows[value.name], shape).astype(_type(value))
    return inputs


def check(model: onnx.ModelProto, recording: Recording) -> None:
    """Plays the recorded steps in ONNX Runtime, and refuses a model that acts otherwise."""
    session = open_session(model.SerializeToString())
    blank = np.zeros([value.shape[1] for value in session.get_inputs() if value.name == "memory"])
    steps: list[Arrays] = []
    for step, h in enumerate(recording.h):
        outputs = session.run(None, feed(model, recording, step, steps[-1].get("next_memory", blank) if h else blank))
        steps.append(dict(zip((value.name for value in model.graph.output), outputs, strict=True)))
    recording.check([step["action"] for step in steps], [step.get("status", np.zeros(1)) for step in steps])


def _type(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def signature(value: onnx.ValueInfoProto) -> str:
    """Returns an input's or output's name, type and shape."""
    shape = ", ".join(size.dim_param or str(size.dim_value) for size in value.type.tensor_type.shape.dim)
    return f"{value.name}: {_type(value)} [{shape}]"


def _graph(policy: Policy) -> Graph:
    spaces = policy.spaces
    xp = Graph()
    inputs, h = _inputs(xp, policy)
    shapes = {
        "action": [spaces.action_size] if spaces.continuous else [],
        "probabilities": [spaces.num_actions],
        "memory": [policy.memory_size],
        "status": [1],
    }
    if policy.horizon is None:
        step = xp.step(policy, inputs, 0)
    else:
        h = xp.checked(h, (h >= 0) * (h < policy.horizon), f"h must be from 0 to {policy.horizon - 1}")
        step = xp.by_key(h, inputs, lambda h, rows: xp.step(policy, rows, h), shapes)
    stored = step["action"]
    if spaces.continuous and not policy.safeguard:
        stored = _finite(xp, stored, "the network overflows on this observation")
    xp.output("action", spaces.simulator_actions(stored, xp), [BATCH, *(spaces.action.shape or ())])
    if "probabilities" in step:
        xp.output("probabilities", step["probabilities"].astype(np.float32), [BATCH, spaces.num_actions])
    if "memory" in step:
        xp.output("next_memory", step["memory"], [BATCH, policy.memory_size])
    if "status" in step:
        xp.output("status", xp.reshape(step["status"], [-1]).astype(np.int64), [BATCH])
    return xp


def _inputs(xp: Graph, policy: Policy) -> tuple[Named, Tensor]:
    """Declares the file's inputs. Returns those of a step, which are checked unless a guard will do that, and `h`."""
    spaces = policy.spaces
    space = spaces.observation
    real = np.float64 if _needs_float64(policy) else np.float32
    whole = isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)
    shape = (spaces.num_columns,) if isinstance(space, gym.Tuple | gym.Dict) else space.shape or ()
    observation = xp.input("observation", np.int64 if whole else real, [BATCH, *shape])
    h = xp.input("h", np.int64, ["one_or_batch"])
    columns = xp.node("Flatten", observation, axis=1).astype(real)
    inputs = {"observation": columns if policy.safeguard else _checked_columns(xp, columns, spaces)}
    if spaces.masked:
        mask = xp.input("mask", bool, [BATCH, spaces.num_actions])
        inputs["mask"] = mask if policy.safeguard else _checked_mask(xp, mask)
    if policy.safeguard:
        inputs["memory"] = xp.input("memory", np.float32, [BATCH, policy.memory_size])
    elif policy.memory_size:
        inputs["memory"] = _finite(xp, xp.input("memory", real, [BATCH, policy.memory_size]), "memory is not finite")
    return inputs, h


def _needs_float64(policy: Policy) -> bool:
    scales = [function.standardiser for function in policy.functions if function.standardiser]
    far = any((np.abs(inputs.mean) > FLOAT32_DEVIATIONS * inputs.scale).any() for inputs in scales)
    return far and policy.spaces.dtype == np.float64


def _finite(xp: Graph, values: Tensor, message: str) -> Tensor:
    return xp.checked(values, xp.abs(values.astype(np.float64)) <= np.finfo(np.float64).max, message)


def _checked_mask(xp: Graph, mask: Tensor) -> Tensor:
    return xp.checked(mask * 1, xp.max(mask, axis=1), "a mask allows no action") > 0


def _checked_columns(xp: Graph, columns: Tensor, spaces: Spaces) -> Tensor:
    status = sensors.status(sensors.trusting(spaces), spaces, cast(Array, columns), cast(ArrayModule, xp))
    return xp.checked(columns, xp.asarray(status) == sensors.GOOD, "observation is not in its space")
