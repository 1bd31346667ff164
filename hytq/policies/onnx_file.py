"""A policy as one ONNX file: its own `choose`, traced, between checks of the inputs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces as gym
from onnx import helper

from hytq import files
from hytq.errors import InputError, describe
from hytq.policies.functions import Function
from hytq.policies.memory import Remembering
from hytq.policies.policy import Policy, StochasticPolicy
from hytq.policies.tracing import Graph, Tensor

OPSET, IR_VERSION = 18, 8
BATCH = "batch"
FLOAT32_DEVIATIONS = 1e4  # an input this many deviations from 0 keeps only about a thousand values in float32


def write(policy: Policy, path: Path, overwrite: bool = False) -> onnx.ModelProto:
    try:
        graph = _graph(policy)
    except Exception as error:
        advice = "docs/export.md lists what `features` may use"
        raise InputError(f"{_functions(policy)[0].model} cannot be exported: {describe(error)}; {advice}") from error
    if sum(len(one.raw_data) for one in graph.initializer) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("the policy is larger than the 2 GB that one ONNX file can hold")
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hytq")
    about = {"format": "hytq-onnx", "version": 1, "horizon": policy.horizon, **policy.spaces.to_json()}
    helper.set_model_props(model, {"hytq": json.dumps(about)})
    onnx.checker.check_model(model, full_check=True)
    with files.output(path, "export", overwrite) as file:
        file.write(model.SerializeToString())
    return model


def signature(value: onnx.ValueInfoProto) -> str:
    """An input's or output's name, type and shape."""
    kind = value.type.tensor_type
    shape = ", ".join(size.dim_param or str(size.dim_value) for size in kind.shape.dim)
    return f"{value.name}: {helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{shape}]"


def _graph(policy: Policy) -> onnx.GraphProto:
    spaces, xp, space = policy.spaces, Graph(), policy.spaces.observation
    whole = isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)
    shape = (spaces.num_columns,) if isinstance(space, gym.Tuple | gym.Dict) else space.shape or ()
    scales = [one.standardiser for one in _functions(policy) if one.standardiser]
    far = spaces.dtype == np.float64 and any(
        (np.abs(one.mean) > FLOAT32_DEVIATIONS * one.scale).any() for one in scales
    )
    observation = xp.input("observation", np.int64 if whole else np.float64 if far else np.float32, [BATCH, *shape])
    h = xp.input("h", np.int64, ["one_or_batch"])
    columns = _checked_columns(
        xp, xp.node("Flatten", observation, axis=1).astype(np.float64 if far else np.float32), policy
    )
    masks = []
    if spaces.masked:
        mask = xp.input("mask", bool, [BATCH, spaces.num_actions])
        masks = [xp.checked(mask * 1, xp.max(mask, axis=1), "a mask allows no action") > 0]

    own, seen = policy, columns
    if isinstance(policy, Remembering):
        memory = xp.input("memory", columns.dtype, [BATCH, policy.memory_size])
        own, seen = policy.members[0], policy.recalled(columns, memory, xp)

    def choose(step: Any, columns: Tensor, mask: Tensor | None = None) -> Tensor:
        return own.choose(columns, step, mask, xp)

    if policy.horizon is None:
        stored = choose(0, seen, *masks)
    else:
        h = xp.checked(h, (h >= 0) * (h < policy.horizon), f"h must be from 0 to {policy.horizon - 1}")
        form: Any = ([spaces.action_size], spaces.action.dtype) if spaces.continuous else ([], np.int64)
        stored = xp.by_key(h, [seen, *masks], choose, *form)
    xp.output("action", spaces.simulator_actions(stored, xp), [BATCH, *(spaces.action.shape or ())])
    if isinstance(own, StochasticPolicy):
        probabilities = own.distribution(seen, 0, masks[0] if masks else None, xp)
        xp.output("probabilities", probabilities.astype(np.float32), [BATCH, spaces.num_actions])
    if isinstance(policy, Remembering):
        xp.output("next_memory", policy.remembered(columns, memory, stored, xp), [BATCH, policy.memory_size])
    return helper.make_graph(xp.nodes, "policy", xp.inputs, xp.outputs, xp.constants)


def _checked_columns(xp: Graph, columns: Tensor, policy: Policy) -> Tensor:
    sizes, starts, largest = policy.spaces.sizes, policy.spaces.starts, np.finfo(np.float32).max
    low, high = np.where(sizes > 0, starts, -largest), np.where(sizes > 0, starts + sizes - 1, largest)
    whole = xp.maximum(xp.floor(columns) == columns, sizes == 0)
    return xp.checked(columns, (columns >= low) * (columns <= high) * whole, "observation is not in its space")


def _functions(policy: Policy) -> list[Function]:
    own = [one for one in vars(policy).values() if isinstance(one, Function)]
    return own + [one for member in getattr(policy, "members", ()) for one in _functions(member)]
