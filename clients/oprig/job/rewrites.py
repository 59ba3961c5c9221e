"""A job's `rewrites` have a layer compiled in another form, which the NPU can take."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

from oprig.errors import InvalidRequest
from oprig.job.arguments import NodeResult
from oprig.job.fields import one_of
from oprig.job.plan import Plan
from oprig.job.schemes import layers_by_node
from oprig.spelling import quote

RewriteName = Literal[
    "split_pool",
    "plain_cell",
    "as_hardtanh",
    "detach",
    "nhwc",
    "pool_after",
    "pool_before",
    "drop_transposes",
]
Rewrite = Annotated[RewriteName, one_of("rewrite", RewriteName)]

FOR_TFLITE: tuple[RewriteName, ...] = ("pool_after", "drop_transposes")
# A rewrite that is not listed here is not tied to an op.
OPS: dict[RewriteName, tuple[str, ...]] = {
    "split_pool": tuple(
        f"{kind}_pool{axes}d" for kind in ("avg", "max", "adaptive_avg") for axes in (1, 2)
    ),
    "plain_cell": ("gru_cell", "lstm_cell", "rnn_tanh_cell", "rnn_relu_cell"),
    "as_hardtanh": ("relu6", "relu6_"),
    "detach": ("copy_",),
    "drop_transposes": (),
}


def fits(rewrite: RewriteName, step: str, plan: Plan) -> bool:
    overload = plan.calls[step].overload
    if rewrite in OPS:
        return overload.op in OPS[rewrite]
    if rewrite == "pool_before":
        return overload.parameters[0].type == "Tensor"
    returned = any(
        isinstance(output, NodeResult) and output.step == step for output in plan.outputs
    )
    return list(overload.returns) == ["Tensor"] and (returned or rewrite != "nhwc")


def rewrites_by_node(rewrites: Mapping[str, RewriteName], plan: Plan) -> dict[str, RewriteName]:
    """A module's rewrite goes to each of its nodes that it fits."""
    keys = layers_by_node(rewrites, plan, ("rewrites",))
    fitting = {step: key for step, key in keys.items() if fits(rewrites[key], step, plan)}
    for key in rewrites.keys() - fitting.values():
        name = rewrites[key]
        needs = {"nhwc": "an output", "drop_transposes": "a .tflite"}.get(name, "one tensor")
        what = " or ".join(OPS.get(name) or [needs])
        raise InvalidRequest.at(
            ("rewrites", key), f"{name} is for {what}, and not for {quote(key)}"
        )
    return {step: rewrites[key] for step, key in fitting.items()}


def check_for_program(rewrites: Collection[RewriteName], *, is_tflite: bool) -> None:
    if rewrites and not is_tflite:
        raise InvalidRequest.at(("rewrites",), "this needs a model that oprig compiles")
    if set(rewrites) - set(FOR_TFLITE):
        raise InvalidRequest.at(("rewrites",), f"a .tflite takes only {' and '.join(FOR_TFLITE)}")
