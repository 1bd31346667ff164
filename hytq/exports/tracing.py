"""An array module that records ONNX nodes, so that a policy exports as it is written."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hytq.errors import InputError
from hytq.policies.arrays import NOTHING, ArrayModule
from hytq.policies.policy import Context, Policy

OPSET = 18
IR_VERSION = 8
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_ELEMENTWISE = {name: name.title() for name in ("exp", "log", "cos", "sin", "tanh", "sqrt", "abs", "floor")}
_ELEMENTWISE |= {"maximum": "Max", "minimum": "Min", "matmul": "MatMul"}
_REDUCTIONS = ("sum", "mean", "max", "min")


Operator = Callable[["Tensor", object], "Tensor"]


def onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(op: str) -> Operator:
    return lambda self, other: self.graph.combine(op, self, other)


def _both_ways(op: str) -> tuple[Operator, ...]:
    """Returns an operator and its reflected form."""
    return _operator(op), lambda self, other: self.graph.combine(op, other, self)


class Tensor:
    def __init__(self, graph: "Graph", name: str, dtype: np.dtype) -> None:
        self.graph = graph
        self.name = name
        self.dtype = dtype

    __array_ufunc__ = None  # so that an array on the left defers to the reflected operator
    __add__, __radd__ = _both_ways("Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __truediv__, __rtruediv__ = _both_ways("Div")
    __matmul__, __rmatmul__ = _both_ways("MatMul")
    __pow__, __rpow__ = _both_ways("Pow")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __eq__: Any = _operator("Equal")

    def __ne__(self, other: object) -> Any:
        return self.graph.node("Not", self == other)

    def __neg__(self) -> "Tensor":
        return self.graph.node("Neg", self)

    def __bool__(self) -> bool:
        raise InputError("it branches on the value of an array")

    def __getitem__(self, index: object) -> "Tensor":
        if isinstance(index, slice | tuple):
            raise InputError("it slices an array")
        return self.graph.take(self, index, axis=0)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self if self.dtype == dtype else self.graph.node("Cast", self, dtype=dtype, to=onnx_type(dtype))

    def info(self, shape: Sequence[int | str | None] | None) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, onnx_type(self.dtype), shape)


Named = dict[str, Tensor]


class Graph:
    """The nodes so far, and the part of NumPy's interface that can be exported."""

    pi = np.pi

    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = itertools.count()

    def tensor(self, dtype: DTypeLike, name: str | None = None) -> Tensor:
        return Tensor(self, name or f"t{next(self._numbers)}", np.dtype(dtype))

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Tensor:
        tensor = self.tensor(dtype, name)
        self.inputs.append(tensor.info(shape))
        return tensor

    def output(self, name: str, value: Tensor, shape: Sequence[int | str]) -> None:
        self.outputs.append(self.node("Identity", value, name=name).info(shape))

    def model(self) -> ModelProto:
        graph = helper.make_graph(self.nodes, "policy", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hytq")

    def asarray(self, value: object, dtype: DTypeLike | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        array = np.asarray(value, dtype)
        tensor = self.tensor(array.dtype)
        self.constants.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def node(
        self, op: str, *inputs: object, dtype: DTypeLike | None = None, name: str | None = None, **attributes: Any
    ) -> Tensor:
        """Adds one node. Its output has the first input's type unless `dtype` says otherwise."""
        tensors = [self.asarray(value) for value in inputs]
        output = self.tensor(tensors[0].dtype if dtype is None else dtype, name)
        self.nodes.append(helper.make_node(op, [x.name for x in tensors], [output.name], output.name, **attributes))
        return output

    def alike(self, values: Sequence[object]) -> list[Tensor]:
        """Returns the values in one type: that of the first tensor that is not boolean, or else float32."""
        kinds = [value.dtype for value in values if isinstance(value, Tensor) and value.dtype != bool]
        dtype = kinds[0] if kinds else np.float32
        return [self.asarray(value, dtype) for value in values]

    def combine(self, op: str, *values: object) -> Tensor:
        return self.node(op, *self.alike(values), dtype=bool if op in _COMPARISONS else None)

    def checked(self, value: Tensor, good: Tensor, message: str) -> Tensor:
        """Returns `value` if `good` is 1 throughout. ONNX has no assertion, so a lookup of that name fails if not."""
        faults = self.sum(1 - good).astype(np.int64)
        return value + self.node("Gather", np.zeros(1, value.dtype), faults, name=message)

    def by_key(
        self, keys: Tensor, arrays: Named, body: Callable[[Tensor, Named], Named], shapes: Mapping[str, Sequence[int]]
    ) -> Named:
        """Calls `body(key, arrays)` once for each different key, on the rows that have it, and joins its results.

        `shapes` has the shape of a row of each result.
        """
        count = self.node("Shape", next(iter(arrays.values())), dtype=np.int64, end=1)
        keys = self.node("Expand", keys, count)
        needed = self.node("Unique", keys)
        outer = self.nodes
        self.nodes = []
        index = self.tensor(np.int64)
        going = self.tensor(bool)
        rows = self.node("Transpose", self.node("NonZero", keys == needed[index], dtype=np.int64))
        results = body(needed[index], {name: self.node("GatherND", array, rows) for name, array in arrays.items()})
        inputs = [index.info([]), going.info([])]
        outputs = [self.node("Identity", going).info([])]
        for result in results.values():
            carried = self.tensor(result.dtype)
            inputs.append(carried.info(None))
            outputs.append(self.node("ScatterND", carried, rows, result).info(None))
        inner = helper.make_graph(self.nodes, "body", inputs, outputs)
        self.nodes = outer
        operands = [self.node("Size", needed), self.asarray(True)]
        for name, result in results.items():
            operands.append(self.node("Expand", np.zeros((), result.dtype), self.concatenate([count, shapes[name]])))
        joined = {name: self.tensor(result.dtype) for name, result in results.items()}
        names = [tensor.name for tensor in joined.values()]
        self.nodes.append(helper.make_node("Loop", [tensor.name for tensor in operands], names, body=inner))
        return joined

    def step(self, policy: Policy, inputs: Mapping[str, Any], h: Any, late: Any = None) -> Named:
        """Traces `policy.step` on the `observation`, `memory` and `mask` among `inputs`. Returns its parts by name."""
        context = Context(h, cast(ArrayModule, self), late=late)
        step = policy.step(inputs.get("memory", NOTHING), inputs["observation"], inputs.get("mask"), context)
        return {name: part for name, part in step._asdict().items() if isinstance(part, Tensor)}

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if op := _ELEMENTWISE.get(name):
            return lambda *values: self.combine(op, *values)
        if name in _REDUCTIONS:
            return partial(self._reduce, f"Reduce{name.title()}")
        raise InputError(f"xp.{name} has no ONNX form here")

    def _reduce(self, op: str, x: Tensor, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        axes = [] if axis is None else [np.atleast_1d(axis)]
        return self.node(op, *self.alike([x]), *axes, keepdims=int(keepdims))

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return self.node("ArgMax", x, dtype=np.int64, axis=axis, keepdims=0)  # ties go to the lowest, as in NumPy

    def take(self, array: object, indices: object, axis: int | None = None) -> Tensor:
        return self.node("Gather", self.reshape(array, [-1]) if axis is None else array, indices, axis=axis or 0)

    def reshape(self, x: object, shape: Sequence[int]) -> Tensor:
        return self.node("Reshape", x, np.array(shape, np.int64))

    def square(self, x: Tensor) -> Tensor:
        return x * x

    def clip(self, x: Tensor, low: object, high: object) -> Tensor:
        x = x if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def where(self, condition: object, chosen: object, otherwise: object) -> Tensor:
        values = self.alike([chosen, otherwise])
        return self.node("Where", condition, *values, dtype=values[0].dtype)

    def concatenate(self, arrays: Sequence[object], axis: int = 0) -> Tensor:
        return self.node("Concat", *self.alike(arrays), axis=axis)
