"""Estimates the CPU's cycles for each call, from a table of instructions.

The instructions were counted on an emulated Cortex-M55. docs/speed.md has the method.
"""

from typing import NamedTuple

from oprig.job.boards import Cpu
from oprig_workers.programs.program import CpuCall

# These are assumed, as the emulator counts no cycles.
CYCLES_PER_INSTRUCTION: dict[Cpu, float] = {"cortex-m55": 1.5, "cortex-m85": 1, "cortex-a55": 1}


class Instructions(NamedTuple):
    per_element: float
    per_step: float = 0


Table = dict[str, Instructions]


def _rows(rows: dict[str, tuple[float, float] | float]) -> Table:
    """At least the first kernel of each row was counted. The others work much as it does."""
    return {
        kernel: Instructions(*row) if isinstance(row, tuple) else Instructions(row)
        for kernels, row in rows.items()
        for kernel in kernels.split()
    }


EXECUTORCH = _rows(
    {
        "quantize_per_tensor quantize_per_channel": 37,
        "dequantize_per_tensor dequantize_per_channel": 9,
        "convolution": (510, 39),
        "addmm mm linear": (0, 8),
        "bmm": (0, 6.6),
        "avg_pool2d max_pool2d_with_indices _adaptive_avg_pool2d": (160, 86),
        "add sub": 21,
        "mul div": 49,
        "relu": 11,
        "exp sigmoid": 45,
        "tanh gelu erf log log1p expm1 pow sin cos tan sinh cosh atan atan2 asin acos elu": 109,
        "_softmax _log_softmax": 114,
        "native_layer_norm native_group_norm": 21,
        "mean argmax argmin sum amax amin var": 41,
        "topk": 35,
        "permute_copy transpose_copy _to_dim_order_copy _clone_dim_order": 77,
        "cat slice_copy select_copy split_with_sizes_copy view_copy clone copy_ embedding": 2.4,
        "constant_pad_nd": 12,
        "upsample_bilinear2d": 136,
    }
)
TFLITE_INTEGERS = _rows(
    {
        "CONV_2D": (13, 0.26),
        "DEPTHWISE_CONV_2D": (13, 2),
        "FULLY_CONNECTED SVDF UNIDIRECTIONAL_SEQUENCE_LSTM": (15, 0.47),
        "BATCH_MATMUL": (18, 0.59),
        "TRANSPOSE_CONV": (13, 1.4),
        "AVERAGE_POOL_2D MAX_POOL_2D": (10, 1.5),
        "ADD": 14,
        "MUL": 7,
        "SUB": 98,
        "MAXIMUM MINIMUM": 13,
        "RELU LEAKY_RELU PRELU HARD_SWISH": 49,
        "LOGISTIC TANH": 380,
        "SOFTMAX LOG_SOFTMAX": 555,
        "MEAN SUM REDUCE_MAX": 132,
        "ARG_MAX ARG_MIN": 15,
        "TRANSPOSE": 6.4,
        "PAD PADV2": 40,
        "RESHAPE SQUEEZE EXPAND_DIMS READ_VARIABLE ASSIGN_VARIABLE": 0.6,
        "CONCATENATION SPLIT SPLIT_V PACK UNPACK GATHER": 2.9,
        "STRIDED_SLICE SLICE": 7.8,
        "RESIZE_BILINEAR": 67,
        "RESIZE_NEAREST_NEIGHBOR": 3.4,
        "QUANTIZE": 44,
    }
)
TFLITE_FLOATS = TFLITE_INTEGERS | _rows(
    {
        "CONV_2D": (100, 4.8),
        "DEPTHWISE_CONV_2D": (97, 22),
        "FULLY_CONNECTED BATCH_MATMUL SVDF UNIDIRECTIONAL_SEQUENCE_LSTM": (24, 4),
        "TRANSPOSE_CONV": (0, 23),
        "MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D": (34, 9),
        "ADD SUB MUL": 13,
        "RELU LEAKY_RELU PRELU": 8,
        "LOGISTIC SOFTMAX LOG_SOFTMAX EXP": 50,
        "TANH LOG SIN COS ELU": 108,
        "RESHAPE SQUEEZE EXPAND_DIMS READ_VARIABLE ASSIGN_VARIABLE": 2.3,
        "RESIZE_BILINEAR": 20,
        "QUANTIZE": 14,
        "DEQUANTIZE": 8,
    }
)
# An op that broadcasts has a slower kernel, whichever it is.
BROADCASTING_INTEGERS, BROADCASTING_FLOATS = Instructions(110), Instructions(33)
# ExecuTorch's `cortex_m::` kernels use Helium to quantize, and else call CMSIS-NN as TFLite's do.
CORTEX_M = _rows({"quantize_per_tensor dequantize_per_tensor": 2.3}) | {
    kernel: TFLITE_INTEGERS[op]
    for kernel, op in {
        "quantized_conv2d": "CONV_2D",
        "quantized_depthwise_conv2d": "DEPTHWISE_CONV_2D",
        "quantized_transpose_conv2d": "TRANSPOSE_CONV",
        "quantized_linear": "FULLY_CONNECTED",
        "quantized_batch_matmul": "BATCH_MATMUL",
        "quantized_avg_pool2d": "AVERAGE_POOL_2D",
        "quantized_max_pool2d": "MAX_POOL_2D",
        "quantized_add": "ADD",
        "quantized_mul": "MUL",
        "softmax": "SOFTMAX",
        "transpose": "TRANSPOSE",
    }.items()
}
ANY_OTHER = Instructions(60, 40)
CALL = 500
START_OF_NPU, COPIED_BYTE = 1500, 0.56


def instructions_of(call: CpuCall) -> float:
    if call.is_delegate:
        return START_OF_NPU + COPIED_BYTE * call.elements
    row = _row_of(call)
    return CALL + row.per_element * call.elements + row.per_step * call.steps


def cycles_of(call: CpuCall, cpu: Cpu) -> float:
    return instructions_of(call) * CYCLES_PER_INSTRUCTION[cpu]


def _row_of(call: CpuCall) -> Instructions:
    namespace, _, name = call.kernel.partition(".")[0].rpartition("::")
    if namespace:
        return (CORTEX_M if namespace == "cortex_m" else EXECUTORCH).get(name, ANY_OTHER)
    if call.broadcasts:
        return BROADCASTING_FLOATS if call.is_float else BROADCASTING_INTEGERS
    return (TFLITE_FLOATS if call.is_float else TFLITE_INTEGERS).get(name, ANY_OTHER)
