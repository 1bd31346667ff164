"""A traced graph for one row, as C statements.

The graph is run once on an example, which gives every shape, and the value of all that no input reaches. Each other
node becomes a `Value`: a C expression for its i-th element. So a chain of elementwise nodes costs one loop and no
memory. A value is stored in a buffer only if it is read more than once. A statement names buffer n as @n@, until
`_allocated` gives it a place in an arena that buffers share over time.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.reference import ReferenceEvaluator

from hytq.errors import InputError

MOST_CONSTANTS = 4_000_000
BYTES = {"double": 8, "float": 4, "long": 4, "short": 2, "unsigned char": 1}  # on a 32-bit target
DTYPES = {"double": "float64", "float": "float32", "long": "int64", "short": "int16", "unsigned char": "uint8"}
ARENAS = {"double": "doubles", "float": "floats", "long": "longs", "unsigned char": "flags"}
_NOT_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
_INFIX = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Equal": "==", "Less": "<", "Greater": ">"}
_INFIX |= {"LessOrEqual": "<=", "GreaterOrEqual": ">="}
_CALLS = {name: name.lower() for name in ("Exp", "Log", "Cos", "Sin", "Tanh", "Sqrt", "Floor", "Pow")} | {"Abs": "fabs"}
_FORMS = {"Not": "(!{})", "Neg": "(-({}))", "Where": "({} ? {} : {})"}


@dataclass(frozen=True)
class Value:
    example: np.ndarray  # for its shape and type
    at: Callable[[str], str]  # the C expression of an element, given that of its flat index
    stored: bool = True  # so that reading it twice costs nothing more


def c_type(dtype: np.dtype) -> str:
    return "double" if dtype == np.float64 else {"f": "float", "b": "unsigned char"}.get(dtype.kind, "long")


def literals(values: np.ndarray, kind: str) -> list[str]:
    """Writes each number with the fewest digits that give it back exactly."""
    words = values.astype(DTYPES[kind]).ravel().astype(str).tolist()
    suffix = "f" if kind == "float" else ""
    return [_NOT_FINITE.get(word, word + suffix) for word in words]


def array(values: np.ndarray, name: str, kind: str) -> str:
    words = literals(values, kind)
    lines = ",\n".join("    " + ", ".join(words[at : at + 8]) for at in range(0, len(words), 8))
    return f"static const {kind} {name}[{len(words)}] = {{\n{lines}\n}};"


class Program:
    """`inputs` and `outputs` name the C array of each of the graph's. `examples` is a feed that the graph can run.

    `definitions` are the constants and helpers of its file so far, to which it adds.
    """

    def __init__(
        self,
        model: ModelProto,
        examples: Mapping[str, np.ndarray],
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        definitions: dict[str, str],
    ) -> None:
        self.definitions = definitions
        self.constant_bytes = self.operations = 0
        self._statements: list[str] = []
        self._buffers: list[tuple[str, int]] = []  # the C type and the size of each
        self._numbers = 0  # in all constants
        with np.errstate(all="ignore"):
            self._known = cast(dict, ReferenceEvaluator(model).run(None, dict(examples), intermediate=True))
        self._values = {name: Value(examples[name], f"{place}[{{}}]".format) for name, place in inputs.items()}
        nodes: list[NodeProto] = []
        self._uses = Counter(outputs.keys())
        for node in reversed(model.graph.node):
            if node.output[0] in self._uses:
                nodes.insert(0, node)
                self._uses.update(node.input)
        self._varying = set(inputs)
        for node in nodes:
            if self._varying.isdisjoint(node.input):
                continue
            name = node.output[0]
            value = self._node(node, np.asarray(self._known[name]))
            self._values[name] = self._stored(value) if self._uses[name] > 1 else value
            self._varying.add(name)
        # All are computed before any is written, since the memory is both an input and an output.
        results = {place: self._stored(self._value(name)) for name, place in outputs.items()}
        for place, value in results.items():
            self._loop({"i": value.example.size}, f"{place}[i] = (float){value.at('i')};")
        self.arenas, self.statements = self._allocated()

    def _value(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = self._constant(np.asarray(self._known[name]))
        return self._values[name]

    def _constant(self, values: np.ndarray) -> Value:
        """Stores an array in the smallest type that holds it exactly."""
        kind = c_type(values.dtype)
        if (values == values.flat[0]).all():
            (word,) = literals(values.flat[:1], kind)
            return Value(values, lambda _: f"({word})")
        self._numbers += values.size
        if self._numbers > MOST_CONSTANTS:
            raise InputError(f"the policy holds over {MOST_CONSTANTS:,} numbers, which is too many for a C file")
        candidates = ("unsigned char", "short", "float" if kind == "double" else kind)
        with np.errstate(all="ignore"):
            stored = next((name for name in candidates if (values.astype(DTYPES[name]) == values).all()), kind)
        name = f"constant{len(self.definitions)}"
        self.definitions[name] = array(values, name, stored)
        self.constant_bytes += values.size * BYTES[stored]
        conversion = "" if stored == kind else f"({kind})"
        return Value(values, lambda i: f"{conversion}{name}[{i}]")

    def _buffer(self, example: np.ndarray) -> Value:
        kind = c_type(example.dtype)
        self._buffers.append((kind, example.size))
        return Value(example, f"state->{ARENAS[kind]}[@{len(self._buffers) - 1}@ + {{}}]".format)

    def _stored(self, value: Value) -> Value:
        if value.stored:
            return value
        buffer = self._buffer(value.example)
        self._loop({"i": value.example.size}, f"{buffer.at('i')} = {value.at('i')};")
        return buffer

    def _loop(self, counts: dict[str, int], body: str) -> None:
        """Adds nested loops over these indices, outermost first."""
        for index, count in reversed(counts.items()):
            single = re.sub(rf"\b{index}\b", "0", body)
            body = single if count == 1 else f"for (long {index} = 0; {index} < {count}; {index}++) {{ {body} }}"
        self._statements.append(body)

    def _node(self, node: NodeProto, result: np.ndarray) -> Value:
        op = node.op_type
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if op in ("Identity", "Reshape", "Flatten"):
            return replace(self._value(node.input[0]), example=result)
        if op == "Gather":
            return self._gather(node.input[0], node.input[1], given.get("axis", 0), result)
        if op == "ArgMax":
            return self._reduce(op, self._value(node.input[0]), [given["axis"]], result)
        if op.startswith("Reduce"):
            value = self._value(node.input[0])
            axes = self._known[node.input[1]] if node.input[1:] else range(value.example.ndim)
            return self._reduce(op.removeprefix("Reduce"), value, axes, result)
        operands = [*map(self._value, node.input)]
        if op == "Concat":
            return self._concatenate(operands, given["axis"], result)
        if op == "MatMul":
            left, right = map(self._stored, operands)
            return self._product(left, right, result)
        form = self._form(op, c_type(result.dtype))
        parts = [self._broadcast(operand, result.shape) for operand in operands]
        if op != "Cast":
            self.operations += result.size
        return Value(result, lambda i: form.format(*(part(i) for part in parts)), stored=False)

    def _form(self, op: str, kind: str) -> str:
        """Returns an elementwise operation as a format string for its operands."""
        if op in _INFIX:
            return f"({{}} {_INFIX[op]} {{}})"
        if op in _CALLS:
            function = _CALLS[op] + ("f" if kind == "float" else "")
            return function + ("({}, {})" if op == "Pow" else "({})")
        if op == "Cast":
            return "({} != 0)" if kind == "unsigned char" else f"(({kind}){{}})"
        if op in ("Max", "Min"):  # a NaN comes through, as in NumPy
            name = f"{op.lower()}_{kind}"
            test = "a > b" if op == "Max" else "a < b"
            if kind != "long":
                test += " || a != a"
            self.definitions[name] = f"static {kind} {name}({kind} a, {kind} b) {{ return {test} ? a : b; }}"
            return f"{name}({{}}, {{}})"
        return _FORMS[op]

    def _broadcast(self, value: Value, shape: tuple[int, ...]) -> Callable[[str], str]:
        """Returns the `at` of the value as NumPy would broadcast it to this shape."""
        if value.example.size == math.prod(shape):
            return value.at
        value = self._stored(value)
        padded = (1,) * (len(shape) - value.example.ndim) + value.example.shape
        terms = [(math.prod(shape[at + 1 :]), n, math.prod(padded[at + 1 :])) for at, n in enumerate(padded) if n > 1]
        return lambda i: value.at(" + ".join(f"({i}) / {a} % {n} * {b}" for a, n, b in terms) or "0")

    def _gather(self, source: str, indices: str, axis: int, result: np.ndarray) -> Value:
        data = self._stored(self._value(source))
        outer, count, inner = _split(data.example.shape, [axis])
        if indices in self._varying:
            wanted = self._value(indices)
            clipped = self._form("Min", "long").format(self._form("Max", "long").format("{}", 0), count - 1)
            places = self._stored(Value(wanted.example, lambda i: clipped.format(wanted.at(i)), stored=False))
        else:
            fixed = np.ravel(self._known[indices]) % count
            if outer == 1 and (np.diff(fixed) == 1).all():
                return Value(result, lambda i: data.at(f"{fixed[0] * inner} + {i}"))
            places = self._constant(fixed)
        size = places.example.size
        if size == outer == 1:
            return Value(result, lambda i: data.at(f"{places.at('0')} * {inner} + {i}"))

        def at(i: str) -> str:
            place = places.at(f"({i}) / {inner} % {size}")
            return data.at(f"(({i}) / {size * inner} * {count} + {place}) * {inner} + ({i}) % {inner}")

        return Value(result, at, stored=False)

    def _reduce(self, op: str, value: Value, axes: Iterable[int], result: np.ndarray) -> Value:
        outer, count, inner = _split(value.example.shape, axes)
        if op == "ArgMax":
            value = self._stored(value)
        elif count == 1:
            return replace(value, example=result)
        kind = c_type(result.dtype)
        out = self._buffer(result)

        def element(k: str) -> str:
            return value.at(f"(i * {count} + {k}) * {inner} + j")

        if op == "ArgMax":
            first = "0"
            step = f"if ({element('k')} > {element('total')}) total = k;"
        else:
            first = element("0")
            step = f"total = {self._form(op if op in ('Max', 'Min') else 'Add', kind).format('total', element('k'))};"
        total = f"total / {count}" if op == "Mean" else "total"
        last = f"{out.at(f'i * {inner} + j')} = {total};"
        self._loop(
            {"i": outer, "j": inner}, f"{{ {kind} total = {first}; for (long k = 1; k < {count}; k++) {step} {last} }}"
        )
        self.operations += value.example.size
        return out

    def _concatenate(self, parts: Sequence[Value], axis: int, result: np.ndarray) -> Value:
        out = self._buffer(result)
        outer, count, inner = _split(result.shape, [axis])
        first = 0
        for part in parts:
            width = part.example.size // outer
            target = out.at(f"i * {count * inner} + {first} + j")
            self._loop({"i": outer, "j": width}, f"{target} = {part.at(f'i * {width} + j')};")
            first += width
        return out

    def _product(self, left: Value, right: Value, result: np.ndarray) -> Value:
        if right.example.ndim > 2:
            raise InputError("in C, the right side of @ has at most two axes")
        inner = left.example.shape[-1]
        kind = c_type(result.dtype)
        out = self._buffer(result)
        width = right.example.size // inner
        self._loop({"i": result.size}, f"{out.at('i')} = 0;")
        row = f"for (long j = 0; j < {width}; j++) {out.at(f'i * {width} + j')} += x * {right.at(f'k * {width} + j')};"
        body = f"{{ const {kind} x = {left.at(f'i * {inner} + k')}; if (x != 0) {row} }}"
        self._loop({"i": result.size // width, "k": inner}, body)
        self.operations += 2 * result.size * inner
        return out

    def _allocated(self) -> tuple[dict[str, int], list[str]]:
        """Returns the size of each type's arena, and the statements with each buffer at the lowest free place."""
        first_use: dict[int, int] = {}
        last_use = {}
        for at, statement in enumerate(self._statements):
            for buffer in map(int, re.findall(r"@(\d+)@", statement)):
                first_use.setdefault(buffer, at)
                last_use[buffer] = at
        places: dict[int, int] = {}
        arenas: dict[str, int] = {}
        for new, at in first_use.items():
            kind, size = self._buffers[new]
            live = [buffer for buffer in places if last_use[buffer] >= at and self._buffers[buffer][0] == kind]
            place = 0
            for start, length in sorted((places[buffer], self._buffers[buffer][1]) for buffer in live):
                if place + size > start:
                    place = max(place, start + length)
            places[new] = place
            arenas[kind] = max(arenas.get(kind, 0), place + size)
        return arenas, [re.sub(r"@(\d+)@", lambda match: str(places[int(match[1])]), line) for line in self._statements]


def _split(shape: Sequence[int], axes: Iterable[int]) -> tuple[int, int, int]:
    """Returns the number of elements before these axes, along them, and after them."""
    ordered = sorted(int(axis) % len(shape) for axis in axes)
    start = ordered[0]
    end = ordered[-1] + 1
    if ordered != [*range(start, end)]:
        raise InputError("in C, the axes of a reduction must be next to each other")
    return math.prod(shape[:start]), math.prod(shape[start:end]), math.prod(shape[end:])
