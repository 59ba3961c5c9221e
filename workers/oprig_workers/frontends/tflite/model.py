"""Reads and checks a `.tflite`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated

from oprig.capture.headers.tables import TooManyReads
from oprig.capture.headers.tflite import check_tables
from oprig.job.programs import format_of
from oprig_simulators import Corrupt, Unsupported
from oprig_workers.judging.quant_params import QuantParams
from oprig_workers.programs.program import Port
from oprig_workers.tensors.arrays import Array

schema: Any = schema_py_generated

NPU_OP = "ethos-u"
PLAN = b"OfflineMemoryAllocation"
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
# The fields of an op's options that name a subgraph.
CALLS = {
    "CALL_ONCE": ("initSubgraphIndex",),
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
}
MOST_NESTED, MOST_UNROLLED = 100, 1000
VARIABLE_OPS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


@dataclass(frozen=True, eq=False)
class TfliteTensor:
    index: int
    entry: Any = field(repr=False)
    """This is a `TensorT` of the schema."""
    data: bytes | None = field(repr=False)
    """Only a constant has data."""
    offset: int | None
    """It lies here in the tensor arena, if the file plans one."""

    def __str__(self) -> str:
        return f"the tensor `{self.name}`"

    @cached_property
    def name(self) -> str:
        return str((self.entry.name or b"").decode(errors="replace") or f"#{self.index}")

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(_integers(self.entry.shape))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        kind = TYPES.get(self.entry.type, str(self.entry.type))
        if not self.is_plain:
            raise Unsupported(f"{self}, of the type {kind}")
        return np.dtype(kind)

    @property
    def has_known_type(self) -> bool:
        return self.entry.type in TYPES

    @property
    def is_plain(self) -> bool:
        return TYPES.get(self.entry.type) in np.sctypeDict

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize if self.is_plain else 0

    @property
    def is_state(self) -> bool:
        return bool(self.entry.isVariable)

    @cached_property
    def qparams(self) -> QuantParams | None:
        found = self.entry.quantization
        scales: Any = () if found is None or found.scale is None else found.scale
        if len(scales) != 1 or not 0 < scales[0] < math.inf or self.dtype.kind not in "iu":
            return None
        zero_point = next(iter(_integers(found.zeroPoint)), 0)
        return QuantParams.of_dtype(self.dtype, float(scales[0]), zero_point)

    @property
    def port(self) -> Port:
        return Port(self.dtype, self.shape, tuple(range(len(self.shape))), qparams=self.qparams)

    def zeros(self) -> Array:
        """Returns the value that state starts with in TFLite Micro."""
        zero = self.qparams.zero_point if self.qparams and self.dtype == np.int8 else 0
        return np.full(self.shape, zero, self.dtype)


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    """An example is `CONV_2D`. A custom op has its own name."""
    inputs: list[TfliteTensor | None]
    outputs: list[TfliteTensor]
    intermediates: list[TfliteTensor]
    entry: Any = field(repr=False)
    """This is an `OperatorT` of the schema."""

    @property
    def called(self) -> list[int]:
        return [getattr(self.entry.builtinOptions, name) for name in CALLS.get(self.name, ())]

    @property
    def fed(self) -> list[TfliteTensor]:
        """Lists once each input that is neither a constant nor the op's own state."""
        present = dict.fromkeys(filter(None, self.inputs))
        return [tensor for tensor in present if tensor.data is None and not tensor.is_state]

    @property
    def state(self) -> list[TfliteTensor]:
        return [tensor for tensor in filter(None, self.inputs) if tensor.is_state]

    @property
    def stands_alone(self) -> bool:
        """This is true if its outputs follow from its inputs alone."""
        return not (
            self.state
            or self.name in (*CALLS, *VARIABLE_OPS)
            or self.entry.customOptions is not None
        )


@dataclass(frozen=True)
class Subgraph:
    tensors: list[TfliteTensor]
    ops: list[Op]
    inputs: list[TfliteTensor]
    outputs: list[TfliteTensor]

    def in_use_after(self, index: int) -> list[TfliteTensor]:
        """Lists the results of the ops up to this one that the rest of the graph needs."""
        needed = {*self.outputs, *(tensor for op in self.ops[index + 1 :] for tensor in op.fed)}
        made = (tensor for op in self.ops[: index + 1] for tensor in op.outputs)
        return [tensor for tensor in made if tensor in needed and tensor.is_plain and tensor.size]


@dataclass(frozen=True)
class TfliteModel:
    data: bytes = field(repr=False)
    entry: Any = field(repr=False)
    """This is a `ModelT` of the schema."""
    subgraphs: list[Subgraph]

    @property
    def main(self) -> Subgraph:
        return self.subgraphs[0]

    @property
    def ops(self) -> list[Op]:
        return [op for graph in self.subgraphs for op in graph.ops]

    @property
    def tensors(self) -> list[TfliteTensor]:
        return [tensor for graph in self.subgraphs for tensor in graph.tensors]

    @property
    def custom_ops(self) -> list[str]:
        return sorted({op.name for op in self.ops} - {*OP_NAMES.values(), NPU_OP})

    @property
    def resource_variables(self) -> dict[tuple[bytes, bytes], int]:
        """Returns the bytes of each, by its container and its name."""
        options = {op.outputs[0]: op.entry.builtinOptions for op in self._named("VAR_HANDLE")}
        names = {handle: (own.container or b"", own.sharedName) for handle, own in options.items()}
        sizes = dict.fromkeys(names.values(), 0)
        for handle, value in (op.inputs[:2] for op in self._named("ASSIGN_VARIABLE")):
            if handle in names and value:
                sizes[names[handle]] = value.nbytes
        return sizes

    def name_of(self, op: Op) -> str:
        """An op goes by the name of its result."""
        return op.outputs[0].name if op.outputs else f"#{self.ops.index(op)}"

    def _named(self, name: str) -> Iterator[Op]:
        return (op for op in self.ops if op.name == name)

    def place_of(self, constant: TfliteTensor) -> int:
        """Finds a constant's bytes in the file. Its buffer is a view of them."""
        view = self.entry.buffers[constant.entry.buffer].data
        return int(view.ctypes.data - np.frombuffer(self.data, np.uint8).ctypes.data)

    @property
    def has_buffers_outside(self) -> bool:
        """A converter may put them behind the tables, where TFLite Micro does not look."""
        return any(buffer.offset > 1 for buffer in self.entry.buffers or ())

    @property
    def is_float(self) -> bool:
        """Says whether it computes in floats alone, though its weights may be quantized."""
        made = [tensor for tensor in self.tensors if tensor.data is None and tensor.is_plain]
        has_floats = any(tensor.dtype.kind == "f" for tensor in made)
        return has_floats and not (self.is_compiled or any(tensor.qparams for tensor in made))

    @property
    def has_quantized_weights(self) -> bool:
        weights = [tensor for tensor in self.tensors if tensor.data and tensor.is_plain]
        scales = (getattr(tensor.entry.quantization, "scale", None) for tensor in weights)
        is_halved = any(tensor.dtype == np.float16 for tensor in weights)
        return is_halved or any(scale is not None and len(scale) for scale in scales)

    @property
    def is_compiled(self) -> bool:
        return any(op.name == NPU_OP for op in self.ops)


def load(data: bytes, *, trusted: bool = True) -> TfliteModel:
    """A file that is not `trusted`, as oprig did not write it, is measured before it is read."""
    if format_of(data) != "tflite":
        raise Corrupt("this is not a TFLite model: it lacks the file identifier TFL3")
    try:
        if not trusted:
            check_tables(data)
        entry = schema.ModelT.InitFromPackedBuf(data, 0)
        for buffer in entry.buffers or ():
            if buffer.offset > 1:
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
        buffers = [_contents(buffer) for buffer in entry.buffers or ()]
        names = [_op_name(code) for code in entry.operatorCodes or ()]
        offsets = _offsets(entry, buffers)
        model = TfliteModel(
            data, entry, [_subgraph(g, buffers, names, offsets) for g in entry.subgraphs]
        )
        _check_calls(model)
    except (MemoryError, Unsupported):
        raise
    except Exception as error:
        broken = f"it is cut short, or its tables are broken ({error})"
        reason = error if isinstance(error, Corrupt | TooManyReads) else broken
        raise Corrupt(reason) from error
    return model


def _integers(vector: Any) -> list[int]:
    return [] if vector is None else list(map(int, vector))


def _contents(buffer: Any) -> bytes | None:
    return None if buffer.data is None or not len(buffer.data) else bytes(buffer.data)


def _op_name(code: Any) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == schema.BuiltinOperator.CUSTOM:
        return str(code.customCode.decode(errors="replace"))
    return str(OP_NAMES.get(number, f"builtin op {number}"))


def _offsets(entry: Any, buffers: list[bytes | None]) -> Iterator[int]:
    """The offsets of all tensors follow a version and two counts. -1 stands for none."""
    count = sum(len(graph.tensors or ()) for graph in entry.subgraphs)
    plans = [buffers[item.buffer] for item in entry.metadata or () if item.name == PLAN]
    offsets = np.frombuffer(plans[-1] or b"", "<i4")[3:].tolist() if plans else [-1] * count
    if len(offsets) != count:
        raise Corrupt(f"its memory plan has {len(offsets)} places for {count} tensors")
    return iter(offsets)


def _subgraph(
    graph: Any, buffers: list[bytes | None], names: list[str], offsets: Iterator[int]
) -> Subgraph:
    entries = graph.tensors or []
    tensors = {
        index: TfliteTensor(index, entry, buffers[entry.buffer], None if offset < 0 else offset)
        for index, (entry, offset) in enumerate(
            zip(entries, islice(offsets, len(entries)), strict=True)
        )
    }
    for tensor in tensors.values():
        if min(tensor.shape, default=0) < 0:
            raise Corrupt(f"{tensor} has the shape {list(tensor.shape)}")
        if tensor.data is not None and len(tensor.data) < tensor.nbytes:
            raise Corrupt(f"{tensor} takes {tensor.nbytes:,} bytes, but has {len(tensor.data):,}")

    def find(vector: Any) -> list[TfliteTensor]:
        if missing := set(_integers(vector)) - tensors.keys():
            raise Corrupt(f"it refers to tensor {min(missing)} of {len(tensors)}")
        return [tensors[index] for index in _integers(vector)]

    ops = [
        Op(
            names[op.opcodeIndex],
            [None if index == -1 else find([index])[0] for index in _integers(op.inputs)],
            find(op.outputs),
            find(op.intermediates),
            op,
        )
        for op in graph.operators or ()
    ]
    return Subgraph(list(tensors.values()), ops, find(graph.inputs), find(graph.outputs))


def _check_calls(model: TfliteModel) -> None:
    graphs = enumerate(model.subgraphs)
    calls = {caller: {index for op in graph.ops for index in op.called} for caller, graph in graphs}
    for caller, called in calls.items():
        for index in (index for index in called if not 0 < index < len(calls)):
            raise Corrupt(f"subgraph {caller} calls subgraph {index}, which it cannot")
    depths: dict[int, int] = {}
    unrolled: dict[int, int] = {}
    try:
        for caller in TopologicalSorter(calls).static_order():
            depths[caller] = 1 + max((depths[index] for index in calls[caller]), default=0)
            ops = model.subgraphs[caller].ops
            unrolled[caller] = sum(1 + sum(unrolled[index] for index in op.called) for op in ops)
    except CycleError as error:
        first, second = error.args[1][1], error.args[1][0]
        raise Corrupt(f"subgraph {first} calls subgraph {second}, which it cannot") from None
    if depths[0] > MOST_NESTED:
        raise Unsupported(f"subgraphs that are nested over {MOST_NESTED} deep")
    # TFLite Micro plans a subgraph's memory again for each path of calls that leads to it.
    if unrolled[0] > MOST_UNROLLED * len(model.ops):
        raise Unsupported(
            f"subgraphs that call each other so often that their {len(model.ops):,} ops unroll "
            f"to over {MOST_UNROLLED:,} times as many, which TFLite Micro would all visit"
        )
