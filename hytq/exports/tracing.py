"""An array module that records ONNX nodes, so that a policy exports as it is written."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hytq.errors import InputError

OPSET, IR_VERSION = 18, 8
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_ELEMENTWISE = {"exp": "Exp", "log": "Log", "cos": "Cos", "sin": "Sin", "tanh": "Tanh", "sqrt": "Sqrt", "abs": "Abs"}
_ELEMENTWISE |= {"floor": "Floor"}
_BINARY = {"maximum": "Max", "minimum": "Min", "matmul": "MatMul"}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin"}


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _operator(op: str, reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.graph.combine(op, *((other, self) if reflected else (self, other)))


class Tensor:
    def __init__(self, graph: "Graph", name: str, dtype: np.dtype) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    __array_ufunc__ = None  # so that an array on the left defers to the reflected operator
    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __eq__: Any = _operator("Equal")

    def __ne__(self, other: Any) -> Any:
        return self.graph.node("Not", self == other)

    def __neg__(self) -> "Tensor":
        return self.graph.node("Neg", self)

    def __bool__(self) -> bool:
        raise InputError("it branches on the value of an array")

    def __getitem__(self, index: Any) -> "Tensor":
        if isinstance(index, slice | tuple):
            raise InputError("it slices an array")
        return self.graph.take(self, index, axis=0)

    def astype(self, dtype: Any) -> "Tensor":
        return self if self.dtype == dtype else self.graph.node("Cast", self, dtype=dtype, to=onnx_type(dtype))

    def info(self, shape: Sequence[int | str | None] | None) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, onnx_type(self.dtype), shape)


class Graph:
    """The nodes so far, and the part of NumPy's interface that can be exported."""

    pi = np.pi

    def __init__(self) -> None:
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._numbers = itertools.count()

    def tensor(self, dtype: Any, name: str | None = None) -> Tensor:
        return Tensor(self, name or f"t{next(self._numbers)}", np.dtype(dtype))

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Tensor:
        tensor = self.tensor(dtype, name)
        self.inputs.append(tensor.info(shape))
        return tensor

    def output(self, name: str, value: Tensor, shape: Sequence[int | str]) -> None:
        self.outputs.append(self.node("Identity", value, name=name).info(shape))

    def model(self) -> ModelProto:
        graph = helper.make_graph(self.nodes, "policy", self.inputs, self.outputs, self.constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hytq")

    def asarray(self, value: Any, dtype: Any = None) -> Tensor:
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        array = np.asarray(value, dtype)
        tensor = self.tensor(array.dtype)
        self.constants.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def node(self, op: str, *inputs: Any, dtype: Any = None, name: str | None = None, **attributes: Any) -> Tensor:
        """One node. Its output has the first input's type unless `dtype` says otherwise."""
        tensors = [one if isinstance(one, Tensor) else self.asarray(one) for one in inputs]
        output = self.tensor(tensors[0].dtype if dtype is None else dtype, name)
        self.nodes.append(helper.make_node(op, [one.name for one in tensors], [output.name], output.name, **attributes))
        return output

    def alike(self, values: Sequence[Any]) -> list[Tensor]:
        """The values in one type: that of the first tensor that is not boolean, or else float32."""
        kinds = [one.dtype for one in values if isinstance(one, Tensor) and one.dtype != bool]
        dtype = kinds[0] if kinds else np.float32
        return [one.astype(dtype) if isinstance(one, Tensor) else self.asarray(one, dtype) for one in values]

    def combine(self, op: str, *values: Any) -> Tensor:
        return self.node(op, *self.alike(values), dtype=bool if op in _COMPARISONS else None)

    def checked(self, value: Tensor, good: Tensor, message: str) -> Tensor:
        """`value`, if `good` is 1 throughout. ONNX has no assertion, so a lookup named `message` fails otherwise."""
        faults = self.sum(1 - good).astype(np.int64)
        return value + self.node("Gather", np.zeros(1, value.dtype), faults, name=message)

    def by_key(
        self, keys: Tensor, arrays: Sequence[Tensor], body: Callable[..., Tensor], shape: Sequence[int], dtype: Any
    ) -> Tensor:
        """`body(key, *arrays)` once for each different key, on the rows that have it. It gives `shape` a row."""
        count = self.node("Shape", arrays[0], dtype=np.int64, end=1)
        keys = self.node("Expand", keys, count)
        needed = self.node("Unique", keys)
        first = self.node("Expand", np.zeros((), dtype), self.concatenate([count, shape]))
        outer, self.nodes = self.nodes, []
        index, going, carried = self.tensor(np.int64), self.tensor(bool), self.tensor(dtype)
        rows = self.node("Transpose", self.node("NonZero", keys == needed[index], dtype=np.int64))
        values = body(needed[index], *(self.node("GatherND", array, rows) for array in arrays))
        outputs = [self.node("Identity", going).info([]), self.node("ScatterND", carried, rows, values).info(None)]
        inner = helper.make_graph(self.nodes, "body", [index.info([]), going.info([]), carried.info(None)], outputs)
        self.nodes = outer
        return self.node("Loop", self.node("Size", needed), True, first, dtype=dtype, body=inner)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if op := (_ELEMENTWISE | _BINARY).get(name):
            return lambda *values: self.combine(op, *values)
        if name in _REDUCTIONS:
            return lambda x, axis=None, keepdims=False: self._reduce(_REDUCTIONS[name], x, axis, keepdims)
        raise InputError(f"xp.{name} has no ONNX form here")

    def _reduce(self, op: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
        axes = [] if axis is None else [np.atleast_1d(axis)]
        return self.node(op, *self.alike([x]), *axes, keepdims=int(keepdims))

    def argmax(self, x: Tensor, axis: int) -> Tensor:
        return self.node("ArgMax", x, dtype=np.int64, axis=axis, keepdims=0)  # ties go to the lowest, as in NumPy

    def take(self, array: Any, indices: Any, axis: int | None = None) -> Tensor:
        return self.node("Gather", self.reshape(array, [-1]) if axis is None else array, indices, axis=axis or 0)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return self.node("Reshape", x, np.array(shape, np.int64))

    def square(self, x: Tensor) -> Tensor:
        return x * x

    def clip(self, x: Tensor, low: Any, high: Any) -> Tensor:
        x = x if low is None else self.maximum(x, low)
        return x if high is None else self.minimum(x, high)

    def where(self, condition: Any, chosen: Any, otherwise: Any) -> Tensor:
        values = self.alike([chosen, otherwise])
        return self.node("Where", condition, *values, dtype=values[0].dtype)

    def concatenate(self, arrays: Sequence[Any], axis: int = 0) -> Tensor:
        return self.node("Concat", *self.alike(arrays), axis=axis)
