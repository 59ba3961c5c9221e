"""Lists the CPU kernels in the firmware that ExecuTorch builds for its Arm tests.

A build links the kernels that `setup_testing.sh` lists for it and no other, whatever their
namespace. The wheel leaves that script out, so its lists are repeated here.
"""

import re
from importlib.resources import files

from oprig_pytest.harness import PACKAGE

PLAIN = (
    "quantized_decomposed::quantize_per_tensor.out",
    "quantized_decomposed::dequantize_per_tensor.out",
)
_ON_EVERY_NPU = (
    "aten::_native_batch_norm_legit_no_training.out",
    "aten::as_strided_copy.out",
    "aten::convolution.out",
    "aten::mean.out",
    "aten::permute_copy.out",
    "aten::relu.out",
    "aten::where.self_out",
    "dim_order_ops::_to_dim_order_copy.out",
)
# What `use_portable_ops` adds. The U65 has the U55's list.
PORTABLE_OPS = {
    "u55": (
        *_ON_EVERY_NPU,
        "aten::add.out",
        "aten::arange.start_out",
        "aten::avg_pool2d.out",
        "aten::clamp.out",
        "aten::eq.Tensor_out",
        "aten::expand_copy.out",
        "aten::fmod.Scalar_out",
        "aten::gt.Tensor_out",
        "aten::index_select.out",
        "aten::logical_not.out",
        "aten::mul.out",
        "aten::squeeze_copy.dims",
        "dim_order_ops::_clone_dim_order.out",
    ),
    "u85": (
        *_ON_EVERY_NPU,
        "aten::bmm.out",
        "aten::copy_",
        "aten::full_like.out",
        "aten::index.Tensor_out",
        "aten::scalar_tensor.out",
    ),
}


def kernels(target: str, *, portable_ops: bool) -> set[str]:
    """The names have no `.default`. In a checkout of ExecuTorch, its own script decides."""
    script = files(PACKAGE) / "setup_testing.sh"
    text = script.read_text("utf-8") if script.is_file() else ""
    return kernels_by(text, target, portable_ops=portable_ops)


def kernels_by(script: str, target: str, *, portable_ops: bool) -> set[str]:
    npu = "u85" if "u85" in target.lower() else "u55"
    lists = {"quantized_decomposed": PLAIN} | ({npu: PORTABLE_OPS[npu]} if portable_ops else {})
    script = re.sub(r"#.*", "", script)
    linked: set[str] = set()
    for name, stock in lists.items():
        own = re.search(rf"^ops_list_{name}=\((.*?)\)", script, re.MULTILINE | re.DOTALL)
        linked.update(re.findall(r"\w+::[\w.]+", own[1]) if own else stock)
    return {kernel.removesuffix(".default") for kernel in linked}
