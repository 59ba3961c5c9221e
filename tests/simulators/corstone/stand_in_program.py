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


def quantize(source, scale, zero_point, least, most, *rest):
    steps = np.rint(source * (np.float32(1) / np.float32(scale)))
    rest[-1][:] = np.clip(steps + zero_point, least, most)


def dequantize(source, scale, zero_point, *rest):
    rest[-1][:] = (source.astype(np.float32) - zero_point) * np.float32(scale)


def relu(source, *rest):
    rest[-1][:] = np.maximum(source, 0)


KERNELS = {
    "quantized_decomposed::quantize_per_tensor.out": quantize,
    "quantized_decomposed::dequantize_per_tensor.out": dequantize,
    "aten::relu.out": relu,
}


def read_value(value):
    """A tensor is flat and in memory order, which is all that these kernels and delegates need."""
    kind, table = value.uint8(0), value.table(1)
    if kind == TENSOR:
        return np.zeros(math.prod(table.int32s(2)), SCALAR_TYPES[table.uint8(0)])
    if kind in (INT, DOUBLE):
        return struct.unpack("<q" if kind == INT else "<d", struct.pack("<Q", table.uint64(0)))[0]
    return None


class Program:
    def __init__(self, pte):
        root = Buffer(pte).root()
        self._plan = plan = root.tables(1)[0]
        self._values = [read_value(value) for value in plan.tables(2)]
        self._inputs = [self._values[row] for row in plan.int32s(3)]
        (base,) = struct.unpack_from("<Q", pte, SEGMENT_BASE_AT)
        segments = [pte[base + at.uint64(0) :][: at.uint64(1)] for at in root.tables(4)]
        self._blobs = [segments[delegate.table(1).uint32(1)] for delegate in plan.tables(7)]
        self.streams = [ethosu.load(blob) for blob in self._blobs]
        self.kernels = [f"{op.string(0)}.{op.string(1)}" for op in plan.tables(6)]
        self.input_sizes = [getattr(value, "nbytes", None) for value in self._inputs]
        self.planned_bytes = sum(getattr(value, "nbytes", 0) for value in self._values)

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
