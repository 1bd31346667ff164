"""A policy as one ONNX file: its own `choose`, traced, between checks of the inputs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces as gym
from onnx import helper

from hytq import files
from hytq.errors import InputError, describe
from hytq.exports.recording import Recording, recorded
from hytq.exports.tracing import Graph, Tensor
from hytq.policies.functions import Function
from hytq.policies.guarded import Guarded
from hytq.policies.policy import Policy, StochasticPolicy
from hytq.policies.stateful import memory_size, stepped
from hytq.user_code import is_reference

BATCH = "batch"
FLOAT32_DEVIATIONS = 1e4  # an input this many deviations from 0 keeps only about a thousand values in float32


def write(policy: Policy, path: Path, overwrite: bool = False, seen: np.ndarray | None = None) -> onnx.ModelProto:
    """`seen` are columns to check it on."""
    files.check_outputs([path], "export", overwrite)
    with explaining(policy):
        xp = _graph(policy)
    if sum(len(one.raw_data) for one in xp.constants) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("the policy is larger than the 2 GB that one ONNX file can hold")
    model = xp.model()
    about = {"format": "hytq-onnx", "version": 1, "horizon": policy.horizon, **policy.spaces.to_json()}
    helper.set_model_props(model, {"hytq": json.dumps(about)})
    with explaining(policy):
        onnx.checker.check_model(model, full_check=True)
        check(model, recorded(policy, seen, np.promote_types(_type(model.graph.input[0]), np.float32)))
    model.doc_string = files.SEAL
    with files.atomic(path) as file:
        file.write(files.sealed(model.SerializeToString()))
    return model


@contextmanager
def explaining(policy: Policy) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        own = [one.model for one in _functions(policy) if is_reference(one.model)]
        advice = "; docs/export.md lists what `features` may use" * bool(own)
        raise InputError(f"{[*own, 'the policy'][0]} cannot be exported: {describe(error)}{advice}") from error


def feed(model: onnx.ModelProto, recording: Recording, step: int, memory: Any) -> dict[str, np.ndarray]:
    rows = {
        "observation": recording.columns[step],
        "h": recording.h[step],
        "mask": recording.masks[step],
        "memory": memory,
    }
    shapes = {one.name: [size.dim_value or 1 for size in one.type.tensor_type.shape.dim] for one in model.graph.input}
    return {one.name: np.reshape(rows[one.name], shapes[one.name]).astype(_type(one)) for one in model.graph.input}


def check(model: onnx.ModelProto, recording: Recording) -> None:
    import onnxruntime

    options, steps = onnxruntime.SessionOptions(), list[dict[str, Any]]()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    first = np.zeros([one.shape[1] for one in session.get_inputs() if one.name == "memory"])
    for step, h in enumerate(recording.h):
        outputs = session.run(None, feed(model, recording, step, steps[-1].get("next_memory") if h else first))
        steps.append(dict(zip((one.name for one in model.graph.output), outputs, strict=True)))
    recording.check([one["action"] for one in steps], [one.get("status", 0) for one in steps])


def _type(value: onnx.ValueInfoProto) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def signature(value: onnx.ValueInfoProto) -> str:
    """An input's or output's name, type and shape."""
    shape = ", ".join(size.dim_param or str(size.dim_value) for size in value.type.tensor_type.shape.dim)
    return f"{value.name}: {_type(value)} [{shape}]"


def _graph(policy: Policy) -> Graph:
    spaces, xp, space = policy.spaces, Graph(), policy.spaces.observation
    whole = isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)
    shape = (spaces.num_columns,) if isinstance(space, gym.Tuple | gym.Dict) else space.shape or ()
    scales = [one.standardiser for one in _functions(policy) if one.standardiser]
    far = spaces.dtype == np.float64 and any(
        (np.abs(one.mean) > FLOAT32_DEVIATIONS * one.scale).any() for one in scales
    )
    observation = xp.input("observation", np.int64 if whole else np.float64 if far else np.float32, [BATCH, *shape])
    h = xp.input("h", np.int64, ["one_or_batch"])
    columns, guarded = (
        xp.node("Flatten", observation, axis=1).astype(np.float64 if far else np.float32),
        isinstance(policy, Guarded),
    )
    columns, mask, memory = columns if guarded else _checked_columns(xp, columns, policy), None, None
    if spaces.masked:
        mask = xp.input("mask", bool, [BATCH, spaces.num_actions])
        mask = xp.checked(mask * 1, xp.max(mask, axis=1), "a mask allows no action") > 0
    if size := memory_size(policy):
        memory = xp.input("memory", np.float32 if guarded else columns.dtype, [BATCH, size])
        memory = memory if guarded else _finite(xp, memory, "memory is not finite")
    if policy.horizon is not None:
        h = xp.checked(h, (h >= 0) * (h < policy.horizon), f"h must be from 0 to {policy.horizon - 1}")

    picked: list[tuple[Any, Tensor]] = []

    def pick(own: Policy, seen: Tensor, allowed: Tensor | None) -> Tensor:
        picked.append((own, seen))
        if own.horizon is None:
            return own.choose(seen, 0, allowed, xp)
        form: Any = ([spaces.action_size], own.spaces.action.dtype) if spaces.continuous else ([], np.int64)
        arrays = [seen] if allowed is None else [seen, allowed]
        return xp.by_key(h, arrays, lambda step, rows, part=None: own.choose(rows, step, part, xp), *form)

    stored, following, status = stepped(policy, columns, memory, mask, pick, xp)
    if spaces.continuous and not guarded:
        stored = _finite(xp, stored, "the network overflows on this observation")
    xp.output("action", spaces.simulator_actions(stored, xp), [BATCH, *(spaces.action.shape or ())])
    for own, seen in (one for one in picked if isinstance(one[0], StochasticPolicy)):
        xp.output("probabilities", own.distribution(seen, 0, mask, xp).astype(np.float32), [BATCH, spaces.num_actions])
    if size:
        xp.output("next_memory", following, [BATCH, size])
    if guarded:
        xp.output("status", xp.reshape(status, [-1]).astype(np.int64), [BATCH])
    return xp


def _finite(xp: Graph, values: Tensor, message: str) -> Tensor:
    return xp.checked(values, xp.abs(values.astype(np.float64)) <= np.finfo(np.float64).max, message)


def _checked_columns(xp: Graph, columns: Tensor, policy: Policy) -> Tensor:
    sizes, starts, largest = policy.spaces.sizes, policy.spaces.starts, np.finfo(np.float32).max
    low, high = np.where(sizes > 0, starts, -largest), np.where(sizes > 0, starts + sizes - 1, largest)
    whole = xp.maximum(xp.floor(columns) == columns, sizes == 0)
    return xp.checked(columns, (columns >= low) * (columns <= high) * whole, "observation is not in its space")


def _functions(policy: Policy) -> list[Function]:
    own = [one for one in vars(policy).values() if isinstance(one, Function)]
    return own + [one for member in getattr(policy, "members", ()) for one in _functions(member)]
