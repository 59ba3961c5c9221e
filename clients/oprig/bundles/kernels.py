"""Writes what makes firmware link a program's kernels, for TFLite Micro and for ExecuTorch."""

import re
from string import Template

from oprig.errors import SuiteError
from oprig.protocol.programs import ProgramSummary
from oprig.reports.programs import selected_kernels

# Most of `MicroMutableOpResolver`'s methods are the op's name in camel case. These are not.
METHODS = {
    "ethos-u": "EthosU",
    "AVERAGE_POOL_2D": "AveragePool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "CONV_2D": "Conv2D",
    "CUMSUM": "CumSum",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "L2_POOL_2D": "L2Pool2D",
    "MAX_POOL_2D": "MaxPool2D",
    "PADV2": "PadV2",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
BUILTIN, SIGNAL = re.compile(r"[A-Z][A-Z0-9_]*"), re.compile(r"Signal([A-Za-z]+)")
RESOLVER = Template("""\
// The kernels that TFLite Micro needs for ${p}_program, from `oprig bundle`.
#ifndef ${P}_OP_RESOLVER_H
#define ${P}_OP_RESOLVER_H

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
${includes}
using ${p}_op_resolver = tflite::MicroMutableOpResolver<${count}>;

inline TfLiteStatus ${p}_add_ops(${p}_op_resolver &resolver) {
${calls}    return kTfLiteOk;
}
${variables}
#endif
""")
VARIABLES_HEADERS = """\
#include "tensorflow/lite/micro/micro_allocator.h"
#include "tensorflow/lite/micro/micro_resource_variable.h"
"""
VARIABLES = Template("""
// The program keeps its state in resource variables, so make its interpreter like this:
//   auto *allocator = tflite::MicroAllocator::Create(arena, ${P}_TENSOR_ARENA_SIZE);
//   tflite::MicroInterpreter interpreter(model, resolver, allocator, ${p}_variables(allocator));
inline tflite::MicroResourceVariables *${p}_variables(tflite::MicroAllocator *allocator) {
    return tflite::MicroResourceVariables::Create(allocator, ${count});
}
""")
# ExecuTorch 1.5 has 28 prim ops, 19 `quantized_decomposed::` kernels and 18 `cortex_m::` ones.
# Firmware may link each of those libraries whole, beside the kernels that it selects.
SPARE_SLOTS = 80
SELECTION = Template("""\
# The kernels that ExecuTorch needs for ${p}_program, from `oprig bundle`.
# Give this file to `cmake -C`, or include it before ExecuTorch. Several such files add up.
string(REPLACE "," ";" _kernels "$${EXECUTORCH_SELECT_OPS_LIST}")
list(APPEND _kernels ${kernels})
list(REMOVE_DUPLICATES _kernels)
list(LENGTH _kernels _slots)
list(JOIN _kernels "," _kernels)
set(EXECUTORCH_SELECT_OPS_LIST "$${_kernels}" CACHE STRING "The kernels to link" FORCE)
# The list alone would size the registry too small for a library that is linked whole.
math(EXPR _slots "$${_slots} + ${spare}")
if(NOT MAX_KERNEL_NUM OR MAX_KERNEL_NUM LESS _slots)
  set(MAX_KERNEL_NUM "$${_slots}" CACHE STRING "The size of the kernel registry" FORCE)
endif()
""")


def op_resolver(program: ProgramSummary, prefix: str) -> str:
    names, count = {"p": prefix, "P": prefix.upper()}, program.resource_variables
    return RESOLVER.substitute(
        names,
        count=max(1, len(program.kernels)),
        calls="".join(map(_registration, program.kernels)) or "    (void)resolver;\n",
        includes=VARIABLES_HEADERS if count else "",
        variables=VARIABLES.substitute(names, count=count) if count else "",
    )


def _registration(op: str) -> str:
    if op in METHODS:
        method = METHODS[op]
    elif signal := SIGNAL.fullmatch(op):
        method = signal[1]
    elif BUILTIN.fullmatch(op):
        method = "".join(word.capitalize() for word in op.split("_"))
    else:
        name = re.sub(r"[^\w.:-]", "_", op, flags=re.ASCII)
        return f'#error "TFLite Micro has no {name}. Call resolver.AddCustom() here."\n'
    return f"    if (resolver.Add{method}() != kTfLiteOk) return kTfLiteError;\n"


def kernel_selection(program: ProgramSummary, prefix: str) -> str:
    kernels = selected_kernels(program)
    for kernel in kernels:
        if not re.fullmatch(r"[\w:.]+", kernel, re.ASCII):
            raise SuiteError(f"the program calls a kernel that no build can select: {kernel!r}")
    if not kernels:
        return f"# {prefix}_program calls no kernel on the CPU.\n"
    return SELECTION.substitute(p=prefix, kernels=" ".join(kernels), spare=SPARE_SLOTS)
