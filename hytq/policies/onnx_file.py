"""The ONNX graph of a policy. It follows `hytq.policies.policy` and `hytq.policies.functions` step for step."""

import json
from pathlib import Path

import numpy as np
import onnx
from gymnasium import spaces as gym
from onnx import helper

from hytq import files
from hytq.errors import InputError, describe
from hytq.policies import networks
from hytq.policies.functions import Function
from hytq.policies.policy import GreedyPolicy, MixturePolicy, Policy, StochasticPolicy
from hytq.policies.tracing import ArrayModule, Graph, Tensor

OPSET, IR_VERSION = 18, 8
BATCH = "batch"


def write(policy: Policy, path: Path) -> onnx.ModelProto:
    model = _Builder(policy).model()
    with files.atomic(path) as file:
        file.write(model.SerializeToString())
    return model


def signature(value: onnx.ValueInfoProto) -> str:
    """An input's or output's name, type and shape."""
    kind = value.type.tensor_type
    shape = ", ".join(size.dim_param or str(size.dim_value) for size in kind.shape.dim)
    return f"{value.name}: {helper.tensor_dtype_to_np_dtype(kind.elem_type)} [{shape}]"


class _Builder:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.spaces, self.graph = policy, policy.spaces, Graph()
        self.xp, self.node = ArrayModule(self.graph), self.graph.node
        space = self.spaces.observation
        whole = isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary)
        shape = (self.spaces.num_columns,) if isinstance(space, gym.Tuple | gym.Dict) else space.shape or ()
        observation = self.graph.tensor(np.int64 if whole else np.float32, "observation")
        h = self.graph.tensor(np.int64, "h")
        self.inputs = [observation.info([BATCH, *shape]), h.info(["one_or_batch"])]
        self.columns = self._checked_columns(self.node("Flatten", observation, axis=1).astype(np.float32))
        self.rows = self.node("Shape", self.columns, dtype=np.int64, end=1)
        if policy.horizon is not None:
            h = self._checked(h, (h >= 0) * (h < policy.horizon), f"h must be from 0 to {policy.horizon - 1}")
        self.h = h

    def model(self) -> onnx.ModelProto:
        policy, actions, outputs = self.policy, self.spaces.actions, []
        if isinstance(policy, StochasticPolicy):
            scores = self._function(policy.logits)
            chances = self.node("Softmax", scores, axis=1).astype(np.float32)
            outputs.append(self.node("Identity", chances, name="probabilities").info([BATCH, len(actions)]))
        elif isinstance(policy, MixturePolicy):
            chosen = [self._best(self._scores(member), keepdims=1) for member in policy.members]
            votes = [(one == np.arange(len(actions))).astype(np.float32) for one in chosen]
            scores = self.node("Sum", *votes)
        elif isinstance(policy, GreedyPolicy):
            scores = self._scores(policy)
        action = self.node("Gather", actions, self._best(scores, keepdims=0), name="action")
        outputs.insert(0, action.info([BATCH, *actions.shape[1:]]))
        if sum(len(one.raw_data) for one in self.graph.constants) > 0.99 * onnx.checker.MAXIMUM_PROTOBUF:
            raise InputError("the policy is larger than the 2 GB that one ONNX file can hold")
        graph = helper.make_graph(self.graph.nodes, "policy", self.inputs, outputs, self.graph.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hytq")
        about = {"format": "hytq-onnx", "version": files.VERSION, "horizon": policy.horizon, **self.spaces.to_json()}
        helper.set_model_props(model, {"hytq": json.dumps(about)})
        onnx.checker.check_model(model, full_check=True)
        return model

    def _checked(self, value: Tensor, good: Tensor, message: str) -> Tensor:
        """`value`, if `good` is 1 throughout. ONNX has no assertion, so a lookup named `message` fails otherwise."""
        faults = self.xp.sum(1 - good).astype(np.int64)
        return value + self.node("Gather", np.zeros(1, value.dtype), faults, name=message)

    def _checked_columns(self, columns: Tensor) -> Tensor:
        discrete, largest = self.spaces.sizes > 0, np.finfo(np.float32).max
        low = np.where(discrete, self.spaces.starts, -largest)
        high = np.where(discrete, self.spaces.starts + self.spaces.sizes - 1, largest)
        whole = self.xp.maximum(self.node("Floor", columns) == columns, ~discrete)
        return self._checked(columns, (columns >= low) * (columns <= high) * whole, "observation is not in its space")

    def _best(self, scores: Tensor, keepdims: int) -> Tensor:
        return self.node("ArgMax", scores, dtype=np.int64, axis=1, keepdims=keepdims)  # ties go to the lowest

    def _scores(self, policy: GreedyPolicy) -> Tensor:
        def near_best(scores: Tensor, margin: float) -> Tensor:
            return scores >= self.xp.max(scores, axis=1, keepdims=True) - margin

        scores = self._function(policy.q)
        if policy.guard is not None:
            scores = self.xp.where(near_best(self._function(policy.guard), policy.guard_margin), scores, -np.inf)
        if policy.tiebreak is not None:
            scores = self.xp.where(near_best(scores, policy.tie_margin), self._function(policy.tiebreak), -np.inf)
        return scores

    def _function(self, function: Function) -> Tensor:
        """[batch, actions]"""
        if function.standardiser is None:
            table = function.weights["table"]
            strides = np.cumprod([1, *self.spaces.sizes[:0:-1]])[::-1]
            states = self.xp.sum((self.columns - self.spaces.starts).astype(np.int64) * strides, axis=1)
            places = states + self._slots(function) * table.shape[1]
            return self.node("Gather", table.reshape(-1, table.shape[2]), places)
        inputs = (self._one_hot() - function.standardiser.mean) / function.standardiser.scale
        if len(function.slots) == 1:
            weights = {name: array[function.slots[0]] for name, array in function.weights.items()}
            return self._forward(function, {k: self.graph.constant(v, np.float32) for k, v in weights.items()}, inputs)
        return self._by_slot(function, inputs)

    def _slots(self, function: Function) -> Tensor:
        """The slot of each row."""
        slots = function.slots.astype(np.int64)
        return self.node("Expand", self.node("Gather", slots, self.h) if len(slots) > 1 else slots, self.rows)

    def _by_slot(self, function: Function, inputs: Tensor) -> Tensor:
        """Runs the network once for each slot that the batch needs, on the rows that need it."""
        slots = self._slots(function)
        needed = self.node("Unique", slots)
        stacks = {name: self.graph.constant(array, np.float32) for name, array in function.weights.items()}

        def fill(index: Tensor, outputs: Tensor) -> Tensor:
            slot = self.node("Gather", needed, index)
            rows = self.node("Transpose", self.node("NonZero", slots == slot, dtype=np.int64))
            weights = {name: self.node("Gather", stack, slot) for name, stack in stacks.items()}
            values = self._forward(function, weights, self.node("GatherND", inputs, rows))
            return self.node("ScatterND", outputs, rows, values)

        shape = self.xp.concatenate([self.rows, [self.spaces.num_actions]])
        zeros = self.node("ConstantOfShape", shape, dtype=np.float32)
        return self.graph.loop(self.node("Size", needed), zeros, fill)

    def _one_hot(self) -> Tensor:
        sizes, starts = self.spaces.sizes, self.spaces.starts
        if not sizes.any():
            return self.columns
        widths = np.maximum(sizes, 1)
        source = np.repeat(np.arange(len(sizes)), widths)
        values = np.concatenate([start + np.arange(width) for start, width in zip(starts, widths, strict=True)])
        repeated = self.node("Gather", self.columns, source, axis=1)
        return self.xp.where(sizes[source] > 0, repeated == values, repeated)

    def _forward(self, function: Function, weights: dict[str, Tensor], inputs: Tensor) -> Tensor:
        try:
            return networks.forward(self.xp, networks.network(function.model), weights, inputs)
        except Exception as error:
            raise InputError(
                f"{function.model} cannot be exported: {describe(error)}; docs/export.md lists what `features` may use"
            ) from error
