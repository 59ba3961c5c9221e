"""The stand-in's ExecuTorch runtime: enough for delegates between quantize and dequantize.

It reads the `.pte` itself, by the field numbers of ExecuTorch's `program.fbs`. That keeps it apart
from the workers' reader, and spares each run ten seconds of importing PyTorch.
"""

import math
import struct

import numpy as np

from oprig_simulators import ethosu
from oprig_simulators.tosa.flatbuffer import Buffer

INT, DOUBLE, TENSOR = 2, 4, 5
KERNEL_CALL = 1
SCALAR_TYPES = {0: "u1", 1: "i1", 2: "i2", 3: "i4", 4: "i8", 6: "f4", 11: "?"}
SEGMENT_BASE_AT = 24
LEFT_OVER = 0xDF


def quantize(source, scale, zero_point, least, most, *rest):
    steps = np.rint(source * (np.float32(1) / np.float32(scale)))
    rest[-1][:] = np.clip(steps + zero_point, least, most)


def dequantize(source, scale, zero_point, *rest):
    rest[-1][:] = (source.astype(np.float32) - zero_point) * np.float32(scale)


def relu(source, *rest):
    rest[-1][:] = np.maximum(source, 0)


def copy(destination, source, *rest):
    destination[:] = source


KERNELS = {
    "aten::copy_": copy,
    "quantized_decomposed::quantize_per_tensor.out": quantize,
    "quantized_decomposed::dequantize_per_tensor.out": dequantize,
    "aten::relu.out": relu,
}


class Memory:
    """The program's planned buffers. As on the firmware, nothing clears them first."""

    def __init__(self, root, plan, segments):
        sizes = np.frombuffer(plan._vector(8, 8), "<i8")
        self.buffers = [np.full(size, LEFT_OVER, np.uint8) for size in sizes]
        self._constants = stored(root.table(5), segments)
        self._states = [stored(table, segments) for table in root.tables(6)]

    def read_value(self, value):
        kind, table = value.uint8(0), value.table(1)
        if kind == TENSOR:
            return self._place(table)
        if kind in (INT, DOUBLE):
            bits = struct.pack("<Q", table.uint64(0))
            return struct.unpack("<q" if kind == INT else "<d", bits)[0]
        return None

    def _place(self, tensor):
        """Flat and in memory order, which is all that these kernels and delegates need."""
        dtype, count = np.dtype(SCALAR_TYPES[tensor.uint8(0)]), math.prod(tensor.int32s(2))
        data, planned = tensor.uint32(5), tensor.table(6)
        if planned is None and data:
            return np.frombuffer(self._constants[data], dtype, count)
        if planned is None:
            return np.full(count * dtype.itemsize, LEFT_OVER, np.uint8).view(dtype)
        offset = planned.uint32(1) | planned.uint32(2) << 32
        array = np.frombuffer(self.buffers[planned.uint32(0)], dtype, count, offset)
        if data:
            array[:] = np.frombuffer(self._states[0][data], dtype, count)
        return array


def stored(table, segments):
    """The tensors in a segment, each from its first byte on."""
    offsets = np.frombuffer(table._vector(1, 8), "<u8").tolist() if table else []
    return [segments[table.uint32(0)][offset:] for offset in offsets]


class Program:
    def __init__(self, pte):
        root = Buffer(pte).root()
        self._plan = plan = root.tables(1)[0]
        (base,) = struct.unpack_from("<Q", pte, SEGMENT_BASE_AT)
        segments = [pte[base + at.uint64(0) :][: at.uint64(1)] for at in root.tables(4)]
        memory = Memory(root, plan, segments)
        self._values = [memory.read_value(value) for value in plan.tables(2)]
        self._inputs = [self._values[row] for row in plan.int32s(3)]
        self._blobs = [segments[delegate.table(1).uint32(1)] for delegate in plan.tables(7)]
        self.streams = [ethosu.load(blob) for blob in self._blobs]
        self.kernels = [f"{op.string(0)}.{op.string(1)}".rstrip(".") for op in plan.tables(6)]
        self.input_sizes = [getattr(value, "nbytes", None) for value in self._inputs]
        self.planned_bytes = sum(buffer.size for buffer in memory.buffers)

    def execute(self, inputs, fast_scratch):
        for value, data in zip(self._inputs, inputs, strict=True):
            if isinstance(value, np.ndarray):
                value[:] = np.frombuffer(data, value.dtype)
        for instruction in self._plan.tables(5)[0].tables(2):
            call = instruction.table(1)
            arguments = [self._values[row] for row in call.int32s(1)]
            if instruction.uint8(0) == KERNEL_CALL:
                KERNELS[self.kernels[call.int32(0)]](*arguments)
                continue
            count = len(self.streams[call.int32(0)].inputs)
            blob = self._blobs[call.int32(0)]
            outputs = ethosu.run(blob, arguments[:count], fast_scratch_size=fast_scratch)
            for sink, output in zip(arguments[count:], outputs, strict=True):
                sink[:] = output.view(sink.dtype)
        return [self._values[row].tobytes() for row in self._plan.int32s(4)]
