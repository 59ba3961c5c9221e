"""Counts the instructions of ExecuTorch's kernels on the emulator, beside the table's figures."""

from typing import Any

import oprig
from oprig.job.known_boards import HIMAX_KERNELS
from oprig_workers.frontends.pte import reading
from oprig_workers.speed.cpu import instructions_of
from tools.conformance.report import table

NEAR = 1.5


def _floats(*shape: int) -> dict[str, Any]:
    return {"shape": list(shape), "normal": [0, 1]}


def _on_cpu(op: str, *inputs: Any, **kwargs: Any) -> dict[str, Any]:
    return {"op": op, "inputs": list(inputs), "kwargs": kwargs, "quantize": False}


def _on_npu(*shape: int, **fields: Any) -> dict[str, Any]:
    return {"op": "abs", "inputs": [_floats(*shape)], "quantize": True, **fields}


MAP = _floats(1, 16, 16, 16)
INTEGERS = {"quantize": {"io": "quantized"}}
CASES = {
    "starting the NPU": _on_npu(16, **INTEGERS),
    "copying 16 KiB in and out": _on_npu(2**14, **INTEGERS),
    "quantized_decomposed": _on_npu(2**12),
    "quantizing alone": _on_npu(2**12, op="amax", kwargs={"dim": [0]}),
    "cortex_m": _on_npu(
        2**12, board={"like": "corstone-300", "firmware": {"kernels": HIMAX_KERNELS}}
    ),
    "convolution 3x3": _on_cpu("conv2d", MAP, _floats(16, 16, 3, 3)),
    "convolution 1x1": _on_cpu("conv2d", MAP, _floats(16, 16, 1, 1)),
    "addmm": _on_cpu("addmm", _floats(64), _floats(8, 256), _floats(256, 64)),
    "bmm": _on_cpu("bmm", _floats(2, 32, 32), _floats(2, 32, 32)),
    "avg_pool2d": _on_cpu("avg_pool2d", MAP, kernel_size=[2, 2]),
    "max_pool2d": _on_cpu("max_pool2d", MAP, kernel_size=[4, 4]),
    "add": _on_cpu("add", MAP, MAP),
    "mul, broadcast": _on_cpu("mul", MAP, _floats(16)),
    **{op: _on_cpu(op, MAP) for op in ("relu", "sigmoid", "tanh", "exp")},
    "softmax": _on_cpu("softmax.int", MAP, dim=3),
    "layer_norm": _on_cpu("layer_norm", MAP, normalized_shape=[16]),
    "mean": _on_cpu("mean.dim", MAP, dim=[2, 3]),
    "argmax": _on_cpu("argmax", MAP, dim=1),
    "topk": _on_cpu("topk", _floats(4, 1024), k=5),
    "permute": _on_cpu("permute", MAP, dims=[0, 2, 3, 1]),
    "cat": _on_cpu("cat", [MAP, MAP], dim=1),
    "slice": _on_cpu("slice.Tensor", MAP, dim=1, start=0, end=8),
    "pad": _on_cpu("constant_pad_nd", MAP, pad=[1, 1, 1, 1]),
    "upsample": _on_cpu(
        "upsample_bilinear2d.vec",
        MAP,
        output_size=[32, 32],
        align_corners=False,
        scale_factors=None,
    ),
}


def sweep(client: oprig.Client) -> int:
    rows, ratios = [], []
    for name, fields in CASES.items():
        job = {"target": "ethos-u55-128", "runner": "qemu", "expect": {"delegates": "any"}}
        result = client.run(job | fields).result
        assert result is not None
        if not (counted := result.performance and result.performance.inference_instructions):
            print(f"{name} was not counted: {result.message}")
            continue
        calls = reading.load(client.download(result.artifacts["program.pte"])).cpu_calls
        ratios.append(counted.value / sum(map(instructions_of, calls)))
        work = "; ".join(f"{call.kernel} {call.elements:,}, {call.steps:,}" for call in calls)
        rows.append([name, work, f"{counted.value:,}", f"{ratios[-1]:.2f}"])
    print(table(["Case", "Kernels, with elements and steps", "Counted", "Counted / table"], rows))
    return 3 if not ratios else int(any(not 1 / NEAR < ratio < NEAR for ratio in ratios))
