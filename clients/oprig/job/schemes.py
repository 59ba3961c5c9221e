"""Works out each node's scheme, from `quantize.layers` or from a graph that is quantized."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from oprig.errors import InvalidRequest, Location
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


def layers_by_node(
    layers: Mapping[str, object], plan: Plan, field: Location = ("quantize", "layers")
) -> dict[str, str]:
    """Maps each node to the narrowest key of a field such as `quantize.layers` that covers it."""
    if not layers:
        return {}
    names = _names_by_node(plan)
    known = dict.fromkeys(name for own in names.values() for name in own)
    for name in layers:
        if name not in known:
            plain = [other for other in known if other.startswith("$") == name.startswith("$")]
            raise InvalidRequest.at((*field, name), unknown("layer", name, plain))
    chosen = {step: [name for name in own if name in layers] for step, own in names.items()}
    return {step: own[0] for step, own in chosen.items() if own}


def layer_names(plan: Plan) -> dict[str, str]:
    """Maps each node to what a user would call it in `quantize.layers`."""
    return {
        step: plan.modules.get(step) or (step if step in own else own[0])
        for step, own in _names_by_node(plan).items()
    }


def names_for(steps: Collection[str], plan: Plan) -> list[str]:
    """Names these nodes and no other for `quantize.layers`, by whole modules where it can."""
    names = _names_by_node(plan)
    others = {name for step, own in names.items() if step not in steps for name in own}
    widest = ([name for name in own if name not in others] for own in names.values())
    return list(dict.fromkeys(own[-1] for own in widest if own))


def _names_by_node(plan: Plan) -> dict[str, list[str]]:
    """The narrowest comes first. If a node and a module share a name, `$name` is the node."""
    paths = {step: list(_outwards(path)) for step, path in plan.modules.items()}
    modules = {path for own in paths.values() for path in own}
    return {
        step: [f"${step}", *([step] if step not in modules else []), *paths.get(step, ())]
        for step in plan.calls
    }


def _outwards(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition(".")[0]


def scheme_in(plan: Plan) -> Scheme:
    """Returns the scheme of most activations, in a graph that is already quantized."""
    dtypes = Counter(
        call.arguments["dtype"]
        for call in plan.calls.values()
        if (call.overload.namespace, call.overload.op) == (QUANTIZED, "quantize_per_tensor")
    )
    return "16a8w" if 2 * dtypes[INT16] > dtypes.total() else "int8"


def extensions_in(plan: Plan) -> list[str]:
    """Lists the TOSA extensions that a graph needs, if it is already quantized."""
    given = [call.arguments for call in plan.calls.values() if call.overload.namespace == QUANTIZED]
    wide = any(arguments["dtype"] == INT16 for arguments in given)
    narrow = any((arguments["quant_min"], arguments["quant_max"]) == INT4 for arguments in given)
    return [name for name, needed in (("int16", wide), ("int4", narrow)) if needed]
