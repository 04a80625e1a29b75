"""Writing an ONNX graph as arithmetic on its tensors."""

import dataclasses
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

# Old on purpose: the runtimes inside other programs refuse versions newer than themselves.
OPSET, _IR_VERSION = 13, 7
_END = np.iinfo(np.int64).max


class Graph:
    """Nodes in the order of their making. Equal constants and equal nodes are stored once."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names: dict[Any, str] = {}

    def constant(self, value: ArrayLike, dtype: DTypeLike) -> "Tensor":
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._names:
            self._names[key] = f"constant{len(self._constants)}"
            self._constants.append(numpy_helper.from_array(array, self._names[key]))
        return Tensor(self, self._names[key], array.dtype)

    def node(self, kind: str, inputs: list[str], attributes: dict[str, Any]) -> str:
        """The name of the operator's first output."""
        key = kind, *inputs, repr(attributes)
        if key not in self._names:
            name = self._names[key] = f"{kind}{len(self._nodes)}"
            outputs = [name, f"{name}_indices"] if kind == "TopK" else [name]
            self._nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return self._names[key]

    def model(
        self, source: onnx.ValueInfoProto, result: "Tensor", output: onnx.ValueInfoProto
    ) -> onnx.ModelProto:
        """The model that computes `result` from `source`, and gives it out as `output`."""
        nodes = [*self._nodes, helper.make_node("Identity", [result.name], [output.name])]
        graph = helper.make_graph(nodes, "segmenter", [source], [output], self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _operator(kind: str, dtype: DTypeLike | None = None) -> Any:
    return lambda self, other: self.op(kind, other, dtype=dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Numbers and arrays that meet it become constants of its type."""

    graph: Graph
    name: str
    dtype: np.dtype

    __add__, __sub__, __mul__ = _operator("Add"), _operator("Sub"), _operator("Mul")
    __truediv__, __mod__ = _operator("Div"), _operator("Mod")  # Div of integers truncates.
    __lt__, __gt__ = _operator("Less", bool), _operator("Greater", bool)
    __and__, __or__, __matmul__ = _operator("And"), _operator("Or"), _operator("MatMul")
    minimum, maximum = _operator("Min"), _operator("Max")

    def like(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def op(
        self, kind: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any
    ) -> "Tensor":
        """An ONNX operator with this as its first input. `dtype` is the result's, if it differs."""
        names = [self.name, *(self.like(other).name for other in others)]
        name = self.graph.node(kind, names, attributes)
        return Tensor(self.graph, name, np.dtype(dtype or self.dtype))

    def integers(self, *values: "int | Tensor") -> "Tensor":
        """A vector of numbers and of sizes, as operators take shapes and places."""
        if not any(isinstance(value, Tensor) for value in values):
            return self.graph.constant(np.array(values), np.int64)
        return join([v if isinstance(v, Tensor) else self.integers(v) for v in values], 0)

    def size(self, axis: int) -> "Tensor":
        """The length of an axis, as a vector of one integer."""
        return self.op("Shape", dtype=np.int64).take(self.integers(axis), 0)

    def cast(self, dtype: DTypeLike) -> "Tensor":
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: "int | Tensor") -> "Tensor":
        """A length of 0 keeps that of the axis."""
        return self.op("Reshape", self.integers(*shape))

    def take(self, indices: "Tensor", axis: int) -> "Tensor":
        return self.op("Gather", indices, axis=axis)

    def cut(
        self,
        axis: int,
        start: "int | Tensor" = 0,
        stop: "int | Tensor" = _END,
        step: "int | Tensor" = 1,
    ) -> "Tensor":
        """`start:stop:step` along an axis."""
        return self.op("Slice", *map(self.integers, (start, stop, axis, step)))

    def flip(self, axis: int) -> "Tensor":
        return self.cut(axis, -1, -_END, -1)

    def sum(self, axis: int) -> "Tensor":
        """The axis stays, with length 1."""
        return self.op("ReduceSum", self.integers(axis))

    def where(self, chosen: "Tensor", otherwise: Any) -> "Tensor":
        """`chosen` where this condition holds."""
        return self.op("Where", chosen, chosen.like(otherwise), dtype=chosen.dtype)

    def count_from(self, start: int) -> "Tensor":
        """The integers from `start` up to this size, which is left out."""
        return self.like(start).op("Range", self.op("Squeeze"), 1)


def join(parts: list[Tensor], axis: int = 1) -> Tensor:
    """Concatenate, by default the channels."""
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


def mirror(x: Tensor, axis: int, before: int, after: int | Tensor) -> Tensor:
    """NumPy's `reflect` padding. That of ONNX cannot be as long as the axis itself."""
    size = x.size(axis)
    period = (size * 2 - 2).maximum(1)
    places = (size + after).count_from(-before).op("Abs") % period
    return x.take(places.minimum(period - places), axis)
