"""Counts the cycles of the MAC array and of the output unit.

The rates are those that Vela's performance model has for each NPU.
"""

import math
from collections import Counter
from functools import lru_cache
from itertools import product

from oprig_simulators.ethosu.integers import divide_up
from oprig_simulators.ethosu.machine import Shape
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.timing.operations import Operation, Window

SUB_KERNEL = 8
_MACS = (32, 64, 128, 256, 512)
# The cycles that a U55 or U65 of each of those sizes takes for an element of the OFM
_OUTPUT_CYCLES = {
    "unary on words": (2, 1, 0.75, 0.625, 0.3125),
    "binary on words": (3, 1.5, 1.25, 1.125, 0.5625),
    "product as a word": (3, 1.5, 0.75, 0.5, 0.25),
    "product": (3, 1.5, 0.75, 0.375, 0.1875),
    "sum": (6, 3, 1.5, 0.75, 0.375),
    "maximum": (1, 0.5, 0.25, 0.125, 0.0625),
    "rescale": (2, 1, 0.5, 0.25, 0.125),
    "table": (1, 1, 1, 1, 0.5),
}
_U85_MACS = (128, 256, 512, 1024, 2048)
_U85_OUTPUT_CYCLES = {
    "8 bits": (0.5, 0.25, 0.125, 0.0625, 0.03125),
    "16 bits": (0.5, 0.25, 0.125, 0.125, 0.0625),
    "32 bits": (0.5, 0.25, 0.25, 0.25, 0.125),
    "64 bits": (1, 0.5, 0.5, 0.5, 0.25),
    "from words": (1, 0.5, 0.25, 0.125, 0.0625),
    "words to words": (1, 0.5, 0.25, 0.25, 0.125),
    "division": (33,) * 5,
}


def output_cycles(npu: NpuConfig, op: Operation) -> float:
    """Returns the cycles for one element of the OFM."""
    if npu.is_u85:
        size = _U85_MACS.index(npu.macs)
        transposing = 2 * _U85_OUTPUT_CYCLES["8 bits"][size] if op.is_transposed else 0
        return max(_U85_OUTPUT_CYCLES[_u85_output_work(op)][size], transposing)
    size = _MACS.index(npu.macs)
    # Vela expects no more than a table's rate, unless a ReLU follows the layer.
    least = 0 if op.weights and op.has_relu else _OUTPUT_CYCLES["table"][size]
    return max(_OUTPUT_CYCLES[_output_work(op)][size], least)


def _output_work(op: Operation) -> str:
    if op.kind != "elementwise":
        return "product" if op.wide_accumulators else "maximum" if op.mode == "MAX" else "rescale"
    if op.ifms[0].element_bytes == 4:
        return "binary on words" if len(op.ifms) == 2 else "unary on words"
    if op.mode == "MUL":
        return "product as a word" if op.ofm.element_bytes == 4 else "product"
    return "sum" if op.mode in ("ADD", "SUB") else "rescale"


def _u85_output_work(op: Operation) -> str:
    takes_words, gives_words = op.ifms[0].element_bytes == 4, op.ofm.element_bytes == 4
    if op.mode == "DIV":
        return "division"
    if op.ofm.region is None and (takes_words or gives_words):
        return "from words"
    if op.kind == "elementwise" and len(op.ifms) == 2 and takes_words and op.ofm.element_bytes < 8:
        return "words to words" if gives_words else "from words"
    return f"{8 * op.ofm.element_bytes} bits"


def ifm_block_depth(npu: NpuConfig, op: Operation) -> int:
    """Says how many IFM channels the MACs sum in one pass over a block."""
    element_bytes = op.ifms[0].element_bytes
    if op.mode == "PART_KERNEL_FIRST":
        return 16
    if not npu.is_u85:
        return 16 if element_bytes == 2 else 32
    if op.weights and op.weights.is_sparse:
        return 128 // element_bytes
    return 32 if element_bytes == 4 or (npu.macs <= 256 and op.microblock[2] == 16) else 64


def ifm_granule(npu: NpuConfig, op: Operation) -> int:
    """Fewer IFM channels than a multiple of this take as long as that multiple."""
    return 8 if op.mode == "PART_KERNEL_FIRST" else ifm_block_depth(npu, op)


def mac_cycles(npu: NpuConfig, op: Operation, block: Shape) -> float:
    """Returns the cycles for one block of the OFM."""
    rows, columns, slices = map(divide_up, block, op.microblock)
    places, element_bytes = rows * columns, op.ifms[0].element_bytes
    # A step cannot be shorter than the decoders take for its weights.
    decoding = 4 * op.microblock[2] // (npu.weight_streams if npu.is_u85 else 1)
    depth = min(op.ifm_depth, ifm_block_depth(npu, op))
    cycles = 0.0
    for taps, count in sub_kernels(op.y, op.x).items():
        if op.kind == "depthwise":
            steps, each = divide_up(taps, 4), max(decoding, 4 * places * element_bytes)
        elif not op.sums_channels:
            # Vela expects pooling to take four cycles for each tap. A copy has only one tap.
            slowdown = 4 if npu.is_u85 or (npu.macs > 32 and taps > 1) else 1
            steps, each = 1, max(4, taps) * places * element_bytes * slowdown
        elif op.mode == "PART_KERNEL_FIRST":
            steps = divide_up(taps, max(4 // element_bytes, 1)) * divide_up(depth, 8)
            each = max(decoding, 4 * places)
        elif npu.is_u85:
            steps, each = taps, max(decoding, depth // 8 * places) * element_bytes
        else:
            steps, each = taps, max(decoding, 4 * places)
        # A lone microblock has to wait for its own accumulators.
        waiting = 2 if places == 1 and (slices == 1 or steps > 1) else 0
        cycles += count * steps * slices * (each + waiting)
    if op.sums_channels:
        cycles *= divide_up(op.ifm_depth, depth)
    if op.weights and op.weights.is_sparse:
        cycles /= 2
    return cycles if npu.is_u85 else cycles / npu.weight_streams


@lru_cache(256)
def sub_kernels(y: Window, x: Window) -> Counter[int]:
    """Counts the parts into which the NPU splits the kernel, by their taps."""
    parts: Counter[int] = Counter()
    for pair in product(_parts(y), _parts(x)):
        taps, count = map(math.prod, zip(*pair, strict=True))
        parts[taps] += count
    return +parts


def _parts(window: Window) -> list[tuple[int, int]]:
    most = SUB_KERNEL // window.dilation
    whole, rest = divmod(window.taps, most)
    return [(most, whole), (rest, int(rest > 0))]
