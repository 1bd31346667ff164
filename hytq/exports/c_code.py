"""A traced graph for one row, as C statements. Chains of elementwise nodes share a loop, and buffers share memory."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from onnx import ModelProto, NodeProto, helper
from onnx.reference import ReferenceEvaluator

from hytq.errors import InputError

MOST_CONSTANTS = 4_000_000
BYTES = {"double": 8, "float": 4, "long": 4, "short": 2, "unsigned char": 1}  # on a 32-bit target
ARENAS = {"double": "doubles", "float": "floats", "long": "longs", "unsigned char": "flags"}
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


def literal(number: Any, kind: str) -> str:
    if kind not in ("float", "double"):
        return str(int(number))
    if not np.isfinite(number):
        return "NAN" if np.isnan(number) else "-INFINITY" if number < 0 else "INFINITY"
    return f"{np.float32(number)!s}f" if kind == "float" else repr(float(number))


def array(name: str, values: np.ndarray, kind: str) -> str:
    words = [literal(x, kind) for x in values.ravel()]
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
        self._statements, self._buffers, self._numbers = list[str](), list[tuple[str, int]](), 0
        with np.errstate(all="ignore"):
            self._known = cast(dict, ReferenceEvaluator(model).run(None, dict(examples), intermediate=True))
        self._values = {name: Value(examples[name], f"{place}[{{}}]".format) for name, place in inputs.items()}
        nodes, self._uses = list[NodeProto](), Counter(outputs.keys())
        for node in reversed(model.graph.node):
            if node.output[0] in self._uses:
                nodes.insert(0, node)
                self._uses.update(node.input)
        self._varying = set(inputs)
        for node in (node for node in nodes if self._varying & {*node.input}):
            value = self._node(node, np.asarray(self._known[name := node.output[0]]))
            self._values[name] = self._stored(value) if self._uses[name] > 1 else value
            self._varying.add(name)
        for place, value in [(place, self._stored(self._value(name))) for name, place in outputs.items()]:
            self._loop({"i": value.example.size}, f"{place}[i] = (float){value.at('i')};")
        self.arenas, self.statements = self._allocated()

    def _value(self, name: str) -> Value:
        if name not in self._values:
            self._values[name] = self._constant(np.asarray(self._known[name]))
        return self._values[name]

    def _constant(self, values: np.ndarray) -> Value:
        """In the smallest type that holds it exactly."""
        own, first = c_type(values.dtype), values.flat[0]
        if (values == first).all():
            return Value(values, lambda _: f"({literal(first, own)})")
        if (count := self._numbers + values.size) > MOST_CONSTANTS:
            raise InputError(f"the policy holds over {MOST_CONSTANTS:,} numbers, which is too many for a C file")
        with np.errstate(all="ignore"):
            kinds = {"unsigned char": np.uint8, "short": np.int16, "float": np.float32} if own != "long" else {}
            kinds = kinds or {"unsigned char": np.uint8, "short": np.int16}
            kind = next((name for name, one in kinds.items() if (values.astype(one) == values).all()), own)
        name, self._numbers = f"constant{len(self.definitions)}", count
        self.definitions[name] = array(name, values, kind)
        self.constant_bytes += values.size * BYTES[kind]
        return Value(values, lambda i: f"({own})" * (kind != own) + f"{name}[{i}]")

    def _buffer(self, example: np.ndarray) -> Value:
        self._buffers.append((kind := c_type(example.dtype), example.size))
        return Value(example, f"state->{ARENAS[kind]}[@{len(self._buffers) - 1}@ + {{}}]".format)

    def _stored(self, value: Value) -> Value:
        if value.stored:
            return value
        buffer = self._buffer(value.example)
        self._loop({"i": value.example.size}, f"{buffer.at('i')} = {value.at('i')};")
        return buffer

    def _loop(self, counts: dict[str, int], body: str) -> None:
        for index, count in reversed(counts.items()):
            single = re.sub(rf"\b{index}\b", "0", body)
            body = single if count == 1 else f"for (long {index} = 0; {index} < {count}; {index}++) {{ {body} }}"
        self._statements.append(body)

    def _node(self, node: NodeProto, result: np.ndarray) -> Value:
        op, given = node.op_type, {one.name: helper.get_attribute_value(one) for one in node.attribute}
        if op in ("Identity", "Reshape", "Flatten"):
            return replace(self._value(node.input[0]), example=result)
        if op == "Gather":
            return self._gather(node.input[0], node.input[1], given.get("axis", 0), result)
        if op == "ArgMax" or op.startswith("Reduce"):
            axes = [given["axis"]] if op == "ArgMax" else self._known[node.input[1]] if node.input[1:] else None
            return self._reduce(op.removeprefix("Reduce"), self._value(node.input[0]), axes, result)
        operands = [*map(self._value, node.input)]
        if op == "Concat":
            return self._concatenate(operands, given["axis"], result)
        if op == "MatMul":
            return self._product(*map(self._stored, operands), result)  # type: ignore[call-arg, arg-type]
        form, parts = self._form(op, c_type(result.dtype)), [self._broadcast(one, result.shape) for one in operands]
        self.operations += result.size * (op != "Cast")
        return Value(result, lambda i: form.format(*(part(i) for part in parts)), stored=False)

    def _form(self, op: str, kind: str) -> str:
        if op in _INFIX:
            return f"({{}} {_INFIX[op]} {{}})"
        if op in _CALLS:
            return f"{_CALLS[op]}{'f' * (kind == 'float')}({{}}{', {}' * (op == 'Pow')})"
        if op == "Cast":
            return "({} != 0)" if kind == "unsigned char" else f"(({kind}){{}})"
        if op in ("Max", "Min"):  # a NaN comes through, as in NumPy
            name, test = f"{op.lower()}_{kind}", f"a {'>' if op == 'Max' else '<'} b{' || a != a' * (kind != 'long')}"
            self.definitions[name] = f"static {kind} {name}({kind} a, {kind} b) {{ return {test} ? a : b; }}"
            return f"{name}({{}}, {{}})"
        return _FORMS[op]

    def _broadcast(self, value: Value, shape: tuple[int, ...]) -> Callable[[str], str]:
        if value.example.size == math.prod(shape):
            return value.at
        value, own = self._stored(value), (1,) * (len(shape) - value.example.ndim) + value.example.shape
        terms = [(math.prod(shape[at + 1 :]), n, math.prod(own[at + 1 :])) for at, n in enumerate(own) if n > 1]
        return lambda i: value.at(" + ".join(f"({i}) / {a} % {n} * {b}" for a, n, b in terms) or "0")

    def _gather(self, source: str, indices: str, axis: int, result: np.ndarray) -> Value:
        data = self._stored(self._value(source))
        outer, count, inner = _split(data.example.shape, [axis])
        if indices in self._varying:
            own, low, high = self._value(indices), self._form("Max", "long"), self._form("Min", "long")
            places = self._stored(Value(own.example, lambda i: high.format(low.format(own.at(i), 0), count - 1), False))
        else:
            fixed = np.ravel(self._known[indices]) % count
            if outer == 1 and (np.diff(fixed) == 1).all():
                return Value(result, lambda i: data.at(f"{fixed[0] * inner} + {i}"))
            places = self._constant(fixed)
        if (size := places.example.size) == 1 == outer:
            return Value(result, lambda i: data.at(f"{places.at('0')} * {inner} + {i}"))

        def at(i: str) -> str:
            place = places.at(f"({i}) / {inner} % {size}")
            return data.at(f"(({i}) / {size * inner} * {count} + {place}) * {inner} + ({i}) % {inner}")

        return Value(result, at, stored=False)

    def _reduce(self, op: str, value: Value, axes: Any, result: np.ndarray) -> Value:
        outer, count, inner = _split(value.example.shape, range(value.example.ndim) if axes is None else axes)
        value, kind = self._stored(value) if op == "ArgMax" else value, c_type(result.dtype)
        if count == 1 and op != "ArgMax":
            return replace(value, example=result)
        out, element = self._buffer(result), lambda k: value.at(f"(i * {count} + {k}) * {inner} + j")
        if op == "ArgMax":
            first, step = "0", f"if ({element('k')} > {element('total')}) total = k;"
        else:
            form = self._form(op if op in ("Max", "Min") else "Add", kind)
            first, step = element("0"), f"total = {form.format('total', element('k'))};"
        last = f"{out.at(f'i * {inner} + j')} = total{f' / {count}' * (op == 'Mean')};"
        self._loop(
            {"i": outer, "j": inner}, f"{{ {kind} total = {first}; for (long k = 1; k < {count}; k++) {step} {last} }}"
        )
        self.operations += value.example.size
        return out

    def _concatenate(self, parts: Sequence[Value], axis: int, result: np.ndarray) -> Value:
        out, (outer, count, inner), first = self._buffer(result), _split(result.shape, [axis]), 0
        for part in parts:
            width = part.example.size // outer
            target = out.at(f"i * {count * inner} + {first} + j")
            self._loop({"i": outer, "j": width}, f"{target} = {part.at(f'i * {width} + j')};")
            first += width
        return out

    def _product(self, left: Value, right: Value, result: np.ndarray) -> Value:
        if right.example.ndim > 2:
            raise InputError("in C, the right side of @ has at most two axes")
        inner, kind, out = left.example.shape[-1], c_type(result.dtype), self._buffer(result)
        width = right.example.size // inner
        self._loop({"i": result.size}, f"{out.at('i')} = 0;")
        row = f"for (long j = 0; j < {width}; j++) {out.at(f'i * {width} + j')} += x * {right.at(f'k * {width} + j')};"
        body = f"{{ const {kind} x = {left.at(f'i * {inner} + k')}; if (x != 0) {row} }}"
        self._loop({"i": result.size // width, "k": inner}, body)
        self.operations += 2 * result.size * inner
        return out

    def _allocated(self) -> tuple[dict[str, int], list[str]]:
        """The size of each type's arena, and the statements with each buffer at the lowest place that is free."""
        used = [[*map(int, re.findall(r"@(\d+)@", one))] for one in self._statements]
        last, places, arenas = (
            {one: at for at, own in enumerate(used) for one in own},
            dict[int, int](),
            dict[str, int](),
        )
        for at, new in ((at, one) for at, own in enumerate(used) for one in own if one not in places):
            (kind, size), place = self._buffers[new], 0
            live = (one for one in places if last[one] >= at and self._buffers[one][0] == kind)
            for start, length in sorted((places[one], self._buffers[one][1]) for one in live):
                place = place if place + size <= start else max(place, start + length)
            places[new], arenas[kind] = place, max(arenas.get(kind, 0), place + size)
        return arenas, [re.sub(r"@(\d+)@", lambda found: str(places[int(found[1])]), one) for one in self._statements]


def _split(shape: Sequence[int], axes: Any) -> tuple[int, int, int]:
    """The number of elements before these axes, along them, and after them."""
    own = sorted(int(axis) % len(shape) for axis in axes)
    if own != [*range(own[0], own[-1] + 1)]:
        raise InputError("in C, the axes of a reduction must be next to each other")
    return math.prod(shape[: own[0]]), math.prod(shape[own[0] : own[-1] + 1]), math.prod(shape[own[-1] + 1 :])
