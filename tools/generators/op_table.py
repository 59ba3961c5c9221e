"""Write the table of ops that a job may call, from the installed PyTorch's schemas.

The service checks jobs against it, so that it needs no torch of its own.
"""

import json
import re
from pathlib import Path
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed

from oprig.job.ops import CALLABLE_OPS, RANDOM

TABLE = Path(__file__).parents[2] / "clients" / "oprig" / "job" / "ops.json"

# A schema does not say what else an op touches, so these go by name.
REFUSED = {
    r"from_file|_print": "it reaches outside its arguments",
    r"(new_|_)?empty(_\w+)?|_?resize(_\w*)?": "it gives memory that nothing wrote",
    r"set_?|set_data|_reshape_alias(_copy)?|_resize_output_?": "it can reach any memory",
    r"_backward|retains?_grad|requires_grad_|get_gradients|_fw_primal\w*|_\w+_dual(_copy)?": (
        "it works on autograd's state"
    ),
    r"_(add|remove)_batch_dim|_test_\w+|_foobar|_debug_\w+|_make_dep_token": (
        "it is a part of PyTorch's own machinery"
    ),
    r"\w*(sparse|nested|jagged|coalesce|mkldnn|fbgemm)\w*|_wrapped_\w+|_spdiags|_spsolve": (
        "it needs tensors that are not plain arrays"
    ),
    r"\w*(cudnn|miopen|mps|cufft|cslt|triton|xla|pin_memory|record_stream)\w*": (
        "it is for another device"
    ),
}

# Ops that are random only while dropout is on, and the arguments that turn it off.
CAN_BE_STEADY = r"\w*dropout_?|\w*attention\w*|gru|lstm|rnn_\w+|rrelu\w*"
SWITCHES = ("p", "dropout", "dropout_p", "train", "training")

TYPE_NAMES = {"number": "Scalar", "SymInt": "int", "SymBool": "bool"}
ARGUMENT_TYPES = {
    *("Tensor", "Scalar", "int", "float", "bool", "str"),
    *("ScalarType", "MemoryFormat", "Layout", "Device", "Generator"),
}


def type_name(kind: Any, length: int | None = None) -> str:
    if isinstance(kind, torch.OptionalType):
        return type_name(kind.getElementType(), length) + "?"
    if isinstance(kind, torch.ListType):
        return f"{type_name(kind.getElementType())}[{length or ''}]"
    return TYPE_NAMES.get(str(kind), str(kind))


def describe(overload: Any) -> dict[str, Any] | str:
    """Give an overload's row, or the reason why it has none."""
    schema = overload._schema
    op = schema.name.removeprefix("aten::")
    for pattern, reason in REFUSED.items():
        if re.fullmatch(pattern, op):
            return reason
    types = [type_name(argument.real_type, argument.N) for argument in schema.arguments]
    if any(re.split(r"[?\[]", kind)[0] not in ARGUMENT_TYPES for kind in types):
        return "it takes an argument that JSON cannot say"
    row: dict[str, Any] = {
        "parameters": [
            ("*" if argument.kwarg_only else "")
            + f"{kind} {argument.name}"
            + ("=" if argument.has_default_value() else "")
            for kind, argument in zip(types, schema.arguments, strict=True)
        ],
        "returns": [type_name(result.real_type) for result in schema.returns],
    }
    if torch._C._should_allow_numbers_as_tensors(op):
        row["takes_numbers"] = True
    if torch.Tag.nondeterministic_seeded in overload.tags or "Generator?" in types:
        row["random_unless"] = {
            argument.name: argument.default_value == 0
            for argument in schema.arguments
            if argument.name in SWITCHES and re.fullmatch(CAN_BE_STEADY, op)
        }
        if not row["random_unless"]:
            return RANDOM
    return row


def render() -> str:
    # TorchScript's builtins share the namespace (`aten::save`, `aten::add.str`), but only real
    # tensor ops are known to the dispatcher.
    names = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")}
    allowed, refused = {}, {}
    for op in sorted({name.removeprefix("aten::").partition(".")[0] for name in names}):
        packet = getattr(torch.ops.aten, op)
        rows = {
            name: describe(getattr(packet, name))
            for name in packet.overloads()
            if getattr(packet, name).name() in names
        }
        if usable := {name: row for name, row in rows.items() if isinstance(row, dict)}:
            allowed[op] = usable
        else:
            refused[op] = next(iter(rows.values()))
    # Only now, as ExecuTorch adds to ATen's ops too.
    import executorch.exir.passes.dim_order_ops_registry  # noqa: F401

    parts: dict[str, Any] = {"allowed": allowed, "refused": refused}
    for name, ops in CALLABLE_OPS.items():
        # The other overloads take scales that are computed at run time, which no NPU can do.
        defaults = {op: getattr(getattr(torch.ops, name), op).default for op in ops}
        parts[name] = {op: {"default": describe(default)} for op, default in defaults.items()}
    listed = (f'"{name}": {_one_per_line(rows)}' for name, rows in parts.items())
    release = f'"torch": "{torch.__version__.partition("+")[0]}"'
    return "{" + ",\n".join([*listed, release]) + "}\n"


def _one_per_line(rows: dict[str, Any]) -> str:
    lines = (f'"{op}":{json.dumps(row, separators=(",", ":"))}' for op, row in rows.items())
    return "{\n" + ",\n".join(lines) + "\n}"


if __name__ == "__main__":
    TABLE.write_text(render())
