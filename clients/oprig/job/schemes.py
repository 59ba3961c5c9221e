"""How each step of a job is quantized: as `quantize.layers` says, or as its graph already is."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from oprig.errors import InvalidRequest
from oprig.job.arguments import TorchName
from oprig.job.ops import QUANTIZED
from oprig.job.plan import Plan
from oprig.spelling import unknown

Scheme = Literal["int8", "16a8w"]
# Where Arm's quantizer says, in a node's `meta["custom"]`, whether it has quantized that node.
ARM_MARK = "_arm_annotation_info"
INT16 = TorchName("int16")
# Arm's back end knows 4-bit weights by this range.
INT4 = (-7, 7)


def _read_layer_scheme(value: Any) -> Any:
    scheme = value.lower() if isinstance(value, str) else value
    if scheme is not False and scheme not in ("int8", "16a8w"):
        raise ValueError(unknown("scheme", value, ["int8", "16a8w"]) + " (or false, for floats)")
    return scheme


LayerScheme = Annotated[Scheme | Literal[False], BeforeValidator(_read_layer_scheme)]


def layers_by_step(layers: Mapping[str, object], plan: Plan) -> dict[str, str]:
    """The key of `quantize.layers` that decides each step: the narrowest that covers it."""
    if not layers:
        return {}
    names = _names_by_step(plan)
    known = dict.fromkeys(name for own in names.values() for name in own)
    for name in layers:
        if name not in known:
            plain = [other for other in known if other.startswith("$") == name.startswith("$")]
            raise InvalidRequest.at(("quantize", "layers", name), unknown("layer", name, plain))
    chosen = {step: [name for name in own if name in layers] for step, own in names.items()}
    return {step: own[0] for step, own in chosen.items() if own}


def layer_names(plan: Plan) -> dict[str, str]:
    """For each step, what a user would call it in `quantize.layers`."""
    return {
        step: plan.modules.get(step) or (step if step in own else own[0])
        for step, own in _names_by_step(plan).items()
    }


def _names_by_step(plan: Plan) -> dict[str, list[str]]:
    """The narrowest first. Where a step and a module share a name, only `$name` is the step."""
    paths = {step: list(_outwards(path)) for step, path in plan.modules.items()}
    modules = {path for own in paths.values() for path in own}
    return {
        step: [f"${step}", *[step] * (step not in modules), *paths.get(step, ())]
        for step in plan.calls
    }


def _outwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(".")[0]


def scheme_in(plan: Plan) -> Scheme:
    """Of most activations, in a graph that is already quantized."""
    dtypes = Counter(
        call.arguments["dtype"]
        for call in plan.calls.values()
        if (call.overload.namespace, call.overload.op) == (QUANTIZED, "quantize_per_tensor")
    )
    return "16a8w" if 2 * dtypes[INT16] > dtypes.total() else "int8"


def extensions_in(plan: Plan) -> list[str]:
    """Those of TOSA that a graph needs, if it is already quantized."""
    given = [call.arguments for call in plan.calls.values() if call.overload.namespace == QUANTIZED]
    wide = any(arguments["dtype"] == INT16 for arguments in given)
    narrow = any((arguments["quant_min"], arguments["quant_max"]) == INT4 for arguments in given)
    return ["int16"] * wide + ["int4"] * narrow
